//! The messages of `job.proto`.

use offerd_model::explanation::Wait;
use offerd_model::history::{Account, AccountParts, Hours, HoursParts, SetbacksParts, WaitedParts};
use offerd_model::job::{JobSpec, JobState, JobView, JobViewParts};
use offerd_model::{Demand, Invalid};

use super::common::reason;
use super::placement::placement_to_show;
use super::{
    duration, field, names, non_empty, optional_time, put_duration, put_names, put_time, time,
};
use crate::v1;

impl From<JobSpec> for v1::JobSpec {
    fn from(job: JobSpec) -> Self {
        Self {
            demand: Some(job.demand().into()),
            task: Some(job.task.into()),
            retries: job.retries,
            give_up_after: job.give_up_after.and_then(put_duration),
        }
    }
}

impl TryFrom<v1::JobSpec> for JobSpec {
    type Error = Invalid;

    fn try_from(wire: v1::JobSpec) -> Result<Self, Invalid> {
        let demand = Demand::try_from(v1::Demand {
            id: "unused".into(),
            ..wire.demand.unwrap_or_default()
        })?;
        let count = demand
            .count
            .filter(|&count| count > 0)
            .ok_or_else(|| Invalid::new("a job needs a count of 1 or more"))?;
        let mut job = Self::new(field(wire.task)?, demand.shape, count);
        (job.role, job.classes, job.placement) = (demand.role, demand.classes, demand.placement);
        (job.retries, job.give_up_after) = (wire.retries, duration(wire.give_up_after)?);
        Ok(job)
    }
}

impl From<JobView> for v1::Job {
    fn from(view: JobView) -> Self {
        Self {
            id: view.id.to_string(),
            name: view.name,
            state: view.state.code(),
            role: view.role.to_string(),
            user: view.user.unwrap_or_default(),
            command: view.command,
            shape: Some((&view.shape).into()),
            placement: Some(view.placement.into()),
            count: view.count,
            running: view.running,
            succeeded: view.succeeded,
            failed: view.failed,
            failed_indices: view.failed_indices,
            last_failure: view.last_failure.map(Into::into),
            revoked: view.revoked,
            framework_ids: put_names(&view.frameworks),
            submitted_at: put_time(view.submitted_at),
            ended_at: view.ended_at.and_then(put_time),
        }
    }
}

impl TryFrom<v1::Job> for JobView {
    type Error = Invalid;

    fn try_from(wire: v1::Job) -> Result<Self, Invalid> {
        let view = JobViewParts {
            id: wire.id.parse()?,
            name: wire.name,
            state: JobState::from_code(wire.state).unwrap_or(JobState::Other),
            role: wire.role.parse()?,
            user: non_empty(wire.user),
            command: wire.command,
            shape: field(wire.shape)?,
            placement: placement_to_show(wire.placement),
            count: wire.count,
            running: wire.running,
            succeeded: wire.succeeded,
            failed: wire.failed,
            failed_indices: wire.failed_indices,
            last_failure: wire.last_failure.map(TryInto::try_into).transpose()?,
            revoked: wire.revoked,
            frameworks: names(&wire.framework_ids)?,
            submitted_at: time(wire.submitted_at),
            ended_at: optional_time(wire.ended_at),
        };
        Ok(view.into())
    }
}

impl From<Hours> for v1::Hours {
    fn from(Hours { cpu_hours, mem_gib_hours, gpu_hours, .. }: Hours) -> Self {
        Self { cpu_hours, mem_gib_hours, gpu_hours }
    }
}

impl From<v1::Hours> for Hours {
    fn from(v1::Hours { cpu_hours, mem_gib_hours, gpu_hours }: v1::Hours) -> Self {
        HoursParts { cpu_hours, mem_gib_hours, gpu_hours }.into()
    }
}

impl From<Account> for v1::Account {
    fn from(account: Account) -> Self {
        let waits = account.waits.into_iter().map(|each| v1::Waited {
            wait: each.wait.code(),
            seconds: each.seconds,
            summary: each.summary,
        });
        let setbacks = account.setbacks.into_iter().map(|each| v1::Setbacks {
            reason: each.reason.code(),
            tasks: each.tasks,
            cpu_hours: each.cpu_hours,
            summary: each.summary,
        });
        Self {
            role: account.name.to_string(),
            tasks: account.tasks,
            allocated: Some(account.allocated.into()),
            used: Some(account.used.into()),
            mean_seconds: account.mean_seconds,
            longest_seconds: account.longest_seconds,
            waits: waits.collect(),
            setbacks: setbacks.collect(),
        }
    }
}

impl TryFrom<v1::Account> for Account {
    type Error = Invalid;

    fn try_from(wire: v1::Account) -> Result<Self, Invalid> {
        let waits = wire.waits.into_iter().map(|v1::Waited { wait, seconds, summary }| {
            WaitedParts { wait: Wait::from_code(wait).unwrap_or(Wait::Other), seconds, summary }
        });
        let setbacks = wire.setbacks.into_iter().map(
            |v1::Setbacks { reason: code, tasks, cpu_hours, summary }| SetbacksParts {
                reason: reason(code),
                tasks,
                cpu_hours,
                summary,
            },
        );
        let account = AccountParts {
            name: wire.role.parse()?,
            tasks: wire.tasks,
            allocated: wire.allocated.unwrap_or_default().into(),
            used: wire.used.unwrap_or_default().into(),
            mean_seconds: wire.mean_seconds,
            longest_seconds: wire.longest_seconds,
            waits: waits.map(Into::into).collect(),
            setbacks: setbacks.map(Into::into).collect(),
        };
        Ok(account.into())
    }
}
