//! What a task has said of how long it runs and what stopping it costs, and how its run has gone.

use std::time::Duration;

use offerd_model::{Pauses, Preemption, Time};

/// What the allocator must know of a task, besides its resources.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TaskTerms {
    /// Among the tasks of one framework or person, the lowest gives way first.
    pub priority: i32,
    /// How it gives way.
    pub preemption: Preemption,
    /// How long it may run.
    pub timeout: Option<Duration>,
    /// What earlier attempts of the same work have lost.
    pub losses: Losses,
}

/// The revoked attempts of one piece of work.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Losses {
    /// How many there were.
    pub count: u32,
    /// How long they had run, together.
    pub time: Duration,
}

/// The part of a grant that most tasks leave at its default.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Run {
    pub(crate) preemption: Preemption,
    pub(crate) timeout: Option<Duration>,
    pub(crate) losses: Losses,
    pub(crate) pauses: Pauses,
    /// The cpus that it has given up, while it is paused.
    pub(crate) paused_cpus: u64,
    pub(crate) resumed_at: Option<Time>,
    /// If it was backfilled into gathered room: from when it must give that room back.
    pub(crate) gives_way_at: Option<Time>,
}

impl Run {
    pub(crate) fn of(TaskTerms { preemption, timeout, losses, .. }: TaskTerms) -> Self {
        Self { preemption, timeout, losses, ..Self::default() }
    }

    /// A default run takes no memory, which keeps a million tasks small.
    pub(super) fn boxed(self) -> Option<Box<Self>> {
        (self != Self::default()).then(|| Box::new(self))
    }
}
