//! Making room for a demand that fits nowhere: by taking grants back, or by holding room as tasks end.
//!
//! | Question | File |
//! |---|---|
//! | May a demand take anything back now? | `eligibility.rs` |
//! | When is that looked at, and in which order? | `schedule.rs`, `review.rs`, `claims.rs` |
//! | On which agent? | `search.rs`, `gang_search.rs` |
//! | Which grants there give way? | `victims.rs`, with `shortfall.rs`, `holders.rs` and `needs.rs` |
//! | How does a task too large for any claim get room? | `gathering.rs`, `gathered.rs` |

mod claimant;
mod claims;
mod eligibility;
mod gang_search;
mod gathered;
mod gathering;
mod holders;
mod needs;
mod review;
mod schedule;
mod search;
mod shortfall;
mod victims;

use offerd_model::Time;

use crate::books::{Books, Plan};
use crate::offers::Offers;
use crate::primitives::{AgentKey, DemandKey, RoleKey, Timer};
use crate::state::Change;

pub(crate) use claimant::{Claimant, Waived};
pub(crate) use eligibility::{Eligibility, has_room};
pub(crate) use gathered::{gathering_on, held_on};
pub(crate) use holders::states_min_run;
pub(crate) use review::Review;
pub(crate) use victims::{Obstacle, consider, plan_room};

#[derive(Debug, Clone, Default)]
pub(crate) struct Revocation {
    claims: claims::Claims,
    schedule: schedule::Schedule,
    gathering: gathering::Gathering,
}

impl Revocation {
    #[inline(always)]
    pub(crate) fn observe(&mut self, change: &Change, books: &Books) {
        self.claims.observe(change, books);
        self.schedule.observe(change, books);
        self.gathering.observe(change, books);
    }

    /// When claims must next be reviewed. `None` if nothing waits, or no review could come out differently.
    pub(crate) fn next_review(&self) -> Option<Time> {
        self.schedule.next_review().filter(|_| self.claims.any_waiting())
    }

    pub(crate) fn next_timer(&self) -> Option<(Time, Timer)> {
        self.schedule.next_timer().into_iter().chain(self.gathering.next_timer()).min()
    }

    /// Acts on any timer. One of another module's may still make or break a claim.
    pub(crate) fn fire(&mut self, timer: Timer, books: &Books) -> Plan {
        self.schedule.note_timer(timer);
        match timer {
            Timer::EndGathering(demand) => self.gathering.give_up(demand, books),
            _ => Plan::new(),
        }
    }

    /// If a gathering hold has ended since the last call: the role from which it was gathering.
    pub(crate) fn take_ended_gathering(&mut self) -> Option<RoleKey> {
        self.gathering.take_ended()
    }

    /// A new gathering hold on an agent whose hold has just filled, if room is left over.
    pub(crate) fn gather_on(
        &mut self,
        books: &Books,
        offers: &Offers,
        from: RoleKey,
        agent: AgentKey,
    ) -> Plan {
        self.gathering.pass_on(books, offers, self.claims.waiting(), (from, agent))
    }

    /// Ends the gathering holds whose demands may now have claims, after the fair shares have changed.
    pub(crate) fn end_outgrown_holds(&mut self, books: &Books) -> Plan {
        self.gathering.end_outgrown(books)
    }

    /// The number of reviews so far.
    pub(crate) fn reviews(&self) -> u64 {
        self.schedule.reviews()
    }

    /// If a demand's claim was valid at the last review: when it may be acted on.
    pub(crate) fn ripens_at(&self, books: &Books, key: DemandKey) -> Option<Time> {
        self.claims.ripens_at(books, key)
    }

    /// If room is gathering for a demand: when its hold is given up.
    pub(crate) fn gathers_until(&self, key: DemandKey) -> Option<Time> {
        self.gathering.until(key)
    }
}
