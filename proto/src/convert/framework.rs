//! The messages of `framework.proto`.

use offerd_model::framework::{
    Accept, Call, Event, Launch, Reconcile, Resize, ResizeRefusedParts, Return, Subscription,
};
use offerd_model::{
    Capabilities, Demand, DemandParts, Invalid, LaunchId, Offer, RescindReason, TaskUpdate,
    TaskUpdateParts, Term,
};

use super::common::{bookable, class, classes, put_classes, reason};
use super::{
    duration, each, field, names, optional, port_list, put_duration, put_names, put_optional,
    put_port_list, put_resources,
};
use crate::v1::framework_call::Call as WireCall;
use crate::v1::framework_event::Event as WireEvent;
use crate::{batches, v1};

impl From<&Subscription> for v1::FrameworkCall {
    fn from(subscription: &Subscription) -> Self {
        let subscribe = v1::Subscribe {
            name: subscription.name.clone(),
            framework_id: put_optional(subscription.resume),
            failover_timeout: put_duration(subscription.failover_timeout),
            incarnation: subscription.returning.map_or(0, |returning| returning.incarnation),
            attempt: subscription.returning.map_or(0, |returning| returning.attempt),
            version: subscription.version.clone(),
        };
        Self { call: Some(WireCall::Subscribe(subscribe)) }
    }
}

impl TryFrom<v1::FrameworkCall> for Subscription {
    type Error = Invalid;

    fn try_from(wire: v1::FrameworkCall) -> Result<Self, Invalid> {
        let Some(WireCall::Subscribe(wire)) = wire.call else {
            return Err(Invalid::new("the first call must be Subscribe"));
        };
        let mut subscription = Self::new(wire.name);
        subscription.resume = optional(&wire.framework_id)?;
        subscription.failover_timeout =
            duration(wire.failover_timeout)?.unwrap_or(Self::DEFAULT_FAILOVER_TIMEOUT);
        subscription.returning = (wire.incarnation != 0)
            .then_some(Return { incarnation: wire.incarnation, attempt: wire.attempt });
        subscription.version = wire.version;
        Ok(subscription)
    }
}

impl From<Call> for v1::FrameworkCall {
    fn from(call: Call) -> Self {
        let call = match call {
            Call::SetDemand(demand) => WireCall::SetDemand(demand.into()),
            Call::WithdrawDemand(id) => {
                WireCall::WithdrawDemand(v1::WithdrawDemand { demand_id: id.to_string() })
            }
            Call::Accept(accept) => WireCall::Accept(v1::Accept {
                offer_ids: put_names(&accept.offers),
                launches: accept.launches.into_iter().map(Into::into).collect(),
                filter: put_duration(accept.filter),
            }),
            Call::Decline { offers, filter } => WireCall::Decline(v1::Decline {
                offer_ids: put_names(&offers),
                filter: put_duration(filter),
            }),
            Call::Kill { task, grace } => WireCall::Kill(v1::Kill {
                task_id: task.to_string(),
                grace: grace.and_then(put_duration),
            }),
            Call::Resize(Resize { task, resources, offer }) => {
                let (offer, demand) = offer.unzip();
                WireCall::Resize(v1::Resize {
                    task_id: task.to_string(),
                    resources: Some((&resources).into()),
                    offer_id: put_optional(offer),
                    demand_id: put_optional(demand),
                })
            }
            Call::Acknowledge(task) => {
                WireCall::Acknowledge(v1::Acknowledge { task_id: task.to_string() })
            }
            Call::Reconcile(question) => WireCall::Reconcile(v1::Reconcile {
                launch_id: question.launch.0,
                term: question.term.0,
                agent: question.agent.to_string(),
                task_id: put_optional(question.task),
                demand_id: question.demand.to_string(),
                name: question.name,
                index: question.index,
            }),
            Call::Explain(id) => WireCall::Explain(v1::Explain { demand_id: id.to_string() }),
            Call::Teardown => WireCall::Teardown(v1::Teardown {}),
        };
        Self { call: Some(call) }
    }
}

