//! What must hold at every step. Two more checks are elsewhere: an agent's capacity where a task is
//! spawned, and the master's audit after each burst.

use std::collections::{BTreeMap, BTreeSet};

use offerd_cluster::Stored;
use offerd_jobs::scheduler::End;
use offerd_model::framework::Event;
use offerd_model::{
    FrameworkId, LaunchId, Reason, TaskId, TaskRecord, TaskState, TaskUpdate, Term,
};

use crate::operator::{Expectation, Subject};
use crate::world::Verdict;

#[derive(Default)]
pub(crate) struct Checker {
    pub(crate) tally: BTreeMap<&'static str, u64>,
    started: BTreeSet<TaskId>,
    launched: BTreeSet<LaunchId>,
    never_started: BTreeSet<LaunchId>,
    announced: BTreeMap<(Term, TaskId), TaskState>,
    indices: BTreeMap<(FrameworkId, u64), Index>,
    /// Every value that the operator has asked for, and the index of the last that was acknowledged.
    values: BTreeMap<Subject, (Vec<u64>, Option<usize>)>,
    pub(crate) killed: BTreeSet<TaskId>,
    incarnations: BTreeMap<FrameworkId, u64>,
    /// Jobs that have been told their id and have not left. The store must have these.
    present: BTreeSet<FrameworkId>,
    /// Frameworks that have been told that they are torn down. The store must not have these.
    gone: BTreeSet<FrameworkId>,
}

/// One task of a job.
#[derive(Default)]
struct Index {
    runs: u32,
    successes: u32,
    /// Attempts that were reported as lost or revoked. Each allows one more run.
    interruptions: u32,
    last: Option<TaskState>,
}

fn require(holds: bool, problem: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(problem()) }
}

impl Checker {
    pub(crate) fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    pub(crate) fn note_start(&mut self, task: &TaskRecord) -> Verdict {
        self.count("started");
        self.indices.entry((task.framework, task.index)).or_default().runs += 1;
        require(self.started.insert(task.id) && self.launched.insert(task.launch), || {
            format!("{} was started twice", task.id)
        })?;
        require(!self.never_started.contains(&task.launch), || {
            format!("{} starts, and was called never started", task.id)
        })
    }

    pub(crate) fn note_success(&mut self, task: &TaskRecord) {
        self.indices.entry((task.framework, task.index)).or_default().successes += 1;
    }

    /// A master may report a task's end several times, but always the same end. An update with no resources is
    /// about a launch that the master does not have. It does not keep those answers, so they are not checked.
    pub(crate) fn check_announcement(&mut self, term: Term, event: &Event) -> Verdict {
        let Event::Update(TaskUpdate { id, status, allocated, .. }) = event else { return Ok(()) };
        if allocated.is_zero() {
            return Ok(());
        }
        let end = self.announced.get(&(term, *id)).copied();
        self.announced.extend(status.state.is_terminal().then_some(((term, *id), status.state)));
        require(end.is_none_or(|end| end == status.state), || {
            format!("{id} was {end:?}, and is now {status}")
        })
    }

    /// A framework has heard of an end.
    pub(crate) fn note_end(&mut self, task: &TaskUpdate) -> Verdict {
        self.count(task.status.state.as_str());
        if task.status.reason == Some(Reason::Drained) {
            self.count("drained");
        }
        require(task.status.reason != Some(Reason::InvalidLaunch), || {
            format!("{} was {}", task.id, task.status)
        })?;
        if task.status.state != TaskState::NeverStarted {
            return Ok(());
        }
        self.never_started.insert(task.launch);
        require(!self.launched.contains(&task.launch), || {
            format!("{} is called never started, and has run", task.id)
        })
    }

    /// A job has told its user of an end.
    pub(crate) fn note_attempt(&mut self, job: FrameworkId, End { task, .. }: &End) -> Verdict {
        let index = self.indices.entry((job, task.index)).or_default();
        index.interruptions +=
            u32::from(matches!(task.status.state, TaskState::Lost | TaskState::Revoked));
        index.last = Some(task.status.state);
        require(task.status.reason != Some(Reason::FrameworkRemoved), || {
            format!("{} was taken from a job that was not long away", task.id)
        })
    }

    pub(crate) fn check_job(&mut self, job: FrameworkId, count: u64, is_gang: bool) -> Verdict {
        self.count("job");
        (0..count).try_for_each(|number| {
            let Index { runs, successes, interruptions, last } = *self.indices.entry((job, number)).or_default();
            let is_right = last.is_some() && (last != Some(TaskState::Finished) || successes > 0) && (is_gang || runs <= 1 + interruptions);
            require(is_right, || format!("task {number} of {job} ran {runs} times with {interruptions} interruptions, and is {last:?}"))
        })
    }

    pub(crate) fn note_subscribed(&mut self, id: FrameworkId, incarnation: u64, is_job: bool) {
        let is_first = !self.incarnations.contains_key(&id);
        self.present.extend((is_job && is_first).then_some(id));
        let highest = self.incarnations.entry(id).or_default();
        *highest = incarnation.max(*highest);
    }

    pub(crate) fn note_leaving(&mut self, id: FrameworkId) {
        self.present.remove(&id);
    }

    pub(crate) fn note_torn_down(&mut self, id: FrameworkId) {
        self.gone.insert(id);
    }

    /// The leader has let a process return.
    pub(crate) fn check_return(&self, id: FrameworkId, incarnation: u64) -> Verdict {
        require(self.incarnations[&id] <= incarnation, || {
            format!("a process of {id} is back after it was taken over")
        })
    }

    pub(crate) fn note_attempted(&mut self, subject: Subject, value: u64) -> usize {
        let (values, _) = self.values.entry(subject).or_default();
        values.push(value);
        values.len() - 1
    }

    pub(crate) fn note_acknowledged(&mut self, expectation: Expectation) {
        self.count("change");
        match expectation {
            Expectation::Value(subject, number) => {
                _ = self
                    .values
                    .entry(subject)
                    .and_modify(|(_, last)| *last = Some(number).max(*last))
            }
            Expectation::Killed(task) => _ = self.killed.insert(task),
            Expectation::Removed => self.count("agent removed"),
        }
    }

    /// The store has the last value that was acknowledged, or one that was asked for since.
    pub(crate) fn check_store(&self, stored: &Stored) -> Verdict {
        for (subject, (values, last)) in &self.values {
            let value = match subject {
                Subject::Weight(role) => stored
                    .policy
                    .roles
                    .get(&role.parse().unwrap())
                    .map_or(0, |role| role.weight.thousandths()),
                Subject::Drain(agent) => stored.policy.drains.contains_key(agent).into(),
            };
            require(last.is_none_or(|last| values[last..].contains(&value)), || {
                format!("{subject:?} is {value}, though another was acknowledged")
            })?;
        }
        let missing = self.present.iter().find(|id| !stored.frameworks.contains_key(id));
        let back = self.gone.iter().find(|id| stored.frameworks.contains_key(id));
        require(missing.or(back).is_none(), || {
            format!("the store is not as was acknowledged to {missing:?} or {back:?}")
        })
    }
}
