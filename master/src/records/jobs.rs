//! The records of detached jobs.

use std::collections::BTreeMap;
use std::error::Error as StdError;

use offerd_jobs::Job;
use offerd_jobs::detached::Detached;
use offerd_jobs::saved::{Block, BlockAttempts, Changes, Saved, Summary};
use offerd_model::{Capabilities, Invalid, JobId, Time};
use offerd_proto::{convert, v1};
use prost::Message;
use serde_json::from_slice as read;

use super::{Write, decode_bytes, put, put_bytes};

/// A master of release 0.2 ignores much of a stored job, such as its image, its list and the jobs that it waits for, and would
/// run its command without them. So that it cannot, the command is stored behind this program, which does not exist.
const GUARD: &str = "/this-job-needs-offerd-0.3";

/// A job as the store has it.
#[derive(Debug, Clone)]
pub struct StoredJob {
    spec: Job,
    /// What its tasks need of an agent, according to the release that stored it.
    needs: Capabilities,
    saved: Saved,
}

impl StoredJob {
    /// See [`Detached::load`]. It cannot fail for a job from [`super::Contents::decode`].
    pub fn load(self, first_launch: u64, now: Time) -> Result<Detached, Invalid> {
        let mut job = Detached::load(self.spec, self.saved, first_launch, now)?;
        // If a later release stored the job, decoding may have dropped a field that its tasks rely on.
        if let Err(why) = self.needs.validate_as_needs() {
            job.refuse(why, now);
        }
        Ok(job)
    }
}

/// Gathers the records of each job as they are read.
#[derive(Debug, Default)]
pub(super) struct JobDecoder(BTreeMap<JobId, Parts>);

#[derive(Debug, Default)]
struct Parts {
    spec: Option<(Job, Capabilities)>,
    summary: Option<Summary>,
    blocks: BTreeMap<u64, Block>,
    attempts: BTreeMap<u64, BlockAttempts>,
}

impl JobDecoder {
    /// `name` is what follows `job/` in the record's key.
    pub(super) fn decode(&mut self, name: &str, value: &[u8]) -> Result<(), Box<dyn StdError>> {
        let (id, part) = name.split_once('/').ok_or("it names no part of a job")?;
        let parts = self.0.entry(id.parse()?).or_default();
        match part {
            "spec" => {
                let mut spec = v1::JobSpec::decode(&*decode_bytes(value)?)?;
                if let Some(command) = guarded_command(&mut spec) {
                    command.drain(..command.len().min(1));
                }
                parts.spec = Some(convert::decode_job(spec)?);
            }
            "standing" => parts.summary = Some(read(value)?),
            number => _ = parts.blocks.insert(number.parse()?, read(value)?),
        }
        Ok(())
    }

    /// Takes in an optional record, if it is one of attempts.
    pub(super) fn decode_attempts(
        &mut self,
        key: &str,
        value: &[u8],
    ) -> Result<(), Box<dyn StdError>> {
        if let Some((id, number)) =
            key.strip_prefix("attempts:").and_then(|name| name.split_once(':'))
        {
            self.0.entry(id.parse()?).or_default().attempts.insert(number.parse()?, read(value)?);
        }
        Ok(())
    }

    /// Leaves out the progress of each job that has no spec, and returns its keys. Release 0.2 wrote such
    /// records when etcd was restored under it. They are of no use, since nothing says what the job was to run.
    pub(super) fn take_orphans(&mut self) -> Vec<String> {
        let keys = |(id, Parts { summary, blocks, attempts, .. })| {
            let blocks = blocks.into_keys().map(|number| number.to_string());
            blocks
                .chain(summary.map(|_| "standing".into()))
                .map(move |part| format!("job/{id}/{part}"))
                .chain(attempts.into_keys().map(move |number| attempts_key(id, number)))
        };
        self.0.extract_if(.., |_, parts| parts.spec.is_none()).flat_map(keys).collect()
    }

    pub(super) fn finish(self) -> Result<BTreeMap<JobId, StoredJob>, String> {
        let assemble = |(id, Parts { spec, summary, blocks, attempts })| {
            let (Some((spec, needs)), Some(summary)) = (spec, summary) else {
                return Err(format!("a part of job {id} is missing"));
            };
            let job = StoredJob { spec, needs, saved: Saved { summary, blocks, attempts } };
            // The ids and names in `saved` are only text so far. A trial load finds any that is garbled.
            job.clone().load(0, Time::default()).map_err(|error| format!("job {id}: {error}"))?;
            Ok((id, job))
        };
        self.0.into_iter().map(assemble).collect()
    }
}

pub fn put_job_spec(id: JobId, job: &Job) -> Write {
    let mut spec = v1::JobSpec::from(job.clone());
    if let Some(command) = guarded_command(&mut spec) {
        command.insert(0, GUARD.into());
    }
    put_bytes(format!("job/{id}/spec"), &spec.encode_to_vec())
}

/// The command of a job that is stored with [`GUARD`] as its first word.
fn guarded_command(spec: &mut v1::JobSpec) -> Option<&mut Vec<String>> {
    let task = spec.task.as_mut()?;
    let is_plain = [&task.image, &spec.indices, &spec.items].iter().all(|text| text.is_empty())
        && [&task.more_files, &spec.after, &spec.after_any].iter().all(|list| list.is_empty())
        && spec.max_running.or(spec.max_fails).is_none()
        && task.volumes.is_empty()
        && task.secrets.is_empty()
        && task.inputs.is_empty()
        && task.keep.is_none();
    (!is_plain).then_some(&mut task.command)
}

pub fn put_job_changes(
    id: JobId,
    Changes { spec, summary, blocks, attempts }: Changes,
) -> impl Iterator<Item = Write> {
    let block = move |(number, block): (u64, Option<_>)| {
        let key = format!("job/{id}/{number}");
        block.map_or((key.clone(), None), |block| put(key, &block))
    };
    let spec = spec.map(|job| put_job_spec(id, &job));
    let attempts = attempts.into_iter().map(move |(number, runs)| {
        if runs.is_empty() {
            (attempts_key(id, number), None)
        } else {
            put(attempts_key(id, number), &runs)
        }
    });
    blocks
        .into_iter()
        .map(block)
        .chain(attempts)
        .chain(spec)
        .chain([put(format!("job/{id}/standing"), &summary)])
}

pub fn delete_job(id: JobId, job: &Detached) -> Vec<Write> {
    let blocks = job.block_numbers().into_iter().map(|number| number.to_string());
    blocks
        .chain(["spec".into(), "standing".into()])
        .map(|part| format!("job/{id}/{part}"))
        .chain(job.attempt_block_numbers().map(|number| attempts_key(id, number)))
        .map(|key| (key, None))
        .collect()
}

fn attempts_key(id: JobId, block: u64) -> String {
    format!("attempts:{id}:{block}")
}
