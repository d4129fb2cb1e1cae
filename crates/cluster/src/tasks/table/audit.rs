//! Checks the table's indexes and totals, for tests and simulations.

use offerd_allocator::{AgentKey, Allocator, GrantKey};
use offerd_model::{TaskState, Usage};
use offerd_resources::{Kind, Resources};

use super::{Group, Tasks};
use crate::ports::TakenPorts;
use crate::tasks::Task;

impl Tasks {
    /// Recomputes the totals from the tasks on `agents`, and compares each task with its grant in the allocator.
    pub(crate) fn audit(
        &self,
        agents: impl Iterator<Item = AgentKey>,
        allocator: &Allocator,
    ) -> Result<(), String> {
        let (mut live, mut booked, mut used) = (0, 0, Usage::default());
        for agent in agents {
            let (mut allocated, mut ports, mut live_here) =
                (Resources::default(), TakenPorts::new(), 0);
            for task in self.each(self.on_agent(agent)).filter(|task| task.is_live()) {
                live_here += 1;
                ports.take(task.record.ports.iter().copied());
                used.replace_part(Usage::default(), task.used);
                if let Some(grant) = task.grant {
                    audit_grant(task, grant, allocator)?;
                    let is_kept = |&(kind, _): &(&Kind, u64)| {
                        *kind != Kind::CPUS || !allocator.is_paused(grant)
                    };
                    let kept = task.record.allocated.iter().filter(is_kept);
                    allocated = allocated.saturating_add(
                        &kept.map(|(kind, amount)| (kind.clone(), amount)).collect(),
                    );
                    booked += 1;
                }
            }
            live += live_here;
            check(live_here == self.on_agent(agent).live, "an agent's tasks are miscounted")?;
            check(ports == *self.ports_on(agent), "an agent's ports are not those of its tasks")?;
            let holdings = allocator.agent_holdings(agent);
            let granted = holdings.allocated.saturating_add(&holdings.borrowed);
            check(
                allocated.without_zeros() == granted,
                "an agent's tasks do not add up to its grants",
            )?;
        }
        let by_framework: u64 = self.by_framework.values().map(Group::live).sum();
        check(live == self.live && live == by_framework, "the tasks are miscounted")?;
        let (indexed, acknowledged) =
            (self.acknowledged_by_framework.len(), self.acknowledged.len());
        check(indexed == acknowledged, "an ended task is not under its framework")?;
        check(booked == self.by_grant.len(), "a grant has no task")?;
        check(used == self.used, "the usage is not the sum of the tasks'")
    }
}

fn audit_grant(task: &Task, grant: GrantKey, allocator: &Allocator) -> Result<(), String> {
    let is_stopping = task.status.state == TaskState::Stopping;
    check(
        is_stopping || task.record.class == allocator.class(grant),
        "a task's class is not that of its grant",
    )?;
    check(
        is_stopping || task.record.pauses.is_paused() == allocator.is_paused(grant),
        "a task is paused and its grant is not, or the reverse",
    )?;
    check(
        task.record.gpus == allocator.devices(grant),
        "a task's gpus are not those of its grant",
    )?;
    check(
        task.record.borrowed == allocator.borrowed(grant),
        "a task's loan is not that of its grant",
    )
}

fn check(holds: bool, problem: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(problem.into()) }
}
