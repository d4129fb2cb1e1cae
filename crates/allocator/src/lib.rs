//! Who gets what: weighted Dominant Resource Fairness, offers and revocation.
//!
//! The allocator does no I/O and reads no clock. Its caller tells it what has changed, calls
//! [`Allocator::allocate`], carries out the [`Decision`]s, and calls again after the next change
//! or at [`Allocator::next_deadline`].
//!
//! | To learn | Read |
//! |---|---|
//! | what a share and a rank are | `rank.rs` |
//! | who is served next | `drf.rs` |
//! | how a round makes offers, and how large | `round.rs`, `sizing.rs` |
//! | on which agent | `placement.rs`, `balance.rs`, `delay.rs` |
//! | how constraints hold | `terms.rs`, `labels.rs`, `preferences.rs` |
//! | how a gang stays whole | `gangs.rs`, `seating.rs`, `gang_claims.rs` |
//! | what follows an answer, or silence | `answers.rs`, `conduct.rs` |
//! | when a demand may take resources back | `claims.rs`, `bars.rs` |
//! | whose it takes | `victims.rs`, `holders.rs`, `lineup.rs` |
//! | how a large task gets room without that | `gathering.rs` |
//! | how nested roles are ranked | `nesting.rs`, `fluid.rs` |
//! | what a guarantee covers, and who gets it | `guarantees.rs`, `entitled.rs`, `promotion.rs` |
//! | how a limit holds | `limits.rs` |
//! | how idle resources are borrowed | `borrowing.rs`, `siblings.rs` |
//! | what waits after the master has restarted | `recount.rs` |
//! | why a demand waits | `diagnosis.rs` |
//!
//! No decision scans the agents, the roles or the tasks. Demands of one shape share the set of
//! agents where that shape fits and a queue in DRF order, so a shape that fits nowhere costs
//! nothing however many wait for it. The price is one comparison per shape in demand whenever an
//! agent's free room changes, and one pass over the agents when a new shape appears.

mod agent_set;
mod agents;
mod amounts;
mod answers;
mod audit;
mod balance;
mod bars;
mod baseline;
mod books;
mod borrowing;
mod buckets;
mod claimant;
mod claims;
mod conduct;
mod copying;
mod delay;
mod demands;
mod diagnosis;
mod domains;
mod drf;
mod entitled;
mod fair_shares;
mod fluid;
mod following;
mod gang_claims;
mod gangs;
mod gathering;
mod gpus;
mod guarantees;
mod holders;
mod holds;
mod labels;
mod limits;
mod lineup;
mod mix;
mod needs;
mod nesting;
mod placement;
mod preferences;
mod promotion;
mod rank;
mod recount;
mod rehearsal;
mod resize;
mod roles;
mod rooms;
mod round;
mod search;
mod seating;
mod shapes;
mod siblings;
mod sizing;
mod stranded;
mod tasks;
mod terms;
mod timers;
mod victims;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use offerd_model::{Class, RescindReason, RoleName, Settings, TaskId, Time};
use offerd_resources::Resources;
use rustc_hash::FxHashMap;
use slotmap::{SecondaryMap, SlotMap};

pub use agents::{Absence, AgentKey, CapacityError};
pub use answers::{BadAnswer, NewTask};
pub use baseline::Baseline;
pub use books::Holdings;
pub use copying::Copying;
pub use diagnosis::Diagnosis;
pub use fair_shares::{FairShareInputs, FairShares};
pub use resize::BadResize;
pub use roles::RoleStanding;

slotmap::new_key_type! {
    /// Names a framework to the allocator.
    pub struct FrameworkKey;
    /// Names a demand to the allocator.
    pub struct DemandKey;
    /// Names an offer or a task to the allocator.
    pub struct GrantKey;
    struct RoleKey;
    struct MemberKey;
    struct ShapeKey;
    struct GuaranteeKey;
    struct LabelKey;
}

/// Something that the allocator has done to its books, and that the caller must now make so.
#[derive(Debug, Clone, PartialEq)]
pub enum Decision {
    /// Offer resources to the framework of a demand.
    Offer {
        /// Names the offer.
        offer: GrantKey,
        /// The demand that it answers.
        demand: DemandKey,
        /// Where the resources are.
        agent: AgentKey,
        /// What is on offer.
        resources: Resources,
        /// The class of the tasks that are launched on it.
        class: Class,
    },
    /// An offer is over.
    Rescind {
        /// The offer.
        offer: GrantKey,
        /// Why.
        reason: RescindReason,
    },
    /// Stop a task. Its resources stay taken until [`Allocator::end_task`].
    Revoke {
        /// The task.
        task: GrantKey,
        /// Why.
        grounds: Grounds,
    },
    /// A task has been promoted into a guarantee, or has lost its place in one.
    Reclass {
        /// The task.
        task: GrantKey,
        /// Its class from now on.
        class: Class,
    },
}

