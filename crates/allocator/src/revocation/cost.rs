//! How a task gives way to a claim, going by what stopping it would cost.
//!
//! A task that has not said that it would lose work is revoked. For any other, the first row that applies decides.
//!
//! | The task | Is |
//! |---|---|
//! | has run for less than `revoke-under` | revoked |
//! | can be paused, and the claim needs only its cpus | paused |
//! | is in the way of a guarantee | revoked |
//! | has a timeout | left to finish, until the claim has waited for `max-wait` |
//! | has none | revoked once the work lost is a quarter of what the claim has gone without, or at `max-wait` |
//!
//! A filler that is in the way of the hold in which it runs is paused if it can be. Otherwise it is revoked at once if
//! the hold has a promised start, and else as in the last row.
//!
//! Two rules make sure that all work finishes. Each revocation halves `revoke-under` for that work. And work that has
//! been revoked twice is safe, past that window, until it has run for twice as long as it has lost.

use std::time::Duration;

use offerd_model::{Preemption, RolePolicy, Time};

use super::claimant::Claimant;
use super::needs::Needs;
use crate::books::Books;
use crate::primitives::{DemandKey, GrantKey, RoleKey, Stage};
use crate::state::{Grant, Losses};

/// The most work that a claim destroys, as a part of what it has gone without.
pub(super) const WORTH_DESTROYING: f64 = 0.25;
/// After this many revocations, the same work is no longer revoked for fairness at `max-wait`.
pub(super) const MOST_LOSSES: u32 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Way {
    Revoke,
    Pause,
}

/// A grant that gives way. It stands for its whole gang.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Victim {
    pub(crate) grant: GrantKey,
    pub(crate) way: Way,
    /// Whether it goes because it was backfilled into the claimant's room, and not by anyone's share.
    pub(crate) is_filler: bool,
}

/// How long a claim has waited, and what has been destroyed for it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Patience {
    pub(super) since: Time,
    /// In seconds of the whole cluster.
    pub(super) destroyed: f64,
}

impl Patience {
    /// When a claim of this role stops waiting, unless its victims' roles state a shorter `max-wait`.
    pub(crate) fn runs_out_at(self, books: &Books, role: RoleKey) -> Time {
        self.since + max_wait(books, role, role)
    }
}

/// Decides how each victim of one plan gives way.
pub(super) struct Costs<'a> {
    claimant: &'a Claimant<'a>,
    is_guaranteed: bool,
    /// The work that the plan's victims so far would lose.
    destroyed: f64,
    /// The earliest time at which a task that was spared could be revoked.
    spared_until: Option<Time>,
}

impl<'a> Costs<'a> {
    pub(super) fn new(claimant: &'a Claimant<'a>, is_guaranteed: bool) -> Self {
        Self { claimant, is_guaranteed, destroyed: 0.0, spared_until: None }
    }

    pub(super) fn spared_until(&self) -> Option<Time> {
        self.spared_until
    }

    /// `None` if the grant does not give way yet.
    pub(super) fn way(&mut self, key: GrantKey, is_filler: bool, needs: &Needs) -> Option<Way> {
        let (books, now) = (self.claimant.books, self.claimant.now);
        if !loses_work(books, key) {
            return Some(Way::Revoke);
        }
        let can_pause =
            books.with_gang(key).all(|key| books.grant(key).run().preemption == Preemption::Pause)
                && needs.are_helped_by(books, key, Way::Pause);
        let is_pause_enough = can_pause && !needs.want_more_than_cpus_of(books, key);
        // A filler was let in on the strength of its pausing, so it is not revoked for being new.
        if is_new(books, books.grant(key), now) && !(is_pause_enough && is_filler) {
            return Some(Way::Revoke);
        }
        if is_pause_enough {
            return Some(Way::Pause);
        }
        let at = self.revocable_at(key, is_filler);
        if at <= now {
            self.destroyed += work_of(books, key, now);
            return Some(Way::Revoke);
        }
        self.spared_until = self.spared_until.into_iter().chain([at]).min();
        can_pause.then_some(Way::Pause)
    }

