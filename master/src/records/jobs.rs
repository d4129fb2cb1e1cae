//! The records of detached jobs.

use std::collections::BTreeMap;
use std::error::Error as StdError;

use offerd_jobs::Job;
use offerd_jobs::detached::Detached;
use offerd_jobs::saved::{Changes, Saved};
use offerd_model::{JobId, Time};
use offerd_proto::v1;
use prost::Message;
use serde_json::from_slice as read;

use super::{Write, decode_bytes, put, put_bytes};

/// The parts of each job, as they are read.
#[derive(Debug, Default)]
pub(super) struct JobParts(BTreeMap<JobId, (Option<Job>, Saved, bool)>);

impl JobParts {
    pub(super) fn decode(&mut self, name: &str, value: &[u8]) -> Result<(), Box<dyn StdError>> {
        let (id, part) = name.split_once('/').ok_or("it names no part of a job")?;
        let (job, saved, has_standing) = self.0.entry(id.parse()?).or_default();
        match part {
            "spec" => *job = Some(v1::JobSpec::decode(&*decode_bytes(value)?)?.try_into()?),
            "standing" => (saved.summary, *has_standing) = (read(value)?, true),
            number => _ = saved.blocks.insert(number.parse()?, read(value)?),
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Result<BTreeMap<JobId, (Job, Saved)>, String> {
        let whole = |(id, (job, saved, has_standing)): (_, (Option<Job>, Saved, bool))| {
            let job = job
                .filter(|_| has_standing)
                .ok_or_else(|| format!("a part of job {id} is missing"))?;
            Detached::load(job.clone(), saved.clone(), 0, Time::default())
                .map_err(|error| format!("job {id}: {error}"))?;
            Ok((id, (job, saved)))
        };
        self.0.into_iter().map(whole).collect()
    }
}

pub fn put_job_spec(id: JobId, job: &Job) -> Write {
    put_bytes(format!("job/{id}/spec"), &v1::JobSpec::from(job.clone()).encode_to_vec())
}

pub fn put_job_changes(
    id: JobId,
    Changes { summary, blocks }: Changes,
) -> impl Iterator<Item = Write> {
    let block = move |(number, block): (u64, Option<_>)| {
        let key = format!("job/{id}/{number}");
        block.map_or((key.clone(), None), |block| put(key, &block))
    };
    blocks.into_iter().map(block).chain([put(format!("job/{id}/standing"), &summary)])
}

pub(crate) fn delete_job(id: JobId, job: &Detached) -> Vec<Write> {
    let blocks = job.block_numbers().into_iter().map(|number| number.to_string());
    blocks
        .chain(["spec".into(), "standing".into()])
        .map(|part| (format!("job/{id}/{part}"), None))
        .collect()
}
