//! Accepting offers. The launches of one accept all start, or are all answered "never started".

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
use crate::{Cluster, next};

impl Cluster {
    pub(crate) fn accept(&mut self, id: FrameworkId, accept: Accept, now: Time) {
        let Accept { mut offers, launches, filter } = accept;
        if launches.is_empty() {
            return self.decline(id, &offers, filter, now);
        }
        offers.sort_unstable();
        offers.dedup();
        let named = offers.len();
        offers.retain(|offer| self.offers.get(offer).is_some_and(|offer| offer.framework == id));
        let agent = offers.first().map(|offer| self.offers[offer].agent);

        let never_started = Status::new(TaskState::NeverStarted, now);
        let refusal = match agent.filter(|_| offers.len() == named) {
            Some(agent) => match self.book_launches(id, &offers, &launches, filter, now) {
                Ok(grants) => {
                    offers.iter().for_each(|&offer| drop(self.close_offer(offer)));
                    return launches.into_iter().zip(grants).for_each(|(launch, grant)| {
                        self.start(id, agent, launch, grant, now);
                    });
                }
                Err(invalid) => {
                    self.decline(id, &offers, Duration::ZERO, now);
                    never_started.because(Reason::InvalidLaunch, invalid.to_string())
                }
            },
            None => {
                for offer in offers {
                    let grant = self.close_offer(offer).grant;
                    self.allocator.return_offer(grant);
                }
                never_started.because(Reason::OfferGone, "the offer was no longer open")
            }
        };
        for launch in launches {
            self.refuse(id, agent, launch, refusal.clone());
        }
    }

    fn book_launches(
        &mut self,
        id: FrameworkId,
        offers: &[OfferId],
        launches: &[Launch],
        filter: Duration,
        now: Time,
    ) -> Result<Vec<GrantKey>, Invalid> {
        let framework = &self.frameworks[&id];
        let offers: Vec<_> = offers.iter().map(|offer| &self.offers[offer]).collect();
        let role_of = |demand| &framework.demands[&self.demand_owners[demand].1].role;
        let (agent, role) = (offers[0].agent, role_of(&offers[0].demand));
        if offers.iter().any(|offer| offer.agent != agent || role_of(&offer.demand) != role) {
            return Err(Invalid::new(
                "offers can be accepted together only if they have one agent and one role",
            ));
        }
        if framework.tasks.len() - framework.live_tasks as usize >= limits::UNACKNOWLEDGED {
            return Err(Invalid::new(
                "too many ends of tasks are unacknowledged: acknowledge them first",
            ));
        }
        if self.agents[agent.index()].tasks.len() + launches.len() > limits::AGENT_TASKS {
            return Err(Invalid::new(format!(
                "an agent can have {} tasks at most",
                limits::AGENT_TASKS
            )));
        }

        let mut tasks = Vec::with_capacity(launches.len());
        for Launch { demand: name, spec, .. } in launches {
            spec.validate()?;
            let demand = framework.demands.get(name).filter(|demand| demand.role == *role);
            let demand = demand
                .ok_or_else(|| Invalid::new(format!("there is no demand {name} in role {role}")))?;
            let resources = spec.resources.as_ref().unwrap_or(&demand.shape);
            tasks.push(NewTask { demand: demand.key, resources, priority: spec.priority });
        }
        let grants: Vec<_> = offers.iter().map(|offer| offer.grant).collect();
        self.allocator.answer(&grants, &tasks, filter, now).map_err(|bad| {
            if bad == BadAnswer::NotGuaranteed {
                return Invalid::new("a launch takes only guaranteed resources, and the guarantee has no room for it");
            }
            let sum = |sum: Resources, more| sum.saturating_add(more);
            let needed = tasks.iter().map(|task| task.resources).fold(Resources::default(), sum);
            let offered =
                offers.iter().map(|offer| &offer.resources).fold(Resources::default(), sum);
            Invalid::new(format!("the launches need {needed}, and the offers hold {offered}"))
        })
    }

    fn start(
        &mut self,
        framework_id: FrameworkId,
        agent_key: AgentKey,
        launch: Launch,
        grant: GrantKey,
        now: Time,
    ) {
        let serial = next(&mut self.serials.task);
        let id = TaskId::new(self.term, serial);
        let Launch { id: launch, demand: demand_id, spec } = launch;
        let framework = self.framework_mut(framework_id);
        let failover_timeout = framework.failover_timeout;
        let demand = framework.demands.get_mut(&demand_id).expect("the launch was checked");
        demand.launched += 1;
        let (role, classes) = (demand.role.clone(), demand.classes);
        let allocated =
            spec.resources.map_or_else(|| demand.shape.clone(), |own| own.without_zeros());
        let agent = &self.agents[agent_key.index()];
        let (ports, gpus) = agent.devices.choose(&agent.spec, &allocated, serial);

        let record = Arc::new(TaskRecord::from(TaskRecordParts {
            id,
            name: spec.name,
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
            ports,
            gpus,
            command: spec.command,
            user: spec.user,
            priority: spec.priority,
            grace: spec.grace,
            launched_at: now,
        }));
        self.insert_task(Task::new(record.clone(), agent_key, now));
        self.book(id, grant);
        let start = Start {
            record,
            env: spec.env,
            cwd: spec.cwd,
            timeout: spec.timeout,
            discard_output: spec.discard_output,
        };
        self.order(agent_key, Order::Start(start));
        self.set_status(id, Status::new(TaskState::Starting, now));
    }

    /// A refusal is not kept: a framework that misses it gets the same answer by reconciling.
    fn refuse(&mut self, id: FrameworkId, agent: Option<AgentKey>, launch: Launch, status: Status) {
        if let Some(demand) = self.framework_mut(id).demands.get_mut(&launch.demand) {
            demand.launched += 1;
            let key = demand.key;
            self.allocator.count_refused_launch(key);
        }
        let update = TaskUpdateParts {
            id: TaskId::new(self.term, next(&mut self.serials.task)),
            launch: launch.id,
            name: launch.spec.name.chars().take(limits::NAME_BYTES).collect(),
            index: launch.spec.index,
            demand: launch.demand,
            agent: agent.map(|agent| self.agents[agent.index()].spec.name.clone()),
            ports: Vec::new(),
            class: Class::Revocable,
            status,
        };
        self.tell(id, Event::Update(update.into()));
    }
}