impl TryFrom<v1::FrameworkCall> for Call {
    type Error = Invalid;

    fn try_from(wire: v1::FrameworkCall) -> Result<Self, Invalid> {
        // To ignore a call of a later release would leave its framework waiting for ever.
        let unknown =
            || Invalid::new("a call is empty, or of a kind that this master is too old to know");
        Ok(match wire.call.ok_or_else(unknown)? {
            WireCall::Subscribe(_) => {
                return Err(Invalid::new("only the first call can be Subscribe"));
            }
            WireCall::SetDemand(demand) => Self::SetDemand(demand.try_into()?),
            WireCall::WithdrawDemand(wire) => Self::WithdrawDemand(wire.demand_id.parse()?),
            WireCall::Accept(wire) => Self::Accept(Accept {
                offers: names(&wire.offer_ids)?,
                launches: each(wire.launches)?,
                filter: duration(wire.filter)?.unwrap_or_default(),
            }),
            WireCall::Decline(wire) => Self::Decline {
                offers: names(&wire.offer_ids)?,
                filter: duration(wire.filter)?.unwrap_or_default(),
            },
            WireCall::Kill(wire) => {
                Self::Kill { task: wire.task_id.parse()?, grace: duration(wire.grace)? }
            }
            WireCall::Resize(wire) => Self::Resize(Resize {
                task: wire.task_id.parse()?,
                resources: bookable(wire.resources)?,
                offer: optional(&wire.offer_id)?
                    .map(|offer| wire.demand_id.parse().map(|demand| (offer, demand)))
                    .transpose()?,
            }),
            WireCall::Acknowledge(wire) => Self::Acknowledge(wire.task_id.parse()?),
            WireCall::Reconcile(wire) => Self::Reconcile(Reconcile {
                launch: LaunchId(wire.launch_id),
                term: Term(wire.term),
                agent: wire.agent.parse()?,
                task: optional(&wire.task_id)?,
                demand: wire.demand_id.parse()?,
                name: wire.name,
                index: wire.index,
            }),
            WireCall::Explain(wire) => Self::Explain(wire.demand_id.parse()?),
            WireCall::Teardown(_) => Self::Teardown,
        })
    }
}

impl From<Demand> for v1::Demand {
    fn from(demand: Demand) -> Self {
        let DemandParts { id, role, shape, count, classes, placement, names_ports, needs } =
            demand.into();
        Self {
            id: id.to_string(),
            role: put_optional(role),
            shape: Some((&shape).into()),
            count,
            classes: put_classes(classes),
            placement: Some(placement.into()),
            names_ports,
            needs: needs.names(),
        }
    }
}

/// This only decodes. Whoever takes a demand from a client calls [`Demand::validate`].
impl TryFrom<v1::Demand> for Demand {
    type Error = Invalid;

    fn try_from(wire: v1::Demand) -> Result<Self, Invalid> {
        let v1::Demand { id, role, shape, count, classes: codes, placement, names_ports, needs } =
            wire;
        let demand = DemandParts {
            id: id.parse()?,
            shape: field(shape)?,
            role: optional(&role)?,
            count,
            classes: classes(&codes),
            placement: field(placement)?,
            names_ports,
            needs: Capabilities::from_names(&needs),
        };
        Ok(demand.into())
    }
}

impl From<Launch> for v1::Launch {
    fn from(Launch { id, demand, spec }: Launch) -> Self {
        Self { launch_id: id.0, demand_id: demand.to_string(), task: Some(spec.into()) }
    }
}

impl TryFrom<v1::Launch> for Launch {
    type Error = Invalid;

    fn try_from(wire: v1::Launch) -> Result<Self, Invalid> {
        Ok(Self {
            id: LaunchId(wire.launch_id),
            demand: wire.demand_id.parse()?,
            spec: field(wire.task)?,
        })
    }
}

