//! Accepting offers. The launches of one accept all start, or are all answered "never started".

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use offerd_allocator::{AgentKey, BadAnswer, GrantKey, NewTask};
use offerd_model::agent::{Order, Start};
use offerd_model::framework::{Accept, Event, Launch};
use offerd_model::{
    Class, FrameworkId, Invalid, OfferId, Reason, Status, TaskId, TaskRecord, TaskRecordParts,
    TaskState, TaskUpdateParts, Time, limits,
};
use offerd_resources::Resources;

use crate::tasks::Task;
use crate::{Cluster, needs, next, ports};

/// Launches that are in the allocator's books.
pub(crate) struct Booking {
    /// One for each launch.
    pub(crate) tasks: Vec<(AgentKey, GrantKey)>,
    /// If they are a gang: the id that the first is to have.
    pub(crate) gang: Option<TaskId>,
}

impl Cluster {
    pub(crate) fn accept(&mut self, id: FrameworkId, accept: Accept, now: Time) {
        let Accept { mut offers, launches, filter } = accept;
        if launches.is_empty() {
            return self.decline(id, &offers, filter, now);
        }
        let mut named = BTreeSet::new();
        offers.retain(|&offer| named.insert(offer));
        offers.retain(|offer| self.offers.get(offer).is_some_and(|offer| offer.framework == id));
        let agent = offers.first().map(|offer| self.offers[offer].agent);
        let never_started = Status::new(TaskState::NeverStarted, now);
        let refusal = if agent.is_some() && offers.len() == named.len() && self.suspended.is_none()
        {
            match self.book_accept(id, &offers, &launches, filter, now) {
                Ok(booking) => {
                    offers.iter().for_each(|&offer| drop(self.close_offer(offer)));
                    return self.start_all(id, launches, booking, now);
                }
                Err(invalid) => {
                    self.decline(id, &offers, Duration::ZERO, now);
                    never_started.because(Reason::InvalidLaunch, invalid.to_string())
                }
            }
        } else {
            for offer in offers {
                // The rest of a gang's offers go with the first.
                if self.offers.contains_key(&offer) {
                    let grant = self.close_offer(offer).grant;
                    self.allocator.return_offer(grant);
                    self.carry_out_decisions(now);
                }
            }
            never_started.because(Reason::OfferGone, "the offer was no longer open")
        };
        for launch in launches {
            self.refuse(id, agent, launch, refusal.clone());
        }
    }

    fn book_accept(
        &mut self,
        id: FrameworkId,
        offers: &[OfferId],
        launches: &[Launch],
        filter: Duration,
        now: Time,
    ) -> Result<Booking, Invalid> {
        let framework = &self.frameworks[&id];
        if framework.tasks.len() - framework.live_tasks as usize >= limits::UNACKNOWLEDGED {
            return Err(Invalid::new(
                "too many ends of tasks are unacknowledged: acknowledge them first",
            ));
        }
        launches.iter().try_for_each(|launch| launch.spec.validate())?;
        let agents = offers.iter().map(|offer| &self.agents[self.offers[offer].agent.index()].spec);
        needs::check_launches(launches, agents)?;
        let offered = offers.iter().map(|offer| &self.demand_owners[&self.offers[offer].demand].1);
        let mut demands = offered.chain(launches.iter().map(|launch| &launch.demand));
        match demands.find(|&demand| {
            framework.demands.get(demand).is_some_and(|demand| demand.placement.gang.is_some())
        }) {
            Some(gang) => self.book_gang(id, &gang.clone(), offers, launches, now),
            None => self.book_launches(id, offers, launches, filter, now),
        }
    }

    pub(crate) fn check_task_count(&self, agent: AgentKey, more: usize) -> Result<(), Invalid> {
        if self.agents[agent.index()].tasks.len() + more > limits::AGENT_TASKS {
            return Err(Invalid::new(format!(
                "an agent can have {} tasks at most",
                limits::AGENT_TASKS
            )));
        }
        Ok(())
    }

