//! What the model agents and frameworks will do next. Actions at the same time keep the order in which they
//! were scheduled.

use std::collections::BTreeMap;

use offerd_model::{Offer, TaskId, Time};

use crate::{AgentIndex, FrameworkIndex};

#[derive(Debug, Clone)]
pub(crate) enum Action {
    /// A framework answers a batch of offers.
    Answer(FrameworkIndex, Vec<Offer>),
    /// A task's process exits.
    Exit(AgentIndex, TaskId),
    /// An agent measures its tasks.
    Sample(AgentIndex),
}

/// Names a scheduled action, so that it can be cancelled.
pub(crate) type Slot = (Time, u64);

#[derive(Debug, Clone, Default)]
pub(crate) struct ActionQueue {
    scheduled: BTreeMap<Slot, Action>,
    serial: u64,
}

impl ActionQueue {
    pub(crate) fn schedule(&mut self, at: Time, action: Action) -> Slot {
        self.serial += 1;
        self.scheduled.insert((at, self.serial), action);
        (at, self.serial)
    }

    pub(crate) fn cancel(&mut self, slot: Slot) {
        self.scheduled.remove(&slot);
    }

    pub(crate) fn next_time(&self) -> Option<Time> {
        self.scheduled.first_key_value().map(|(&(at, _), _)| at)
    }

    pub(crate) fn pop_due(&mut self, now: Time) -> Option<Action> {
        self.scheduled
            .first_entry()
            .filter(|first| first.key().0 <= now)
            .map(|first| first.remove())
    }
}
