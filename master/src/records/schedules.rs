//! The records of schedules.

use std::collections::BTreeMap;
use std::error::Error as StdError;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use offerd_jobs::schedule::{Progress, Schedule};
use offerd_model::{RoleName, ScheduleName, Time};
use offerd_proto::{convert, v1};
use prost::Message;
use serde::{Deserialize, Serialize};

use super::{Write, put};

const PREFIX: &str = "schedule:";

pub(crate) type ScheduleKey = (RoleName, ScheduleName);

/// Times are microseconds since the Unix epoch.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct ScheduleRecord {
    /// An `offerd.v1.ScheduleSpec`, in base64.
    spec: String,
    done_until: u64,
    last_run: Option<(String, u64)>,
    runs: u64,
    skipped: u64,
    last_skip: String,
}

pub(crate) fn put_schedule((role, name): &ScheduleKey, schedule: Option<&Schedule>) -> Write {
    let key = format!("{PREFIX}{}:{name}", role.as_str().replace('/', ":"));
    let Some(schedule) = schedule else { return (key, None) };
    let Progress { done_until, last_run, runs, skipped, last_skip } = schedule.progress().clone();
    let record = ScheduleRecord {
        spec: BASE64.encode(v1::ScheduleSpec::from(schedule.spec().clone()).encode_to_vec()),
        done_until: done_until.as_micros(),
        last_run: last_run.map(|(job, at)| (job.to_string(), at.as_micros())),
        runs,
        skipped,
        last_skip,
    };
    put(key, &record)
}

/// Adds a record to `schedules`, if it is a schedule's.
pub(super) fn decode(
    key: &str,
    value: &[u8],
    schedules: &mut BTreeMap<ScheduleKey, Schedule>,
) -> Result<(), Box<dyn StdError>> {
    if !key.starts_with(PREFIX) {
        return Ok(());
    }
    let ScheduleRecord { spec, done_until, last_run, runs, skipped, last_skip } =
        serde_json::from_slice(value)?;
    let (spec, needs) =
        convert::decode_schedule(v1::ScheduleSpec::decode(&*BASE64.decode(spec)?)?)?;
    let last_run = last_run
        .map(|(job, at)| job.parse().map(|job| (job, Time::from_micros(at))))
        .transpose()?;
    let progress =
        Progress { done_until: Time::from_micros(done_until), last_run, runs, skipped, last_skip };
    let key = (spec.job.role.clone().unwrap_or_default(), spec.name.clone());
    // If a later release stored it, decoding may have dropped a field that its tasks rely on.
    schedules.insert(key, Schedule::load(spec, progress, needs.validate_as_needs()));
    Ok(())
}
