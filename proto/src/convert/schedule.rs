//! The messages of `schedule.proto`.

use offerd_model::job::JobState;
use offerd_model::schedule::{ScheduleSpec, ScheduleSpecParts, ScheduleView, ScheduleViewParts};
use offerd_model::{Capabilities, Invalid};

use super::{decode_job, non_empty, optional, optional_time, put_optional, put_time};
use crate::v1;

impl From<ScheduleSpec> for v1::ScheduleSpec {
    fn from(spec: ScheduleSpec) -> Self {
        let ScheduleSpecParts { name, times, timezone, overlap, skip_missed, job } = spec.into();
        Self {
            name: name.to_string(),
            times,
            timezone,
            overlap,
            skip_missed,
            job: Some(job.into()),
        }
    }
}

/// Decodes a schedule, and applies no rule to it. It also returns the needs that its job states: see [`decode_job`].
pub fn decode_schedule(wire: v1::ScheduleSpec) -> Result<(ScheduleSpec, Capabilities), Invalid> {
    let v1::ScheduleSpec { name, times, timezone, overlap, skip_missed, job } = wire;
    let (name, (job, needs)) = (name.parse()?, decode_job(job.unwrap_or_default())?);
    let timezone = non_empty(timezone).unwrap_or_else(|| "UTC".into());
    Ok((ScheduleSpecParts { name, times, timezone, overlap, skip_missed, job }.into(), needs))
}

impl From<ScheduleView> for v1::Schedule {
    fn from(view: ScheduleView) -> Self {
        let ScheduleViewParts {
            name,
            role,
            times,
            timezone,
            overlap,
            skip_missed,
            command,
            image,
            added_by,
            next_at,
            last_job,
            last_at,
            last_state,
            runs,
            skipped,
            last_skip,
            is_ruled_out: ruled_out,
        } = view.into();
        Self {
            name: name.to_string(),
            role: role.to_string(),
            times,
            timezone,
            overlap,
            skip_missed,
            command,
            image: put_optional(image),
            added_by,
            next_at: next_at.and_then(put_time),
            last_job_id: put_optional(last_job),
            last_at: last_at.and_then(put_time),
            last_state: last_state.map_or(0, JobState::code),
            runs,
            skipped,
            last_skip,
            ruled_out,
        }
    }
}

impl TryFrom<v1::Schedule> for ScheduleView {
    type Error = Invalid;

    fn try_from(wire: v1::Schedule) -> Result<Self, Invalid> {
        let v1::Schedule {
            name,
            role,
            times,
            timezone,
            overlap,
            skip_missed,
            command,
            image,
            added_by,
            next_at,
            last_job_id,
            last_at,
            last_state,
            runs,
            skipped,
            last_skip,
            ruled_out,
        } = wire;
        let view = ScheduleViewParts {
            name: name.parse()?,
            role: role.parse()?,
            times,
            timezone,
            overlap,
            skip_missed,
            command,
            image: optional(&image)?,
            added_by,
            next_at: optional_time(next_at),
            last_job: optional(&last_job_id)?,
            last_at: optional_time(last_at),
            last_state: (last_state != 0)
                .then(|| JobState::from_code(last_state).unwrap_or(JobState::Other)),
            runs,
            skipped,
            last_skip,
            is_ruled_out: ruled_out,
        };
        Ok(view.into())
    }
}
