//! What a job asks of the cluster, and how it answers offers and ends.
//!
//! It does no I/O and reads no clock, so the simulation of faults runs it too.

use std::collections::BTreeSet;
use std::time::Duration;

use offerd_client::{
    Demand, DemandId, Error, Framework, ImageLookup, Invalid, Items, LaunchId, Offer, Reason,
    Status, TaskSpec, TaskState, TaskUpdate, Time,
};

use offerd_model::limits;

use crate::Job;
use crate::batch::{Batch, Consequence};
use crate::excluded_agents::ExcludedAgents;
use crate::explain_timer::ExplainTimer;
use crate::template::Template;
use crate::unreachable::UnreachableAttempts;

/// The most bytes that the tasks of one accept take up. It is well within the limit on a message.
const ACCEPT_BYTES: usize = 2 << 20;
/// By default, an attempt may be unknown for this many times `agent-timeout`.
const PATIENCE_FACTOR: u32 = 4;
/// How long past their grace the tasks of a stopped job are waited for. Their agents may be away.
const STOP_MARGIN: Duration = Duration::from_secs(5);

/// The calls of a [`Framework`] that a job makes.
pub trait Session {
    fn set_demand(&mut self, demand: Demand) -> Result<(), Error>;
    /// The tasks fill the slots of the offers in order.
    fn accept(&mut self, offers: &[Offer], tasks: Vec<TaskSpec>) -> Result<(), Error>;
    fn withdraw_demand(&mut self, id: &DemandId);
    fn explain(&mut self, id: &DemandId);
    fn decline(&mut self, offer: &Offer, filter: Duration);
    fn kill(&mut self, launch: LaunchId, grace: Option<Duration>);
    fn open_launches(&self) -> Vec<LaunchId>;
}

impl Session for Framework {
    fn set_demand(&mut self, demand: Demand) -> Result<(), Error> {
        self.set_demand(demand)
    }

    fn accept(&mut self, offers: &[Offer], tasks: Vec<TaskSpec>) -> Result<(), Error> {
        self.accept_gang(offers, tasks).map(drop)
    }

    fn withdraw_demand(&mut self, id: &DemandId) {
        self.withdraw_demand(id);
    }

    fn explain(&mut self, id: &DemandId) {
        self.explain(id);
    }

    fn decline(&mut self, offer: &Offer, filter: Duration) {
        self.decline(offer, filter);
    }

    fn kill(&mut self, launch: LaunchId, grace: Option<Duration>) {
        self.kill(launch, grace);
    }

    fn open_launches(&self) -> Vec<LaunchId> {
        self.open_launches()
    }
}

/// The state of one job's scheduling.
#[derive(Debug)]
pub struct Scheduler {
    pub(crate) job: Job,
    pub(crate) template: Template,
    /// The demand as it was last stated.
    demand: Demand,
    pub(crate) batch: Batch,
    /// How long an attempt may be unknown before it is overdue.
    patience: Option<Duration>,
    launched: u64,
    paused: BTreeSet<LaunchId>,
    unreachable: UnreachableAttempts,
    excluded: ExcludedAgents,
    pub(crate) explain_timer: ExplainTimer,
    /// Once the job is stopping: when to stop waiting for its tasks.
    leave_at: Option<Time>,
    /// The attempts that have ended or been given up, for the caller to take.
    pub ends: Vec<End>,
}

/// The end of an attempt.
#[derive(Debug)]
pub struct End {
    pub task: TaskUpdate,
    /// Whether the task will run again.
    pub again: bool,
    /// Whether the end is expected, so that the user need not be told.
    pub is_routine: bool,
}

impl Scheduler {
    pub fn new(job: Job, now: Time) -> Result<Self, Invalid> {
        admit(&job)?;
        Ok(Self::unchecked(job, now))
    }

    /// For a stored job. If that fails [`admit`], the caller must call [`Scheduler::refuse`].
    pub(crate) fn unchecked(job: Job, now: Time) -> Self {
        Self {
            demand: unstated_demand(&job),
            template: Template::default(),
            batch: Batch::new(&job),
            patience: job.give_up_after,
            launched: 0,
            paused: BTreeSet::new(),
            unreachable: UnreachableAttempts::default(),
            excluded: ExcludedAgents::default(),
            explain_timer: ExplainTimer::new(now),
            leave_at: None,
            ends: Vec::new(),
            job,
        }
    }

