//! The table of the tasks that an agent answers for, and the rules for which orders it obeys.
//!
//! It does no I/O and reads no clock, so the fault simulator and the emulated agent run it too.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use offerd_model::agent::{AgentSpec, KnownTask, LookUp, Order, Report, Start, Stop};
use offerd_model::{Status, TaskId, TaskRecord, TaskState, Term, Time, VolumeId};

/// An agent's tasks. `P` is what the caller knows of a task's process until the task ends.
#[derive(Debug)]
pub struct TaskTable<P> {
    tasks: BTreeMap<TaskId, Task<P>>,
    term: Term,
    /// The stamp of the last registration.
    stamp: Time,
    /// The last task started on the present stream. A master's ids rise, so an order with an id
    /// that is no higher is a repeat, even if its task has since been forgotten.
    last_start: Option<TaskId>,
}

#[derive(Debug)]
pub struct Task<P> {
    pub known: KnownTask,
    pub process: Option<P>,
}

/// What the caller must do to carry out an order.
#[derive(Debug)]
pub enum Action {
    /// The master has accepted the registration, and wants a usage report this often.
    Report(Duration),
    Spawn(Start),
    Amend(Arc<TaskRecord>),
    Stop(Stop),
    Forget(KnownTask),
    LookUp(LookUp),
    RemoveVolume(VolumeId),
}

/// The master's term is below one that the agent has seen, so the agent must leave its stream.
#[derive(Debug, thiserror::Error)]
#[error("the master has been replaced (its term is {}, and {} has been seen)", own.0, seen.0)]
pub struct Replaced {
    own: Term,
    seen: Term,
}

impl<P> TaskTable<P> {
    pub fn new(term: Term) -> Self {
        Self { tasks: BTreeMap::new(), term, stamp: Time::default(), last_start: None }
    }

    /// Includes the tasks that have ended, until the master says to forget them.
    pub fn tasks(&self) -> &BTreeMap<TaskId, Task<P>> {
        &self.tasks
    }

    /// The highest term of any master that the agent has seen.
    pub fn term(&self) -> Term {
        self.term
    }

    /// Only for the fault simulator, which plants this as a bug that its checks must find.
    pub fn forget_term(&mut self) {
        self.term = Term::default();
    }

    /// Takes over the tasks that a keeper lists. The unfinished tasks of any earlier keeper are
    /// dropped, since they died with it. Those that had ended stay, as their ends must be reported.
    pub fn adopt(&mut self, kept: impl IntoIterator<Item = Task<P>>) {
        self.tasks.retain(|_, task| task.known.status.state.is_terminal());
        self.tasks.extend(kept.into_iter().map(|task| (task.known.record.id, task)));
    }

    /// Returns the registration that opens a new stream. After this, the caller must not pass in
    /// any order from an earlier stream.
    ///
    /// The agent adopts the master's term before it lists its tasks. Otherwise that master could
    /// report an unlisted launch as never started, and an earlier master could then still start it.
    pub fn register(
        &mut self,
        spec: &AgentSpec,
        term: Option<Term>,
        now: Time,
    ) -> Result<(AgentSpec, Vec<KnownTask>), Replaced> {
        if let Some(term) = term {
            self.admit(term)?;
        }
        self.stamp = now.max(self.stamp + Duration::from_micros(1));
        self.last_start = None;
        let known = self.tasks.values().map(|task| task.known.clone()).collect();
        Ok((AgentSpec { stamp: self.stamp, ..spec.clone() }, known))
    }

    /// Applies an order to the table. Returns `None` if there is nothing more to do, as for a repeat.
    pub fn obey(&mut self, order: Order) -> Result<Option<Action>, Replaced> {
        Ok(match order {
            Order::Registered { term, report_every, .. } => {
                self.admit(term)?;
                Some(Action::Report(report_every))
            }
            Order::Start(start) => {
                let (id, record) = (start.record.id, start.record.clone());
                if self.last_start >= Some(id) || self.tasks.contains_key(&id) {
                    return Ok(None);
                }
                let status = Status::new(TaskState::Starting, record.launched_at);
                self.tasks.insert(id, Task { known: KnownTask { record, status }, process: None });
                self.last_start = Some(id);
                Some(Action::Spawn(start))
            }
            Order::Amend(record) => {
                let Some(task) = self.tasks.get_mut(&record.id) else { return Ok(None) };
                task.known.record = record.clone();
                Some(Action::Amend(record))
            }
            Order::Stop(stop) => Some(Action::Stop(stop)),
            Order::LookUp(lookup) => Some(Action::LookUp(lookup)),
            Order::RemoveVolume(id) => Some(Action::RemoveVolume(id)),
            Order::Forget(id) => {
                let mut ended =
                    self.tasks.extract_if(id..=id, |_, task| task.known.status.state.is_terminal());
                ended.next().map(|(_, task)| Action::Forget(task.known))
            }
        })
    }

    /// Records a task's new status, and returns the report that tells the master of it.
    pub fn note(&mut self, id: TaskId, status: Status, process: Option<P>) -> Option<Report> {
        let task = self.tasks.get_mut(&id)?;
        task.process = process.filter(|_| !status.state.is_terminal());
        task.known.status = status.clone();
        Some(Report::Status(id, status))
    }

    /// As [`Self::note`], for a task whose process is as it was.
    pub(crate) fn restate(&mut self, id: TaskId, status: Status) -> Option<Report> {
        let process = self.tasks.get_mut(&id)?.process.take();
        self.note(id, status, process)
    }

    fn admit(&mut self, own: Term) -> Result<(), Replaced> {
        self.term = self.term.max(own);
        if own == self.term { Ok(()) } else { Err(Replaced { own, seen: self.term }) }
    }
}
