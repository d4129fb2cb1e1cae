//! This master's term, and the ids that it gives out.

use offerd_model::{FrameworkId, OfferId, TaskId, Term, Time};

/// The facts about this master's term. They never change while it lasts.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TermInfo {
    pub(crate) term: Term,
    pub(crate) started_at: Time,
    /// See [`Stored::whole_since`](crate::Stored::whole_since).
    pub(crate) whole_since: Term,
}

/// Gives out ids. Each holds the term, so no master gives out one that another has.
#[derive(Debug, Clone)]
pub(crate) struct Ids {
    term: Term,
    last_framework: u64,
    last_offer: u64,
    last_task: u64,
}

impl Ids {
    pub(crate) fn new(term: Term) -> Self {
        Self { term, last_framework: 0, last_offer: 0, last_task: 0 }
    }

    pub(crate) fn new_framework(&mut self) -> FrameworkId {
        self.last_framework += 1;
        FrameworkId::new(self.term, self.last_framework)
    }

    pub(crate) fn new_offer(&mut self) -> OfferId {
        self.last_offer += 1;
        OfferId::new(self.term, self.last_offer)
    }

    pub(crate) fn new_task(&mut self) -> TaskId {
        self.last_task += 1;
        TaskId::new(self.term, self.last_task)
    }

    /// The id that [`Self::new_task`] will give next.
    pub(crate) fn peek_task(&self) -> TaskId {
        TaskId::new(self.term, self.last_task + 1)
    }
}