    /// Gives the job its list, if that suits it.
    pub(crate) fn set_items(&mut self, items: Items) -> Result<(), Invalid> {
        self.template.items = Some(items);
        admit_with(&self.job, &self.template).inspect_err(|_| self.template.items = None)
    }

    /// Runs again the tasks that have failed, while others are under way. From now on tasks are made from `job`.
    pub(crate) fn retry(&mut self, job: Job) -> Result<(), Invalid> {
        admit_with(&job, &self.template)?;
        (self.demand, self.job) = (unstated_demand(&job), job);
        self.batch.reopen();
        Ok(())
    }

    /// Fails every task that has not been launched.
    pub(crate) fn fail_rest(
        &mut self,
        reason: Reason,
        why: String,
        session: &mut impl Session,
        date: Time,
    ) {
        self.batch.fail_rest(Status::new(TaskState::Failed, date).because(reason, why));
        session.withdraw_demand(&self.demand.id);
    }

    /// Whether the job has ended. If it was stopped, it may still have tasks, which its teardown kills.
    pub fn is_over(&self, now: Time) -> bool {
        self.batch.is_over() || self.leave_at.is_some_and(|at| at <= now)
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let overdue_at =
            self.patience.and_then(|patience| self.unreachable.next_deadline(patience));
        [overdue_at, self.explain_at(), self.leave_at, self.batch.next_deadline()]
            .into_iter()
            .flatten()
            .min()
    }

    /// Whether the job now needs the cluster's `agent-timeout`, to know when to give up on an attempt.
    pub(crate) fn needs_agent_timeout(&self) -> bool {
        self.patience.is_none() && !self.unreachable.is_empty()
    }

    pub(crate) fn set_agent_timeout(&mut self, timeout: Duration) {
        self.patience.get_or_insert(timeout * PATIENCE_FACTOR);
    }

    /// Does what is due. Call it at the start, after each of the other methods, and at the next deadline.
    pub fn advance(&mut self, session: &mut impl Session, now: Time) -> Result<(), Error> {
        let waiting = self.batch.waiting();
        self.batch.advance(now);
        if self.batch.waiting() > waiting {
            self.explain_timer.note_retry(now);
        }
        if let Some(patience) = self.patience {
            self.unreachable.advance(patience, now);
        }
        // A gang gives up an overdue attempt without waiting for an offer, since its other tasks hold
        // room that they cannot use. So does a refused job, since it will never get an offer.
        let waits_for_offer = self.job.placement.gang.is_none() && !self.batch.is_refused();
        while !waits_for_offer && self.give_up(session, now) {}
        if self.explain_at().is_some_and(|at| at <= now) {
            session.explain(&self.demand.id);
            self.explain_timer.note_asked(now);
        }
        let count = Some(self.launched.saturating_add(self.waiting()));
        if !self.batch.may_launch() || std::mem::replace(&mut self.demand.count, count) == count {
            return Ok(());
        }
        session.set_demand(self.demand.clone())
    }

    pub fn offered(
        &mut self,
        offers: &[Offer],
        session: &mut impl Session,
        now: Time,
    ) -> Result<(), Error> {
        self.unreachable.note_room(now);
        self.explain_timer.note_offers(now);
        let (together, most) = match self.job.placement.gang {
            Some(_) => (offers.len().max(1), u64::MAX),
            None => {
                (1, (ACCEPT_BYTES / self.template.largest_task(&self.job).size()).max(1) as u64)
            }
        };
        for offers in offers.chunks(together) {
            // To decline one offer of a gang is to decline them all.
            match offers
                .iter()
                .find_map(|offer| Some((offer, self.excluded.excluded_for(&offer.agent, now)?)))
            {
                Some((offer, filter)) => session.decline(offer, filter),
                None => self.launch(
                    offers,
                    most.min(offers.iter().map(|offer| offer.slots).sum()),
                    session,
                    now,
                )?,
            }
        }
        Ok(())
    }

