//! Checks the cluster's records against the allocator's books, for tests and simulations.

use std::collections::BTreeMap;

use offerd_model::{Class, TaskState, Usage};
use offerd_resources::Resources;

use crate::Cluster;
use crate::ports::TakenPorts;

impl Cluster {
    /// Checks that the books balance, right after [`Cluster::advance`]. It reads everything.
    pub fn audit(&self) -> Result<(), String> {
        self.allocator.audit()?;
        let check =
            |holds: bool, problem: &str| if holds { Ok(()) } else { Err(problem.to_owned()) };
        let (mut live_tasks, mut booked, mut used) = (0, 0, Usage::default());
        let mut offered_ports = BTreeMap::<usize, Vec<u16>>::new();
        for offer in self.offers.values() {
            offered_ports.entry(offer.agent.index()).or_default().extend(offer.ports.iter());
        }
        for &key in self.agent_keys.values() {
            let agent = &self.agents[key.index()];
            let (mut allocated, mut ports) = (Resources::default(), TakenPorts::default());
            ports.take(offered_ports.remove(&key.index()).unwrap_or_default());
            let live = self.live_tasks_among(&agent.tasks);
            for task in live.iter().map(|id| &self.tasks[id]) {
                ports.take(task.record.ports.iter().copied());
                used.replace_part(Usage::default(), task.used);
                if let Some(grant) = task.grant {
                    let right_class = task.status.state == TaskState::Stopping
                        || task.record.class == self.allocator.class(grant);
                    check(right_class, "a task's class is not that in the books")?;
                    check(
                        task.record.gpus == self.allocator.devices(grant),
                        "a task's gpus are not those in the books",
                    )?;
                    check(
                        task.record.borrowed == self.allocator.borrowed(grant),
                        "a task's loan is not that in the books",
                    )?;
                    allocated = allocated.saturating_add(&task.record.allocated);
                    booked += 1;
                }
            }
            live_tasks += live.len() as u64;
            check(live.len() as u64 == agent.live_tasks, "an agent has miscounted its tasks")?;
            check(ports == agent.ports, "an agent's ports are not those of its tasks and offers")?;
            let holdings = self.allocator.agent_holdings(key);
            let in_books = holdings.allocated.saturating_add(&holdings.borrowed);
            check(
                allocated.without_zeros() == in_books,
                "an agent's tasks do not add up to its books",
            )?;
        }
        let by_framework: u64 =
            self.frameworks.values().map(|framework| framework.live_tasks).sum();
        check(
            live_tasks == self.totals.live_tasks && live_tasks == by_framework,
            "the tasks are miscounted",
        )?;
        let listed = || self.agent_keys.values().map(|key| &self.agents[key.index()]);
        let absent = (
            listed().filter(|agent| agent.is_awaited()).count() as u64,
            listed().filter(|agent| agent.check_at.is_none()).count() as u64,
        );
        check(
            absent == (self.recovery.awaited, self.totals.unreachable_agents),
            "the absent agents are miscounted",
        )?;
        check(booked == self.task_ids.len(), "a grant has no task")?;
        check(used == self.totals.used, "the usage is not the sum of the tasks'")?;
        check(self.offers.len() == self.offer_ids.len(), "an offer has no grant")?;
        let offered = self
            .offers
            .values()
            .filter(|offer| offer.class != Class::Borrowed)
            .fold(Resources::default(), |sum, offer| sum.saturating_add(&offer.resources));
        check(self.allocator.holdings().offered.contains(&offered), "an offer is not in the books")
    }
}
