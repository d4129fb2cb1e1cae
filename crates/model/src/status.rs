use offerd_resources::Kind;

use crate::{Consumed, OutputPosition, TaskHealth, Time};

coded_enum! {
    /// Where a task is in its life. It reaches exactly one terminal state.
    pub enum TaskState {
        /// The master has sent it to its agent. If the start is slow, the message says what it waits for.
        Starting = (1, "starting"),
        /// Its process is running.
        Running = (2, "running"),
        /// It is being killed or revoked, and is within its grace.
        Stopping = (3, "stopping"),
        /// Its agent is unreachable. It may well be running.
        Unknown = (4, "unknown"),
        /// Terminal: it exited with status 0.
        Finished = (5, "finished"),
        /// Terminal: it exited with another status, died of a signal, timed out or could not be run.
        Failed = (6, "failed"),
        /// Terminal: its framework, its team or an operator ended it.
        Killed = (7, "killed"),
        /// Terminal: its resources were taken back. That is no fault of the task's.
        Revoked = (8, "revoked"),
        /// Terminal: it is not running, and how far it got is not known.
        Lost = (9, "lost"),
        /// Terminal: it did not start and never will, so it is safe to launch again.
        NeverStarted = (10, "never_started"),
    }
}

impl TaskState {
    /// Whether the task has ended.
    pub fn is_terminal(self) -> bool {
        !matches!(self, Self::Starting | Self::Running | Self::Stopping | Self::Unknown)
    }
}

coded_enum! {
    /// Why a task is in its state.
    pub enum Reason {
        /// A reason that this release does not know.
        Other = (-1, "other"),
        /// The process exited by itself.
        Exited = (1, "exited"),
        /// A signal that offerd did not send ended the process.
        Signaled = (2, "signaled"),
        /// It ran past its timeout.
        TimedOut = (3, "timed_out"),
        /// Its program, folder or user could not be used.
        BadCommand = (4, "bad_command"),
        /// Its agent could not set it up, for a reason of the agent's own.
        AgentFault = (5, "agent_fault"),
        /// Its framework asked.
        KilledByFramework = (6, "killed_by_framework"),
        /// An operator killed it.
        KilledByOperator = (7, "killed_by_operator"),
        /// Its framework was torn down, or stayed away past its failover timeout.
        FrameworkRemoved = (8, "framework_removed"),
        /// Another demand was owed the room.
        Fairness = (9, "fairness"),
        /// An operator revoked it.
        RevokedByOperator = (10, "revoked_by_operator"),
        /// The offer had been rescinded or used when the launch arrived.
        OfferGone = (11, "offer_gone"),
        /// The launch was at fault, and would be refused again.
        InvalidLaunch = (12, "invalid_launch"),
        /// A connection broke before the launch reached the agent.
        NotDelivered = (13, "not_delivered"),
        /// Its agent has been silent for `agent-timeout`.
        AgentUnreachable = (14, "agent_unreachable"),
        /// Its agent no longer has it, as after a reboot.
        AgentForgot = (15, "agent_forgot"),
        /// Another role was owed the room by its guarantee.
        Guarantee = (16, "guarantee"),
        /// Its role was over its limit.
        Limit = (17, "limit"),
        /// Another task of its gang was revoked or lost, or never started.
        Gang = (18, "gang"),
        /// It used more memory than it was allocated, or its machine ran out.
        OutOfMemory = (19, "out_of_memory"),
        /// Its files took more disk than it was allocated, or than its volume holds.
        OutOfDisk = (20, "out_of_disk"),
        /// It was a borrower, and its agent took the loan back.
        Evicted = (21, "evicted"),
        /// Its agent was being drained, and the deadline came.
        Drained = (22, "drained"),
        /// An operator removed its agent from the cluster.
        AgentRemoved = (23, "agent_removed"),
        /// It did not start in time, as when its program is on a file server that does not answer.
        StartTimedOut = (24, "start_timed_out"),
        /// It ran, and failed while its agent's disk was full or broken. That is the likely cause.
        DiskFault = (25, "disk_fault"),
        /// Its image is missing, damaged, too large or for another platform, or its role may not have it.
        BadImage = (26, "bad_image"),
        /// Its image could not be pulled just then, as when the registry does not answer.
        PullFailed = (27, "pull_failed"),
        /// Its role has no secret that it names, or the secret cannot be given to it.
        BadSecret = (28, "bad_secret"),
        /// Its program succeeded, but one of its outputs is missing or cannot be stored.
        BadOutput = (29, "bad_output"),
        /// Its program succeeded, but its role's quota has no room for its outputs.
        OverQuota = (30, "over_quota"),
        /// The outputs of another job, or its own job's list, are gone or damaged.
        BadInput = (31, "bad_input"),
        /// A job that had to succeed first did not.
        Dependency = (32, "dependency"),
    }
}

