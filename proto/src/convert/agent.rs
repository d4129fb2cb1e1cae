//! The messages of `agent.proto`. Reads of output pass through the master without being decoded.

use std::sync::Arc;

use offerd_model::agent::{AgentSpec, KnownTask, Measurements, Order, Report, Start, Stop};
use offerd_model::{Attributes, Consumed, Invalid, TaskId, Term, Time, Usage, limits};
use offerd_resources::{Kind, UNIT};

use super::common::{bookable, reason};
use super::placement::{cpu_speed, put_cpu_speed};
use super::usage::{host_load, isolation, usage};
use super::{duration, field, flat, ports, put_attributes, put_duration, put_ports};
use crate::v1;
use crate::v1::agent_order::Order as WireOrder;
use crate::v1::agent_report::Report as WireReport;

/// Keeps a usage report within one message.
const TASKS_PER_USAGE_REPORT: usize = 10_000;

impl From<WireReport> for v1::AgentReport {
    fn from(report: WireReport) -> Self {
        Self { report: Some(report) }
    }
}

/// The reports with which a stream begins.
pub fn encode_registration(spec: &AgentSpec, known: Vec<KnownTask>) -> Vec<v1::AgentReport> {
    let register = v1::Register {
        name: spec.name.to_string(),
        instance: spec.instance,
        memory: spec.memory,
        boot: spec.boot,
        stamp: spec.stamp.as_micros(),
        keeper_version: spec.keeper_version.clone(),
        host: spec.host.clone(),
        version: spec.version.clone(),
        capacity: Some((&spec.capacity).into()),
        ports: put_ports(&spec.ports),
        attributes: put_attributes(&spec.attributes),
        task_count: known.len() as u32,
        cpu_speed: put_cpu_speed(spec.cpu_speed),
        isolation: spec.isolation.code(),
        isolation_reason: spec.isolation_reason.clone(),
        takes_files: flat::takes_files(spec.capabilities),
        capabilities: spec.capabilities.names(),
    };
    let known = known.into_iter().map(|task| {
        WireReport::KnownTask(v1::KnownTask {
            record: Some((&*task.record).into()),
            status: Some(task.status.into()),
        })
    });
    [WireReport::Register(register)].into_iter().chain(known).map(Into::into).collect()
}

impl TryFrom<v1::Register> for AgentSpec {
    type Error = Invalid;

    fn try_from(mut wire: v1::Register) -> Result<Self, Invalid> {
        wire.isolation_reason
            .truncate(wire.isolation_reason.floor_char_boundary(limits::STATUS_MESSAGE_BYTES));
        let ports = ports(&wire.ports)?;
        let spec = Self {
            name: wire.name.parse()?,
            instance: wire.instance,
            memory: wire.memory,
            boot: wire.boot,
            stamp: Time::from_micros(wire.stamp),
            keeper_version: wire.keeper_version,
            host: wire.host,
            version: wire.version,
            capacity: bookable(wire.capacity)?
                .with(Kind::PORTS, ports.count() * UNIT)
                .without_zeros(),
            ports,
            attributes: Attributes::new(wire.attributes)?,
            cpu_speed: cpu_speed(wire.cpu_speed)?,
            isolation: isolation(wire.isolation),
            isolation_reason: wire.isolation_reason,
            capabilities: flat::capabilities(&wire.capabilities, wire.takes_files),
        };
        spec.validate().map(|()| spec)
    }
}

impl TryFrom<v1::KnownTask> for KnownTask {
    type Error = Invalid;

    fn try_from(wire: v1::KnownTask) -> Result<Self, Invalid> {
        Ok(Self { record: Arc::new(field(wire.record)?), status: field(wire.status)? })
    }
}

/// A report for the wire. The usage of very many tasks takes several messages.
pub fn encode_report(report: Report) -> Vec<v1::AgentReport> {
    match report {
        Report::Status(task, status) => {
            vec![
                WireReport::Status(v1::StatusReport {
                    task_id: task.to_string(),
                    status: Some(status.into()),
                })
                .into(),
            ]
        }
        Report::Usage(sample) => {
            let Measurements { host, load, lending, tasks } = *sample;
            let parts =
                tasks.chunks(TASKS_PER_USAGE_REPORT).chain(tasks.is_empty().then_some(&[][..]));
            let part = |tasks: &[_]| {
                let task = |&(id, usage, consumed): &(TaskId, Usage, Consumed)| v1::TaskUsage {
                    task_id: id.to_string(),
                    usage: Some(usage.into()),
                    consumed: Some(consumed.into()),
                };
                WireReport::Usage(v1::UsageReport {
                    host: Some(host.into()),
                    load: Some(load.into()),
                    lending: Some((&lending).into()),
                    tasks: tasks.iter().map(task).collect(),
                })
            };
            parts.map(part).map(Into::into).collect()
        }
    }
}

impl TryFrom<WireReport> for Report {
    type Error = Invalid;

    fn try_from(wire: WireReport) -> Result<Self, Invalid> {
        match wire {
            WireReport::Status(wire) => {
                Ok(Self::Status(wire.task_id.parse()?, field(wire.status)?))
            }
            WireReport::Usage(wire) => {
                let tasks = wire.tasks.into_iter().map(|task| {
                    Ok((
                        task.task_id.parse()?,
                        usage(task.usage),
                        task.consumed.unwrap_or_default().into(),
                    ))
                });
                Ok(Self::Usage(Box::new(Measurements {
                    host: usage(wire.host),
                    load: host_load(wire.load),
                    lending: field(wire.lending)?,
                    tasks: tasks.collect::<Result<_, Invalid>>()?,
                })))
            }
            _ => Err(Invalid::new("a report is out of place")),
        }
    }
}

impl From<Order> for WireOrder {
    fn from(order: Order) -> Self {
        match order {
            Order::Registered { term, report_every } => Self::Registered(v1::Registered {
                term: term.0,
                report_every: put_duration(report_every),
            }),
            Order::Start(Start { record, spec }) => {
                Self::Start(flat::put_start((&*record).into(), (*spec).into()))
            }
            Order::Amend(record) => Self::Amend(v1::AmendOrder { record: Some((&*record).into()) }),
            Order::Stop(stop) => Self::Stop(v1::StopOrder {
                task_id: stop.task.to_string(),
                reason: stop.reason.code(),
                grace: put_duration(stop.grace),
            }),
            Order::Forget(task) => Self::Forget(v1::ForgetOrder { task_id: task.to_string() }),
        }
    }
}

impl TryFrom<WireOrder> for Order {
    type Error = Invalid;

    fn try_from(wire: WireOrder) -> Result<Self, Invalid> {
        Ok(match wire {
            WireOrder::Registered(wire) => Self::Registered {
                term: Term(wire.term),
                report_every: duration(wire.report_every)?
                    .filter(|every| !every.is_zero())
                    .ok_or_else(|| Invalid::new("the interval for reports is missing"))?,
            },
            WireOrder::Start(wire) => {
                let (record, spec) = flat::start(wire);
                Self::Start(Start {
                    record: Arc::new(record.try_into()?),
                    spec: Box::new(spec.try_into()?),
                })
            }
            WireOrder::Amend(wire) => Self::Amend(Arc::new(field(wire.record)?)),
            WireOrder::Stop(wire) => Self::Stop(Stop {
                task: wire.task_id.parse()?,
                reason: reason(wire.reason),
                grace: duration(wire.grace)?.unwrap_or_default(),
            }),
            WireOrder::Forget(wire) => Self::Forget(wire.task_id.parse()?),
            WireOrder::Output(_) => return Err(Invalid::new("an order is out of place")),
        })
    }
}
