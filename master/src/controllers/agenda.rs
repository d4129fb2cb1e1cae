//! Which of a controller's jobs, schedules or services the next round must look at.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use offerd_model::Time;

/// An entry is *awake* from when it is changed or its timer fires, until [`Agenda::sleep`].
#[derive(Debug)]
pub(super) struct Agenda<Id> {
    awake: BTreeSet<Id>,
    timers: BTreeSet<(Time, Id)>,
    timer_of: BTreeMap<Id, Time>,
}

impl<Id> Default for Agenda<Id> {
    fn default() -> Self {
        Self { awake: BTreeSet::new(), timers: BTreeSet::new(), timer_of: BTreeMap::new() }
    }
}

impl<Id: Clone + Ord> Agenda<Id> {
    pub(super) fn wake(&mut self, id: Id) {
        self.awake.insert(id);
    }

    /// Wakes those whose timers have fired.
    pub(super) fn wake_due(&mut self, now: Time) {
        let due = self.timers.iter().take_while(|(at, _)| *at <= now);
        self.awake.extend(due.map(|(_, id)| id.clone()));
    }

    pub(super) fn awake(&self) -> Vec<Id> {
        self.awake.iter().cloned().collect()
    }

    /// The first after `last` that is awake.
    pub(super) fn next_awake(&self, last: Option<Id>) -> Option<Id> {
        self.awake
            .range((last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
            .next()
            .cloned()
    }

    /// Leaves an entry alone until it is woken, or until `timer`. With no timer, nothing of it is kept.
    pub(super) fn sleep(&mut self, id: &Id, timer: Option<Time>) {
        self.awake.remove(id);
        if let Some(old) = self.timer_of.remove(id) {
            self.timers.remove(&(old, id.clone()));
        }
        if let Some(at) = timer {
            self.timer_of.insert(id.clone(), at);
            self.timers.insert((at, id.clone()));
        }
    }

    pub(super) fn next_timer(&self) -> Option<Time> {
        self.timers.first().map(|&(at, _)| at)
    }
}
