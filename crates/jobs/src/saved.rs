//! What the store holds of a detached job, beside its spec. These types are part of the stored format.
//!
//! Below `fresh`, an index that no block mentions has succeeded. So a job takes room for its tasks that
//! are under way or have gone wrong, and a change rewrites only its own block.

use std::collections::BTreeMap;
use std::ops::Range;

use offerd_client::{Reason, Status, TaskState, Time};
use serde::{Deserialize, Serialize};

/// Block N has the indices from N times this.
pub const BLOCK: u64 = 128;

#[derive(Debug, Clone, Default)]
pub struct Saved {
    pub summary: Summary,
    pub blocks: BTreeMap<u64, Block>,
}

#[derive(Debug, Clone)]
pub struct Changes {
    pub summary: Summary,
    /// One that is `None` goes.
    pub blocks: Vec<(u64, Option<Block>)>,
}

/// A time is microseconds since the Unix epoch.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Summary {
    pub(crate) submitted_at: u64,
    pub(crate) ended_at: Option<u64>,
    /// The last is its present one if `subscribed`.
    pub(crate) frameworks: Vec<String>,
    pub(crate) subscribed: bool,
    pub(crate) killed: bool,
    /// The lowest index that has never been launched.
    pub(crate) fresh: u64,
    pub(crate) succeeded: u64,
    pub(crate) failed: u64,
    pub(crate) revoked: u64,
    pub(crate) last_failure: Option<End>,
    /// What spoilt the gang's present attempt, and whether another follows.
    pub(crate) spoilt: Option<(End, bool)>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Block {
    /// Index, launch, the term in which that was to be sent, and agent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) launched: Vec<(u64, u64, u64, String)>,
    /// Those that wait to run again, and those that have failed for good.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) again: Vec<Range<u64>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) failed: Vec<Range<u64>>,
    /// Index, failures and losses.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) setbacks: Vec<(u64, u32, u32)>,
}

/// The state and the reason are their numbers in the protocol.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) struct End {
    state: i32,
    reason: Option<i32>,
    message: String,
    at: u64,
    exit_code: Option<i32>,
    signal: Option<i32>,
}

impl From<&Status> for End {
    fn from(status: &Status) -> Self {
        Self {
            state: status.state.code(),
            reason: status.reason.map(Reason::code),
            message: status.message.clone(),
            at: status.since.as_micros(),
            exit_code: status.exit_code,
            signal: status.signal,
        }
    }
}

impl From<End> for Status {
    fn from(end: End) -> Self {
        let mut status = Self::new(
            TaskState::from_code(end.state).unwrap_or(TaskState::Failed),
            Time::from_micros(end.at),
        );
        (status.reason, status.message) = (end.reason.and_then(Reason::from_code), end.message);
        (status.exit_code, status.signal) = (end.exit_code, end.signal);
        status
    }
}
