//! Each team's quota of events.
//!
//! The archive drops its oldest events for room, whoever caused the new ones. Refusing the events beyond a quota
//! would protect the others, but a team could then act unrecorded. So those go to a second archive, where they
//! compete only with each other.

use std::collections::HashMap;
use std::time::Duration;

use offerd_model::events::{EventKind, EventView};
use offerd_model::{Time, limits};

const DAY: Duration = Duration::from_hours(24);
/// About what an event takes beside its summary, before it is compressed.
const EVENT_OVERHEAD: usize = 64;

/// What each team has used on the day that began at `since`.
#[derive(Debug, Default)]
pub(super) struct EventQuota {
    since: Time,
    used: HashMap<Team, usize>,
}

/// Neither can be multiplied by making up roles.
#[derive(Debug, PartialEq, Eq, Hash)]
enum Team {
    /// For what a credential has asked for.
    Credential(String),
    /// For what the cluster has done to the tasks of a top-level role, or of the roles beneath it.
    Role(String),
}

impl EventQuota {
    /// Counts a dated event, and returns whether it is within its team's quota.
    pub(super) fn admit(&mut self, event: &EventView) -> bool {
        let team = match (event.kind, &event.by, &event.role) {
            (EventKind::Policy | EventKind::Access | EventKind::Agent | EventKind::Store, ..) => {
                return true;
            }
            (_, Some(credential), _) => Team::Credential(credential.clone()),
            (_, None, Some(role)) => Team::Role(crate::quota::top_level(role).to_string()),
            (_, None, None) => return true,
        };
        if event.at - self.since >= DAY {
            *self = Self { since: event.at, used: HashMap::new() };
        }
        let used = self.used.entry(team).or_default();
        *used += event.summary.len() + EVENT_OVERHEAD;
        *used <= limits::TEAM_EVENT_BYTES
    }
}
