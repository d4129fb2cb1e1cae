//! What is going to happen, in order of time and then of planning.

use std::collections::BTreeMap;

use offerd_model::{Offer, TaskId, Time};

use crate::{AgentIndex, FrameworkIndex};

#[derive(Debug, Clone)]
pub(crate) enum Happening {
    /// A framework gets round to a batch of offers.
    Answer(FrameworkIndex, Vec<Offer>),
    /// A task's process exits.
    Exit(AgentIndex, TaskId),
    /// An agent measures its tasks.
    Sample(AgentIndex),
}

/// Names a planned happening, so that it can be called off.
pub(crate) type Slot = (Time, u64);

#[derive(Debug, Clone, Default)]
pub(crate) struct Agenda {
    planned: BTreeMap<Slot, Happening>,
    serial: u64,
}

impl Agenda {
    pub(crate) fn plan(&mut self, at: Time, happening: Happening) -> Slot {
        self.serial += 1;
        self.planned.insert((at, self.serial), happening);
        (at, self.serial)
    }

    pub(crate) fn call_off(&mut self, slot: Slot) {
        self.planned.remove(&slot);
    }

    pub(crate) fn next_time(&self) -> Option<Time> {
        self.planned.first_key_value().map(|(&(at, _), _)| at)
    }

    pub(crate) fn pop_due(&mut self, now: Time) -> Option<Happening> {
        self.planned.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
    }
}
