//! The messages of `framework.proto`.

use offerd_model::credential::Reach;
use offerd_model::framework::{
    Accept, Call, Event, ImageLookupParts, Launch, Reconcile, Resize, ResizeRefusedParts, Return,
    Subscription, SubscriptionParts,
};
use offerd_model::{
    Capabilities, Demand, DemandParts, Invalid, LaunchId, Offer, RescindReason, TaskUpdate,
    TaskUpdateParts, Term,
};

use super::common::{self, bookable, put_classes};
use super::{
    duration, each, field, names, optional, port_list, put_duration, put_each, put_names,
    put_optional, put_port_list, put_resources,
};
use crate::v1::framework_call::Call as WireCall;
use crate::v1::framework_event::Event as WireEvent;
use crate::v1::image_lookup::Outcome;
use crate::{batches, v1};

impl From<&Subscription> for v1::FrameworkCall {
    fn from(subscription: &Subscription) -> Self {
        // The master takes the reach and the person from the caller's credential, so they are never sent.
        let SubscriptionParts {
            name,
            resume,
            failover_timeout,
            returning,
            version,
            is_job,
            reach: _,
            person: _,
        } = subscription.clone().into();
        let Return { incarnation, attempt } =
            returning.unwrap_or(Return { incarnation: 0, attempt: 0 });
        let subscribe = v1::Subscribe {
            name,
            framework_id: put_optional(resume),
            failover_timeout: put_duration(failover_timeout),
            incarnation,
            attempt,
            version,
            is_job,
        };
        Self { call: Some(WireCall::Subscribe(subscribe)) }
    }
}

impl TryFrom<v1::FrameworkCall> for Subscription {
    type Error = Invalid;

    fn try_from(v1::FrameworkCall { call }: v1::FrameworkCall) -> Result<Self, Invalid> {
        let Some(WireCall::Subscribe(wire)) = call else {
            return Err(Invalid::new("the first call must be Subscribe"));
        };
        let v1::Subscribe {
            name,
            framework_id,
            failover_timeout,
            incarnation,
            attempt,
            version,
            is_job,
        } = wire;
        let subscription = SubscriptionParts {
            name,
            resume: optional(&framework_id)?,
            failover_timeout: duration(failover_timeout)?.unwrap_or(Self::DEFAULT_FAILOVER_TIMEOUT),
            returning: (incarnation != 0).then_some(Return { incarnation, attempt }),
            version,
            is_job,
            reach: Reach::default(),
            person: None,
        };
        Ok(subscription.into())
    }
}