    /// Records any update. Returns false if it is about an attempt that has been given up.
    pub fn updated(&mut self, task: &TaskUpdate, session: &mut impl Session, now: Time) -> bool {
        if task.paused && task.status.state == TaskState::Running {
            self.paused.insert(task.launch);
        } else {
            self.paused.remove(&task.launch);
        }
        self.batch.progress.paused = self.paused.len() as u64;
        let counts = self.unreachable.note(task, now);
        let is_excused = counts && self.excluded.note(task, now);
        if counts && task.status.state.is_terminal() {
            self.end(task.clone(), is_excused, session, now);
        }
        counts
    }

    /// From now on every task runs the digest that was found. If there is none, the job has failed.
    pub fn looked_up(&mut self, lookup: ImageLookup, session: &mut impl Session, date: Time) {
        match lookup.outcome {
            Ok(image) => {
                (self.demand.image, self.job.task.image) = (Some(image.clone()), Some(image))
            }
            Err(why) => self.fail_rest(Reason::BadImage, why, session, date),
        }
    }

    fn waiting(&self) -> u64 {
        self.batch.waiting().saturating_add(self.unreachable.overdue())
    }

    /// Kills the tasks, and launches no more.
    pub(crate) fn stop(&mut self, session: &mut impl Session, grace: Option<Duration>, now: Time) {
        self.batch.stop();
        self.leave_at = Some(now + grace.unwrap_or(self.job.task.grace) + STOP_MARGIN);
        session.withdraw_demand(&self.demand.id);
        kill_all(session, grace);
    }

    /// From now on nothing is launched, but the tasks that are under way run on.
    pub(crate) fn refuse(&mut self, session: &mut impl Session) {
        self.batch.refuse();
        session.withdraw_demand(&self.demand.id);
    }

    fn explain_at(&self) -> Option<Time> {
        (self.batch.may_launch() && self.waiting() > 0).then_some(self.explain_timer.next_at())
    }

    fn launch(
        &mut self,
        offers: &[Offer],
        most: u64,
        session: &mut impl Session,
        now: Time,
    ) -> Result<(), Error> {
        let next = |_| {
            self.give_up(session, now);
            let is_excluded = |index| self.excluded.excludes_retry(index, &offers[0].agent, now);
            let index = self.batch.launch(is_excluded)?;
            Some(self.template.task(&self.job, index, self.batch.attempt_of(index)))
        };
        let tasks: Vec<_> = (0..most).map_while(next).collect();
        self.launched += tasks.len() as u64;
        if !tasks.is_empty() {
            for offer in offers {
                self.excluded.note_launch(&offer.agent);
            }
        }
        session.accept(offers, tasks)
    }

    /// Gives up one overdue attempt, if there is any. Its kill is kept, by the cluster and by the
    /// session, until the agent returns.
    fn give_up(&mut self, session: &mut impl Session, now: Time) -> bool {
        let Some(mut task) = self.unreachable.give_up() else { return false };
        session.kill(task.launch, None);
        task.status.state = TaskState::Lost;
        let why = format!("{}, and has been given up on", task.status.message);
        task.status = task.status.because(Reason::AgentUnreachable, why);
        self.end(task, false, session, now);
        true
    }

    /// Records the end of an attempt. One that `is_excused` is blamed on the agent, and uses up no retry.
    fn end(&mut self, task: TaskUpdate, is_excused: bool, session: &mut impl Session, now: Time) {
        let mut status = task.status.clone();
        if is_excused && status.reason.is_some() {
            status.reason = Some(Reason::AgentFault);
        }
        let could_launch = self.batch.may_launch();
        let Consequence { again, spoils_gang, follows } = self.batch.ended(task.index, &status);
        if could_launch && !self.batch.may_launch() {
            session.withdraw_demand(&self.demand.id);
        }
        if spoils_gang && !self.batch.is_stopping() {
            kill_all(session, None);
        }
        let is_own_failure =
            status.state == TaskState::Failed && status.reason != Some(Reason::AgentFault);
        if again && is_own_failure && !follows {
            self.batch.back_off(task.index, now);
        }
        if again {
            self.explain_timer.note_retry(now)
        } else {
            self.excluded.forget(task.index)
        }
        let is_routine = match task.status.state {
            TaskState::Finished => true,
            TaskState::NeverStarted => again,
            _ => self.batch.is_stopping(),
        };
        self.ends.push(End { task, again, is_routine: is_routine || follows });
    }
}

pub(crate) fn kill_all(session: &mut impl Session, grace: Option<Duration>) {
    for launch in session.open_launches() {
        session.kill(launch, grace);
    }
}

