//! The messages of `common.proto`.

use offerd_model::{
    Attributes, Class, Classes, Invalid, LaunchId, Offer, OfferParts, OutputChunk,
    OutputChunkParts, OutputPosition, Reason, Status, StatusParts, TaskRecord, TaskRecordParts,
    TaskState, limits,
};
use offerd_resources::{Kind, MAX_AMOUNT, MAX_KINDS, Resources};

use super::placement::{cpu_speed, put_cpu_speed};
use super::usage::put_lends;
use super::{
    duration, field, names, non_empty, optional, optional_time, port_list, ports, put_attributes,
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
        if wire.amounts.len() > MAX_KINDS {
            return Err(Invalid::new(format!("resources can be of {MAX_KINDS} kinds at most")));
        }
        wire.amounts.iter().map(|(name, &amount)| Ok((name.parse::<Kind>()?, amount))).collect()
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

pub(super) fn class(code: i32) -> Class {
    Class::from_code(code).unwrap_or(Class::Other)
}

pub(super) fn classes(codes: &[i32]) -> Classes {
    codes.iter().copied().map(class).collect()
}

pub(super) fn put_classes(classes: Classes) -> Vec<i32> {
    classes.iter().filter(|_| classes != Classes::default()).map(Class::code).collect()
}

pub(super) fn reason(code: i32) -> Reason {
    Reason::from_code(code).unwrap_or(Reason::Other)
}

impl From<Offer> for v1::Offer {
    fn from(offer: Offer) -> Self {
        Self {
            id: offer.id.to_string(),
            framework_id: offer.framework.to_string(),
            demand_id: offer.demand.to_string(),
            role: offer.role.to_string(),
            agent: offer.agent.to_string(),
            host: offer.host,
            attributes: put_attributes(&offer.attributes),
            cpu_speed: put_cpu_speed(offer.cpu_speed),
            resources: Some((&offer.resources).into()),
            ports: put_ports(&offer.ports),
            slots: offer.slots,
            class: offer.class.code(),
            expires_at: put_time(offer.expires_at),
        }
    }
}

impl TryFrom<v1::Offer> for Offer {
    type Error = Invalid;

    fn try_from(wire: v1::Offer) -> Result<Self, Invalid> {
        let offer = OfferParts {
            id: wire.id.parse()?,
            framework: wire.framework_id.parse()?,
            demand: wire.demand_id.parse()?,
            role: wire.role.parse()?,
            agent: wire.agent.parse()?,
            host: wire.host,
            attributes: Attributes::new(wire.attributes)?,
            cpu_speed: cpu_speed(wire.cpu_speed)?,
            resources: field(wire.resources)?,
            ports: ports(&wire.ports)?,
            slots: wire.slots,
            class: class(wire.class),
            expires_at: time(wire.expires_at),
        };
        Ok(offer.into())
    }
}

impl From<Status> for v1::Status {
    fn from(status: Status) -> Self {
        Self {
            state: status.state.code(),
            reason: status.reason.map_or(0, Reason::code),
            message: status.message,
            since: put_time(status.since),
            kill_at: status.kill_at.and_then(put_time),
            exit_code: status.exit_code,
            signal: status.signal,
            output_bytes: status.output_bytes,
            consumed: status.consumed.map(Into::into),
        }
    }
}

impl TryFrom<v1::Status> for Status {
    type Error = Invalid;

    fn try_from(mut wire: v1::Status) -> Result<Self, Invalid> {
        wire.message.truncate(wire.message.floor_char_boundary(limits::STATUS_MESSAGE_BYTES));
        let status = StatusParts {
            state: TaskState::from_code(wire.state)
                .ok_or_else(|| Invalid::new("a status has no state"))?,
            reason: (wire.reason != 0).then(|| reason(wire.reason)),
            message: wire.message,
            since: time(wire.since),
            kill_at: optional_time(wire.kill_at),
            exit_code: wire.exit_code,
            signal: wire.signal,
            output_bytes: wire.output_bytes,
            consumed: wire.consumed.map(Into::into),
        };
        Ok(status.into())
    }
}

impl From<&TaskRecord> for v1::TaskRecord {
    fn from(record: &TaskRecord) -> Self {
        Self {
            id: record.id.to_string(),
            name: record.name.clone(),
            index: record.index,
            launch_id: record.launch.0,
            framework_id: record.framework.to_string(),
            failover_timeout: put_duration(record.failover_timeout),
            demand_id: record.demand.to_string(),
            role: record.role.to_string(),
            agent: record.agent.to_string(),
            class: record.class.code(),
            classes: put_classes(record.classes),
            allocated: Some((&record.allocated).into()),
            borrowed: put_resources(&record.borrowed),
            lends: put_lends(record.lends.clone()),
            ports: put_port_list(&record.ports),
            gpus: record.gpus.clone(),
            labels: put_names(&record.labels),
            gang: put_optional(record.gang),
            command: record.command.clone(),
            user: record.user.clone().unwrap_or_default(),
            priority: record.priority,
            grace: put_duration(record.grace),
            launched_at: put_time(record.launched_at),
        }
    }
}

impl TryFrom<v1::TaskRecord> for TaskRecord {
    type Error = Invalid;

    fn try_from(wire: v1::TaskRecord) -> Result<Self, Invalid> {
        let record = TaskRecordParts {
            id: wire.id.parse()?,
            name: wire.name,
            index: wire.index,
            launch: LaunchId(wire.launch_id),
            framework: wire.framework_id.parse()?,
            failover_timeout: duration(wire.failover_timeout)?.unwrap_or_default(),
            demand: wire.demand_id.parse()?,
            role: wire.role.parse()?,
            agent: wire.agent.parse()?,
            class: class(wire.class),
            classes: classes(&wire.classes),
            allocated: bookable(wire.allocated)?,
            borrowed: bookable(wire.borrowed)?,
            lends: field(wire.lends)?,
            ports: port_list(wire.ports)?,
            gpus: wire.gpus,
            labels: names(&wire.labels)?,
            gang: optional(&wire.gang)?,
            command: wire.command,
            user: non_empty(wire.user),
            priority: wire.priority,
            grace: duration(wire.grace)?.unwrap_or_default(),
            launched_at: time(wire.launched_at),
        };
        Ok(record.into())
    }
}

impl From<OutputPosition> for v1::OutputPosition {
    fn from(OutputPosition { stdout, stderr, .. }: OutputPosition) -> Self {
        Self { stdout, stderr }
    }
}

impl From<v1::OutputChunk> for OutputChunk {
    fn from(wire: v1::OutputChunk) -> Self {
        let (mut next, v1::OutputPosition { stdout, stderr }) =
            (OutputPosition::default(), wire.next.unwrap_or_default());
        (next.stdout, next.stderr) = (stdout, stderr);
        OutputChunkParts {
            stdout: wire.stdout,
            stderr: wire.stderr,
            skipped: wire.skipped,
            next,
            caught_up: wire.caught_up,
            end: wire.end,
        }
        .into()
    }
}
