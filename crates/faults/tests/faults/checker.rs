//! What must hold at every step. Two more checks are elsewhere: an agent's capacity where a task is
//! spawned, and the master's audit after each burst.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use offerd_cluster::{Stored, StoredFramework};
use offerd_jobs::scheduler::End;
use offerd_master::records::Entries;
use offerd_model::framework::Event;
use offerd_model::job::JobView;
use offerd_model::{
    AgentName, FrameworkId, JobId, LaunchId, Reason, TaskId, TaskRecord, TaskState, TaskUpdate,
    Term, Time,
};

use crate::copies::CopyChecker;
use crate::operator::{Expectation, Subject};
use crate::world::Verdict;

#[derive(Default)]
pub(crate) struct Checker {
    pub(crate) tally: BTreeMap<&'static str, u64>,
    pub(crate) copies: CopyChecker,
    started: BTreeSet<TaskId>,
    launched: BTreeSet<LaunchId>,
    never_started: BTreeSet<LaunchId>,
    announced: BTreeMap<(Term, TaskId), TaskState>,
    indices: BTreeMap<(FrameworkId, u64), Index>,
    /// Every value that the operator has asked for, and the index of the last that was acknowledged.
    values: BTreeMap<Subject, (Vec<u64>, Option<usize>)>,
    killed: BTreeSet<TaskId>,
    /// The tasks that a master has paused, and none has resumed.
    pub(crate) paused: BTreeSet<TaskId>,
    incarnations: BTreeMap<FrameworkId, u64>,
    /// Jobs that have been told their id and have not left. The store must have these.
    present: BTreeSet<FrameworkId>,
    /// Frameworks that have been told that they are torn down. The store must not have these.
    gone: BTreeSet<FrameworkId>,
    /// Detached jobs whose submission was acknowledged. The store must have these.
    taken: BTreeSet<JobId>,
    killed_jobs: BTreeSet<JobId>,
    /// The tasks of detached jobs, by the job's name.
    detached: BTreeMap<(String, u64), DetachedIndex>,
    /// The latest term when the store was last restored. What the masters up to it have acknowledged may be gone.
    pub(crate) restored_in: Option<Term>,
    restored_at: Time,
    /// The frameworks that subscribed, after the restore, to a replaced master that the snapshot gave the leader key back to.
    subscribed_in_split: BTreeSet<FrameworkId>,
    /// Every incarnation that each framework has had.
    processes: BTreeMap<FrameworkId, BTreeSet<u64>>,
    /// The agents that an operator has tried to remove.
    removals: BTreeSet<AgentName>,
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

/// One task of a detached job.
#[derive(Default)]
struct DetachedIndex {
    runs: usize,
    successes: usize,
    /// The launches that a master has called lost, revoked or unknown. Each allows one more run.
    interrupted: BTreeSet<LaunchId>,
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
        self.detached.entry((task.name.clone(), task.index)).or_default().runs += 1;
        require(self.started.insert(task.id) && self.launched.insert(task.launch), || {
            format!("{} was started twice", task.id)
        })?;
        require(!self.never_started.contains(&task.launch), || {
            format!("{} starts, and was called never started", task.id)
        })
    }

    pub(crate) fn note_success(&mut self, task: &TaskRecord) {
        self.indices.entry((task.framework, task.index)).or_default().successes += 1;
        self.detached.entry((task.name.clone(), task.index)).or_default().successes += 1;
    }