/// The count differs from any real one, so the demand is stated even if all its tasks were launched under an earlier
/// master. The allocator needs it to tell where a paused task could start again.
fn unstated_demand(job: &Job) -> Demand {
    let mut demand = job.demand();
    demand.count = None;
    demand
}

/// The rules that a job must meet to start tasks.
pub(crate) fn admit(job: &Job) -> Result<(), Invalid> {
    admit_with(job, &Template::default())
}

fn admit_with(job: &Job, template: &Template) -> Result<(), Invalid> {
    template.check(job)?;
    job.demand().validate()?;
    let problem = if job.indices.as_ref().is_some_and(|indices| indices.count() != job.count) {
        "a job must have as many indices as tasks".into()
    } else if job.max_running == Some(0) || job.max_fails == Some(0) {
        "a limit of 0 on running or failed tasks would let nothing run: leave it out for no limit"
            .into()
    } else if job.dependencies().count() > limits::DEPENDENCIES {
        format!("a job can wait for {} others", limits::DEPENDENCIES)
    } else {
        return check_gang(job, template);
    };
    Err(Invalid::new(problem))
}

fn check_gang(job: &Job, template: &Template) -> Result<(), Invalid> {
    // The variables that every task is given are small, and are left out so that no stored gang is refused for them.
    let task_bytes = || {
        if template.items.is_some() { template.largest_task(job).size() } else { job.task.size() }
    };
    match job.placement.gang {
        Some(_) if job.max_running.is_some_and(|most| most < job.count) => {
            Err(Invalid::new("the tasks of a gang all run at once: leave out --max-running"))
        }
        Some(size) if u64::from(size) != job.count => {
            Err(Invalid::new("a gang must be all the tasks of its job"))
        }
        Some(size) if size as usize * task_bytes() > ACCEPT_BYTES => Err(Invalid::new(format!(
            "the commands and variables of a gang can have {} MiB together: use fewer tasks or variables",
            ACCEPT_BYTES >> 20
        ))),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use offerd_model::{Class, TaskUpdateParts};

    use super::*;

    /// Counts how often the job asks why it waits.
    #[derive(Default)]
    struct Questions(usize);

    impl Session for Questions {
        fn set_demand(&mut self, _: Demand) -> Result<(), Error> {
            Ok(())
        }
        fn accept(&mut self, _: &[Offer], _: Vec<TaskSpec>) -> Result<(), Error> {
            Ok(())
        }
        fn withdraw_demand(&mut self, _: &DemandId) {}
        fn explain(&mut self, _: &DemandId) {
            self.0 += 1;
        }
        fn decline(&mut self, _: &Offer, _: Duration) {}
        fn kill(&mut self, _: LaunchId, _: Option<Duration>) {}
        fn open_launches(&self) -> Vec<LaunchId> {
            Vec::new()
        }
    }

    fn launch_and_fail(job: &mut Scheduler, session: &mut Questions, now: Time) {
        let index = job.batch.launch(|_| false).unwrap();
        let update = TaskUpdateParts {
            id: "t1-1".parse().unwrap(),
            launch: LaunchId(1),
            name: String::new(),
            index,
            demand: job.demand.id.clone(),
            agent: None,
            host: String::new(),
            draining: false,
            ports: Vec::new(),
            class: Class::Revocable,
            allocated: job.job.shape.clone(),
            status: Status::new(TaskState::Failed, now),
            paused: false,
        };
        job.updated(&update.into(), session, now);
    }

    /// An answer that it waits for nothing would keep the job from asking again for a minute.
    #[test]
    fn a_job_asks_why_it_waits_a_second_after_a_back_off_and_not_at_its_end() {
        let mut now = Time::from_micros(1);
        let mut spec = Job::new(TaskSpec::new(["false"]), "cpus=1".parse().unwrap(), 1);
        spec.retries = 10;
        let (mut job, mut session) = (Scheduler::new(spec, now).unwrap(), Questions::default());
        for _ in 0..6 {
            launch_and_fail(&mut job, &mut session, now);
            now = job.batch.next_deadline().unwrap_or(now);
            job.advance(&mut session, now).unwrap();
        }
        assert_eq!(session.0, 0);
        job.advance(&mut session, now + Duration::from_secs(1)).unwrap();
        assert_eq!(session.0, 1);
    }
}
