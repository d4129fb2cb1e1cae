//! What a model framework wants run.

use std::sync::Arc;
use std::time::Duration;

use offerd_model::{Classes, Lends, Placement, Preemption, TaskSpec, Time};
use offerd_resources::Resources;

use crate::Uses;

/// Tasks of one shape, which become one demand. A task that is revoked or lost is wanted again.
#[derive(Debug, Clone, PartialEq)]
pub struct Work {
    /// The resources of each task.
    pub shape: Resources,
    /// How many tasks there are. `None` is an endless supply.
    pub tasks: Option<u64>,
    /// Whether the demand is open-ended rather than counted.
    pub open_ended: bool,
    /// How long a task runs, on average. `None` is for ever.
    pub duration: Option<Duration>,
    /// Durations are spread evenly over this fraction on either side of the average.
    pub jitter: f64,
    /// The classes of resources that it takes.
    pub classes: Classes,
    /// On which agents they go. The tasks of one gang run equally long.
    pub placement: Placement,
    /// The tasks' priority.
    pub priority: i32,
    /// The tasks' grace.
    pub grace: Duration,
    /// How long a task takes to exit after SIGTERM. It is spread by `jitter` too.
    pub stop_time: Duration,
    /// What a task uses, in a world that [measures](crate::World::measuring).
    pub uses: Arc<Uses>,
    /// What it says of lending.
    pub lends: Lends,
    /// The tasks' timeout. One that would run for longer ends then.
    pub timeout: Option<Duration>,
    /// How the tasks give way.
    pub preemption: Preemption,
}

impl Work {
    /// An endless supply of tasks that run until they are told to stop, and then exit at once.
    pub fn new(shape: Resources) -> Self {
        Self {
            shape,
            tasks: None,
            open_ended: false,
            duration: None,
            jitter: 0.0,
            classes: Classes::default(),
            placement: Placement::default(),
            priority: 0,
            grace: TaskSpec::DEFAULT_GRACE,
            stop_time: Duration::ZERO,
            uses: Arc::default(),
            lends: Lends::default(),
            timeout: None,
            preemption: Preemption::Restart,
        }
    }

    pub(crate) fn task(&self) -> TaskSpec {
        let mut spec = TaskSpec::new(["model"]);
        (spec.priority, spec.grace, spec.lends) = (self.priority, self.grace, self.lends.clone());
        (spec.timeout, spec.preemption) = (self.timeout, self.preemption);
        spec
    }

    pub(crate) fn draw(&self, batch: &Batch, random: &mut fastrand::Rng) -> Process {
        let mut spread = |mean| spread(mean, self.jitter, random);
        Process {
            duration: batch.duration.or_else(|| self.duration.map(&mut spread)),
            stop_time: spread(self.stop_time),
            submitted: batch.submitted,
            has_started: false,
            index: 0,
            uses: self.uses.clone(),
        }
    }
}

pub(crate) fn spread(mean: Duration, jitter: f64, random: &mut fastrand::Rng) -> Duration {
    mean.mul_f64(1.0 + jitter * (2.0 * random.f64() - 1.0))
}

/// Tasks of one [`Work`] that were submitted together.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Batch {
    pub(crate) tasks: u64,
    /// `None` for an endless supply, whose waits would mean nothing.
    pub(crate) submitted: Option<Time>,
    /// How long each task runs. If `None`, that is drawn from the work's duration and jitter.
    pub(crate) duration: Option<Duration>,
}

/// How one task's process behaves. By default it never ends.
#[derive(Debug, Clone, Default)]
pub(crate) struct Process {
    pub(crate) uses: Arc<Uses>,
    pub(crate) duration: Option<Duration>,
    pub(crate) stop_time: Duration,
    pub(crate) submitted: Option<Time>,
    /// Only the wait for its first start is counted.
    pub(crate) has_started: bool,
    /// It keeps this number through all its attempts.
    pub(crate) index: u64,
}
