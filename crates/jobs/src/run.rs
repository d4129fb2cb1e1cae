//! Runs a job as a framework.

use std::collections::BTreeSet;
use std::time::Duration;

use offerd_client::{
    AgentName, Client, Demand, DemandId, Error, Event, Framework, Invalid, Offer, Subscription,
    TaskState, TaskUpdate, Wait,
};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use crate::batch::{Batch, Sequel};
use crate::output::{Mode, Outputs};
use crate::{Job, Notice, Progress};

/// The tasks of one accept take up no more than this, which is well within a message.
const ACCEPT_BYTES: usize = 2 << 20;
/// How long tasks may wait with no offer before the master is asked why. The gap then doubles.
const FIRST_QUESTION: Duration = Duration::from_secs(1);
const LONGEST_GAP: Duration = Duration::from_secs(60);
/// How long past their grace the tasks of a stopped job are waited for. Their agents may be away.
const STOP_MARGIN: Duration = Duration::from_secs(5);
/// How long offers are turned down while output is backed up.
const BACKED_UP_FILTER: Duration = Duration::from_secs(1);

/// How a caller watches and stops a job.
#[derive(Debug)]
pub struct Controls {
    /// Gets the output, and what else the user should see. A slow reader slows only the fetching of
    /// output. Closing it stops the job.
    pub notices: mpsc::Sender<Notice>,
    /// Follows the job.
    pub progress: watch::Sender<Progress>,
    /// The first message stops the job, and gives its tasks their grace. A second ends them at once.
    pub interrupts: mpsc::Receiver<()>,
}

