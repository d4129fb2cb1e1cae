//! The records of schedules. Each has one for its spec, and a small one for its progress, which changes at each of its times.

use std::collections::BTreeMap;
use std::error::Error as StdError;

use offerd_jobs::schedule::{Progress, Schedule};
use offerd_model::schedule::ScheduleSpec;
use offerd_model::{Capabilities, RoleName, ScheduleName, Time};
use offerd_proto::{convert, v1};
use prost::Message;
use serde::{Deserialize, Serialize};

use super::{Write, decode_bytes, put, put_bytes};

const PREFIX: &str = "schedule:";

pub(crate) type ScheduleKey = (RoleName, ScheduleName);

/// Times are microseconds since the Unix epoch.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct ProgressRecord {
    done_until: u64,
    last_run: Option<(String, u64)>,
    runs: u64,
    skipped: u64,
    last_skip: String,
}

fn key_of((role, name): &ScheduleKey, part: &str) -> String {
    format!("{PREFIX}{}:{name}:{part}", role.as_str().replace('/', ":"))
}

pub(crate) fn put_spec(key: &ScheduleKey, schedule: Option<&Schedule>) -> Write {
    let key = key_of(key, "spec");
    let Some(schedule) = schedule else { return (key, None) };
    put_bytes(key, &v1::ScheduleSpec::from(schedule.spec().clone()).encode_to_vec())
}

pub(crate) fn put_progress(key: &ScheduleKey, schedule: Option<&Schedule>) -> Write {
    let key = key_of(key, "progress");
    let Some(schedule) = schedule else { return (key, None) };
    let Progress { done_until, last_run, runs, skipped, last_skip } = schedule.progress().clone();
    let record = ProgressRecord {
        done_until: done_until.as_micros(),
        last_run: last_run.map(|(job, at)| (job.to_string(), at.as_micros())),
        runs,
        skipped,
        last_skip,
    };
    put(key, &record)
}

/// Gathers the records of each schedule as they are read.
#[derive(Debug, Default)]
pub(super) struct ScheduleDecoder {
    specs: BTreeMap<String, (ScheduleSpec, Capabilities)>,
    progress: BTreeMap<String, Progress>,
}

impl ScheduleDecoder {
    /// Takes in an optional record, if it is a schedule's.
    pub(super) fn decode(&mut self, key: &str, value: &[u8]) -> Result<(), Box<dyn StdError>> {
        match key.strip_prefix(PREFIX).and_then(|rest| rest.rsplit_once(':')) {
            Some((id, "spec")) => {
                let spec = v1::ScheduleSpec::decode(&*decode_bytes(value)?)?;
                self.specs.insert(id.into(), convert::decode_schedule(spec)?);
            }
            Some((id, "progress")) => {
                let ProgressRecord { done_until, last_run, runs, skipped, last_skip } =
                    serde_json::from_slice(value)?;
                let last_run = last_run
                    .map(|(job, at)| job.parse().map(|job| (job, Time::from_micros(at))))
                    .transpose()?;
                let done_until = Time::from_micros(done_until);
                self.progress
                    .insert(id.into(), Progress { done_until, last_run, runs, skipped, last_skip });
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<BTreeMap<ScheduleKey, Schedule>, String> {
        let assemble = |(id, (spec, needs)): (String, (ScheduleSpec, Capabilities))| {
            let progress = self
                .progress
                .remove(&id)
                .ok_or(format!("schedule {id}: its progress is missing"))?;
            let key = (spec.job.role.clone().unwrap_or_default(), spec.name.clone());
            // If a later release stored it, decoding may have dropped a field that its tasks rely on.
            Ok((key, Schedule::load(spec, progress, needs.validate_as_needs())))
        };
        self.specs.into_iter().map(assemble).collect()
    }
}
