//! Runs a job as a framework.

use std::time::Duration;

use offerd_client::{
    Client, Demand, DemandId, Error, Event, Framework, Offer, Subscription, TaskState, TaskUpdate,
};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use crate::batch::Batch;
use crate::output::{Mode, Outputs};
use crate::{Job, Notice, Progress};

/// The tasks of one accept take up no more than this, which is well within a message.
const ACCEPT_BYTES: usize = 2 << 20;
/// How long nothing may run before the user is told why.
const QUIET_WAIT: Duration = Duration::from_secs(1);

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
    demand.role = job.role.clone();
    demand.validate()?;
    let mode = match job.count {
        _ if job.task.discard_output => Mode::Discard,
        1 => Mode::AsItComes,
        _ => Mode::WholeLines,
    };
    let mut run = Run {
        framework: client.subscribe(Subscription::new(&job.task.name)).await?,
        demand: demand.id.clone(),
        batch: Batch::new(job.count, job.retries),
        outputs: Outputs::new(client.clone(), mode, controls.notices.clone()),
        connected: true,
        job,
        controls,
    };
    run.framework.set_demand(demand)?;
    run.drive().await?;

    // The job's outcome stands even if the master has gone by now.
    let finish = async { tokio::join!(run.framework.teardown(), run.outputs.drain()) };
    tokio::select! {
        _ = finish => {}
        Some(()) = run.controls.interrupts.recv() => {}
    }
    Ok(run.batch.progress)
}

struct Run {
    job: Job,
    framework: Framework,
    demand: DemandId,
    batch: Batch,
    outputs: Outputs,
    controls: Controls,
    connected: bool,
}

impl Run {
    async fn drive(&mut self) -> Result<(), Error> {
        let mut tell_at = Some(Instant::now() + QUIET_WAIT);
        while !self.batch.is_over() {
            let was_running = self.batch.progress.running > 0;
            tokio::select! {
                event = self.framework.next() => self.handle(event?)?,
                Some(()) = self.controls.interrupts.recv() => {
                    let again = self.batch.is_stopping();
                    self.stop(again.then_some(Duration::ZERO));
                    if again {
                        return Ok(());
                    }
                    if !self.batch.is_over() {
                        self.tell(Notice::Stopping);
                    }
                }
                () = self.controls.notices.closed(), if !self.batch.is_stopping() => self.stop(None),
                () = sleep_until(tell_at.unwrap_or_else(Instant::now)), if !was_running && self.connected && tell_at.is_some() => {
                    tell_at = None;
                    self.tell(Notice::Waiting(format!("no agent has {} free", self.job.shape)));
                }
            }
            if was_running && self.batch.progress.running == 0 {
                tell_at = Some(Instant::now() + QUIET_WAIT);
            }
            self.controls.progress.send_replace(self.batch.progress.clone());
        }
        Ok(())
    }

    fn handle(&mut self, event: Event) -> Result<(), Error> {
        match event {
            Event::Offers(offers) => return self.launch(&offers),
            Event::TaskUpdated(task) if task.status.state == TaskState::Running => {
                self.outputs.task_running(task)
            }
            Event::TaskEnded(task) => self.ended(task),
            Event::Disconnected(error) => {
                self.connected = false;
                self.tell(Notice::Disconnected(error));
            }
            Event::Reconnected => {
                self.connected = true;
                self.tell(Notice::Reconnected);
            }
            _ => {}
        }
        Ok(())
    }

    fn launch(&mut self, offers: &[Offer]) -> Result<(), Error> {
        let most = (ACCEPT_BYTES / self.job.task.size()).max(1) as u64;
        for offer in offers {
            let indices = (0..offer.slots.min(most)).map_while(|_| self.batch.launch());
            self.framework
                .accept(offer, indices.map(|index| self.job.task.clone().with_index(index)))?;
        }
        Ok(())
    }

    fn ended(&mut self, task: TaskUpdate) {
        let again = self.batch.ended(task.index, &task.status);
        if again {
            self.framework.demand_more(&self.demand, 1);
        }
        let routine = match task.status.state {
            TaskState::Finished => true,
            TaskState::NeverStarted => again,
            _ => self.batch.is_stopping(),
        };
        let notice = (!routine).then(|| Notice::Setback { task: task.clone().into(), again });
        self.outputs.task_ended(task, notice);
    }

    fn stop(&mut self, grace: Option<Duration>) {
        self.batch.stop();
        self.framework.withdraw_demand(&self.demand);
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