/// Runs a job until every task has succeeded or failed for good, or until it is stopped.
pub async fn run(client: &Client, job: Job, controls: Controls) -> Result<Progress, Error> {
    job.task.validate()?;
    let mut demand = Demand::counted("tasks".parse()?, job.shape.clone(), job.count);
    (demand.role, demand.classes, demand.placement) =
        (job.role.clone(), job.classes, job.placement.clone());
    demand.validate()?;
    check_gang(&job)?;
    let mode = match job.count {
        _ if job.task.discard_output => Mode::Discard,
        1 => Mode::AsItComes,
        _ => Mode::WholeLines,
    };
    let mut run = Run {
        framework: client.subscribe(Subscription::new(&job.task.name)).await?,
        demand: demand.id.clone(),
        batch: Batch::new(job.count, job.retries, job.placement.gang.is_some()),
        outputs: Outputs::new(client.clone(), mode, controls.notices.clone()),
        ask_at: Instant::now() + FIRST_QUESTION,
        gap: FIRST_QUESTION,
        told: None,
        away: BTreeSet::new(),
        give_up_at: None,
        job,
        controls,
    };
    run.framework.set_demand(demand)?;
    run.drive().await?;

    // The job's outcome stands even if the master has gone by now.
    let teardown = async {
        if let Err(error) = run.framework.teardown().await
            && run.batch.progress.running > 0
        {
            _ = run.controls.notices.send(Notice::LeftRunning(error)).await;
        }
    };
    let finish = async { tokio::join!(teardown, run.outputs.drain()) };
    tokio::select! {
        _ = finish => {}
        Some(()) = run.controls.interrupts.recv() => {}
    }
    Ok(run.batch.progress)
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

struct Run {
    job: Job,
    framework: Framework,
    demand: DemandId,
    batch: Batch,
    outputs: Outputs,
    controls: Controls,
    /// When to ask why tasks are waiting, and the gap before that.
    ask_at: Instant,
    gap: Duration,
    /// What the user was last told that they wait for.
    told: Option<Wait>,
    /// The agents that the user has been told are away.
    away: BTreeSet<AgentName>,
    /// Once it is stopping: when to stop waiting for the tasks.
    give_up_at: Option<Instant>,
}

impl Run {
    async fn drive(&mut self) -> Result<(), Error> {
        while !self.batch.is_over() {
            tokio::select! {
                event = self.framework.next() => self.handle(event?)?,
                Some(()) = self.controls.interrupts.recv() => {
                    if self.batch.is_stopping() {
                        self.stop(Some(Duration::ZERO));
                        break;
                    }
                    self.stop(None);
                    if !self.batch.is_over() {
                        self.tell(Notice::Stopping);
                    }
                }
                () = self.controls.notices.closed(), if !self.batch.is_stopping() => self.stop(None),
                () = sleep_until(self.give_up_at.unwrap_or(self.ask_at)), if self.give_up_at.is_some() => break,
                () = sleep_until(self.ask_at), if self.batch.has_waiting() => {
                    self.framework.explain(&self.demand);
                    self.ask_after((self.gap * 2).min(LONGEST_GAP));
                }
            }
            self.controls.progress.send_replace(self.batch.progress.clone());
        }
        Ok(())
    }

    fn ask_after(&mut self, gap: Duration) {
        (self.ask_at, self.gap) = (Instant::now() + gap, gap);
    }

    fn handle(&mut self, event: Event) -> Result<(), Error> {
        match event {
            Event::Offers(offers) => return self.launch(&offers),
            Event::TaskUpdated(task) => self.updated(task),
            Event::TaskEnded(task) => self.ended(task),
            // A job with more tasks than fit waits all the time, and is told so once.
            Event::Waiting(why)
                if why.wait != Wait::Nothing && self.told.replace(why.wait) != Some(why.wait) =>
            {
                self.tell(Notice::Waiting(why));
            }
            Event::Disconnected(error) => self.tell(Notice::Disconnected(error)),
            Event::Reconnected => self.tell(Notice::Reconnected),
            _ => {}
        }
        Ok(())
    }

    fn updated(&mut self, task: TaskUpdate) {
        let Some(agent) = task.agent.clone() else { return };
        match task.status.state {
            TaskState::Unknown if self.away.insert(agent.clone()) => {
                self.tell(Notice::AgentAway(task.into()))
            }
            TaskState::Running => {
                self.away.remove(&agent);
                self.outputs.task_running(task);
            }
            _ => {}
        }
    }

    fn launch(&mut self, offers: &[Offer]) -> Result<(), Error> {
        if self.outputs.is_backed_up() {
            offers.iter().for_each(|offer| self.framework.decline(offer, BACKED_UP_FILTER));
            return Ok(());
        }
        self.ask_after(if self.told.is_some() { LONGEST_GAP } else { FIRST_QUESTION });
        if self.job.placement.gang.is_some() {
            let indices = std::iter::from_fn(|| self.batch.launch());
            return self
                .framework
                .accept_gang(offers, indices.map(|index| self.job.task.clone().with_index(index)))
                .map(drop);
        }
        let most = (ACCEPT_BYTES / self.job.task.size()).max(1) as u64;
        for offer in offers {
            let indices = (0..offer.slots.min(most)).map_while(|_| self.batch.launch());
            self.framework
                .accept(offer, indices.map(|index| self.job.task.clone().with_index(index)))?;
        }
        Ok(())
    }

    fn ended(&mut self, task: TaskUpdate) {
        let Sequel { again, more, spoils_gang, follows } =
            self.batch.ended(task.index, &task.status);
        if spoils_gang && !self.batch.is_stopping() {
            self.kill_all(None);
        }
        if more > 0 {
            self.framework.demand_more(&self.demand, more);
            self.ask_at = self.ask_at.max(Instant::now() + FIRST_QUESTION);
        }
        let routine = match task.status.state {
            TaskState::Finished => true,
            TaskState::NeverStarted => again,
            _ => self.batch.is_stopping(),
        };
        let notice =
            (!routine && !follows).then(|| Notice::Setback { task: task.clone().into(), again });
        self.outputs.task_ended(task, notice);
    }

    fn stop(&mut self, grace: Option<Duration>) {
        self.batch.stop();
        self.give_up_at = Some(Instant::now() + self.job.task.grace + STOP_MARGIN);
        self.framework.withdraw_demand(&self.demand);
        self.kill_all(grace);
    }

    fn kill_all(&mut self, grace: Option<Duration>) {
        self.framework
            .open_launches()
            .into_iter()
            .for_each(|launch| self.framework.kill(launch, grace));
    }

    /// Never waits for the reader, or a full pipe would leave offers unanswered.
    fn tell(&self, notice: Notice) {
        _ = self.controls.notices.try_send(notice);
    }
}
