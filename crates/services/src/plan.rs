//! Which copies must go, and how many may start.
//!
//! An update, a rollback, a drain and a change of scale are all the same thing here. Some copies are *fresh*: they are of
//! the wanted version, on an agent that can keep them. The rest are *stale*. Two bounds then give a rolling update:
//!
//! - No copy starts while there are `copies + surge`. Those that are still stopping count.
//! - No stale copy that serves is retired unless `copies` others serve. With no surge, one fewer will do.
//!
//! The plan depends only on the copies as they are. So a new master carries on with any update from where it stands.

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_model::{LaunchId, Time};

use crate::copy::ServiceCopy;

pub(crate) type Copies = BTreeMap<LaunchId, ServiceCopy>;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Goal {
    pub(crate) version: u32,
    /// During an update: the last good version, whose copies stand in while the new ones have no room.
    pub(crate) fallback: Option<u32>,
    pub(crate) copies: usize,
    pub(crate) surge: usize,
    pub(crate) min_healthy: Duration,
    /// Whether a volume keeps the copies on their agent, so that a drain cannot move them.
    pub(crate) is_pinned: bool,
    /// Whether nothing is known that would keep a new copy from starting.
    pub(crate) can_start: bool,
    /// Whether there has been an offer since [`Goal::must_find_room`] became true.
    pub(crate) has_found_room: bool,
}

impl Goal {
    pub(crate) fn is_fresh(&self, copy: &ServiceCopy) -> bool {
        copy.is_staying()
            && copy.version() == self.version
            && (self.is_pinned || !copy.is_draining())
    }

    /// How many fresh copies may start now.
    pub(crate) fn may_start(&self, copies: &Copies) -> usize {
        self.copies
            .saturating_sub(count(copies, |copy| self.is_fresh(copy)))
            .min(self.headroom(copies))
    }

    /// How many copies of any version may start now, to make up for those that have gone.
    pub(crate) fn may_replace(&self, copies: &Copies) -> usize {
        self.copies
            .saturating_sub(count(copies, ServiceCopy::is_staying))
            .min(self.headroom(copies))
    }

    /// With no surge, a copy stops before its successor starts. On a draining agent that frees no room that the successor
    /// could use, so the service first asks for an offer, only to see that there is some.
    pub(crate) fn must_find_room(&self, copies: &Copies) -> bool {
        self.surge == 0
            && self.can_start
            && count(copies, ServiceCopy::is_healthy) >= self.copies
            && copies
                .values()
                .any(|copy| copy.is_healthy() && copy.is_draining() && !self.is_fresh(copy))
    }

    fn headroom(&self, copies: &Copies) -> usize {
        (self.copies + self.surge).saturating_sub(count(copies, ServiceCopy::is_present))
    }

    /// Whether the wanted version has all its copies healthy, and no other has any left.
    pub(crate) fn is_reached(&self, copies: &Copies, now: Time) -> bool {
        count(copies, |copy| copy.has_been_healthy_for(self.min_healthy, now)) >= self.copies
            && copies.values().all(|copy| copy.version() == self.version || !copy.is_present())
    }

    /// The next copy to retire, and why. Retire it, and ask again.
    pub(crate) fn next_to_retire(
        &self,
        copies: &Copies,
        now: Time,
    ) -> Option<(LaunchId, &'static str)> {
        let is_stale = |copy: &ServiceCopy| copy.is_staying() && !self.is_fresh(copy);
        let why = |id: LaunchId| match copies[&id].version() == self.version {
            true => (id, "its agent is draining"),
            false => (id, "it is of another version"),
        };
        let is_needed = count(copies, ServiceCopy::is_staying) <= self.copies && self.surge > 0;
        let stands_in = |copy: &ServiceCopy| {
            is_needed && Some(copy.version()) == self.fallback && !copy.is_draining()
        };
        if let Some(id) =
            choose(copies, |copy| is_stale(copy) && !copy.is_healthy() && !stands_in(copy))
        {
            return Some(why(id));
        }
        if self.copies == 0 || count(copies, |copy| self.is_fresh(copy)) > self.copies {
            let is_surplus = |copy: &ServiceCopy| {
                if self.copies == 0 { !copy.saved().is_retired } else { self.is_fresh(copy) }
            };
            return choose(copies, is_surplus).map(|id| (id, "there are too many copies"));
        }
        // A copy that this master has only inherited may have ended, so it does not count until it has been heard of.
        let serving = count(copies, |copy| {
            copy.has_been_healthy_for(
                if is_stale(copy) { Duration::ZERO } else { self.min_healthy },
                now,
            )
        });
        let least = self.copies - usize::from(self.surge == 0 && self.can_start);
        let may_go = |copy: &ServiceCopy| {
            serving > self.copies || !copy.is_draining() || self.has_found_room
        };
        if serving > least
            && let Some(id) = choose(copies, |copy| {
                is_stale(copy) && copy.healthy_since().is_some() && may_go(copy)
            })
        {
            return Some(why(id));
        }
        let is_replaced = |copy: &ServiceCopy| {
            serving >= self.copies && !copy.is_present() && !copy.saved().is_retired
        };
        choose(copies, is_replaced)
            .map(|id| (id, "its agent was unreachable, and it has been replaced"))
    }
}

pub(crate) fn count(copies: &Copies, is_counted: impl Fn(&ServiceCopy) -> bool) -> usize {
    copies.values().filter(|copy| is_counted(copy)).count()
}

/// Of the candidates, the one that is missed least: one that does not serve, or is on a draining agent, or is in the rack
/// that has the most copies.
fn choose(copies: &Copies, is_candidate: impl Fn(&ServiceCopy) -> bool) -> Option<LaunchId> {
    let mut candidates = copies.iter().filter(|(_, copy)| is_candidate(copy)).peekable();
    candidates.peek()?;
    let mut crowds = BTreeMap::<_, usize>::new();
    for copy in copies.values().filter(|copy| copy.is_staying()) {
        *crowds.entry(copy.domain()).or_default() += 1;
    }
    let rank = |copy: &ServiceCopy| {
        (
            !copy.is_healthy(),
            copy.is_draining(),
            crowds.get(copy.domain()).copied(),
            copy.saved().index,
        )
    };
    candidates.max_by_key(|(_, copy)| rank(copy)).map(|(&id, _)| id)
}
