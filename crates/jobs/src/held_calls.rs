//! The two rules by which a framework that the master runs survives that master.
//!
//! A launch is stored before it is sent, so the next master can reconcile it. An end is stored before it is
//! acknowledged, so the agent still has it.

use std::collections::VecDeque;
use std::time::Duration;

use offerd_client::Time;
use offerd_model::framework::Call;
use offerd_model::limits;

/// An end is acknowledged only after this long, so the agent keeps the task's result meanwhile.
/// If the master crashes before the history is on every master, the next one reads the result from the
/// agent. Otherwise nobody would know where the task's output is.
pub(crate) const LINGER: Duration = Duration::from_secs(3);
/// If more ends than this are waiting, the oldest are acknowledged at once.
const LINGERING_ENDS: usize = limits::UNACKNOWLEDGED / 2;

/// How long offers are declined for while earlier launches cannot be stored.
pub const UNSTORED_FILTER: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct HeldCalls {
    /// Accepts and acknowledgements that wait for the store.
    held: Vec<Call>,
    /// Acknowledgements of stored ends, each with the time at which to send it.
    lingering: VecDeque<(Time, Call)>,
}

impl HeldCalls {
    /// Takes in new calls, and returns all that may be sent now. `is_stored` says whether the store has all that led to them.
    pub fn pass(&mut self, mut calls: Vec<Call>, is_stored: bool, now: Time) -> Vec<Call> {
        self.held.extend(
            calls.extract_if(.., |call| matches!(call, Call::Accept(_) | Call::Acknowledge(_))),
        );
        if is_stored {
            let ends = self.held.extract_if(.., |call| matches!(call, Call::Acknowledge(_)));
            self.lingering.extend(ends.map(|call| (now + LINGER, call)));
            calls.splice(..0, self.held.drain(..));
        }
        let due = self
            .lingering
            .partition_point(|&(at, _)| at <= now)
            .max(self.lingering.len().saturating_sub(LINGERING_ENDS));
        calls.extend(self.lingering.drain(..due).map(|(_, call)| call));
        calls
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.lingering.front().map(|&(at, _)| at)
    }

    /// Drops the calls that were meant for an earlier stream. Nothing is lost by that: the ledger reconciles the
    /// launches, and the master sends the ends again.
    pub fn note_new_stream(&mut self) {
        self.held.clear();
    }

    pub(crate) fn has_accept(&self) -> bool {
        self.held.iter().any(|call| matches!(call, Call::Accept(_)))
    }

    pub(crate) fn drop_accepts(&mut self) {
        self.held.retain(|call| !matches!(call, Call::Accept(_)));
    }
}
