//! Making room for a demand that fits nowhere: by taking grants back, or by holding room as tasks end.
//!
//! | Question | File |
//! |---|---|
//! | May a demand take anything back now? | `eligibility.rs` |
//! | When is that looked at, and in which order? | `schedule.rs`, `review.rs`, `claims.rs` |
//! | On which agent? | `search.rs`, `gang_search.rs` |
//! | Which grants there give way? | `victims.rs`, with `shortfall.rs`, `holders.rs` and `needs.rs` |
//! | Is each revoked, paused or waited for? | `cost.rs` |
//! | How does a paused task get its cpus back? | `resumptions.rs`, or else `stranded.rs` |
//! | How does a task get room that it cannot claim? | `gathering/`, with `passing.rs` and `forecast.rs` |
//! | Who uses that room meanwhile? | `backfill.rs` |

mod backfill;
mod claimant;
mod claims;
mod cost;
mod eligibility;
pub(crate) mod forecast;
mod gang_search;
mod gathering;
mod holders;
mod needs;
mod passing;
mod resumptions;
mod review;
mod schedule;
mod search;
mod shortfall;
mod stranded;
mod victims;

use offerd_model::Time;

use crate::books::{Books, Plan};
use crate::offers::Offers;
use crate::primitives::{AgentKey, DemandKey, RoleKey, Timer};
use crate::state::Change;

pub(crate) use backfill::BackfillRound;
pub(crate) use claimant::{Claimant, Waived};
pub(crate) use cost::Patience;
pub(crate) use eligibility::{Eligibility, has_room};
pub(crate) use holders::states_min_run;
pub(crate) use resumptions::Resumptions;
pub(crate) use review::Review;
pub(crate) use victims::{Obstacle, consider, plan_room};

#[derive(Debug, Clone, Default)]
pub(crate) struct Revocation {
    claims: claims::Claims,
    schedule: schedule::Schedule,
    gathering: gathering::Gathering,
    backfill: backfill::Backfill,
}

impl Revocation {
    #[inline(always)]
    pub(crate) fn observe(&mut self, change: &Change, books: &Books) {
        self.claims.observe(change, books);
        self.schedule.observe(change, books);
        self.gathering.observe(change, books);
        self.backfill.observe(change, books);
    }

    /// When claims must next be reviewed. `None` if nothing waits, or no review could come out differently.
    pub(crate) fn next_review(&self) -> Option<Time> {
        self.schedule.next_review().filter(|_| self.claims.any_waiting())
    }

    pub(crate) fn next_timer(&self) -> Option<(Time, Timer)> {
        [
            self.schedule.next_timer().filter(|_| self.claims.any_waiting()),
            self.gathering.next_timer(),
            self.backfill.next_timer(),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// Acts on any timer. One of another module's may still make or break a claim.
    pub(crate) fn fire(&mut self, timer: Timer, books: &Books) -> Plan {
        self.schedule.note_timer(timer);
        self.backfill.note_timer(timer);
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

    /// A gathering hold for the first job that `served` would pass, if it took free room on `agents`.
    pub(crate) fn keep_place(
        &mut self,
        books: &Books,
        offers: &Offers,
        served: DemandKey,
        agents: &[AgentKey],
    ) -> Option<Plan> {
        let demand = books.demand(served);
        if books.lines().is_empty() || demand.borrows() || books.baseline().offers_whole_agents() {
            return None;
        }
        let mut passed = passing::passed_by(books, served, agents).into_iter();
        passed.find_map(|key| self.gathering.keep_place(books, offers, key, demand.role))
    }

    pub(crate) fn begin_backfill(&mut self, books: &Books) -> Option<BackfillRound> {
        self.backfill.begin(books)
    }

    /// How long a demand's claim has waited, or would have if it became valid now.
    pub(crate) fn patience(&self, books: &Books, key: DemandKey) -> Patience {
        self.claims.patience(books, key)
    }

    /// Whether a demand's claim was last found to wait for tasks that would lose their work.
    pub(crate) fn is_patient(&self, books: &Books, key: DemandKey) -> bool {
        self.claims.rests_until(books, key).is_some()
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
