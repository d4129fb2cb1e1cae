//! Starting a task's first process, on another thread.
//!
//! Any step of a start can hang: making the sandbox on a broken disk, entering a folder or opening a program on a file
//! server that does not answer. The keeper's main thread therefore only watches. It can tell what a start waits for,
//! and can end it at any step.

mod attempt;
mod binds;
mod blame;
mod container;
mod entrance;
mod spawn;
mod vfork;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use offerd_model::{Consumed, Reason, TaskSpec, format_duration};
use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitOptions, getrlimit, kill_process, waitpid,
};
use tokio::sync::mpsc;
use tokio::time::Instant;

use self::attempt::{Attempt, Step};
pub(super) use self::blame::script_fault;
pub(super) use self::container::InitSocket;
pub(super) use self::entrance::start as start_within;
pub(super) use self::spawn::Order;
pub(super) use self::spawn::Started;
use self::spawn::spawn;
use super::plan::{self, StopPlan};
use super::protocol::{Container, Outcome, Spawn};
use crate::lineage::Tags;
use crate::pool::Pool;

/// A start that takes longer than this is reported as slow.
pub(crate) const SLOW_START: Duration = Duration::from_secs(2);
/// The starts that are made side by side, since each is mostly a wait for the child's `exec`.
const AT_ONCE: usize = 4;

#[derive(Debug)]
pub(super) struct Starter {
    pool: Pool,
    /// The limit that the keeper had before it raised its own. Tasks get this one.
    open_files: Rlimit,
    /// Each start of the present burst holds a sender, so the channel closes when they have all been made.
    burst: (mpsc::Sender<()>, mpsc::Receiver<()>),
}

/// A start that is under way.
#[derive(Debug)]
pub(super) struct Start {
    attempt: Arc<Attempt>,
    began: Instant,
    limit: Option<StartLimit>,
    program: String,
    cwd: Option<String>,
    /// What became of the process, if it was reaped before the thread had answered.
    pub(super) early_exit: Option<(Option<Outcome>, Consumed)>,
    /// When it gets SIGKILL, if it has been told to stop.
    pub(super) kill_at: Option<Instant>,
    pub(super) is_to_pause: bool,
}

/// How long a start may take, and the reason for a task that takes longer.
#[derive(Debug, Clone, Copy)]
pub(crate) struct StartLimit {
    pub(crate) time: Duration,
    pub(crate) reason: Reason,
}

impl StartLimit {
    /// A task's own timeout bounds its start too. A very short one is stretched, or a busy machine would fail it.
    pub(crate) fn new(of_agent: Option<Duration>, of_task: Option<Duration>) -> Option<Self> {
        let of_agent = of_agent.map(|time| Self { time, reason: Reason::StartTimedOut });
        let of_task =
            of_task.map(|time| Self { time: time.max(SLOW_START), reason: Reason::TimedOut });
        of_task.into_iter().chain(of_agent).min_by_key(|limit| limit.time)
    }

    /// The message for a task that was still waiting for something when its time was up.
    pub(crate) fn message(self, waits_for: &str) -> String {
        format!("did not start within {}: it was {waits_for}", format_duration(self.time))
    }
}

impl Starter {
    pub(super) fn new(open_files: Rlimit) -> Self {
        Self {
            pool: Pool::keeping_threads("offerd-keeper", AT_ONCE),
            open_files,
            burst: mpsc::channel(1),
        }
    }

    /// Completes when the starts that have begun since the last call have been made. It wakes its caller only once.
    pub(super) async fn end_burst(&mut self) {
        let (own, mut made) = std::mem::replace(&mut self.burst, mpsc::channel(1));
        drop(own);
        made.recv().await;
    }