impl Reason {
    /// The terminal state of a task that was stopped for this reason.
    pub fn state_when_stopped(self) -> TaskState {
        match self {
            Self::Fairness
            | Self::Guarantee
            | Self::Limit
            | Self::Gang
            | Self::Evicted
            | Self::Drained
            | Self::RevokedByOperator => TaskState::Revoked,
            Self::TimedOut
            | Self::StartTimedOut
            | Self::AgentFault
            | Self::OutOfMemory
            | Self::OutOfDisk => TaskState::Failed,
            Self::AgentForgot | Self::AgentRemoved => TaskState::Lost,
            _ => TaskState::Killed,
        }
    }
}

record! {
    /// A task's state, and how it came to it.
    #[derive(serde::Serialize)]
    pub struct Status from StatusParts {
        /// Where the task is in its life.
        pub state: TaskState,
        /// Why. Every state but `starting` and `running` has a reason.
        pub reason: Option<Reason>,
        /// The reason in words, for people. It may be empty.
        pub message: String,
        /// When the task came to this state.
        pub since: Time,
        /// When a task that is stopping gets SIGKILL.
        pub kill_at: Option<Time>,
        /// The exit status, if the process exited.
        pub exit_code: Option<i32>,
        /// The signal, if one ended the process.
        pub signal: Option<i32>,
        /// The bytes of output that it wrote, once the task has ended.
        pub output_bytes: u64,
        /// The bytes of its output so far that its agent could not store, as on a full disk.
        pub output_lost: u64,
        /// All that it used, once it has ended. An operator's view has what it has used so far.
        pub consumed: Option<Consumed>,
        /// The verdict of its health check, if it has one and is running. The message says why it is not healthy.
        pub health: Option<TaskHealth>,
    }
}

impl Status {
    /// How the message of a task begins while its image is pulled.
    #[doc(hidden)]
    pub const PULLING: &str = "pulling ";

    /// Whether the task is starting, and waits for its image to be pulled. The message says how far that has come.
    pub fn is_pulling(&self) -> bool {
        self.state == TaskState::Starting && self.message.starts_with(Self::PULLING)
    }

    /// How the message of a task begins while its agent stores its outputs, and while it stores its checkpoint.
    #[doc(hidden)]
    pub const STORING: [&str; 2] = ["storing its outputs", "saving its checkpoint"];

    /// How the last part of a stopped task's message begins, if its checkpoint is lost.
    #[doc(hidden)]
    pub const UNSAVED: &str = "its checkpoint was not saved: ";

    /// Whether its processes have ended, and its agent is storing its outputs or its checkpoint.
    pub fn is_storing(&self) -> bool {
        !self.state.is_terminal()
            && Self::STORING.iter().any(|start| self.message.starts_with(start))
    }

    /// A status with no reason and no details.
    pub fn new(state: TaskState, since: Time) -> Self {
        Self {
            state,
            reason: None,
            message: String::new(),
            since,
            kill_at: None,
            exit_code: None,
            signal: None,
            output_bytes: 0,
            output_lost: 0,
            consumed: None,
            health: None,
        }
    }

    /// Sets the reason and its message.
    #[must_use]
    pub fn because(mut self, reason: Reason, message: impl Into<String>) -> Self {
        self.reason = Some(reason);
        self.message = message.into();
        self
    }

    /// Says what is missing of the task's output, for a reader that has read all that it could and is now at `position`.
    ///
    /// What an agent has dropped to keep within its cap is not meant. A reader hears of that as it reads.
    pub fn missing_output(&self, position: OutputPosition) -> Option<String> {
        let (lost, size) = (self.output_lost, |bytes| Kind::DISK.format_rounded(bytes));
        let unread = self.output_bytes.saturating_sub(position.stdout + position.stderr);
        if unread > lost {
            return Some(format!(
                "its agent no longer has the last {} of it: see --keep-sandboxes",
                size(unread)
            ));
        }
        (lost > 0)
            .then(|| format!("its agent could not store {} of it, as on a full disk", size(lost)))
    }

    /// Whether the task ended through no fault of its own or of its launch, so that a framework
    /// would most likely want to run it again.
    pub fn was_interrupted(&self) -> bool {
        matches!(self.state, TaskState::Revoked | TaskState::Lost | TaskState::NeverStarted)
            && self.reason != Some(Reason::InvalidLaunch)
    }
}

/// For example `failed: exited with status 3`.
impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.reason {
            _ if !self.message.is_empty() => write!(f, "{}: {}", self.state, self.message),
            Some(reason) => write!(f, "{}: {reason}", self.state),
            None => self.state.fmt(f),
        }
    }
}
