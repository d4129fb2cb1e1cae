//! The messages of `job.proto`.

use offerd_model::explanation::Wait;
use offerd_model::gap::{Gap, GapCause, GapParts};
use offerd_model::history::{Account, AccountParts, Hours, HoursParts, SetbacksParts, WaitedParts};
use offerd_model::job::{
    JobChanges, JobChangesParts, JobSpec, JobSpecParts, JobState, JobView, JobViewParts,
};
use offerd_model::{Capabilities, Demand, DemandParts, Invalid};

use super::common::reason;
use super::placement::placement_to_show;
use super::{
    duration, field, names, non_empty, optional, optional_time, put_duration, put_names,
    put_optional, put_time, time,
};
use crate::v1;

impl From<JobSpec> for v1::JobSpec {
    fn from(job: JobSpec) -> Self {
        let demand = job.demand();
        // The demand has the fields that are ignored here.
        let JobSpecParts {
            task,
            retries,
            give_up_after,
            submitted_by,
            indices,
            items,
            max_running,
            max_fails,
            after,
            after_any,
            item_bytes,
            quota_role,
            shape: _,
            count: _,
            role: _,
            classes: _,
            placement: _,
        } = job.into();
        Self {
            task: Some(task.into()),
            demand: Some(demand.into()),
            retries,
            give_up_after: give_up_after.and_then(put_duration),
            submitted_by: submitted_by.unwrap_or_default(),
            indices: put_optional(indices),
            items: put_optional(items),
            max_running,
            max_fails,
            after: put_names(&after),
            after_any: put_names(&after_any),
            item_bytes,
            quota_role: put_optional(quota_role),
        }
    }
}

/// For a job that a client submits. A stored one is read with [`decode_job`].
impl TryFrom<v1::JobSpec> for JobSpec {
    type Error = Invalid;

    fn try_from(wire: v1::JobSpec) -> Result<Self, Invalid> {
        let (job, needs) = decode_job(wire)?;
        needs.validate_as_needs()?;
        Ok(job)
    }
}

/// Decodes a job, and applies no rule of admission to it.
///
/// It also returns the needs that the message states. A job's needs are derived from its task, so these
/// have one use: if one is unknown, this release has dropped a field of the task, and must not run it.
pub fn decode_job(wire: v1::JobSpec) -> Result<(JobSpec, Capabilities), Invalid> {
    let v1::JobSpec {
        task,
        demand,
        retries,
        give_up_after,
        submitted_by,
        indices,
        items,
        max_running,
        max_fails,
        after,
        after_any,
        item_bytes,
        quota_role,
    } = wire;
    let mut demand = demand.unwrap_or_default();
    demand.id = "unused".into();
    // The last five repeat what the task says.
    let DemandParts {
        id: _,
        role,
        shape,
        count,
        classes,
        placement,
        names_ports: _,
        needs,
        timeout: _,
        preemption: _,
        priority: _,
        image: _,
        volumes: _,
    } = Demand::try_from(demand)?.into();
    // No release has stored a job without a count, so in a store this is a sign of damage.
    let count = count
        .filter(|&count| count > 0)
        .ok_or_else(|| Invalid::new("a job needs a count of 1 or more"))?;
    let job = JobSpecParts {
        task: field(task)?,
        shape,
        count,
        role,
        classes,
        retries,
        placement,
        give_up_after: duration(give_up_after)?,
        submitted_by: non_empty(submitted_by),
        indices: optional(&indices)?,
        items: optional(&items)?,
        max_running,
        max_fails,
        after: names(&after)?,
        after_any: names(&after_any)?,
        item_bytes,
        quota_role: optional(&quota_role)?,
    };
    Ok((job.into(), needs))
}

impl From<JobChanges> for v1::JobChanges {
    fn from(changes: JobChanges) -> Self {
        let JobChangesParts { files, resources, timeout } = changes.into();
        Self {
            files: put_optional(files),
            resources: Some((&resources).into()),
            timeout: timeout.and_then(put_duration),
        }
    }
}

impl TryFrom<v1::JobChanges> for JobChanges {
    type Error = Invalid;

    fn try_from(
        v1::JobChanges { files, resources, timeout }: v1::JobChanges,
    ) -> Result<Self, Invalid> {
        let (files, resources, timeout) =
            (optional(&files)?, field(resources)?, duration(timeout)?);
        Ok(JobChangesParts { files, resources, timeout }.into())
    }
}

impl From<JobView> for v1::Job {
    fn from(view: JobView) -> Self {
        let JobViewParts {
            id,
            name,
            state,
            role,
            user,
            command,
            shape,
            placement,
            count,
            running,
            succeeded,
            failed,
            failed_indices,
            last_failure,
            revoked,
            frameworks,
            submitted_at,
            ended_at,
            retry_at,
            image,
            volumes,
            mounts,
            submitted_by,
            priority,
            paused,
            expected_start,
            is_ruled_out,
            indices,
            max_running,
            max_fails,
            after,
            after_any,
            waits_for,
            inputs,
            keep,
            timeout,
            secrets,
        } = view.into();
        Self {
            id: id.to_string(),
            name,
            state: state.code(),
            role: role.to_string(),
            user: user.unwrap_or_default(),
            command,
            shape: Some((&shape).into()),
            placement: Some(placement.into()),
            count,
            running,
            succeeded,
            failed,
            failed_indices,
            last_failure: last_failure.map(Into::into),
            revoked,
            framework_ids: put_names(&frameworks),
            submitted_at: put_time(submitted_at),
            ended_at: ended_at.and_then(put_time),
            retry_at: retry_at.and_then(put_time),
            image: put_optional(image),
            volumes: super::put_each(volumes),
            mounts: super::put_each(mounts),
            submitted_by: submitted_by.unwrap_or_default(),
            priority,
            paused,
            expected_start: expected_start.map(Into::into),
            is_ruled_out,
            indices: put_optional(indices),
            max_running,
            max_fails,
            after: put_names(&after),
            after_any: put_names(&after_any),
            waits_for: put_names(&waits_for),
            inputs: super::put_each(inputs),
            keep: Some(keep.into()),
            timeout: timeout.and_then(put_duration),
            secrets: put_names(&secrets),
        }
    }
}

