//! What a job asks of the cluster, and how it answers offers and ends.
//!
//! It does no I/O and reads no clock, so the simulation of faults runs it too.

use std::time::Duration;

use offerd_client::{
    Demand, Error, Framework, Invalid, LaunchId, Offer, Reason, TaskSpec, TaskState, TaskUpdate,
    Time,
};

use crate::Job;
use crate::absences::Absences;
use crate::batch::{Batch, Sequel};

/// The tasks of one accept take up no more than this, which is well within a message.
const ACCEPT_BYTES: usize = 2 << 20;
/// By default, an attempt may be unknown for so many times `agent-timeout`.
const PATIENCE_FACTOR: u32 = 4;

/// The calls of a [`Framework`] that a job makes.
pub trait Session {
    fn set_demand(&mut self, demand: Demand) -> Result<(), Error>;
    /// The tasks fill the slots of the offers in order.
    fn accept(&mut self, offers: &[Offer], tasks: Vec<TaskSpec>) -> Result<(), Error>;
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
    pub(crate) demand: Demand,
    pub(crate) batch: Batch,
    /// How long an attempt may be unknown before it is overdue.
    patience: Option<Duration>,
    launched: u64,
    absences: Absences,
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
    pub fn new(job: Job) -> Result<Self, Invalid> {
        job.task.validate()?;
        let mut demand = Demand::counted("tasks".parse()?, job.shape.clone(), 0);
        (demand.role, demand.classes, demand.placement) =
            (job.role.clone(), job.classes, job.placement.clone());
        let mut whole = demand.clone();
        whole.count = Some(job.count);
        whole.validate()?;
        check_gang(&job)?;
        Ok(Self {
            demand,
            batch: Batch::new(job.count, job.retries, job.placement.gang.is_some()),
            patience: job.give_up_after,
            launched: 0,
            absences: Absences::default(),
            ends: Vec::new(),
            job,
        })
    }

    pub fn is_over(&self) -> bool {
        self.batch.is_over()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.absences.next_deadline(self.patience?)
    }

    /// Whether it must know that setting to tell when to give up.
    pub fn needs_agent_timeout(&self) -> bool {
        self.patience.is_none() && !self.absences.is_empty()
    }

    pub fn set_agent_timeout(&mut self, timeout: Duration) {
        self.patience.get_or_insert(timeout * PATIENCE_FACTOR);
    }

    /// To be called at first, after every other call, and at the next deadline.
    pub fn advance(&mut self, session: &mut impl Session, now: Time) -> Result<(), Error> {
        self.patience.into_iter().for_each(|patience| self.absences.advance(patience, now));
        // The rest of a gang holds room that it cannot use, so it does not wait for more.
        while self.job.placement.gang.is_some() && self.give_up(session) {}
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
        if self.job.placement.gang.is_some() {
            return self.launch(offers, u64::MAX, session);
        }
        let most = (ACCEPT_BYTES / self.job.task.size()).max(1) as u64;
        offers.chunks(1).try_for_each(|offer| self.launch(offer, offer[0].slots.min(most), session))
    }

    /// Takes in any update. Returns false if it is of an attempt that has been given up.
    pub fn updated(&mut self, task: &TaskUpdate, session: &mut impl Session, now: Time) -> bool {
        let counts = self.absences.note(task, now);
        if counts && task.status.state.is_terminal() {
            self.end(task.clone(), session);
        }
        counts
    }

    pub(crate) fn waiting(&self) -> u64 {
        self.batch.waiting().saturating_add(self.absences.overdue())
    }

    /// From now on nothing is launched.
    pub(crate) fn stop(&mut self, session: &mut impl Session, grace: Option<Duration>) {
        self.batch.stop();
        kill_all(session, grace);
    }

    fn launch(
        &mut self,
        offers: &[Offer],
        most: u64,
        session: &mut impl Session,
    ) -> Result<(), Error> {
        let next = |_| {
            self.give_up(session);
            self.batch.launch().map(|index| self.job.task.clone().with_index(index))
        };
        let tasks: Vec<_> = (0..most).map_while(next).collect();
        self.launched += tasks.len() as u64;
        session.accept(offers, tasks)
    }

    /// The kill waits in the cluster and in the session until the agent returns.
    fn give_up(&mut self, session: &mut impl Session) -> bool {
        let Some(mut task) = self.absences.give_up() else { return false };
        session.kill(task.launch, None);
        task.status.state = TaskState::Lost;
        let why = format!("{}, and has been given up on", task.status.message);
        task.status = task.status.because(Reason::AgentUnreachable, why);
        self.end(task, session);
        true
    }

    fn end(&mut self, task: TaskUpdate, session: &mut impl Session) {
        let Sequel { again, spoils_gang, follows } = self.batch.ended(task.index, &task.status);
        if spoils_gang && !self.batch.is_stopping() {
            kill_all(session, None);
        }
        let is_routine = match task.status.state {
            TaskState::Finished => true,
            TaskState::NeverStarted => again,
            _ => self.batch.is_stopping(),
        };
        self.ends.push(End { task, again, is_routine: is_routine || follows });
    }
}

fn kill_all(session: &mut impl Session, grace: Option<Duration>) {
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
