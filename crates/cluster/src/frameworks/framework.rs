//! One framework. Only the table changes it.

use std::time::Duration;

use offerd_allocator::FrameworkKey;
use offerd_model::Time;
use offerd_model::credential::Reach;
use offerd_model::framework::Return;

use crate::outbox::Link;
use crate::store::Ticket;

#[derive(Debug, Clone)]
pub(crate) struct Framework {
    pub(super) key: FrameworkKey,
    pub(super) name: String,
    pub(super) version: String,
    /// Like the version it is not stored, so it is known once the framework has subscribed in this term.
    pub(super) is_job: bool,
    /// The name of the credential that last subscribed as it. That is not stored either.
    pub(super) person: Option<String>,
    pub(super) failover_timeout: Duration,
    /// The incarnation and attempt of the latest subscription that was let in.
    pub(super) holder: Return,
    pub(super) owner: Option<Reach>,
    /// The write that first stores it.
    pub(super) ticket: Ticket,
    pub(super) presence: Presence,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Presence {
    Connected(Link),
    /// It is removed at this time unless it comes back.
    Away(Time),
    /// It is kept only until its tasks have ended.
    Removed,
}

impl Framework {
    /// It counts as removed until the table gives it a presence.
    pub(super) fn new(key: FrameworkKey, failover_timeout: Duration) -> Self {
        Self {
            key,
            name: String::new(),
            version: String::new(),
            is_job: false,
            person: None,
            failover_timeout,
            holder: Return { incarnation: 0, attempt: 0 },
            owner: None,
            ticket: Ticket::default(),
            presence: Presence::Removed,
        }
    }

    pub(crate) fn key(&self) -> FrameworkKey {
        self.key
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn version(&self) -> &str {
        &self.version
    }

    /// Whether it is a job of `offerd run`.
    pub(crate) fn is_job(&self) -> bool {
        self.is_job
    }

    pub(crate) fn person(&self) -> Option<&str> {
        self.person.as_deref()
    }

    pub(crate) fn failover_timeout(&self) -> Duration {
        self.failover_timeout
    }

    /// The roles of the credential that last subscribed as it. `None` if the store had lost the framework.
    pub(crate) fn owner(&self) -> Option<&Reach> {
        self.owner.as_ref()
    }

    pub(crate) fn presence(&self) -> Presence {
        self.presence
    }

    pub(crate) fn is_removed(&self) -> bool {
        self.presence == Presence::Removed
    }

    pub(crate) fn link(&self) -> Option<Link> {
        match self.presence {
            Presence::Connected(link) => Some(link),
            Presence::Away(_) | Presence::Removed => None,
        }
    }
}