impl TryFrom<v1::Job> for JobView {
    type Error = Invalid;

    fn try_from(wire: v1::Job) -> Result<Self, Invalid> {
        let v1::Job {
            id,
            name,
            state,
            role,
            user,
            command,
            shape,
            placement,
            count,
            running,
            succeeded,
            failed,
            failed_indices,
            last_failure,
            revoked,
            framework_ids,
            submitted_at,
            ended_at,
            retry_at,
            image,
            volumes,
            mounts,
            submitted_by,
            priority,
            paused,
            expected_start,
            is_ruled_out,
            indices,
            max_running,
            max_fails,
            after,
            after_any,
            waits_for,
            inputs,
            keep,
            timeout,
            secrets,
        } = wire;
        let view = JobViewParts {
            id: id.parse()?,
            name,
            state: JobState::from_code(state).unwrap_or(JobState::Other),
            role: role.parse()?,
            user: non_empty(user),
            command,
            shape: field(shape)?,
            placement: placement_to_show(placement),
            count,
            running,
            succeeded,
            failed,
            failed_indices,
            last_failure: last_failure.map(TryInto::try_into).transpose()?,
            revoked,
            frameworks: names(&framework_ids)?,
            submitted_at: time(submitted_at),
            ended_at: optional_time(ended_at),
            retry_at: optional_time(retry_at),
            image: optional(&image)?,
            volumes: super::each(volumes)?,
            mounts: mounts.into_iter().map(Into::into).collect(),
            submitted_by: non_empty(submitted_by),
            priority,
            paused,
            expected_start: expected_start.map(Into::into),
            is_ruled_out,
            indices: optional(&indices)?,
            max_running,
            max_fails,
            after: names(&after)?,
            after_any: names(&after_any)?,
            waits_for: names(&waits_for)?,
            inputs: super::each(inputs)?,
            keep: keep.unwrap_or_default().into(),
            timeout: duration(timeout)?,
            secrets: names(&secrets)?,
        };
        Ok(view.into())
    }
}

impl From<Gap> for v1::Gap {
    fn from(gap: Gap) -> Self {
        let GapParts { from, until, cause } = gap.into();
        Self { from: put_time(from), until: put_time(until), cause: cause.code() }
    }
}

impl From<v1::Gap> for Gap {
    fn from(v1::Gap { from, until, cause }: v1::Gap) -> Self {
        let cause = GapCause::from_code(cause).unwrap_or(GapCause::Other);
        GapParts { from: time(from), until: time(until), cause }.into()
    }
}

impl From<Hours> for v1::Hours {
    fn from(hours: Hours) -> Self {
        let HoursParts { cpu_hours, mem_gib_hours, gpu_hours } = hours.into();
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
        let AccountParts {
            name,
            person,
            job,
            job_name,
            tasks,
            allocated,
            used,
            mean_seconds,
            longest_seconds,
            paused_seconds,
            output_lost,
            waits,
            setbacks,
        } = account.into();
        let waits = waits.into_iter().map(|waited| {
            let WaitedParts { wait, seconds, summary } = waited.into();
            v1::Waited { wait: wait.code(), seconds, summary }
        });
        let setbacks = setbacks.into_iter().map(|setbacks| {
            let SetbacksParts { reason, tasks, cpu_hours, summary } = setbacks.into();
            v1::Setbacks { reason: reason.code(), tasks, cpu_hours, summary }
        });
        Self {
            role: name.to_string(),
            person: person.unwrap_or_default(),
            job: job.unwrap_or_default(),
            job_name: job_name.unwrap_or_default(),
            tasks,
            allocated: Some(allocated.into()),
            used: Some(used.into()),
            mean_seconds,
            longest_seconds,
            paused_seconds,
            output_lost,
            waits: waits.collect(),
            setbacks: setbacks.collect(),
        }
    }
}

impl TryFrom<v1::Account> for Account {
    type Error = Invalid;

    fn try_from(wire: v1::Account) -> Result<Self, Invalid> {
        let v1::Account {
            role,
            person,
            job,
            job_name,
            tasks,
            allocated,
            used,
            mean_seconds,
            longest_seconds,
            paused_seconds,
            output_lost,
            waits,
            setbacks,
        } = wire;
        let waits = waits.into_iter().map(|v1::Waited { wait, seconds, summary }| WaitedParts {
            wait: Wait::from_code(wait).unwrap_or(Wait::Other),
            seconds,
            summary,
        });
        let setbacks =
            setbacks.into_iter().map(|v1::Setbacks { reason: code, tasks, cpu_hours, summary }| {
                SetbacksParts { reason: reason(code), tasks, cpu_hours, summary }
            });
        let account = AccountParts {
            name: role.parse()?,
            person: non_empty(person),
            job: non_empty(job),
            job_name: non_empty(job_name),
            tasks,
            allocated: allocated.unwrap_or_default().into(),
            used: used.unwrap_or_default().into(),
            mean_seconds,
            longest_seconds,
            paused_seconds,
            output_lost,
            waits: waits.map(Into::into).collect(),
            setbacks: setbacks.map(Into::into).collect(),
        };
        Ok(account.into())
    }
}
