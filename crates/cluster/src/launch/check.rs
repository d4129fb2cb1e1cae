//! Checks the launches of an accept against its offers. Nothing is changed here.

use offerd_allocator::{AgentKey, NewTask, TaskTerms};
use offerd_model::framework::Launch;
use offerd_model::{FrameworkId, Invalid, TaskSpec, limits};

use super::plan::Plan;
use crate::agents::Agents;
use crate::demands::{Demand, Demands};
use crate::needs;
use crate::offers::OpenOffer;
use crate::ports;
use crate::tasks::{LostWork, Tasks};

/// One accept, and the tables that it is checked against.
pub(crate) struct AcceptCheck<'a> {
    pub(crate) framework: FrameworkId,
    /// There is at least one. They are distinct, and all were made to the framework.
    pub(crate) offers: Vec<&'a OpenOffer>,
    pub(crate) launches: &'a [Launch],
    pub(crate) agents: &'a Agents,
    pub(crate) demands: &'a Demands,
    pub(crate) tasks: &'a Tasks,
    pub(crate) lost_work: &'a LostWork,
}

impl<'a> AcceptCheck<'a> {
    pub(crate) fn plan(self) -> Result<Plan<'a>, Invalid> {
        let own = self.tasks.of_framework(self.framework);
        if own.len() - own.live() as usize >= limits::UNACKNOWLEDGED {
            return Err(Invalid::new(
                "too many ends of tasks are unacknowledged: acknowledge them first",
            ));
        }
        let shape_of = |launch: &Launch| {
            Some(&self.demands.named(self.framework, &launch.demand)?.spec().shape)
        };
        for launch @ Launch { spec, .. } in self.launches {
            spec.validate()?;
            if let Some(resources) = spec.resources.as_ref().or_else(|| shape_of(launch)) {
                spec.check_with(resources)?;
            }
        }
        needs::check_launches(
            self.launches,
            shape_of,
            self.offers.iter().map(|offer| self.agents[offer.agent].spec()),
        )?;
        let offered = self.offers.iter().map(|offer| &self.demands[offer.demand]);
        let named = self
            .launches
            .iter()
            .filter_map(|launch| self.demands.named(self.framework, &launch.demand));
        let gang =
            offered.chain(named).find_map(|demand| Some((demand, demand.spec().placement.gang?)));
        match gang {
            Some((demand, size)) => self.plan_gang(demand, size as usize),
            None => self.plan_on_one_agent(),
        }
    }

    fn plan_on_one_agent(self) -> Result<Plan<'a>, Invalid> {
        let Self { framework, offers, launches, demands, .. } = &self;
        let role_of = |offer: &OpenOffer| &demands[offer.demand].spec().role;
        let (agent, role) = (offers[0].agent, role_of(offers[0]));
        if offers.iter().any(|offer| offer.agent != agent || role_of(offer) != role) {
            return Err(Invalid::new(
                "offers can be accepted together only if they have one agent and one role",
            ));
        }
        self.check_task_count(agent, launches.len())?;
        let mut tasks = Vec::with_capacity(launches.len());
        for launch @ Launch { demand: name, spec, .. } in self.launches {
            let demand =
                self.demands.named(*framework, name).filter(|demand| demand.spec().role == *role);
            let demand = demand
                .ok_or_else(|| Invalid::new(format!("there is no demand {name} in role {role}")))?;
            let resources = spec.resources.as_ref().unwrap_or(&demand.spec().shape);
            tasks.push(NewTask {
                demand: demand.key(),
                resources,
                terms: self.terms(launch, agent),
            });
        }
        let named = launches
            .iter()
            .zip(&tasks)
            .map(|(launch, task)| (&launch.spec.ports[..], task.resources));
        ports::check_named(named, offers.iter().flat_map(|offer| offer.ports.iter()))?;
        Ok(Plan::OnOneAgent { offers: self.offers, tasks })
    }

    /// The launches fill the slots of the offers, both in the order given.
    fn plan_gang(self, demand: &Demand, size: usize) -> Result<Plan<'a>, Invalid> {
        let (name, shape, launches) = (demand.id(), &demand.spec().shape, self.launches);
        let slots =
            self.offers.iter().map(|offer| (offer.agent, offer.resources.count_of(shape) as usize));
        let is_whole = self.offers.iter().all(|offer| offer.demand == demand.key())
            && launches.iter().all(|launch| launch.demand == *name)
            && (launches.len(), slots.clone().map(|(_, slots)| slots).sum()) == (size, size);
        if !is_whole {
            return Err(Invalid::new(format!(
                "demand {name} is a gang of {size}: accept all its offers together, with {size} launches for it and no others"
            )));
        }
        if launches
            .iter()
            .filter_map(|launch| launch.spec.resources.as_ref())
            .any(|own| own.without_zeros() != *shape)
        {
            return Err(Invalid::new(
                "each task of a gang has the shape of its demand: leave out the launch's resources",
            ));
        }
        if launches.iter().any(|launch| !launch.spec.ports.is_empty()) {
            return Err(Invalid::new("the master chooses the ports of a gang: name none"));
        }
        slots.clone().try_for_each(|(agent, slots)| self.check_task_count(agent, slots))?;
        let agents: Vec<_> =
            slots.flat_map(|(agent, slots)| std::iter::repeat_n(agent, slots)).collect();
        let beside_host = ",".len() + ":65535".len() * ports::count(shape);
        let peers_bytes: usize =
            agents.iter().map(|&agent| self.agents[agent].spec().host.len() + beside_host).sum();
        if peers_bytes > limits::PEERS_BYTES {
            let most = limits::PEERS_BYTES >> 10;
            return Err(Invalid::new(format!(
                "{} would pass {most} KiB: use fewer tasks or ports",
                TaskSpec::PEERS
            )));
        }
        let terms = launches
            .iter()
            .zip(&agents)
            .map(|(launch, &agent)| self.terms(launch, agent))
            .collect();
        Ok(Plan::Gang { offers: self.offers, agents, terms })
    }

    fn terms(&self, Launch { demand, spec, .. }: &Launch, agent: AgentKey) -> TaskTerms {
        TaskTerms {
            priority: spec.priority,
            preemption: needs::preemption_on(spec, self.agents[agent].spec()),
            timeout: spec.timeout,
            losses: self.lost_work.of(self.framework, demand, spec.index),
        }
    }

    fn check_task_count(&self, agent: AgentKey, more: usize) -> Result<(), Invalid> {
        if self.tasks.on_agent(agent).len() + more > limits::AGENT_TASKS {
            return Err(Invalid::new(format!(
                "an agent can have {} tasks at most",
                limits::AGENT_TASKS
            )));
        }
        Ok(())
    }
}
