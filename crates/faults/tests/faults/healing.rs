//! What must come about once the faults have stopped.

use std::collections::BTreeSet;
use std::time::Duration;

use offerd_jobs::scheduler::Session;
use offerd_model::TaskRecord;
use offerd_model::agent::KnownTask;
use offerd_model::views::AgentView;
use offerd_services::Service;

use crate::agent::Machine;
use crate::master::Master;
use crate::services::NAME;
use crate::world::{FAULTY_FOR, Verdict, World};

/// Far more than any job or timeout needs.
const TIME_TO_HEAL: Duration = Duration::from_secs(3600);
/// The longest that a fault lasts once it has struck.
const AFTERSHOCKS: Duration = Duration::from_secs(60);

impl World {
    pub(crate) fn heal(&mut self) -> Verdict {
        self.end_partitions();
        self.expect("every job ends", |world| {
            !world.processes.iter().any(|process| process.is_running && process.is_job())
                && world
                    .masters
                    .get(&world.store.leader)
                    .is_some_and(|leader| leader.controller.is_idle())
        })?;
        self.expect("all copies of the service are healthy", Self::are_all_copies_healthy)?;
        // Nobody ends an endless task, so each must be known to its framework or have been killed.
        self.expect("each service knows just what is running", Self::services_know_their_tasks)?;
        for index in 0..self.processes.len() {
            self.tear_down(index);
        }
        self.expect("the cluster is calm", Self::is_calm)?;
        self.check_calm_update()?;
        self.is_service_done = true;
        self.expect("nothing is left", Self::is_empty)?;
        self.check_detached_jobs()
    }

    fn expect(&mut self, what: &str, goal: impl Fn(&Self) -> bool) -> Verdict {
        if self.run_until(TIME_TO_HEAL, goal)? {
            Ok(())
        } else {
            self.trace_what_is_left();
            Err(format!("it never came about that {what}"))
        }
    }

    fn trace_what_is_left(&mut self) {
        let Some(Master { cluster, .. }) = self.masters.get_mut(&self.store.leader) else { return };
        let waiting = ["a", "b", "service", "shop"].map(|role| cluster.explain(role, self.now));
        let agents = cluster.agents(None).items;
        for why in waiting.into_iter().flatten().flat_map(|explanation| explanation.demands) {
            self.trace(format_args!("left: {} waits: {}", why.framework, why.summary));
        }
        self.trace(format_args!("left: {:?}", self.service().map(Service::view)));
        for agent in agents {
            let AgentView { name, state, capacity, allocated, .. } = agent;
            self.trace(format_args!(
                "left: agent {name} is {state}, with {allocated} of {capacity}"
            ));
        }
        for KnownTask { record, status } in self.machines.iter().flat_map(Machine::running) {
            let TaskRecord { id, framework, role, agent, gang, pauses, .. } = &**record;
            self.trace(format_args!(
                "left: {id} of {framework} in {role} is {} on {agent}, in gang {gang:?}, with {pauses:?}",
                status.state
            ));
        }
    }

    fn services_know_their_tasks(&self) -> bool {
        let running =
            || self.machines.iter().flat_map(|machine| machine.running()).map(|task| &task.record);
        let services = self.processes.iter().filter(|process| process.is_running);
        let known: BTreeSet<_> =
            services.flat_map(|process| process.library.open_launches()).collect();
        known == running().filter(|task| task.name != NAME).map(|task| task.launch).collect()
            && !running().any(|task| self.checker.must_be_killed(task))
    }

    /// Whether no fault is still on its way to the service, as a late crash, an order or a drain may be.
    fn is_calm(&self) -> bool {
        self.elapsed() > FAULTY_FOR + AFTERSHOCKS
            && self.are_all_copies_healthy()
            && !self.store.entries.keys().any(|key| key.starts_with("drain/"))
    }

    fn is_empty(&self) -> bool {
        let Some(leader) = self.masters.get(&self.store.leader) else { return false };
        let stored =
            |kind: &str| self.store.entries.keys().filter(|key| key.starts_with(kind)).count();
        let is_clear = self.machines.iter().all(|machine| machine.keeper.is_empty())
            && self.processes.iter().all(|process| !process.is_running)
            && [stored("service:"), stored("stop/"), stored("drain/"), stored("agent/")] == [0, 0, 0, self.machines.len()]
            // A store that was restored keeps a mark for each framework from before that.
            && (stored("framework/") == 0 || self.checker.restored_in.is_some());
        is_clear && {
            let status = leader.cluster.status("");
            [status.tasks, status.frameworks, status.unreachable_agents, status.agents]
                == [0, 0, 0, self.machines.len() as u64]
                && status.allocated.is_zero()
                && status.offered.is_zero()
        }
    }
}