    /// Begins a start, and returns its result to come. No other thread than the caller's may reap children.
    pub(super) fn begin(
        &self,
        request: Spawn,
        tag: u64,
    ) -> (Start, StopPlan, Arc<Order>, impl Future<Output = Result<Started, Outcome>> + Send + use<>)
    {
        let sandbox = request.sandbox_mount.as_ref().unwrap_or(&request.sandbox);
        let (plan, stop_plan) =
            plan::from_spec(request.spec.clone(), sandbox, request.container.is_some());
        let start = Start {
            attempt: Arc::default(),
            began: Instant::now(),
            limit: StartLimit::new(request.start_timeout, stop_plan.timeout()),
            program: plan.command().first().cloned().unwrap_or_default(),
            cwd: plan.cwd().map(Into::into),
            early_exit: None,
            kill_at: None,
            is_to_pause: false,
        };
        let order = Arc::new(Order {
            request,
            plan,
            tag,
            open_files: self.open_files,
            attempt: start.attempt.clone(),
        });
        let (in_burst, kept) = (self.burst.0.clone(), order.clone());
        let result = self.pool.run(move || {
            let _in_burst = in_burst;
            spawn(&order)
        });
        (start, stop_plan, kept, result)
    }

    pub(super) fn pool(&self) -> &Pool {
        &self.pool
    }
}

/// Starts a container that is expected to fail, and says how it did. The agent calls this, on a thread that may block.
pub(crate) fn try_container(container: Container, sandbox: PathBuf) -> Outcome {
    let request =
        Spawn { container: Some(container), sandbox, ..Spawn::of(TaskSpec::new([""; 0])) };
    let (plan, _) = plan::from_spec(request.spec.clone(), &request.sandbox, true);
    let order = Order {
        request,
        plan,
        tag: Tags::new().next(),
        open_files: getrlimit(Resource::Nofile),
        attempt: Arc::default(),
    };
    let outcome = spawn(&order).err();
    if let Some(pid) = order.attempt.pid() {
        _ = kill_process(pid, Signal::KILL);
        _ = waitpid(Some(pid), WaitOptions::empty());
    }
    outcome.unwrap_or(Outcome::Exited(0))
}

impl Start {
    /// Its process, if there is one and it has not been reaped.
    pub(super) fn pid(&self) -> Option<Pid> {
        self.attempt.pid().filter(|_| self.early_exit.is_none())
    }

    /// Whether its process has exited, and the thread is about to say how. A thread that is slow to do so may have hung
    /// while it worded a failure, and must not keep the task from being stopped.
    pub(super) fn has_just_exited(&self, now: Instant) -> bool {
        self.early_exit.is_some() && now < self.began + SLOW_START / 2
    }

    /// Returns whether the start has made a process. If it has not, it will never run the program.
    pub(super) fn call_off(&self) -> bool {
        self.attempt.call_off().is_some()
    }

    /// When to look at it next. Each look can find that it waits for something else.
    pub(super) fn next_look(&self, now: Instant) -> Instant {
        let time_up = self.limit.map(|limit| self.began + limit.time);
        time_up.map_or(now + SLOW_START, |time_up| time_up.min(now + SLOW_START))
    }

    /// The reason and the message with which to stop it, if its time is up.
    pub(super) fn overdue(&self, now: Instant) -> Option<(Reason, String)> {
        let limit = self.limit.filter(|limit| self.began + limit.time <= now)?;
        let is_own_step = match self.attempt.step() {
            Step::SetUp | Step::MountSandbox => false,
            Step::EnterFolder => self.cwd.is_some(),
            Step::Exec | Step::Contain => true,
        };
        let reason = if is_own_step { limit.reason } else { Reason::AgentFault };
        Some((reason, limit.message(&self.waits_for())))
    }

    pub(super) fn waits_for(&self) -> String {
        match (self.attempt.step(), &self.cwd) {
            (Step::Exec, _) => {
                format!("waiting for the file system to open {:?} or its interpreter", self.program)
            }
            (Step::Contain, _) => {
                "waiting for its container to be made, or for a path that it mounts".into()
            }
            (Step::EnterFolder, Some(cwd)) => {
                format!("waiting for the file system to open the folder {cwd:?}")
            }
            _ => "waiting for the agent to make its sandbox".into(),
        }
    }
}
