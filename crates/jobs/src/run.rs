//! Runs a job as a framework.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use offerd_client::{
    AgentName, Client, Error, ErrorKind, Event, Files, Framework, Invalid, Items, Offer,
    Subscription, TaskState, TaskUpdate, Time, Wait, parse_duration,
};
use offerd_model::format_duration;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};

use crate::explain_timer::LONGEST_GAP;
use crate::output::{Mode, Outputs};
use crate::scheduler::{End, Scheduler};
use crate::{Job, Notice, Progress};

const RETRY_EVERY: Duration = Duration::from_secs(1);
/// How long offers are turned down while output is backed up.
const BACKED_UP_FILTER: Duration = Duration::from_secs(1);

/// How a caller watches and stops a job.
#[derive(Debug)]
pub struct Controls {
    /// Gets the output, and what else the user should see. A slow reader slows only the fetching of
    /// output. Closing it stops the job.
    pub notices: mpsc::Sender<Notice>,
    /// Gets the job's progress whenever it changes.
    pub progress: watch::Sender<Progress>,
    /// The first message stops the job, and gives its tasks their grace. A second ends them at once.
    pub interrupts: mpsc::Receiver<()>,
}

/// What goes with a job.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Attachments {
    /// Each task gets a copy of these.
    pub files: Option<Files>,
    /// Each task has its item in `OFFERD_ITEM`, and in place of each `{}` in its command.
    pub items: Option<Items>,
}

/// Runs a job until every task has succeeded or failed for good, or until it is stopped.
pub async fn run(client: &Client, job: Job, controls: Controls) -> Result<Progress, Error> {
    run_with_files(client, job, None, controls).await
}

/// As [`run`]. Each task gets a copy of `files`.
pub async fn run_with_files(
    client: &Client,
    job: Job,
    files: Option<&Files>,
    controls: Controls,
) -> Result<Progress, Error> {
    run_with(client, job, Attachments { files: files.cloned(), items: None }, controls).await
}

/// As [`run`], with files or a list.
pub async fn run_with(
    client: &Client,
    mut job: Job,
    Attachments { files, items }: Attachments,
    controls: Controls,
) -> Result<Progress, Error> {
    if job.must_be_detached() || job.items.is_some() {
        let why = "a job with outputs, a checkpoint, dependencies or an uploaded list must be submitted to the cluster";
        return Err(Invalid::new(why).into());
    }
    job.task.files = None;
    if let Some(files) = &files {
        files.add_to(&mut job.task);
    }
    let mut scheduler = Scheduler::new(job, Time::default())?;
    items.map_or(Ok(()), |items| scheduler.set_items(items))?;
    let job = &scheduler.job;
    let mode = match job.count {
        _ if job.task.discard_output => Mode::Discard,
        1 => Mode::AsItComes,
        _ => Mode::WholeLines,
    };
    if !job.task.secrets.is_empty() || !job.task.volumes.is_empty() {
        client.check_job(job).await?;
    }
    let subscription = Subscription::of_job(&job.task.name);
    let failover_timeout = subscription.failover_timeout;
    let framework = client.subscribe(subscription).await?;
    if let Some(files) = &files
        && let Err(error) = client.upload_for(files, Some(framework.id()), job.role.as_ref()).await
    {
        _ = framework.teardown().await;
        return Err(error);
    }
    scheduler.template.id = framework.id().to_string();
    let outputs = Outputs::new(client.clone(), mode, controls.notices.clone());
    let mut run = Run {
        scheduler,
        framework,
        started: Instant::now(),
        outputs,
        controls,
        told: None,
        away: BTreeSet::new(),
    };
    if let Err(error) = run.drive(client).await {
        if error.kind() == ErrorKind::Invalid {
            _ = run.framework.teardown().await;
        } else if error.kind() == ErrorKind::Denied {
            run.tell_of_tasks_left(failover_timeout);
        }
        return Err(error);
    }

    // The job's outcome stands even if the master has gone by now.
    let teardown = async {
        if let Err(error) = run.framework.teardown().await
            && run.scheduler.batch.progress.running > 0
        {
            _ = run.controls.notices.send(Notice::LeftRunning(error)).await;
        }
    };
    let finish = async { tokio::join!(teardown, run.outputs.drain()) };
    let incomplete_outputs = tokio::select! {
        ((), incomplete) = finish => incomplete,
        Some(()) = run.controls.interrupts.recv() => 0,
    };
    Ok(Progress { incomplete_outputs, ..run.scheduler.batch.progress })
}

struct Run {
    scheduler: Scheduler,
    framework: Framework,
    /// The scheduler's time counts from here.
    started: Instant,
    outputs: Outputs,
    controls: Controls,
    /// The last reason for waiting that the user was told.
    told: Option<Wait>,
    /// The agents that the user has been told are away.
    away: BTreeSet<AgentName>,
}

