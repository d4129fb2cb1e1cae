//! Tells an agent that has come back from a copy of an agent that is still there.
//!
//! Both register with the instance number of a connected agent, and with another keeper. After a reboot the old
//! connection only seems to be open, and the newcomer must take its place. But if a work folder was copied, the
//! newcomer must not: the original's tasks would run on unseen. Only time tells which it is. So the newcomer is asked
//! to try again until the old connection has either ended or shown that it is alive.

use std::time::Duration;

use offerd_model::Time;
use offerd_model::agent::AgentSpec;

use crate::error::Error;

/// The original must go on being heard for this long. One burst of messages could have been held up since before it died.
const PROOF_OF_LIFE: Duration = Duration::from_secs(3);

/// A newcomer that has registered under a connected agent's name with another keeper.
#[derive(Debug, Clone, Copy)]
pub(super) struct Rival {
    memory: u64,
    came_at: Time,
    /// When the original was first found to have been heard after that.
    heard_at: Option<Time>,
}

impl Rival {
    /// The refusal of `newcomer`, while `original` is connected and was last heard at `heard_at`.
    pub(super) fn refuse(
        known: &mut Option<Self>,
        original: &AgentSpec,
        heard_at: Time,
        newcomer: &AgentSpec,
        now: Time,
    ) -> Error {
        // A proof against one rival must not be held against the original's own next keeper.
        known.take_if(|rival| rival.memory != newcomer.memory);
        let rival =
            known.get_or_insert(Self { memory: newcomer.memory, came_at: now, heard_at: None });
        rival.heard_at = rival.heard_at.or(Some(heard_at).filter(|&at| at > rival.came_at));
        let AgentSpec { name, host, .. } = original;
        if rival.heard_at.is_none_or(|first| heard_at < first + PROOF_OF_LIFE) {
            return Error::Unavailable(format!(
                "the master is checking whether the agent named {name} on {host} is still there"
            ));
        }
        Error::Conflict(format!(
            "another agent named {name} is connected, from {host}, and this work folder is a copy of its own: \
             give this one its own --name and an empty --work-dir"
        ))
    }
}
