//! The messages of `agent.proto`. Reads of output pass through the master without being decoded.

use std::sync::Arc;

use offerd_model::agent::{
    AgentSpec, Health, KnownTask, LookUp, Measurements, Order, PullFailure, Report, Start, Stock,
    Stop,
};
use offerd_model::{Attributes, Consumed, Invalid, TaskId, Term, Time, Usage, limits};
use offerd_resources::{Kind, UNIT};

use super::common::{self, bookable, shortened};
use super::placement::{self, put_cpu_speed};
use super::usage::{self, host_load, usage};
use super::{
    duration, each, field, flat, optional, put_attributes, put_duration, put_each, put_ports,
};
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
    let AgentSpec {
        name,
        instance,
        memory,
        boot,
        stamp,
        host,
        version,
        keeper_version,
        capacity,
        ports,
        attributes,
        cpu_speed,
        isolation,
        isolation_reason,
        capabilities,
        containers_reason,
    } = spec.clone();

    let register = v1::Register {
        name: name.to_string(),
        instance,
        memory,
        boot,
        stamp: stamp.as_micros(),
        keeper_version,
        host,
        version,
        capacity: Some((&capacity).into()),
        ports: put_ports(&ports),
        attributes: put_attributes(&attributes),
        task_count: known.len() as u32,
        cpu_speed: put_cpu_speed(cpu_speed),
        isolation: isolation.code(),
        isolation_reason,
        takes_files: flat::takes_files(capabilities),
        capabilities: capabilities.names(),
        containers_reason,
    };
    let known = known.into_iter().map(|KnownTask { record, status }| {
        WireReport::KnownTask(v1::KnownTask {
            record: Some((&*record).into()),
            status: Some(status.into()),
        })
    });
    [WireReport::Register(register)].into_iter().chain(known).map(Into::into).collect()
}

impl TryFrom<v1::Register> for AgentSpec {
    type Error = Invalid;

    fn try_from(wire: v1::Register) -> Result<Self, Invalid> {
        // The caller reads `task_count`, to know how many known tasks follow.
        let v1::Register {
            name,
            instance,
            memory,
            host,
            version,
            capacity,
            ports,
            attributes,
            task_count: _,
            cpu_speed,
            isolation,
            isolation_reason,
            boot,
            stamp,
            keeper_version,
            takes_files,
            capabilities,
            containers_reason,
        } = wire;
        let ports = super::ports(&ports)?;
        let spec = Self {
            name: name.parse()?,
            instance,
            memory,
            boot,
            stamp: Time::from_micros(stamp),
            keeper_version,
            host,
            version,
            capacity: bookable(capacity)?.with(Kind::PORTS, ports.count() * UNIT).without_zeros(),
            ports,
            attributes: Attributes::new(attributes)?,
            cpu_speed: placement::cpu_speed(cpu_speed)?,
            isolation: usage::isolation(isolation),
            isolation_reason: shortened(isolation_reason),
            capabilities: flat::capabilities(&capabilities, takes_files),
            containers_reason: shortened(containers_reason),
        };
        spec.validate().map(|()| spec)
    }
}

impl TryFrom<v1::KnownTask> for KnownTask {
    type Error = Invalid;

    fn try_from(wire: v1::KnownTask) -> Result<Self, Invalid> {
        let v1::KnownTask { record, status } = wire;
        Ok(Self { record: Arc::new(field(record)?), status: field(status)? })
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
            let Measurements { host, load, lending, tasks, health } = *sample;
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
                    fault: health.fault.clone().unwrap_or_default(),
                    busy_ports: put_ports(&health.busy_ports),
                })
            };
            parts.map(part).map(Into::into).collect()
        }
        Report::Stock(Stock { images, volumes }) => {
            vec![WireReport::Stock(v1::StockReport { images, volumes: put_each(volumes) }).into()]
        }
        Report::LookedUp(request, outcome) => {
            let (digest, failure, is_final) = match outcome {
                Ok(digest) => (digest.to_string(), String::new(), false),
                Err(PullFailure { message, is_final }) => (String::new(), message, is_final),
            };
            vec![
                WireReport::LookedUp(v1::LookUpReport { request, digest, failure, is_final })
                    .into(),
            ]
        }
        Report::VolumeRemoved(id) => vec![WireReport::VolumeRemoved(id.to_string()).into()],
    }
}

impl TryFrom<WireReport> for Report {
    type Error = Invalid;