impl Run {
    async fn drive(&mut self, client: &Client) -> Result<(), Error> {
        let mut agent_timeout = std::pin::pin!(agent_timeout(client));
        loop {
            let now = self.now();
            self.scheduler.advance(&mut self.framework, now)?;
            self.pass_on_ends();
            self.controls.progress.send_replace(self.scheduler.batch.progress.clone());
            if self.scheduler.is_over(now) {
                return Ok(());
            }
            let (due, is_stopping) =
                (self.scheduler.next_deadline(), self.scheduler.batch.is_stopping());
            tokio::select! {
                event = self.framework.next() => self.handle(event?)?,
                timeout = &mut agent_timeout, if self.scheduler.needs_agent_timeout() => self.scheduler.set_agent_timeout(timeout),
                Some(()) = self.controls.interrupts.recv() => {
                    if is_stopping {
                        self.stop(Some(Duration::ZERO));
                        return Ok(());
                    }
                    self.stop(None);
                    if !self.scheduler.is_over(now) {
                        self.tell(Notice::Stopping);
                    }
                }
                () = self.controls.notices.closed(), if !is_stopping => self.stop(None),
                () = sleep(LONGEST_GAP.min(due.unwrap_or(now) - now)), if due.is_some() => {}
            }
        }
    }

    fn now(&self) -> Time {
        Time::default() + self.started.elapsed()
    }

    fn handle(&mut self, event: Event) -> Result<(), Error> {
        match event {
            Event::Offers(offers) => return self.launch(&offers),
            Event::TaskUpdated(task) | Event::Revoking(task) | Event::TaskEnded(task) => {
                self.updated(task)
            }
            // A job with more tasks than fit waits all the time, and is told so once.
            Event::Waiting(why)
                if why.wait != Wait::Nothing && self.told.replace(why.wait) != Some(why.wait) =>
            {
                self.tell(Notice::Waiting(why));
            }
            Event::ImageLookedUp(lookup) => {
                if let Err(why) = &lookup.outcome {
                    self.tell(Notice::BadImage(why.clone()));
                }
                self.scheduler.looked_up(lookup, &mut self.framework, SystemTime::now().into());
            }
            Event::Disconnected(error) => self.tell(Notice::Disconnected(error)),
            Event::Reconnected => self.tell(Notice::Reconnected),
            _ => {}
        }
        Ok(())
    }

    fn updated(&mut self, task: TaskUpdate) {
        let now = self.now();
        let counts = self.scheduler.updated(&task, &mut self.framework, now);
        let Some(agent) = task.agent.clone().filter(|_| counts) else { return };
        match task.status.state {
            TaskState::Unknown if self.away.insert(agent.clone()) => {
                self.tell(Notice::AgentAway(task.into()))
            }
            TaskState::Starting if !task.status.message.is_empty() => {
                self.scheduler.batch.progress.slow_start = Some(task)
            }
            TaskState::Running => {
                self.away.remove(&agent);
                self.scheduler.batch.progress.last_started = Some(task.clone());
                self.outputs.task_running(task);
            }
            _ => {}
        }
    }

    fn launch(&mut self, offers: &[Offer]) -> Result<(), Error> {
        if self.outputs.is_backed_up() {
            for offer in offers {
                self.framework.decline(offer, BACKED_UP_FILTER);
            }
            return Ok(());
        }
        let now = self.now();
        self.scheduler.offered(offers, &mut self.framework, now)
    }

    fn pass_on_ends(&mut self) {
        for End { task, again, is_routine } in self.scheduler.ends.drain(..) {
            let notice =
                (!is_routine).then(|| Notice::Setback { task: task.clone().into(), again });
            self.outputs.task_ended(task, notice);
        }
    }

    fn stop(&mut self, grace: Option<Duration>) {
        let now = self.now();
        self.scheduler.stop(&mut self.framework, grace, now);
    }

    /// For a run whose credential no longer lets it stop its tasks. A launch that was refused counts as under way,
    /// so there must also be a task that has begun to run.
    fn tell_of_tasks_left(&self, failover_timeout: Duration) {
        let progress = &self.scheduler.batch.progress;
        if progress.running > 0 && progress.last_started.is_some() {
            let what = format!(
                "the tasks run on for up to {}, unless someone ends them with `offerd framework teardown {}`",
                format_duration(failover_timeout),
                self.framework.id()
            );
            self.tell(Notice::LeftRunning(Error::new(ErrorKind::Denied, what)));
        }
    }

    /// Sends a notice, or drops it if the reader is behind. Waiting on a full pipe would leave offers
    /// unanswered.
    fn tell(&self, notice: Notice) {
        _ = self.controls.notices.try_send(notice);
    }
}

/// The cluster's `agent-timeout`. This keeps asking until a master answers.
async fn agent_timeout(client: &Client) -> Duration {
    loop {
        let mut settings = client.settings().await.into_iter().flatten();
        match settings
            .find(|setting| setting.key == offerd_model::SettingKey::AgentTimeout.as_str())
            .map(|setting| parse_duration(&setting.value))
        {
            Some(Ok(timeout)) => return timeout,
            _ => sleep(RETRY_EVERY).await,
        }
    }
}