/// Why a task is revoked.
#[derive(Debug, Clone, PartialEq)]
pub enum Grounds {
    /// A framework in this role is owed the room by its rank or share.
    Fairness(RoleName),
    /// This role is owed the room by its guarantee.
    Guarantee(RoleName),
    /// This role is over its limit.
    Limit(RoleName),
}

/// The books of a cluster's resources, and the rules for sharing them.
///
/// Every key passed in must have come from this allocator and still be live. Anything else is a
/// bug in the caller, and panics.
#[derive(Debug, Clone, Default)]
pub struct Allocator {
    settings: Settings,
    baseline: Baseline,
    /// The latest time that the caller has told of.
    now: Time,
    /// Under a baseline with an interval: when the next round is, if there is anything for it to do.
    next_round: Option<Time>,
    kinds: amounts::Kinds,
    scale: rank::Scale,
    /// The total or the counted kinds have changed, so every rank is out of date.
    rescaled: bool,
    books: books::Books,

    agents: agents::Agents,
    roles: SlotMap<RoleKey, roles::Role>,
    role_keys: BTreeMap<RoleName, RoleKey>,
    members: SlotMap<MemberKey, roles::Member>,
    frameworks: SlotMap<FrameworkKey, demands::Framework>,
    demands: SlotMap<DemandKey, demands::Demand>,
    siblings: siblings::Siblings,
    shapes: shapes::Shapes,
    /// The keys are kept apart, so that a copy can be filled in any order.
    grant_keys: SlotMap<GrantKey, ()>,
    grants: SecondaryMap<GrantKey, books::Grant>,
    /// The tasks of each gang, under its first task.
    gangs: FxHashMap<TaskId, BTreeSet<GrantKey>>,
    domains: Arc<domains::Domains>,
    labels: labels::Labels,
    recount: recount::Recount,
    mix: mix::Mix,
    rooms: rooms::Rooms,
    panel: Option<Box<balance::Panel>>,
    /// Where `balance` looks next. A shape's own cursor would start anew with each short job.
    balance_cursor: usize,
    turnover: delay::Turnover,

    nesting: nesting::Nesting,
    borrowing: borrowing::Borrowing,
    limits: limits::Limits,
    guarantees: guarantees::Guarantees,
    promotions: promotion::Promotions,

    order: drf::Order,
    evidence: gathering::Evidence,
    claims: claims::Claims,
    /// Open offers, oldest first.
    offers: BTreeSet<(Time, GrantKey)>,
    /// Offers of the current call to `allocate`, which can still grow.
    drafts: round::Drafts,
    timers: BTreeSet<(Time, timers::Timer)>,
    decisions: Vec<Decision>,
}

impl Allocator {
    /// Replaces the settings. A new `offer-timeout` also applies to the offers that are open.
    pub fn configure(&mut self, settings: Settings) {
        self.settings = settings;
        self.count_kinds();
        self.policy_changed();
    }

    /// Puts a simpler policy in place of offerd's, for a simulation.
    pub fn set_baseline(&mut self, baseline: Baseline) {
        self.baseline = baseline;
    }

    /// Acts on all that has changed since the last call, and on every deadline up to `now`.
    pub fn allocate(&mut self, now: Time) {
        self.now = now;
        self.turnover.note(self.claims.natural_ends, now);
        self.fire_timers(now);
        self.tend_recount();
        self.resize_guarantees();
        self.charge_adopted();
        self.tend_guarantees();
        if !self.is_view_partial() {
            self.enforce_limits();
        }
        self.reweigh(now);
        self.offer_free_room(now);
        if self.claims.are_due(now) {
            if self.rescind_unanswered(now) {
                self.offer_free_room(now);
            }
            self.review_claims(now);
            self.offer_free_room(now);
        }
        self.announce_classes();
        self.announce_offers();
    }

    /// When to call [`Allocator::allocate`] if nothing changes first. `None` is at rest.
    pub fn next_deadline(&self) -> Option<Time> {
        let timer = self.timers.first().map(|&(at, _)| at);
        let expiry = self.offers.first().map(|&(since, _)| since + self.settings.offer_timeout);
        [timer, expiry, self.claims.next_review(), self.nesting.due_at(), self.next_round]
            .into_iter()
            .flatten()
            .min()
    }

    /// The decisions since the last call, in the order in which they were made.
    pub fn take_decisions(&mut self) -> Vec<Decision> {
        std::mem::take(&mut self.decisions)
    }
}
