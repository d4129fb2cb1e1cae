//! What a framework and the master say to each other. `framework.proto` documents the rules.

use std::time::Duration;

use offerd_resources::Resources;

use crate::explanation::DemandExplanation;
use crate::names::check_label;
use crate::{
    AgentName, Demand, DemandId, FrameworkId, Image, Invalid, LaunchId, Offer, OfferId, Reason,
    RescindReason, TaskId, TaskSpec, TaskUpdate, Term,
};

record! {
    /// How a framework presents itself.
    pub struct Subscription from SubscriptionParts {
        /// A name for listings. It need not be unique.
        pub name: String,
        /// The framework to take over, with its tasks. `None` makes a new one.
        pub resume: Option<FrameworkId>,
        /// How long the framework's tasks outlive its connection.
        pub failover_timeout: Duration,
        #[doc(hidden)]
        pub returning: Option<Return>,
        #[doc(hidden)]
        pub version: String,
        /// Whether it is a job of `offerd run`.
        #[doc(hidden)]
        pub is_job: bool,
        /// The master sets it, from the credential.
        #[doc(hidden)]
        pub reach: crate::credential::Reach,
        /// The credential's name, which the master sets too.
        #[doc(hidden)]
        pub person: Option<String>,
    }
}

/// What a process sends when it reconnects, so that the master does not take it for another process
/// that is taking the framework over.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Return {
    /// From the last [`Event::Subscribed`] that it heard.
    pub incarnation: u64,
    /// It rises from each of its subscriptions to the next.
    pub attempt: u64,
}

impl Subscription {
    /// The failover timeout of a framework that states none.
    pub const DEFAULT_FAILOVER_TIMEOUT: Duration = Duration::from_secs(600);

    /// A new framework with this name.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            resume: None,
            failover_timeout: Self::DEFAULT_FAILOVER_TIMEOUT,
            returning: None,
            version: crate::VERSION.into(),
            is_job: false,
            reach: Default::default(),
            person: None,
        }
    }

    /// A new framework that runs the job of this name.
    #[doc(hidden)]
    pub fn of_job(name: impl Into<String>) -> Self {
        Self { is_job: true, ..Self::new(name) }
    }

    /// Checks what the master would check.
    pub fn validate(&self) -> Result<(), Invalid> {
        check_label(&self.name, "a framework's name")?;
        check_label(&self.version, "a version")
    }

    /// Records what the master answered, so that later streams reconnect and do not take over.
    #[doc(hidden)]
    pub fn confirm(&mut self, framework: FrameworkId, incarnation: u64) {
        let attempt = self.returning.map_or(0, |earlier| earlier.attempt);
        (self.resume, self.returning) = (Some(framework), Some(Return { incarnation, attempt }));
    }

    /// The subscription to send on a new stream.
    #[doc(hidden)]
    #[must_use]
    pub fn next_attempt(&mut self) -> Self {
        if let Some(returning) = &mut self.returning {
            returning.attempt += 1;
        }
        self.clone()
    }
}

/// What a framework sends once it has subscribed.
#[derive(Debug, Clone, PartialEq)]
pub enum Call {
    /// States a demand, or replaces the one with its id.
    SetDemand(Demand),
    /// Ends a demand.
    WithdrawDemand(DemandId),
    /// Launches tasks on offers.
    Accept(Accept),
    /// Hands offers back.
    Decline {
        /// The offers.
        offers: Vec<OfferId>,
        /// How long their demands want nothing from their agents.
        filter: Duration,
    },
    /// Ends a task.
    Kill {
        /// The task.
        task: TaskId,
        /// Replaces the task's own grace.
        grace: Option<Duration>,
    },
    /// Changes what a running task has.
    Resize(Resize),
    /// Confirms that a task's terminal update has been dealt with.
    Acknowledge(TaskId),
    /// Asks about a launch that the master did not list when the framework subscribed.
    Reconcile(Reconcile),
    /// Asks why a demand waits.
    Explain(DemandId),
    /// Kills every task and removes the framework.
    Teardown,
}

/// Launches on one or more offers of one agent and role, or on all the offers of a gang.
#[derive(Debug, Clone, PartialEq)]
pub struct Accept {
    /// The offers. What the launches leave of them goes back.
    pub offers: Vec<OfferId>,
    /// The launches. They start together or not at all.
    pub launches: Vec<Launch>,
    /// As in [`Call::Decline`], if a whole shape is left over.
    pub filter: Duration,
}

/// One task to start.
#[derive(Debug, Clone, PartialEq)]
pub struct Launch {
    /// The framework's number for it.
    pub id: LaunchId,
    /// The demand that it counts toward.
    pub demand: DemandId,
    /// What to run.
    pub spec: TaskSpec,
}

/// New resources for a task.
#[derive(Debug, Clone, PartialEq)]
pub struct Resize {
    /// The task.
    pub task: TaskId,
    /// The new amounts. A kind that is not named stays as it is.
    pub resources: Resources,
    /// To grow: an offer on the task's agent, and its demand, of which this uses up one launch.
    pub offer: Option<(OfferId, DemandId)>,
}

record! {
    /// A task keeps the resources that it had.
    pub struct ResizeRefused from ResizeRefusedParts {
        /// The task.
        pub task: TaskId,
        /// [`Reason::OfferGone`] if another offer may do, else [`Reason::InvalidLaunch`].
        pub reason: Reason,
        /// The reason in words, for people.
        pub message: String,
    }
}

record! {
    /// What the tag of a demand's image means.
    pub struct ImageLookup from ImageLookupParts {
        /// The demand.
        pub demand: DemandId,
        /// The image with its digest, or why there is none. After a failure the demand gets no offers.
        pub outcome: Result<Image, String>,
    }
}

/// What a framework remembers of a launch.
#[derive(Debug, Clone, PartialEq)]
pub struct Reconcile {
    /// The framework's number for it.
    pub launch: LaunchId,
    /// The term in which it was sent.
    pub term: Term,
    /// The agent of its offer.
    pub agent: AgentName,
    /// The task's id, if the framework has heard it.
    pub task: Option<TaskId>,
    /// The demand that it named.
    pub demand: DemandId,
    /// The framework's name for the task.
    pub name: String,
    /// The task's number within its job.
    pub index: u64,
}

impl Reconcile {
    /// Checks what the master would check.
    pub fn validate(&self) -> Result<(), Invalid> {
        check_label(&self.name, "a task's name")
    }
}

/// What the master sends to a framework.
#[derive(Debug, Clone, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "the large variant is the common one")]
pub enum Event {
    /// The first event. An update for each of the framework's tasks follows.
    Subscribed {
        /// The framework's id.
        framework: FrameworkId,
        /// The master's term.
        term: Term,
        /// It rises whenever a process takes the framework over.
        incarnation: u64,
    },
    /// Every task that the master knew at [`Event::Subscribed`] has been listed.
    Synced,
    /// All that one round of allocation gave the framework.
    Offers(Vec<Offer>),
    /// An offer was taken back.
    Rescinded {
        /// The offer.
        offer: OfferId,
        /// Why.
        reason: RescindReason,
    },
    /// Where a task stands.
    Update(TaskUpdate),
    /// A resize was not made.
    ResizeRefused(ResizeRefused),
    /// Why a demand waits: because the framework asked, or because waiting cannot help it.
    Waiting(Box<DemandExplanation>),
    /// What the tag of a demand's image means.
    ImageLookedUp(ImageLookup),
}
