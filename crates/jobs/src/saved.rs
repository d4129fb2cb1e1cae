//! What the store holds of a detached job, beside its spec. These types are part of the stored format.
//!
//! A job has one [`Summary`], and a [`Block`] for each run of [`BLOCK`] indices that has something to say.
//! An index below `fresh` that no block mentions has succeeded. So a job takes room only for its tasks that
//! are under way or have gone wrong, and a change rewrites only the summary and one block.

use std::collections::BTreeMap;
use std::ops::Range;

use offerd_client::{Reason, Status, TaskState, Time};
use serde::{Deserialize, Serialize};

/// How many indices a block covers. Block N starts at index N times this.
pub const BLOCK: u64 = 128;

#[derive(Debug, Clone, Default)]
pub struct Saved {
    pub summary: Summary,
    pub blocks: BTreeMap<u64, Block>,
    /// By the number of their block.
    pub attempts: BTreeMap<u64, BlockAttempts>,
}

/// For each run of a block's indices that has had an attempt and has not succeeded: the number of its present or next one.
pub type BlockAttempts = Vec<(Range<u64>, u32)>;

#[derive(Debug, Clone)]
pub struct Changes {
    /// The spec, if it has changed.
    pub spec: Option<crate::Job>,
    pub summary: Summary,
    /// The blocks that have changed, by number. `None` deletes one.
    pub blocks: Vec<(u64, Option<Block>)>,
    /// The attempts of those blocks, where the store must hear of them. Empty ones are deleted.
    pub attempts: Vec<(u64, BlockAttempts)>,
}

/// A time is microseconds since the Unix epoch.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Summary {
    pub(crate) submitted_at: u64,
    pub(crate) ended_at: Option<u64>,
    /// The frameworks that have run the job. If `subscribed`, the last is its present one.
    pub(crate) frameworks: Vec<String>,
    pub(crate) subscribed: bool,
    pub(crate) killed: bool,
    /// The lowest index that has never been launched.
    pub(crate) fresh: u64,
    pub(crate) succeeded: u64,
    pub(crate) failed: u64,
    pub(crate) revoked: u64,
    pub(crate) last_failure: Option<End>,
    /// For a gang: the first end that went wrong in its present attempt, and whether it will be tried again.
    pub(crate) spoilt: Option<(End, bool)>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Block {
    /// For each task under way: its index, its launch id, the term in which it was launched, and its agent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) launched: Vec<(u64, u64, u64, String)>,
    /// The indices that wait to run again.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) again: Vec<Range<u64>>,
    /// The indices that have failed for good.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) failed: Vec<Range<u64>>,
    /// For each task that is being retried: its index, and how often it has failed and been lost.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) setbacks: Vec<(u64, u32, u32)>,
}

/// How a task ended. The state and the reason are their numbers in the protocol.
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
