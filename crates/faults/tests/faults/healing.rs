//! What must come about once the faults have stopped.

use std::collections::BTreeSet;
use std::time::Duration;

use offerd_jobs::scheduler::Session;

use crate::world::{Verdict, World};

/// Far more than any job or timeout needs.
const TIME_TO_HEAL: Duration = Duration::from_secs(3600);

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
        // Nobody ends an endless task, so each must be known to its framework or have been killed.
        self.expect("each service knows just what is running", Self::services_know_their_tasks)?;
        for index in 0..self.processes.len() {
            self.tear_down(index);
        }
        self.expect("nothing is left", Self::is_empty)?;
        self.check_detached_jobs()
    }

    fn expect(&mut self, what: &str, goal: impl Fn(&Self) -> bool) -> Verdict {
        if self.run_until(TIME_TO_HEAL, goal)? {
            Ok(())
        } else {
            Err(format!("it never came about that {what}"))
        }
    }

    fn services_know_their_tasks(&self) -> bool {
        let running =
            || self.machines.iter().flat_map(|machine| machine.running()).map(|task| &task.record);
        let services = self.processes.iter().filter(|process| process.is_running);
        let known: BTreeSet<_> =
            services.flat_map(|process| process.library.open_launches()).collect();
        known == running().map(|task| task.launch).collect()
            && !running().any(|task| self.checker.killed.contains(&task.id))
    }

    fn is_empty(&self) -> bool {
        let Some(leader) = self.masters.get(&self.store.leader) else { return false };
        let stored =
            |kind: &str| self.store.entries.keys().filter(|key| key.starts_with(kind)).count();
        let is_clear = self.machines.iter().all(|machine| machine.keeper.is_empty())
            && self.processes.iter().all(|process| !process.is_running)
            && [stored("stop/"), stored("drain/"), stored("agent/")] == [0, 0, self.machines.len()]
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