    /// A master may report a task's end several times, but always the same end. An update with no resources is
    /// about a launch that the master does not have. It does not keep those answers, so they are not checked.
    pub(crate) fn check_announcement(&mut self, term: Term, event: &Event) -> Verdict {
        let Event::Update(TaskUpdate { id, status, allocated, name, index, launch, .. }) = event
        else {
            return Ok(());
        };
        if matches!(status.state, TaskState::Lost | TaskState::Revoked | TaskState::Unknown) {
            self.detached.entry((name.clone(), *index)).or_default().interrupted.insert(*launch);
        }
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
    pub(crate) fn note_end(&mut self, framework: FrameworkId, task: &TaskUpdate) -> Verdict {
        self.count(task.status.state.as_str());
        if task.status.reason == Some(Reason::Drained) {
            self.count("drained");
        }
        require(task.status.reason != Some(Reason::InvalidLaunch), || {
            format!("{} was {}", task.id, task.status)
        })?;
        // A restore can undo a takeover, and a framework then has two processes. One may ask after a task whose end the
        // other has acknowledged, and which the agent has therefore forgotten.
        let may_be_shared = self.restored_in.is_some() && self.processes[&framework].len() > 1;
        if task.status.state != TaskState::NeverStarted || may_be_shared {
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

    pub(crate) fn note_job_taken(&mut self, id: JobId) {
        if self.is_durable(id.term()) {
            self.taken.insert(id);
        }
    }

    pub(crate) fn note_job_killed(&mut self, id: JobId) {
        self.killed_jobs.insert(id);
    }

    /// A detached job has ended. It must not claim more than was done, nor have done more than it had to.
    pub(crate) fn check_detached(&mut self, job: &JobView) -> Verdict {
        self.count("detached job");
        let (id, is_gang, mut succeeded) = (job.id, job.placement.gang.is_some(), 0);
        for number in 0..job.count {
            let index = self.detached.entry((job.name.clone(), number)).or_default();
            let (runs, interruptions) = (index.runs, index.interrupted.len());
            succeeded += u64::from(index.successes > 0);
            // A restored store has forgotten launches and ends.
            require(is_gang || self.restored_in.is_some() || runs <= 1 + interruptions, || {
                format!("task {number} of {id} ran {runs} times with {interruptions} interruptions")
            })?;
        }
        let is_whole = job.succeeded + job.failed == job.count || self.killed_jobs.contains(&id);
        require(job.ended_at.is_some() && job.succeeded <= succeeded && is_whole, || {
            format!("{succeeded} tasks have succeeded, and the job says {job:?}")
        })
    }

    pub(crate) fn note_restore(&mut self, latest: Term, now: Time) {
        self.count("restore");
        (self.restored_in, self.restored_at) = (Some(latest), now);
        (self.killed, self.present, self.gone, self.taken, self.incarnations) = Default::default();
        for (_, last) in self.values.values_mut() {
            *last = None;
        }
    }

    /// Whether a master that does not know this framework is right not to. A restore gives the leader key back to the
    /// master of the snapshot. Until a new term begins, that one can take frameworks of which its successor never hears.
    pub(crate) fn was_born_in_a_split(&self, id: FrameworkId, asked: Term) -> bool {
        id.term() < asked && !self.is_durable(asked) && self.subscribed_in_split.contains(&id)
    }

    pub(crate) fn note_removal(&mut self, agent: AgentName) {
        self.removals.insert(agent);
    }

    /// Whether a task's kill was acknowledged, and must hold. Removing an agent forgets all about it, and a master whose
    /// store was restored believes in the older tasks of an agent that it does not know.
    pub(crate) fn must_be_killed(&self, task: &TaskRecord) -> bool {
        self.killed.contains(&task.id)
            && (self.is_durable(task.id.term()) || !self.removals.contains(&task.agent))
    }

    /// Whether what the master of this term acknowledges must last.
    fn is_durable(&self, term: Term) -> bool {
        self.restored_in < Some(term)
    }

    pub(crate) fn note_subscribed(
        &mut self,
        term: Term,
        id: FrameworkId,
        incarnation: u64,
        is_job: bool,
    ) {
        self.processes.entry(id).or_default().insert(incarnation);
        if Some(term) < self.restored_in {
            self.subscribed_in_split.insert(id);
        }
        // An incarnation is the time of its takeover.
        if !self.is_durable(term) || Time::from_micros(incarnation) < self.restored_at {
            return;
        }
        let is_first = !self.incarnations.contains_key(&id)
            && id.term() > self.restored_in.unwrap_or_default();
        self.present.extend((is_job && is_first).then_some(id));
        let highest = self.incarnations.entry(id).or_default();
        *highest = incarnation.max(*highest);
    }

    pub(crate) fn note_leaving(&mut self, id: FrameworkId) {
        self.present.remove(&id);
    }

    pub(crate) fn note_torn_down(&mut self, term: Term, id: FrameworkId) {
        if self.is_durable(term) {
            self.gone.insert(id);
        }
    }

    /// The leader has let a process return.
    pub(crate) fn check_return(&self, id: FrameworkId, incarnation: u64) -> Verdict {
        require(self.incarnations.get(&id) <= Some(&incarnation), || {
            format!("a process of {id} is back after it was taken over")
        })
    }

    pub(crate) fn note_attempted(&mut self, subject: Subject, value: u64) -> usize {
        let (values, _) = self.values.entry(subject).or_default();
        values.push(value);
        values.len() - 1
    }

    pub(crate) fn note_acknowledged(&mut self, term: Term, expectation: Expectation) {
        self.count("change");
        match expectation {
            _ if !self.is_durable(term) => {}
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

    /// The store has each job that was acknowledged, and no part of a job without the rest.
    pub(crate) fn check_stored_jobs(&self, entries: &Entries) -> Verdict {
        let mut keys = entries.keys().filter_map(|key| key.strip_prefix("job/")?.split_once('/'));
        let is_stored = |id: &dyn Display| entries.contains_key(&format!("job/{id}/spec"));
        if let Some((id, _)) = keys.find(|(id, part)| *part == "standing" && !is_stored(id)) {
            return Err(format!("the store has the progress of {id}, and not the job"));
        }
        let missing = self.taken.iter().find(|id| !is_stored(id));
        require(missing.is_none(), || {
            format!("the store lacks {missing:?}, which was acknowledged")
        })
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
        let is_present =
            |id| matches!(stored.frameworks.get(id), Some(StoredFramework::Present { .. }));
        let missing = self.present.iter().find(|id| !is_present(id));
        let back = self.gone.iter().find(|id| is_present(id));
        require(missing.or(back).is_none(), || {
            format!("the store is not as was acknowledged to {missing:?} or {back:?}")
        })
    }
}