    fn try_from(wire: WireReport) -> Result<Self, Invalid> {
        match wire {
            WireReport::Status(v1::StatusReport { task_id, status }) => {
                Ok(Self::Status(task_id.parse()?, field(status)?))
            }
            WireReport::Usage(v1::UsageReport {
                host,
                tasks,
                load,
                lending,
                fault,
                busy_ports,
            }) => {
                let tasks =
                    tasks.into_iter().map(|v1::TaskUsage { task_id, usage: used, consumed }| {
                        Ok((task_id.parse()?, usage(used), consumed.unwrap_or_default().into()))
                    });
                Ok(Self::Usage(Box::new(Measurements {
                    host: usage(host),
                    load: host_load(load),
                    lending: field(lending)?,
                    tasks: tasks.collect::<Result<_, Invalid>>()?,
                    health: Health {
                        fault: (!fault.is_empty()).then(|| shortened(fault)),
                        busy_ports: super::ports(&busy_ports)?,
                    },
                })))
            }
            WireReport::Stock(v1::StockReport { mut images, mut volumes }) => {
                images.truncate(limits::AGENT_IMAGES);
                volumes.truncate(limits::AGENT_VOLUMES);
                Ok(Self::Stock(Stock { images, volumes: each(volumes)? }))
            }
            WireReport::LookedUp(v1::LookUpReport { request, digest, failure, is_final }) => {
                let failure = PullFailure { message: shortened(failure), is_final };
                Ok(Self::LookedUp(request, optional(&digest)?.ok_or(failure)))
            }
            WireReport::VolumeRemoved(id) => Ok(Self::VolumeRemoved(id.parse()?)),
            WireReport::Register(_) | WireReport::KnownTask(_) | WireReport::Output(_) => {
                Err(Invalid::new("a report is out of place"))
            }
        }
    }
}

impl From<Order> for WireOrder {
    fn from(order: Order) -> Self {
        match order {
            Order::Registered { term, report_every, resumes } => Self::Registered(v1::Registered {
                resumes,
                term: term.0,
                report_every: put_duration(report_every),
            }),
            Order::Start(Start { record, spec, secrets }) => Self::Start(v1::StartOrder {
                secrets: secrets.map(|secrets| (*secrets).into()),
                ..flat::put_start((&*record).into(), (*spec).into())
            }),
            Order::LookUp(LookUp { request, image, role, secrets }) => {
                Self::LookUp(v1::LookUpOrder {
                    request,
                    image: image.to_string(),
                    role: role.to_string(),
                    secrets: Some(secrets.into()),
                })
            }
            Order::RemoveVolume(id) => Self::RemoveVolume(id.to_string()),
            Order::Amend(record) => Self::Amend(v1::AmendOrder { record: Some((&*record).into()) }),
            Order::Stop(Stop { task, reason, grace }) => Self::Stop(v1::StopOrder {
                task_id: task.to_string(),
                reason: reason.code(),
                grace: put_duration(grace),
            }),
            Order::Forget(task) => Self::Forget(v1::ForgetOrder { task_id: task.to_string() }),
        }
    }
}

impl TryFrom<WireOrder> for Order {
    type Error = Invalid;

    fn try_from(wire: WireOrder) -> Result<Self, Invalid> {
        Ok(match wire {
            WireOrder::Registered(v1::Registered { term, report_every, resumes }) => {
                Self::Registered {
                    resumes,
                    term: Term(term),
                    report_every: duration(report_every)?
                        .filter(|every| !every.is_zero())
                        .ok_or_else(|| Invalid::new("the interval for reports is missing"))?,
                }
            }
            WireOrder::Start(mut wire) => {
                let secrets = wire.secrets.take().map(TryInto::try_into).transpose()?;
                let (record, spec) = flat::start(wire);
                Self::Start(Start {
                    record: Arc::new(record.try_into()?),
                    spec: Box::new(spec.try_into()?),
                    secrets: secrets.map(Box::new),
                })
            }
            WireOrder::LookUp(v1::LookUpOrder { request, image, role, secrets }) => {
                let (image, role, secrets) = (image.parse()?, role.parse()?, field(secrets)?);
                Self::LookUp(LookUp { request, image, role, secrets })
            }
            WireOrder::RemoveVolume(id) => Self::RemoveVolume(id.parse()?),
            WireOrder::Amend(v1::AmendOrder { record }) => Self::Amend(Arc::new(field(record)?)),
            WireOrder::Stop(v1::StopOrder { task_id, reason, grace }) => Self::Stop(Stop {
                task: task_id.parse()?,
                reason: common::reason(reason),
                grace: duration(grace)?.unwrap_or_default(),
            }),
            WireOrder::Forget(v1::ForgetOrder { task_id }) => Self::Forget(task_id.parse()?),
            WireOrder::Output(_) | WireOrder::Stream(_) => {
                return Err(Invalid::new("an order is out of place"));
            }
        })
    }
}
