//! Keeps a new master from revoking tasks while it knows only some of them.
//!
//! A role whose agents have not registered yet would seem to be below its share, and would take room from others.
//! So the gate stays closed until all the agents are back, or most are and the rest have stopped coming, or
//! `agent-timeout` has passed and the rest are unreachable.

use std::time::Duration;

use offerd_allocator::Allocator;
use offerd_model::Time;

use crate::term::TermInfo;
use crate::timers::{Timer, Timers};

/// If no agent has come back for this long, then all that are running have. It is longer than an agent's longest
/// pause between attempts to connect.
const QUIET_PERIOD: Duration = Duration::from_secs(5);

/// The default is for a cluster with no store, which has nothing to wait for.
#[derive(Debug, Clone, Default)]
pub(crate) struct RecoveryGate {
    /// How many agents were reachable when the last master ended.
    expected: u64,
    last_return: Time,
    /// Whether there may be agents that the store does not have, as after a restore from a backup.
    may_miss_agents: bool,
}

impl RecoveryGate {
    /// Closes the gate until `deadline` at the latest, if there are agents to wait for.
    pub(crate) fn new(
        expected: u64,
        info: TermInfo,
        deadline: Time,
        allocator: &mut Allocator,
        timers: &mut Timers,
    ) -> Self {
        let may_miss_agents = info.whole_since >= info.term;
        if expected > 0 || may_miss_agents {
            allocator.begin_recovery(deadline);
            timers.set(info.started_at + QUIET_PERIOD, Timer::RecoveryQuiet);
        }
        Self { expected, last_return: info.started_at, may_miss_agents }
    }

    /// An agent has registered for the first time in this term, or one that was awaited has been given up.
    /// `awaited` is how many are left.
    pub(crate) fn note_agent(
        &mut self,
        was_awaited: bool,
        awaited: u64,
        allocator: &mut Allocator,
        timers: &mut Timers,
        now: Time,
    ) {
        if awaited == 0 && !self.may_miss_agents {
            allocator.end_recovery();
        } else if was_awaited || self.may_miss_agents {
            timers.cancel(self.last_return + QUIET_PERIOD, Timer::RecoveryQuiet);
            timers.set(now + QUIET_PERIOD, Timer::RecoveryQuiet);
            self.last_return = now;
        }
    }

    /// Whether the term is so young that an agent which is running may not have registered yet.
    pub(crate) fn expects_agents(&self, awaited: u64, info: TermInfo, now: Time) -> bool {
        (awaited > 0 || self.may_miss_agents) && now < info.started_at + QUIET_PERIOD
    }

    /// Handles [`Timer::RecoveryQuiet`]. Opens the gate if more than half of the agents are back.
    pub(crate) fn note_quiet(&self, awaited: u64, allocator: &mut Allocator) {
        if awaited == 0 || 2 * awaited < self.expected {
            allocator.trust_view();
        }
    }
}
