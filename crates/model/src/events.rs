//! What `offerd events` lists: who changed what, and why each task was revoked or paused.

use serde::Serialize;

use crate::{AgentName, RoleName, TaskId, Term, Time};

coded_enum! {
    /// What an event is about.
    pub enum EventKind {
        /// One that a later release has added.
        Other = (0, "other"),
        /// A role or a setting was changed, or an agent was drained, resumed or removed.
        Policy = (1, "policy"),
        /// A credential was made or revoked, a secret was set or removed, an agent joined, or a backup was taken.
        Access = (2, "access"),
        /// Someone stopped a task, a job or a framework, retried a job, or rescinded an offer.
        Stop = (3, "stop"),
        /// A task was revoked or evicted.
        Revocation = (4, "revocation"),
        /// An agent became unreachable, or was set aside.
        Agent = (5, "agent"),
        /// A task was paused or resumed.
        Pause = (6, "pause"),
        /// The store was found to have gone back in time, or to hold records that were of no use.
        Store = (7, "store"),
        /// A volume was made, removed, or found on an agent.
        Volume = (8, "volume"),
        /// Someone ran a command in a task, copied from it, forwarded a port, or wrote to its input.
        Stream = (9, "stream"),
        /// A service was changed or removed, or an update of one was completed or rolled back.
        Service = (10, "service"),
        /// A schedule was added or removed, or one of its times passed without a run.
        Schedule = (11, "schedule"),
    }
}

record! {
    /// Something that happened to the cluster.
    #[derive(Serialize)]
    pub struct EventView from EventViewParts {
        /// When it happened. It is later than the event before, unless the master's clock was set back.
        pub at: Time,
        /// The term of the master that recorded it.
        pub term: Term,
        /// Its number within that term, from 1. It keeps the order even if the clock is set back. It is 0 if a master
        /// of release 0.2 recorded it.
        pub serial: u64,
        /// What it is about.
        pub kind: EventKind,
        /// The name of the credential that asked for it. `None` if the cluster did it by itself.
        pub by: Option<String>,
        /// What happened and why, in one line.
        pub summary: String,
        /// The role that it concerns, if there is just one.
        pub role: Option<RoleName>,
        /// The agent that it concerns, if there is just one.
        pub agent: Option<AgentName>,
        /// The task that it concerns, if there is just one.
        pub task: Option<TaskId>,
    }
}

record! {
    /// Chooses events. The default is the last 100 of every kind.
    pub struct EventFilter from EventFilterParts {
        /// Only those after this.
        pub since: Option<Time>,
        /// Only those of these kinds, if there are any.
        pub kinds: Vec<EventKind>,
        /// Only those of this role, and of the roles beneath it.
        pub role: Option<RoleName>,
        /// Of those that have happened, only this many of the latest. 10,000 is the most.
        pub last: u32,
        /// Go on with each new one.
        pub follow: bool,
    }
}

impl Default for EventFilter {
    fn default() -> Self {
        Self { since: None, kinds: Vec::new(), role: None, last: 100, follow: false }
    }
}

impl EventFilter {
    #[doc(hidden)]
    pub fn chooses(&self, event: &EventView) -> bool {
        let is_within = |role| event.role.as_ref().is_some_and(|own| own.is_within(role));
        self.since.is_none_or(|since| event.at > since)
            && (self.kinds.is_empty() || self.kinds.contains(&event.kind))
            && self.role.as_ref().is_none_or(is_within)
    }
}