    fn revocable_at(&self, key: GrantKey, is_filler: bool) -> Time {
        let &Claimant { books, now, demand, .. } = self.claimant;
        let (grant, Some(patience), false) =
            (books.grant(key), self.claimant.patience, self.is_guaranteed)
        else {
            return now;
        };
        let max_wait = max_wait(books, demand.role, books.role_of(grant));
        let Losses { count, time } = grant.run().losses;
        let is_protected = count >= MOST_LOSSES && !max_wait.is_zero();
        let safe_until =
            now + (2 * time * u32::from(is_protected)).saturating_sub(grant.run_time(now));
        let worth_it_at = match books.gathering_of(self.claimant.key).filter(|_| is_filler) {
            Some(hold) if hold.is_promised || grant.run().timeout.is_some() => Some(now),
            // The hold's own start was only a guess too. It has gone without since it began.
            Some(hold) => self.worth_it_at(key, Patience { since: hold.since, ..patience }),
            None if grant.run().timeout.is_some() => None,
            None => self.worth_it_at(key, patience),
        };
        let overdue_at = patience.since + max_wait;
        worth_it_at.map_or(overdue_at, |at| at.min(overdue_at)).max(safe_until)
    }

    /// When what the claim has gone without is great enough to destroy a task's work. Both grow with time, so that
    /// may be never.
    fn worth_it_at(&self, key: GrantKey, patience: Patience) -> Option<Time> {
        let &Claimant { books, now, .. } = self.claimant;
        let allowed_rate = self.claimant.goes_without() * WORTH_DESTROYING;
        let allowed = allowed_rate * (now - patience.since).as_secs_f64();
        let excess = patience.destroyed + self.destroyed + work_of(books, key, now) - allowed;
        if excess <= 0.0 {
            return Some(now);
        }
        let running =
            books.with_gang(key).map(|key| books.grant(key)).filter(|task| !task.is_paused());
        let lost_rate: f64 = running.map(|task| books.scale().share(&task.amounts)).sum();
        let left = Duration::try_from_secs_f64(excess / (allowed_rate - lost_rate)).ok()?;
        Some(now + left + Duration::from_micros(1))
    }
}

/// Whether revoking a grant, with its gang, destroys work. A borrower took its room on the terms that it gives it back.
pub(super) fn loses_work(books: &Books, key: GrantKey) -> bool {
    let grant = books.grant(key);
    grant.stage == Stage::Running
        && !grant.is_borrowed()
        && books.with_gang(key).any(|key| books.grant(key).run().preemption != Preemption::Restart)
}

/// What a task and its gang have done, in seconds of the whole cluster.
pub(super) fn work_of(books: &Books, key: GrantKey, now: Time) -> f64 {
    let work = |task: &Grant| books.scale().share(&task.whole()) * task.run_time(now).as_secs_f64();
    books.with_gang(key).map(|key| work(books.grant(key))).sum()
}

fn is_new(books: &Books, task: &Grant, now: Time) -> bool {
    let window = stated(books, books.role_of(task), |policy| policy.revoke_under);
    let window = window.unwrap_or(books.settings().revoke_under);
    task.run_time(now) < window / 2_u32.saturating_pow(task.run().losses.count)
}

/// The longest that a claim of one role waits for the tasks of another. If both state one, it is the shorter.
pub(super) fn max_wait(books: &Books, claimant: RoleKey, victim: RoleKey) -> Duration {
    let each = [claimant, victim]
        .into_iter()
        .filter_map(|role| stated(books, role, |policy| policy.max_wait));
    each.min().unwrap_or(books.settings().max_wait)
}

/// For a job: from when it may take room from the jobs of its person that have the same priority.
pub(super) fn overdue_at(books: &Books, key: DemandKey) -> Option<Time> {
    let demand = books.demand(key);
    demand.job_order.map(|_| demand.waiting_since + max_wait(books, demand.role, demand.role))
}

/// What the nearest role at or above this one states.
fn stated(
    books: &Books,
    role: RoleKey,
    setting: fn(&RolePolicy) -> Option<Duration>,
) -> Option<Duration> {
    books.roles().lineage(role).find_map(|role| setting(&books.role(role).policy))
}
