//! Demands: what each framework wants, and what it has been promised.
//!
//! A demand that also takes borrowed resources is stored as up to three *variants*, one for each way of
//! being served: with no loan, with borrowed cpus, and with borrowed cpus and memory. Each has its own
//! shape and its own place in line, and they share one count. The caller knows only the first, the *primary*.

use std::cmp::Reverse;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use offerd_model::{Class, Classes, FrameworkId, Preemption, Term, Time};
use slotmap::{SecondaryMap, SlotMap};

use super::Tags;
use super::run_times::LastRuns;
use crate::primitives::{
    DemandKey, FrameworkKey, GrantKey, LabelKey, Loan, MemberKey, Rank, RoleKey, ShapeKey,
    SortedSet,
};

/// Whether a demand waits for an offer, and in which line.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Status {
    /// It wants nothing now, or may not have it.
    #[default]
    Idle,
    /// It is in the DRF queue of its shape.
    Queued,
    /// It is left out of the queue until the other frameworks have had their pick in this round.
    Deferred,
    /// It is left out of the queue until there is room on an agent that it has not declined.
    Parked,
    /// It is left out of the queue until there is room under a limit.
    Limited,
    /// It takes only guaranteed resources, so its rank does not matter and it is in no DRF queue.
    GuaranteeOnly,
    /// It is left out of the queue until it comes to the front of its person's line.
    Behind,
}

/// Orders the demands of one member. The lowest is served first.
///
/// A person's jobs go by priority, then by their shares, and then in the order of submission. The demands of a
/// framework take turns. Either way, a paused task comes before a new one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    priority: Reverse<i32>,
    is_new: bool,
    share: Rank,
    /// The job, or for a framework's demand the turn on which it was last served.
    order: (Term, u64),
}

impl Place {
    pub(super) fn of(demand: &Demand, share: Rank) -> Self {
        let order =
            demand.job_order.map_or((Term(0), demand.turn), |job| (job.term(), job.serial()));
        Self { priority: Reverse(demand.priority), is_new: demand.resumes.is_none(), share, order }
    }
}

/// A demand's shape with some of its preferences treated as musts.
///
/// The first tier has every preference. Each later one drops those with the shortest wait, and the last
/// has only the real musts.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Tier {
    pub(crate) shape: ShapeKey,
    /// How long after it began to wait the demand leaves this tier. `None` for the last.
    pub(crate) wait: Option<Duration>,
}

#[derive(Debug, Clone)]
pub(crate) struct Demand {
    /// Itself, or the first of its variants.
    pub(crate) primary: DemandKey,
    pub(crate) loan: Loan,
    pub(crate) framework: FrameworkKey,
    pub(crate) role: RoleKey,
    pub(crate) member: MemberKey,
    pub(crate) tiers: Vec<Tier>,
    /// The tier that it is on, and that tier's shape.
    pub(crate) tier: usize,
    pub(crate) shape: ShapeKey,
    pub(crate) tags: Arc<Tags>,
    /// The labels to release when it ends.
    pub(super) labels: Vec<LabelKey>,
    pub(crate) gang: Option<u64>,
    pub(crate) classes: Classes,
    /// If it is a job's: the job's place in the order of submission.
    pub(crate) job_order: Option<FrameworkId>,
    /// It is zero unless the demand is a job's.
    pub(crate) priority: i32,
    pub(crate) timeout: Option<Duration>,
    pub(crate) preemption: Preemption,
    pub(super) last_runs: LastRuns,
    /// If it is a resumption: one of the paused tasks that it is for.
    pub(crate) resumes: Option<GrantKey>,
    /// The launches that are still to be made. `None` is open-ended.
    pub(crate) wanted: Option<u64>,
    /// Its tasks that have just its shape, or would have if they were not paused, and are not guaranteed.
    pub(crate) tasks: u64,
    /// The slots of its open offers.
    pub(crate) offered: u64,
    /// Oldest first.
    pub(crate) offers: SortedSet<(Time, GrantKey)>,
    /// Oldest first.
    pub(crate) holds: SortedSet<(Time, GrantKey)>,
    pub(crate) status: Status,
    pub(crate) waiting_since: Time,
    /// Whether any of its tasks has ended by itself, or for a job any of its person's before it came.
    pub(crate) turns_over: bool,
    /// The turn on which it was last served.
    pub(crate) turn: u64,
    /// If it is to be served from a guarantee: the turn that gives its place in that line.
    pub(crate) entitled: Option<u64>,
}

impl Demand {
    /// The number of tasks that it is served at a time.
    pub(crate) fn size(&self) -> u64 {
        self.gang.unwrap_or(1)
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.status != Status::Idle
    }

    /// The status in which it joins the queue.
    pub(super) fn first_status(&self) -> Status {
        if self.takes_revocable() { Status::Queued } else { Status::GuaranteeOnly }
    }

    pub(crate) fn borrows(&self) -> bool {
        self.loan != Loan::None
    }

