//! The cluster's deadlines. The allocator keeps its own.

use std::collections::BTreeSet;

use offerd_allocator::AgentKey;
use offerd_model::{FrameworkId, Time};

/// Timers that are due at the same moment fire in the order of these variants.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    /// The agent may have been silent for `agent-timeout`.
    AgentSilence(AgentKey),
    /// The framework has been away for its failover timeout.
    Failover(FrameworkId),
    /// Agents have had `agent-timeout` to register in this term, and questions about them are still open.
    AgentsOverdue,
    /// Since the master started, agents have stopped coming back.
    RecoveryQuiet,
    /// The agent's drain begins, reaches its deadline or ends.
    Drain(AgentKey),
    /// An agent that was set aside gets another chance.
    EndSetAside(AgentKey),
    /// The allocator is due the roles' past use again.
    RefreshPastUse,
    /// Some of what roles have had is due to be stored.
    StorePast,
    RetryWrite,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Timers(BTreeSet<(Time, Timer)>);

impl Timers {
    /// Setting the same timer for the same time again does nothing.
    pub(crate) fn set(&mut self, at: Time, timer: Timer) {
        self.0.insert((at, timer));
    }

    pub(crate) fn cancel(&mut self, at: Time, timer: Timer) {
        self.0.remove(&(at, timer));
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.0.first().map(|&(at, _)| at)
    }

    pub(crate) fn pop_due(&mut self, now: Time) -> Option<Timer> {
        if self.next_deadline()? > now {
            return None;
        }
        self.0.pop_first().map(|(_, timer)| timer)
    }
}
