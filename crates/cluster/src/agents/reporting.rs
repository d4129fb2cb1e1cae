//! How often agents report, and when they are told to forget tasks.
//!
//! For the master, the cost of a message depends little on its size. So a large cluster sends fewer messages. Its
//! agents report their usage less often, and an order to forget a task waits until the agent's next report or launch.

use std::time::Duration;

use offerd_model::{TaskId, limits};

const SHORTEST: Duration = Duration::from_secs(1);
/// The interval doubles as often as it takes to keep to this many reports a second.
const REPORTS_A_SECOND: usize = 1000;
/// An agent reports at least this often within `agent-timeout`.
const REPORTS_PER_TIMEOUT: u32 = 4;

/// How often each agent should report, in a cluster of so many.
pub(super) fn interval(agents: usize, agent_timeout: Duration) -> Duration {
    let factor = agents.div_ceil(REPORTS_A_SECOND).next_power_of_two();
    let longest = limits::USAGE_EVERY.min(agent_timeout / REPORTS_PER_TIMEOUT);
    (SHORTEST * factor as u32).min(longest)
}

/// The state of one agent's connection.
#[derive(Debug, Clone, Default)]
pub(super) struct Reporting {
    /// The interval that the agent was last told.
    pub(super) interval: Duration,
    /// If the link ends before these are sent, the agent lists them when it registers, and is told then.
    pub(super) to_forget: Vec<TaskId>,
}

impl Reporting {
    pub(super) fn batches_forgets(&self) -> bool {
        self.interval > SHORTEST
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_doubles_with_the_cluster_and_stays_well_within_the_timeout() {
        let seconds = |agents, timeout| interval(agents, Duration::from_secs(timeout)).as_secs();
        assert_eq!([0, 1000, 1001, 2001].map(|agents| seconds(agents, 60)), [1, 1, 2, 4]);
        assert_eq!(seconds(100_000, 12), 3);
    }
}