/// Appends an event to `wire`. A large batch of offers takes several messages.
pub fn encode_event(event: Event, wire: &mut Vec<v1::FrameworkEvent>) {
    let mut push = |event| wire.push(v1::FrameworkEvent { event: Some(event) });
    match event {
        Event::Subscribed { framework, term, incarnation } => {
            push(WireEvent::Subscribed(v1::Subscribed {
                framework_id: framework.to_string(),
                term: term.0,
                incarnation,
            }));
        }
        Event::Synced => push(WireEvent::Synced(v1::Synced {})),
        Event::Offers(offers) => {
            let mut parts = batches(offers.into_iter().map(v1::Offer::from)).peekable();
            while let Some(offers) = parts.next() {
                push(WireEvent::Offers(v1::Offers { offers, more: parts.peek().is_some() }));
            }
        }
        Event::Rescinded { offer, reason } => {
            push(WireEvent::Rescinded(v1::Rescinded {
                offer_id: offer.to_string(),
                reason: reason.code(),
            }));
        }
        Event::ResizeRefused(refused) => push(WireEvent::ResizeRefused(v1::ResizeRefused {
            task_id: refused.task.to_string(),
            reason: refused.reason.code(),
            message: refused.message,
        })),
        Event::Waiting(why) => push(WireEvent::Waiting((*why).into())),
        Event::Update(update) => push(WireEvent::Update(update.into())),
    }
}

/// Undoes [`encode_event`] for one stream.
#[derive(Debug, Default)]
pub struct EventDecoder {
    offers: Vec<Offer>,
}

impl EventDecoder {
    /// `None` for the first parts of a batch of offers, and for an event of a later release.
    pub fn decode(&mut self, wire: v1::FrameworkEvent) -> Result<Option<Event>, Invalid> {
        let Some(event) = wire.event else { return Ok(None) };
        Ok(Some(match event {
            WireEvent::Subscribed(wire) => Event::Subscribed {
                framework: wire.framework_id.parse()?,
                term: Term(wire.term),
                incarnation: wire.incarnation,
            },
            WireEvent::Synced(_) => Event::Synced,
            WireEvent::Offers(wire) => {
                self.offers.append(&mut each(wire.offers)?);
                return Ok((!wire.more).then(|| Event::Offers(std::mem::take(&mut self.offers))));
            }
            WireEvent::Rescinded(wire) => Event::Rescinded {
                offer: wire.offer_id.parse()?,
                reason: RescindReason::from_code(wire.reason).unwrap_or(RescindReason::Other),
            },
            WireEvent::ResizeRefused(wire) => {
                let (task, reason) = (wire.task_id.parse()?, reason(wire.reason));
                Event::ResizeRefused(
                    ResizeRefusedParts { task, reason, message: wire.message }.into(),
                )
            }
            WireEvent::Waiting(wire) => Event::Waiting(Box::new(wire.try_into()?)),
            WireEvent::Update(wire) => Event::Update(wire.try_into()?),
        }))
    }
}

impl From<TaskUpdate> for v1::TaskUpdate {
    fn from(update: TaskUpdate) -> Self {
        Self {
            task_id: update.id.to_string(),
            launch_id: update.launch.0,
            name: update.name,
            index: update.index,
            demand_id: update.demand.to_string(),
            agent: put_optional(update.agent),
            host: update.host,
            draining: update.draining,
            ports: put_port_list(&update.ports),
            class: update.class.code(),
            allocated: put_resources(&update.allocated),
            status: Some(update.status.into()),
        }
    }
}

impl TryFrom<v1::TaskUpdate> for TaskUpdate {
    type Error = Invalid;

    fn try_from(wire: v1::TaskUpdate) -> Result<Self, Invalid> {
        let update = TaskUpdateParts {
            id: wire.task_id.parse()?,
            launch: LaunchId(wire.launch_id),
            name: wire.name,
            index: wire.index,
            demand: wire.demand_id.parse()?,
            agent: optional(&wire.agent)?,
            host: wire.host,
            draining: wire.draining,
            ports: port_list(wire.ports)?,
            class: class(wire.class),
            allocated: field(wire.allocated)?,
            status: field(wire.status)?,
        };
        Ok(update.into())
    }
}
