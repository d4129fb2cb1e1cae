//! When claims are reviewed.
//!
//! Any launch or exit can make or break any claim, so claims are not tested at each change. They are
//! reviewed together, at a bounded rate, and not at all while nothing changes.

use std::time::Duration;

use offerd_model::Time;

use crate::books::Books;
use crate::primitives::Timer;
use crate::state::{Change, Posting};

const REVIEW_EVERY: Duration = Duration::from_millis(100);
/// The gap in which the master does other work, when there is more to do at once than fits in one review.
const BREATHER: Duration = Duration::from_millis(1);
/// Each agent's paused tasks claim by themselves, so there can be thousands of such claims. After a review that tests
/// them, they rest for this long for each, up to the longest rest.
const REST_PER_RESUMPTION: Duration = Duration::from_millis(20);
const LONGEST_REST: Duration = Duration::from_secs(30);

/// Rises with every change that could make or break a claim.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Version(u64);

#[derive(Debug, Clone, Default)]
pub(super) struct Schedule {
    version: Version,
    /// The time of the last review, and the version that it saw.
    reviewed: Option<(Time, Version)>,
    reviews: u64,
    /// When the next review that tests every claim may come.
    full_from: Time,
    /// When the claims of paused tasks may next be tested.
    resumptions_from: Time,
    /// The next time at which a review could come out differently though nothing has changed.
    wake: Option<Time>,
    /// The earliest end of a `min-run` that has stood in the way of a claim. It counts as a change.
    min_run_ends: Option<Time>,
}

impl Schedule {
    #[inline(always)]
    pub(super) fn observe(&mut self, change: &Change, books: &Books) {
        match change {
            Change::Booked(Posting { is_trial: false, .. })
            | Change::Grown(Posting { is_trial: false, .. })
            | Change::Released(Posting { is_trial: false, .. })
            | Change::PolicyChanged
            | Change::RecoveryAdvanced
            | Change::CapacityChanged(_)
            | Change::OnlineChanged(_)
            | Change::FairShareChanged(_)
            | Change::KeptChanged(_)
            | Change::DrainPlanned
            | Change::SteppedForward(_)
            | Change::DemandAdded(_)
            | Change::DemandRemoved(_)
            | Change::WaitBegan(_)
            | Change::WaitEnded(_) => self.note_change(),
            Change::LendableChanged(_) if books.roles().any_borrows() => self.note_change(),
            // Such a demand makes room one step at a time, and need not wait to take the next.
            Change::StepTaken(_) => self.continue_soon(books.now()),
            _ => {}
        }
    }

    fn note_change(&mut self) {
        self.version.0 += 1;
    }

    pub(super) fn note_timer(&mut self, timer: Timer) {
        self.note_change();
        if timer == Timer::EndMinRun {
            self.min_run_ends = None;
        }
    }

    pub(super) fn note_min_run(&mut self, ends: Time) {
        self.min_run_ends = earlier(self.min_run_ends, ends);
    }

    pub(super) fn version(&self) -> Version {
        self.version
    }

    pub(super) fn next_review(&self) -> Option<Time> {
        let after_change = match self.reviewed {
            Some((at, version)) => (version != self.version).then_some(at + REVIEW_EVERY),
            None => Some(Time::default()),
        };
        after_change.into_iter().chain(self.wake).min()
    }

    pub(super) fn next_timer(&self) -> Option<(Time, Timer)> {
        self.min_run_ends.map(|at| (at, Timer::EndMinRun))
    }

    /// Returns whether it is to test every claim. One that only goes on with the last one's work does not.
    pub(super) fn begin_review(&mut self, now: Time) -> bool {
        let is_full = now >= self.full_from;
        if is_full {
            self.full_from = now + REVIEW_EVERY;
        }
        (self.reviewed, self.wake) =
            (Some((now, self.version)), (!is_full).then_some(self.full_from));
        self.reviews += 1;
        is_full
    }

    /// Whether this review is to test the claims of so many resumptions. If not, a later one will.
    pub(super) fn admit_resumptions(&mut self, count: usize, now: Time) -> bool {
        let is_due = now >= self.resumptions_from;
        if is_due {
            self.resumptions_from = now + (REST_PER_RESUMPTION * count as u32).min(LONGEST_REST);
        } else if count > 0 {
            self.wake_at(self.resumptions_from);
        }
        is_due
    }

    pub(super) fn reviews(&self) -> u64 {
        self.reviews
    }

    pub(super) fn wake_at(&mut self, at: Time) {
        self.wake = earlier(self.wake, at);
    }

    /// Has the next review come at the usual rate, even if nothing changes.
    pub(super) fn continue_later(&mut self, now: Time) {
        self.wake_at(now + REVIEW_EVERY);
    }

    /// Has the next review come almost at once.
    pub(super) fn continue_soon(&mut self, now: Time) {
        self.wake_at(now + BREATHER);
    }
}

pub(super) fn earlier(known: Option<Time>, other: Time) -> Option<Time> {
    Some(known.map_or(other, |known| known.min(other)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::books::fixture::demand;

    #[test]
    fn a_real_change_brings_a_review_and_a_trial_does_not() {
        let (mut books, agents) = Books::with_agents(1, "cpus=2");
        let key = books.add_demand(&demand("a", "cpus=1", 2));
        let mut schedule = Schedule::default();
        books.replay(|change, books| schedule.observe(change, books));
        schedule.begin_review(books.now());

        books.what_if().trial(key).hold(agents[0], None, Vec::new());
        books.replay(|change, books| schedule.observe(change, books));
        assert_eq!(schedule.next_review(), None);

        books.offer(key, agents[0]);
        books.replay(|change, books| schedule.observe(change, books));
        assert_eq!(schedule.next_review(), Some(books.now() + REVIEW_EVERY));
    }
}
