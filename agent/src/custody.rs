//! Which tasks an agent answers for, and which orders it obeys.
//!
//! It does no I/O and reads no clock, so the simulation of faults runs it too. `P` is what else is
//! known of a task until it ends.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use offerd_model::agent::{AgentSpec, KnownTask, Order, Report, Start, Stop};
use offerd_model::{Status, TaskId, TaskRecord, TaskState, Term, Time};

#[derive(Debug)]
pub struct Custody<P> {
    /// With those that have ended and are not forgotten yet.
    pub tasks: BTreeMap<TaskId, Task<P>>,
    /// The highest that it has seen.
    pub term: Term,
    stamp: Time,
    /// On the present stream. A master's ids rise, so no launch is obeyed twice.
    last_start: Option<TaskId>,
}

#[derive(Debug)]
pub struct Task<P> {
    pub known: KnownTask,
    pub process: Option<P>,
}

/// What an order comes to.
#[derive(Debug)]
pub enum Duty {
    /// The master has taken it in, and wants a report this often.
    Report(Duration),
    Spawn(Start),
    Amend(Arc<TaskRecord>),
    Stop(Stop),
    Forget(KnownTask),
}

/// The stream must be left.
#[derive(Debug, thiserror::Error)]
#[error("the master has been replaced (its term is {}, and {} has been seen)", own.0, seen.0)]
pub struct Replaced {
    own: Term,
    seen: Term,
}

impl<P> Custody<P> {
    pub fn new(term: Term) -> Self {
        Self { tasks: BTreeMap::new(), term, stamp: Time::default(), last_start: None }
    }

    /// Takes the tasks of a keeper in place of those of the one before, but for the ends that it knows.
    pub fn adopt(&mut self, kept: impl IntoIterator<Item = Task<P>>) {
        self.tasks.retain(|_, task| task.known.status.state.is_terminal());
        self.tasks.extend(kept.into_iter().map(|task| (task.known.record.id, task)));
    }

    /// What opens a new stream. No order of an earlier stream may be passed in after this.
    ///
    /// The master's term counts from before it is told anything. Otherwise it could call a launch
    /// never started, and an earlier master then still have it started.
    pub fn register(
        &mut self,
        spec: &AgentSpec,
        term: Option<Term>,
        now: Time,
    ) -> Result<(AgentSpec, Vec<KnownTask>), Replaced> {
        term.into_iter().try_for_each(|term| self.admit(term))?;
        (self.stamp, self.last_start) = (now.max(self.stamp + Duration::from_micros(1)), None);
        let known = self.tasks.values().map(|task| task.known.clone()).collect();
        Ok((AgentSpec { stamp: self.stamp, ..spec.clone() }, known))
    }

    pub fn obey(&mut self, order: Order) -> Result<Option<Duty>, Replaced> {
        Ok(match order {
            Order::Registered { term, report_every } => {
                self.admit(term).map(|()| Some(Duty::Report(report_every)))?
            }
            Order::Start(start) => {
                let (id, record) = (start.record.id, start.record.clone());
                if self.last_start >= Some(id) || self.tasks.contains_key(&id) {
                    return Ok(None);
                }
                let status = Status::new(TaskState::Starting, record.launched_at);
                self.tasks.insert(id, Task { known: KnownTask { record, status }, process: None });
                self.last_start = Some(id);
                Some(Duty::Spawn(start))
            }
            Order::Amend(record) => self.tasks.get_mut(&record.id).map(|task| {
                task.known.record = record.clone();
                Duty::Amend(record)
            }),
            Order::Stop(stop) => Some(Duty::Stop(stop)),
            Order::Forget(id) => {
                let mut ended =
                    self.tasks.extract_if(id..=id, |_, task| task.known.status.state.is_terminal());
                ended.next().map(|(_, task)| Duty::Forget(task.known))
            }
        })
    }

    /// Takes in what has become of a task.
    pub fn note(&mut self, id: TaskId, status: Status, process: Option<P>) -> Option<Report> {
        let task = self.tasks.get_mut(&id)?;
        task.process = process.filter(|_| !status.state.is_terminal());
        task.known.status = status.clone();
        Some(Report::Status(id, status))
    }

    fn admit(&mut self, own: Term) -> Result<(), Replaced> {
        self.term = self.term.max(own);
        if own == self.term { Ok(()) } else { Err(Replaced { own, seen: self.term }) }
    }
}