    fn book_launches(
        &mut self,
        id: FrameworkId,
        offers: &[OfferId],
        launches: &[Launch],
        filter: Duration,
        now: Time,
    ) -> Result<Booking, Invalid> {
        let framework = &self.frameworks[&id];
        let offers: Vec<_> = offers.iter().map(|offer| &self.offers[offer]).collect();
        let role_of = |demand| &framework.demands[&self.demand_owners[demand].1].role;
        let (agent, role) = (offers[0].agent, role_of(&offers[0].demand));
        if offers.iter().any(|offer| offer.agent != agent || role_of(&offer.demand) != role) {
            return Err(Invalid::new(
                "offers can be accepted together only if they have one agent and one role",
            ));
        }
        self.check_task_count(agent, launches.len())?;
        let mut tasks = Vec::with_capacity(launches.len());
        for Launch { demand: name, spec, .. } in launches {
            let demand = framework.demands.get(name).filter(|demand| demand.role == *role);
            let demand = demand
                .ok_or_else(|| Invalid::new(format!("there is no demand {name} in role {role}")))?;
            let resources = spec.resources.as_ref().unwrap_or(&demand.shape);
            tasks.push(NewTask { demand: demand.key, resources, priority: spec.priority });
        }
        let named = launches
            .iter()
            .zip(&tasks)
            .map(|(launch, task)| (&launch.spec.ports[..], task.resources));
        ports::check_named(named, offers.iter().flat_map(|offer| offer.ports.iter()))?;
        let grants: Vec<_> = offers.iter().map(|offer| offer.grant).collect();

        let booked = self.allocator.answer(&grants, &tasks, filter, now).map_err(|bad| {
            Invalid::new(match bad {
                BadAnswer::NotGuaranteed => {
                    "a launch takes only guaranteed resources, and the guarantee has no room for it"
                        .into()
                }
                BadAnswer::SplitGpus => {
                    "the gpus on offer are parts of several devices, and a launch needs more of one"
                        .into()
                }
                BadAnswer::NotItsOffer => {
                    "a launch has constraints, so it needs a slot in an offer for its own demand"
                        .into()
                }
                BadAnswer::WrongClass => {
                    "a borrowed offer is accepted by itself, and only for a demand that borrows; \
                     other offers only for one that takes more than borrowed resources"
                        .into()
                }

                BadAnswer::ExceedsOffers => {
                    let sum = |sum: Resources, more| sum.saturating_add(more);
                    let needed =
                        tasks.iter().map(|task| task.resources).fold(Resources::default(), sum);
                    let offered =
                        offers.iter().map(|offer| &offer.resources).fold(Resources::default(), sum);
                    format!("the launches need {needed}, and the offers hold {offered}")
                }
            })
        })?;
        Ok(Booking { tasks: booked.into_iter().map(|grant| (agent, grant)).collect(), gang: None })
    }

    /// The tasks of one accept get consecutive ids.
    fn start_all(&mut self, id: FrameworkId, launches: Vec<Launch>, booking: Booking, now: Time) {
        let start = |(launch, (agent, grant))| {
            (agent, self.record_launch(id, (agent, grant), launch, booking.gang, now))
        };
        let mut starts: Vec<_> = launches.into_iter().zip(booking.tasks).map(start).collect();
        if booking.gang.is_some() {
            self.introduce_peers(&mut starts);
        }
        for (agent, start) in starts {
            let id = start.record.id;
            self.send_forgets(agent);
            self.order(agent, Order::Start(start));
            self.set_status(id, Status::new(TaskState::Starting, now));
        }
    }

    fn record_launch(
        &mut self,
        framework_id: FrameworkId,
        (agent_key, grant): (AgentKey, GrantKey),
        launch: Launch,
        gang: Option<TaskId>,
        now: Time,
    ) -> Start {
        let serial = next(&mut self.serials.task);
        let id = TaskId::new(self.term, serial);
        let Launch { id: launch, demand: demand_id, spec } = launch;
        let framework = self.framework_mut(framework_id);
        let failover_timeout = framework.failover_timeout;
        let demand = framework.demands.get_mut(&demand_id).expect("the launch was checked");
        demand.launched += 1;
        let (role, classes, labels) =
            (demand.role.clone(), demand.classes, demand.placement.labels.clone());
        let allocated =
            spec.resources.as_ref().map_or_else(|| demand.shape.clone(), Resources::without_zeros);
        let agent = &self.agents[agent_key.index()];
        let ports = if spec.ports.is_empty() {
            agent.ports.choose(&agent.spec.ports, &allocated, serial)
        } else {
            spec.ports.clone()
        };

        let record = Arc::new(TaskRecord::from(TaskRecordParts {
            id,
            name: spec.name.clone(),
            index: spec.index,
            launch,
            framework: framework_id,
            failover_timeout,
            demand: demand_id,
            role,
            agent: agent.spec.name.clone(),
            class: self.allocator.class(grant),
            classes,
            allocated,
            borrowed: self.allocator.borrowed(grant),
            lends: spec.lends.clone(),
            ports,
            gpus: self.allocator.devices(grant),
            labels,
            gang,
            command: spec.command.clone(),
            user: spec.user.clone(),
            priority: spec.priority,
            grace: spec.grace,
            launched_at: now,
        }));
        self.insert_task(Task::new(record.clone(), agent_key, now));
        self.book(id, grant);
        Start { record, spec: Box::new(spec) }
    }

    /// A refusal is not kept: a framework that misses it gets the same answer by reconciling.
    fn refuse(&mut self, id: FrameworkId, agent: Option<AgentKey>, launch: Launch, status: Status) {
        self.note_refused_launch(id, &launch.demand);
        let update = TaskUpdateParts {
            id: TaskId::new(self.term, next(&mut self.serials.task)),
            launch: launch.id,
            name: launch.spec.name.chars().take(limits::NAME_BYTES).collect(),
            index: launch.spec.index,
            demand: launch.demand,
            agent: agent.map(|agent| self.agents[agent.index()].spec.name.clone()),
            host: String::new(),
            draining: false,
            ports: Vec::new(),
            class: Class::Revocable,
            allocated: Resources::default(),
            status,
        };
        self.tell(id, Event::Update(update.into()));
    }
}
