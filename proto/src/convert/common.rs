//! The messages of `common.proto`.

use offerd_model::{
    Attributes, Class, Classes, Invalid, LaunchId, Offer, OfferParts, OutputChunk,
    OutputChunkParts, OutputPosition, OutputPositionParts, PausesParts, Preemption, Reason, Status,
    StatusParts, TaskHealth, TaskRecord, TaskRecordParts, TaskState, limits,
};
use offerd_resources::{Kind, MAX_AMOUNT, MAX_KINDS, Resources};

use super::placement::{self, put_cpu_speed};
use super::usage::put_lends;
use super::{
    duration, field, names, non_empty, optional, optional_time, port_list, put_attributes,
    put_duration, put_names, put_optional, put_port_list, put_ports, put_resources, put_time, time,
};
use crate::v1;

impl From<&Resources> for v1::Resources {
    fn from(resources: &Resources) -> Self {
        Self {
            amounts: resources.iter().map(|(kind, amount)| (kind.name().into(), amount)).collect(),
        }
    }
}

impl TryFrom<v1::Resources> for Resources {
    type Error = Invalid;

    fn try_from(wire: v1::Resources) -> Result<Self, Invalid> {
        let v1::Resources { amounts } = wire;
        if amounts.len() > MAX_KINDS {
            return Err(Invalid::new(format!("resources can be of {MAX_KINDS} kinds at most")));
        }
        amounts.iter().map(|(name, &amount)| Ok((name.parse::<Kind>()?, amount))).collect()
    }
}

/// For what a peer adds to the books. Only a sum of such amounts can be larger.
pub(super) fn bookable(wire: Option<v1::Resources>) -> Result<Resources, Invalid> {
    let resources: Resources = field(wire)?;
    if resources.iter().any(|(_, amount)| amount > MAX_AMOUNT) {
        return Err(Invalid::new(format!("\"{resources}\" is too large")));
    }
    Ok(resources)
}

/// A peer's text for people is cut to a bounded length, and never refused.
pub(super) fn shortened(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(limits::STATUS_MESSAGE_BYTES));
    text
}

pub(super) fn class(code: i32) -> Class {
    Class::from_code(code).unwrap_or(Class::Other)
}

pub(super) fn classes(codes: &[i32]) -> Classes {
    codes.iter().copied().map(class).collect()
}

pub(super) fn put_classes(classes: Classes) -> Vec<i32> {
    classes.iter().filter(|_| classes != Classes::default()).map(Class::code).collect()
}

/// A way of a later release is read as the one that neither destroys a task's work nor freezes it.
pub(super) fn preemption(code: i32) -> Preemption {
    Preemption::from_code(code).unwrap_or(Preemption::Wait)
}

pub(super) fn reason(code: i32) -> Reason {
    Reason::from_code(code).unwrap_or(Reason::Other)
}

impl From<Offer> for v1::Offer {
    fn from(offer: Offer) -> Self {
        let OfferParts {
            id,
            framework,
            demand,
            role,
            agent,
            host,
            attributes,
            cpu_speed,
            resources,
            ports,
            slots,
            class,
            expires_at,
            volumes,
        } = offer.into();
        Self {
            id: id.to_string(),
            framework_id: framework.to_string(),
            demand_id: demand.to_string(),
            role: role.to_string(),
            agent: agent.to_string(),
            host,
            attributes: put_attributes(&attributes),
            cpu_speed: put_cpu_speed(cpu_speed),
            resources: Some((&resources).into()),
            ports: put_ports(&ports),
            slots,
            class: class.code(),
            expires_at: put_time(expires_at),
            volumes: super::put_each(volumes),
        }
    }
}

impl TryFrom<v1::Offer> for Offer {
    type Error = Invalid;

    fn try_from(wire: v1::Offer) -> Result<Self, Invalid> {
        let v1::Offer {
            id,
            framework_id,
            demand_id,
            role,
            agent,
            host,
            attributes,
            resources,
            slots,
            class,
            expires_at,
            volumes,
            cpu_speed,
            ports,
        } = wire;
        let offer = OfferParts {
            id: id.parse()?,
            framework: framework_id.parse()?,
            demand: demand_id.parse()?,
            role: role.parse()?,
            agent: agent.parse()?,
            host,
            attributes: Attributes::new(attributes)?,
            cpu_speed: placement::cpu_speed(cpu_speed)?,
            resources: field(resources)?,
            ports: super::ports(&ports)?,
            slots,
            class: self::class(class),
            expires_at: time(expires_at),
            volumes: super::each(volumes)?,
        };
        Ok(offer.into())
    }
}

impl From<Status> for v1::Status {
    fn from(status: Status) -> Self {
        let StatusParts {
            state,
            reason,
            message,
            since,
            kill_at,
            exit_code,
            signal,
            output_bytes,
            output_lost,
            consumed,
            health,
        } = status.into();
        Self {
            state: state.code(),
            reason: reason.map_or(0, Reason::code),
            message,
            since: put_time(since),
            kill_at: kill_at.and_then(put_time),
            exit_code,
            signal,
            output_bytes,
            output_lost,
            consumed: consumed.map(Into::into),
            health: health.map_or(0, TaskHealth::code),
        }
    }
}

impl TryFrom<v1::Status> for Status {
    type Error = Invalid;