impl From<Call> for v1::FrameworkCall {
    fn from(call: Call) -> Self {
        let call = match call {
            Call::SetDemand(demand) => WireCall::SetDemand(demand.into()),
            Call::WithdrawDemand(id) => {
                WireCall::WithdrawDemand(v1::WithdrawDemand { demand_id: id.to_string() })
            }
            Call::Accept(Accept { offers, launches, filter }) => WireCall::Accept(v1::Accept {
                offer_ids: put_names(&offers),
                launches: put_each(launches),
                filter: put_duration(filter),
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
            Call::Reconcile(question) => WireCall::Reconcile(question.into()),
            Call::Explain(id) => WireCall::Explain(v1::Explain { demand_id: id.to_string() }),
            Call::Teardown => WireCall::Teardown(v1::Teardown {}),
        };
        Self { call: Some(call) }
    }
}

impl TryFrom<v1::FrameworkCall> for Call {
    type Error = Invalid;

    fn try_from(v1::FrameworkCall { call }: v1::FrameworkCall) -> Result<Self, Invalid> {
        // Ignoring a call of a later release would leave its framework waiting for ever.
        let unknown =
            || Invalid::new("a call is empty, or of a kind that this master is too old to know");
        Ok(match call.ok_or_else(unknown)? {
            WireCall::Subscribe(_) => {
                return Err(Invalid::new("only the first call can be Subscribe"));
            }
            WireCall::SetDemand(demand) => Self::SetDemand(demand.try_into()?),
            WireCall::WithdrawDemand(v1::WithdrawDemand { demand_id }) => {
                Self::WithdrawDemand(demand_id.parse()?)
            }
            WireCall::Accept(v1::Accept { offer_ids, launches, filter }) => Self::Accept(Accept {
                offers: names(&offer_ids)?,
                launches: each(launches)?,
                filter: duration(filter)?.unwrap_or_default(),
            }),
            WireCall::Decline(v1::Decline { offer_ids, filter }) => Self::Decline {
                offers: names(&offer_ids)?,
                filter: duration(filter)?.unwrap_or_default(),
            },
            WireCall::Kill(v1::Kill { task_id, grace }) => {
                Self::Kill { task: task_id.parse()?, grace: duration(grace)? }
            }
            WireCall::Resize(v1::Resize { task_id, resources, offer_id, demand_id }) => {
                Self::Resize(Resize {
                    task: task_id.parse()?,
                    resources: bookable(resources)?,
                    offer: match optional(&offer_id)? {
                        Some(offer) => Some((offer, demand_id.parse()?)),
                        None => None,
                    },
                })
            }
            WireCall::Acknowledge(v1::Acknowledge { task_id }) => {
                Self::Acknowledge(task_id.parse()?)
            }
            WireCall::Reconcile(question) => Self::Reconcile(question.try_into()?),
            WireCall::Explain(v1::Explain { demand_id }) => Self::Explain(demand_id.parse()?),
            WireCall::Teardown(v1::Teardown {}) => Self::Teardown,
        })
    }
}

impl From<Reconcile> for v1::Reconcile {
    fn from(question: Reconcile) -> Self {
        let Reconcile { launch, term, agent, task, demand, name, index } = question;
        Self {
            launch_id: launch.0,
            term: term.0,
            agent: agent.to_string(),
            task_id: put_optional(task),
            demand_id: demand.to_string(),
            name,
            index,
        }
    }
}

impl TryFrom<v1::Reconcile> for Reconcile {
    type Error = Invalid;

    fn try_from(wire: v1::Reconcile) -> Result<Self, Invalid> {
        let v1::Reconcile { launch_id, term, agent, task_id, demand_id, name, index } = wire;
        Ok(Self {
            launch: LaunchId(launch_id),
            term: Term(term),
            agent: agent.parse()?,
            task: optional(&task_id)?,
            demand: demand_id.parse()?,
            name,
            index,
        })
    }
}

impl From<Demand> for v1::Demand {
    fn from(demand: Demand) -> Self {
        let DemandParts {
            id,
            role,
            shape,
            count,
            classes,
            placement,
            names_ports,
            needs,
            timeout,
            preemption,
            priority,
            image,
            volumes,
        } = demand.into();
        Self {
            id: id.to_string(),
            role: put_optional(role),
            shape: Some((&shape).into()),
            count,
            classes: put_classes(classes),
            placement: Some(placement.into()),
            names_ports,
            needs: needs.names(),
            timeout: timeout.and_then(put_duration),
            preemption: preemption.code(),
            priority,
            image: put_optional(image),
            volumes: put_each(volumes),
        }
    }
}

/// This only decodes. Whoever takes a demand from a client calls [`Demand::validate`].
impl TryFrom<v1::Demand> for Demand {
    type Error = Invalid;

    fn try_from(wire: v1::Demand) -> Result<Self, Invalid> {
        let v1::Demand {
            id,
            role,
            shape,
            count,
            classes,
            placement,
            names_ports,
            needs,
            timeout,
            preemption,
            priority,
            image,
            volumes,
        } = wire;
        let demand = DemandParts {
            id: id.parse()?,
            shape: field(shape)?,
            role: optional(&role)?,
            count,
            classes: common::classes(&classes),
            placement: field(placement)?,
            names_ports,
            needs: Capabilities::from_names(&needs),
            timeout: duration(timeout)?,
            preemption: common::preemption(preemption),
            priority,
            image: optional(&image)?,
            volumes: each(volumes)?,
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
        let v1::Launch { launch_id, demand_id, task } = wire;
        Ok(Self { id: LaunchId(launch_id), demand: demand_id.parse()?, spec: field(task)? })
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
        Event::ResizeRefused(refused) => {
            let ResizeRefusedParts { task, reason, message } = refused.into();
            push(WireEvent::ResizeRefused(v1::ResizeRefused {
                task_id: task.to_string(),
                reason: reason.code(),
                message,
            }));
        }
        Event::Waiting(why) => push(WireEvent::Waiting((*why).into())),
        Event::ImageLookedUp(lookup) => {
            let ImageLookupParts { demand, outcome } = lookup.into();
            let outcome =
                outcome.map_or_else(Outcome::Failure, |image| Outcome::Image(image.to_string()));
            push(WireEvent::ImageLookup(v1::ImageLookup {
                demand_id: demand.to_string(),
                outcome: Some(outcome),
            }));
        }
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
        let v1::FrameworkEvent { event: Some(event) } = wire else { return Ok(None) };
        Ok(Some(match event {
            WireEvent::Subscribed(v1::Subscribed { framework_id, term, incarnation }) => {
                Event::Subscribed {
                    framework: framework_id.parse()?,
                    term: Term(term),
                    incarnation,
                }
            }
            WireEvent::Synced(v1::Synced {}) => Event::Synced,
            WireEvent::Offers(v1::Offers { offers, more }) => {
                self.offers.append(&mut each(offers)?);
                if more {
                    return Ok(None);
                }
                Event::Offers(std::mem::take(&mut self.offers))
            }
            WireEvent::Rescinded(v1::Rescinded { offer_id, reason }) => Event::Rescinded {
                offer: offer_id.parse()?,
                reason: RescindReason::from_code(reason).unwrap_or(RescindReason::Other),
            },
            WireEvent::ResizeRefused(v1::ResizeRefused { task_id, reason, message }) => {
                let (task, reason) = (task_id.parse()?, common::reason(reason));
                Event::ResizeRefused(ResizeRefusedParts { task, reason, message }.into())
            }
            WireEvent::Waiting(wire) => Event::Waiting(Box::new(wire.try_into()?)),
            WireEvent::ImageLookup(v1::ImageLookup { demand_id, outcome }) => {
                let outcome = match outcome {
                    Some(Outcome::Image(image)) => Ok(image.parse()?),
                    Some(Outcome::Failure(why)) => Err(why),
                    None => return Ok(None),
                };
                Event::ImageLookedUp(
                    ImageLookupParts { demand: demand_id.parse()?, outcome }.into(),
                )
            }
            WireEvent::Update(wire) => Event::Update(wire.try_into()?),
        }))
    }
}

impl From<TaskUpdate> for v1::TaskUpdate {
    fn from(update: TaskUpdate) -> Self {
        let TaskUpdateParts {
            id,
            launch,
            name,
            index,
            demand,
            agent,
            host,
            draining,
            paused,
            ports,
            class,
            allocated,
            status,
        } = update.into();
        Self {
            task_id: id.to_string(),
            launch_id: launch.0,
            name,
            index,
            demand_id: demand.to_string(),
            agent: put_optional(agent),
            host,
            draining,
            paused,
            ports: put_port_list(&ports),
            class: class.code(),
            allocated: put_resources(&allocated),
            status: Some(status.into()),
        }
    }
}

impl TryFrom<v1::TaskUpdate> for TaskUpdate {
    type Error = Invalid;

    fn try_from(wire: v1::TaskUpdate) -> Result<Self, Invalid> {
        let v1::TaskUpdate {
            task_id,
            launch_id,
            name,
            index,
            demand_id,
            agent,
            ports,
            status,
            class,
            allocated,
            host,
            draining,
            paused,
        } = wire;
        let update = TaskUpdateParts {
            id: task_id.parse()?,
            launch: LaunchId(launch_id),
            name,
            index,
            demand: demand_id.parse()?,
            agent: optional(&agent)?,
            host,
            draining,
            paused,
            ports: port_list(ports)?,
            class: common::class(class),
            allocated: field(allocated)?,
            status: field(status)?,
        };
        Ok(update.into())
    }
}
