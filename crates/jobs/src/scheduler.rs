//! What a job asks of the cluster, and how it answers offers and ends.
//!
//! It does no I/O and reads no clock, so the simulation of faults runs it too.

use std::time::Duration;

use offerd_client::{
    Demand, DemandId, Error, Framework, Invalid, LaunchId, Offer, Reason, TaskSpec, TaskState,
    TaskUpdate, Time,
};

use crate::Job;
use crate::absences::Absences;
use crate::aversions::Aversions;
use crate::batch::{Batch, Sequel};
use crate::questions::Questions;

/// The tasks of one accept take up no more than this, which is well within a message.
const ACCEPT_BYTES: usize = 2 << 20;
/// By default, an attempt may be unknown for so many times `agent-timeout`.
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

#[derive(Debug)]
pub struct Scheduler {
    pub(crate) job: Job,
    /// As it was last stated.
    demand: Demand,
    pub(crate) batch: Batch,
    /// How long an attempt may be unknown before it is overdue.
    patience: Option<Duration>,
    launched: u64,
    absences: Absences,
    aversions: Aversions,
    pub(crate) questions: Questions,
    /// Once it is stopping: when to stop waiting for the tasks.
    leave_at: Option<Time>,
    /// The attempts that have ended or been given up, for the caller to take.
    pub ends: Vec<End>,
}

#[derive(Debug)]
pub struct End {
    pub task: TaskUpdate,
    /// Whether the task will run again.
    pub again: bool,
    /// Whether it is nothing that the user need hear of.
    pub is_routine: bool,
}

impl Scheduler {
    pub fn new(job: Job, now: Time) -> Result<Self, Invalid> {
        job.task.validate()?;
        let mut demand = job.demand();
        demand.validate()?;
        demand.count = Some(0);
        check_gang(&job)?;
        Ok(Self {
            demand,
            batch: Batch::new(job.count, job.retries, job.placement.gang.is_some()),
            patience: job.give_up_after,
            launched: 0,
            absences: Absences::default(),
            aversions: Aversions::default(),
            questions: Questions::new(now),
            leave_at: None,
            ends: Vec::new(),
            job,
        })
    }

    /// Tasks of a job that was stopped may be left, for its teardown to kill.
    pub fn is_over(&self, now: Time) -> bool {
        self.batch.is_over() || self.leave_at.is_some_and(|at| at <= now)
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let absence = self.patience.and_then(|patience| self.absences.next_deadline(patience));
        [absence, self.question_at(), self.leave_at].into_iter().flatten().min()
    }

    /// Whether it must know that setting to tell when to give up.
    pub(crate) fn needs_agent_timeout(&self) -> bool {
        self.patience.is_none() && !self.absences.is_empty()
    }

    pub(crate) fn set_agent_timeout(&mut self, timeout: Duration) {
        self.patience.get_or_insert(timeout * PATIENCE_FACTOR);
    }

    /// To be called at first, after every other call, and at the next deadline.
    pub fn advance(&mut self, session: &mut impl Session, now: Time) -> Result<(), Error> {
        self.patience.into_iter().for_each(|patience| self.absences.advance(patience, now));
        // The rest of a gang holds room that it cannot use, so it does not wait for more.
        while self.job.placement.gang.is_some() && self.give_up(session, now) {}
        if self.question_at().is_some_and(|at| at <= now) {
            session.explain(&self.demand.id);
            self.questions.note_asked(now);
        }
        let count = Some(self.launched.saturating_add(self.waiting()));
        if self.batch.is_stopping() || std::mem::replace(&mut self.demand.count, count) == count {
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
        self.absences.call(now);
        self.questions.note_offers(now);
        let (together, most) = match self.job.placement.gang {
            Some(_) => (offers.len().max(1), u64::MAX),
            None => (1, (ACCEPT_BYTES / self.job.task.size()).max(1) as u64),
        };
        for offers in offers.chunks(together) {
            // To decline one offer of a gang is to decline them all.
            match offers
                .iter()
                .find_map(|offer| Some((offer, self.aversions.shuns(&offer.agent, now)?)))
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

    /// Takes in any update. Returns false if it is of an attempt that has been given up.
    pub fn updated(&mut self, task: &TaskUpdate, session: &mut impl Session, now: Time) -> bool {
        let counts = self.absences.note(task, now);
        let is_excused = counts && self.aversions.note(task, now);
        if counts && task.status.state.is_terminal() {
            self.end(task.clone(), is_excused, session, now);
        }
        counts
    }

    fn waiting(&self) -> u64 {
        self.batch.waiting().saturating_add(self.absences.overdue())
    }

    /// From now on nothing is launched.
    pub(crate) fn stop(&mut self, session: &mut impl Session, grace: Option<Duration>, now: Time) {
        self.batch.stop();
        self.leave_at = Some(now + grace.unwrap_or(self.job.task.grace) + STOP_MARGIN);
        session.withdraw_demand(&self.demand.id);
        kill_all(session, grace);
    }

    fn question_at(&self) -> Option<Time> {
        (!self.batch.is_stopping() && self.waiting() > 0).then_some(self.questions.next_at)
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
            self.batch
                .launch(|index| self.aversions.minds(index, &offers[0].agent, now))
                .map(|index| self.job.task.clone().with_index(index))
        };
        let tasks: Vec<_> = (0..most).map_while(next).collect();
        self.launched += tasks.len() as u64;
        if !tasks.is_empty() {
            offers.iter().for_each(|offer| self.aversions.note_launch(&offer.agent));
        }
        session.accept(offers, tasks)
    }

    /// The kill waits in the cluster and in the session until the agent returns.
    fn give_up(&mut self, session: &mut impl Session, now: Time) -> bool {
        let Some(mut task) = self.absences.give_up() else { return false };
        session.kill(task.launch, None);
        task.status.state = TaskState::Lost;
        let why = format!("{}, and has been given up on", task.status.message);
        task.status = task.status.because(Reason::AgentUnreachable, why);
        self.end(task, false, session, now);
        true
    }

    /// An end that `is_excused` uses up no retry.
    fn end(&mut self, task: TaskUpdate, is_excused: bool, session: &mut impl Session, now: Time) {
        let mut status = task.status.clone();
        status.reason =
            status.reason.map(|reason| if is_excused { Reason::AgentFault } else { reason });
        let Sequel { again, spoils_gang, follows } = self.batch.ended(task.index, &status);
        if spoils_gang && !self.batch.is_stopping() {
            kill_all(session, None);
        }
        if again {
            self.questions.note_retry(now)
        } else {
            self.aversions.forget(task.index)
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
    session.open_launches().into_iter().for_each(|launch| session.kill(launch, grace));
}

fn check_gang(job: &Job) -> Result<(), Invalid> {
    match job.placement.gang {
        Some(size) if u64::from(size) != job.count => {
            Err(Invalid::new("a gang must be all the tasks of its job"))
        }
        Some(size) if size as usize * job.task.size() > ACCEPT_BYTES => Err(Invalid::new(format!(
            "the commands and variables of a gang can have {} MiB together: use fewer tasks or variables",
            ACCEPT_BYTES >> 20
        ))),
        _ => Ok(()),
    }
}