    fn try_from(wire: v1::Status) -> Result<Self, Invalid> {
        let v1::Status {
            state,
            reason,
            message,
            since,
            kill_at,
            exit_code,
            signal,
            output_bytes,
            output_lost,
            consumed,
            health,
        } = wire;
        let status = StatusParts {
            state: TaskState::from_code(state)
                .ok_or_else(|| Invalid::new("a status has no state"))?,
            reason: (reason != 0).then(|| self::reason(reason)),
            message: shortened(message),
            since: time(since),
            kill_at: optional_time(kill_at),
            exit_code,
            signal,
            output_bytes,
            output_lost,
            consumed: consumed.map(Into::into),
            health: (health != 0)
                .then(|| TaskHealth::from_code(health).unwrap_or(TaskHealth::Pending)),
        };
        Ok(status.into())
    }
}

impl From<&TaskRecord> for v1::TaskRecord {
    fn from(record: &TaskRecord) -> Self {
        let TaskRecordParts {
            id,
            name,
            index,
            launch,
            framework,
            failover_timeout,
            demand,
            role,
            agent,
            class,
            classes,
            allocated,
            borrowed,
            lends,
            ports,
            gpus,
            labels,
            gang,
            command,
            user,
            priority,
            grace,
            launched_at,
            submitted_by,
            is_job,
            timeout,
            preemption,
            pauses,
            image,
            volumes,
            job,
            attempt,
            keep,
            health_check,
            shutdown_delay,
        } = record.clone().into();
        let PausesParts { since: paused_since, earlier } = pauses.into();
        Self {
            id: id.to_string(),
            name,
            index,
            launch_id: launch.0,
            framework_id: framework.to_string(),
            failover_timeout: put_duration(failover_timeout),
            demand_id: demand.to_string(),
            role: role.to_string(),
            agent: agent.to_string(),
            class: class.code(),
            classes: put_classes(classes),
            allocated: Some((&allocated).into()),
            borrowed: put_resources(&borrowed),
            lends: put_lends(lends),
            ports: put_port_list(&ports),
            gpus,
            labels: put_names(&labels),
            gang: put_optional(gang),
            command,
            user: user.unwrap_or_default(),
            priority,
            grace: put_duration(grace),
            launched_at: put_time(launched_at),
            submitted_by: submitted_by.unwrap_or_default(),
            is_job,
            timeout: timeout.and_then(put_duration),
            preemption: preemption.code(),
            paused_since: paused_since.and_then(put_time),
            earlier_pauses: super::put_any_duration(earlier),
            image: put_optional(image),
            volumes: super::put_each(volumes),
            job_id: put_optional(job),
            attempt,
            keep: keep.map(|keep| (*keep).into()),
            health_check: health_check.map(|check| (*check).into()),
            shutdown_delay: super::put_any_duration(shutdown_delay),
        }
    }
}

impl TryFrom<v1::TaskRecord> for TaskRecord {
    type Error = Invalid;

    fn try_from(wire: v1::TaskRecord) -> Result<Self, Invalid> {
        let v1::TaskRecord {
            id,
            name,
            index,
            launch_id,
            framework_id,
            failover_timeout,
            demand_id,
            role,
            agent,
            class,
            allocated,
            ports,
            gpus,
            command,
            user,
            priority,
            grace,
            launched_at,
            classes,
            labels,
            gang,
            borrowed,
            lends,
            submitted_by,
            is_job,
            timeout,
            preemption,
            paused_since,
            earlier_pauses,
            image,
            volumes,
            job_id,
            attempt,
            keep,
            health_check,
            shutdown_delay,
        } = wire;
        let pauses = PausesParts {
            since: optional_time(paused_since),
            earlier: duration(earlier_pauses)?.unwrap_or_default(),
        };
        let record = TaskRecordParts {
            id: id.parse()?,
            name,
            index,
            launch: LaunchId(launch_id),
            framework: framework_id.parse()?,
            failover_timeout: duration(failover_timeout)?.unwrap_or_default(),
            demand: demand_id.parse()?,
            role: role.parse()?,
            agent: agent.parse()?,
            class: self::class(class),
            classes: self::classes(&classes),
            allocated: bookable(allocated)?,
            borrowed: bookable(borrowed)?,
            lends: field(lends)?,
            ports: port_list(ports)?,
            gpus,
            labels: names(&labels)?,
            gang: optional(&gang)?,
            command,
            user: non_empty(user),
            priority,
            grace: duration(grace)?.unwrap_or_default(),
            launched_at: time(launched_at),
            submitted_by: non_empty(submitted_by),
            is_job,
            timeout: duration(timeout)?,
            preemption: self::preemption(preemption),
            pauses: pauses.into(),
            image: optional(&image)?,
            volumes: super::each(volumes)?,
            job: optional(&job_id)?,
            attempt,
            keep: keep.map(|keep| Box::new(keep.into())),
            health_check: health_check.map(|check| check.try_into().map(Box::new)).transpose()?,
            shutdown_delay: duration(shutdown_delay)?.unwrap_or_default(),
        };
        Ok(record.into())
    }
}

impl From<OutputPosition> for v1::OutputPosition {
    fn from(position: OutputPosition) -> Self {
        let OutputPositionParts { stdout, stderr } = position.into();
        Self { stdout, stderr }
    }
}

impl From<v1::OutputPosition> for OutputPosition {
    fn from(v1::OutputPosition { stdout, stderr }: v1::OutputPosition) -> Self {
        OutputPositionParts { stdout, stderr }.into()
    }
}

impl From<v1::OutputChunk> for OutputChunk {
    fn from(wire: v1::OutputChunk) -> Self {
        let v1::OutputChunk { stdout, stderr, next, caught_up, end, skipped, size } = wire;
        let (next, size) = (next.unwrap_or_default().into(), size.map(Into::into));
        OutputChunkParts { stdout, stderr, skipped, next, caught_up, end, size }.into()
    }
}