    pub(crate) fn takes_guarantee(&self) -> bool {
        self.classes.contains(Class::Guaranteed)
    }

    /// Whether it is served by its fair share. A borrower is too, among the other borrowers.
    pub(crate) fn takes_revocable(&self) -> bool {
        self.classes.contains(Class::Revocable)
    }

    /// The launches that it wants and has no offer for. Holds do not reduce this, because free room that
    /// turns up elsewhere is better than waiting for a victim to stop.
    pub(crate) fn unmet(&self) -> Option<u64> {
        self.wanted.map(|wanted| wanted.saturating_sub(self.offered) / self.size() * self.size())
    }

    /// The slots of its offers, plus its holds.
    pub(crate) fn promised(&self) -> u64 {
        self.offered + self.holds.len() as u64
    }

    /// When it stops waiting for the preferences of its present tier.
    pub(crate) fn relaxes_at(&self) -> Option<Time> {
        self.tiers[self.tier].wait.map(|wait| self.waiting_since + wait)
    }

    /// Its shape with the musts alone.
    pub(crate) fn loosest(&self) -> ShapeKey {
        // Most demands have one tier, and then this saves a look into the list.
        let last = self.tiers.len() - 1;
        if self.tier == last { self.shape } else { self.tiers[last].shape }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Demands {
    all: SlotMap<DemandKey, Demand>,
    /// By primary. A demand that has only one variant is not here.
    variants: SecondaryMap<DemandKey, Variants>,
}

#[derive(Debug, Clone)]
struct Variants {
    keys: Vec<DemandKey>,
    /// The launches that they want between them.
    wanted: Option<u64>,
}

impl Demands {
    pub(crate) fn get(&self, key: DemandKey) -> Option<&Demand> {
        self.all.get(key)
    }

    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    pub(super) fn capacity(&self) -> usize {
        self.all.capacity()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (DemandKey, &Demand)> {
        self.all.iter()
    }

    /// The primary of a live demand, if it has several variants.
    pub(crate) fn shared_primary(&self, key: DemandKey) -> Option<DemandKey> {
        if self.variants.is_empty() {
            return None;
        }
        Some(self.all.get(key)?.primary).filter(|&primary| self.variants.contains_key(primary))
    }

    /// All variants of a demand, itself included, the primary first.
    pub(crate) fn variants(&self, key: DemandKey) -> impl DoubleEndedIterator<Item = DemandKey> {
        let keys = self.shared_primary(key).map(|primary| &self.variants[primary].keys);
        keys.into_iter().flatten().copied().chain(keys.is_none().then_some(key))
    }

    pub(crate) fn variant_with(&self, key: DemandKey, loan: Loan) -> Option<DemandKey> {
        if self.all[key].loan == loan {
            return Some(key);
        }
        self.variants(key).find(|&variant| self.all[variant].loan == loan)
    }

    /// The launches that all variants of a demand want between them.
    pub(crate) fn wanted(&self, key: DemandKey) -> Option<u64> {
        let shared = self.shared_primary(key);
        shared.map_or(self.all[key].wanted, |primary| self.variants[primary].wanted)
    }

    /// [`Demand::unmet`] for all variants of a demand together.
    pub(crate) fn unmet(&self, key: DemandKey) -> Option<u64> {
        let offered = self.variants(key).map(|variant| self.all[variant].offered).sum();
        let size = self.all[key].size();
        self.wanted(key).map(|wanted| wanted.saturating_sub(offered) / size * size)
    }

    pub(super) fn get_mut(&mut self, key: DemandKey) -> Option<&mut Demand> {
        self.all.get_mut(key)
    }

    pub(super) fn insert(&mut self, demand: impl FnOnce(DemandKey) -> Demand) -> DemandKey {
        self.all.insert_with_key(demand)
    }

    pub(super) fn remove(&mut self, key: DemandKey) -> Demand {
        self.all.remove(key).expect("the demand is live")
    }

    /// Makes demands share one count. The first is the primary.
    pub(super) fn join(&mut self, keys: Vec<DemandKey>, wanted: Option<u64>) {
        if keys.len() > 1 {
            self.variants.insert(keys[0], Variants { keys, wanted });
        }
    }

    /// Undoes [`Demands::join`], and returns the variants.
    pub(super) fn split(&mut self, primary: DemandKey) -> Vec<DemandKey> {
        self.variants.remove(primary).map_or(vec![primary], |variants| variants.keys)
    }

    /// The count that a demand shares with its other variants, if it has any.
    pub(super) fn shared_count(&mut self, key: DemandKey) -> Option<&mut Option<u64>> {
        let primary = self.shared_primary(key)?;
        Some(&mut self.variants[primary].wanted)
    }
}

impl Index<DemandKey> for Demands {
    type Output = Demand;

    fn index(&self, key: DemandKey) -> &Demand {
        &self.all[key]
    }
}

impl IndexMut<DemandKey> for Demands {
    fn index_mut(&mut self, key: DemandKey) -> &mut Demand {
        &mut self.all[key]
    }
}
