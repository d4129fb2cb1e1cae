//! An operator, who calls on any master that is up.

use std::time::Duration;

use offerd_cluster::{Change, Cluster, Ticket};
use offerd_model::views::TaskFilter;
use offerd_model::{AgentName, RoleChange, TaskId, Term, Weight};

use crate::world::{Step, Verdict, World};

/// What must hold from the moment that a call is acknowledged.
#[derive(Debug, Clone)]
pub(crate) enum Expectation {
    /// The store has the value of the attempt with this index, or of a later one.
    Value(Subject, usize),
    Killed(TaskId),
    Removed,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    Weight(&'static str),
    /// Its value is 1 if the agent is draining, and 0 if not.
    Drain(AgentName),
}

impl World {
    pub(crate) fn operate(&mut self) -> Verdict {
        self.after(500..6000, Step::Operate);
        let free = self
            .masters
            .iter()
            .filter(|(_, master)| master.frozen_until <= self.now && master.call.is_none());
        let Some(term) = self.rng.choice(free.map(|(&term, _)| term).collect::<Vec<_>>()) else {
            return Ok(());
        };
        let call = self.call_on(term);
        self.trace(format_args!("{term:?} is asked: {call:?}"));
        self.masters.get_mut(&term).unwrap().call = call;
        self.flush(term)
    }

    fn call_on(&mut self, term: Term) -> Option<(Ticket, Expectation)> {
        let (is_faulty, now) = (self.is_faulty(), self.now);
        let cluster: &mut Cluster = &mut self.masters.get_mut(&term).unwrap().cluster;
        let agents = cluster.agents(None).items;
        let agent = agents
            .iter()
            .find(|agent| !is_faulty && agent.draining)
            .or(self.rng.choice(&agents))?
            .name
            .clone();
        let mut attempt = |subject: Subject, value| {
            Expectation::Value(subject.clone(), self.checker.note_attempted(subject, value))
        };
        let (change, expectation) = match if is_faulty { self.rng.u8(..8) } else { 0 } {
            0 | 1 => (
                cluster.plan_resume(std::slice::from_ref(&agent)).ok()?,
                attempt(Subject::Drain(agent), 0),
            ),
            2 => {
                let deadline =
                    self.rng.bool().then(|| now + Duration::from_secs(self.rng.u64(..10)));
                (
                    cluster
                        .plan_drain(
                            std::slice::from_ref(&agent),
                            offerd_cluster::Drain { deadline, ..Default::default() },
                        )
                        .ok()?,
                    attempt(Subject::Drain(agent), 1),
                )
            }
            3 => {
                let change = cluster.plan_remove_agent(&agent).ok()?;
                attempt(Subject::Drain(agent.clone()), 0);
                self.checker.note_removal(agent);
                (change, Expectation::Removed)
            }
            4 | 5 => {
                let task =
                    self.rng.choice(cluster.tasks(&TaskFilter::default(), None).items)?.record.id;
                cluster.kill(task, None, now).ok()?;
                return Some((cluster.checkpoint(), Expectation::Killed(task)));
            }
            _ => {
                let (role, thousandths) =
                    (["a", "b"][self.rng.usize(..2)], self.rng.u64(500..5000));
                let mut change = RoleChange::default();
                change.weight = Some(Weight::from_thousandths(thousandths).unwrap());
                let diffs = cluster.plan_set_role(&role.parse().unwrap(), &change, false).unwrap();
                (Change::Roles(diffs), attempt(Subject::Weight(role), thousandths))
            }
        };
        Some((cluster.propose(change), expectation))
    }
}
