//! Grants. A grant is resources on one agent that are spoken for, by a hold, an offer or a task.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use offerd_model::{Class, TaskId, Time};
use rustc_hash::FxHashMap;
use slotmap::{SecondaryMap, SlotMap};

use super::labels::Count;
use super::{Demand, Run, Tags};
use crate::primitives::gpus::Portion;
use crate::primitives::{
    AgentKey, Amounts, CPUS, DemandKey, FrameworkKey, GrantKey, GuaranteeKey, KindSet, LENT_CPUS,
    MemberKey, SortedSet, Stage,
};

#[derive(Debug, Clone)]
pub(crate) struct Grant {
    pub(crate) stage: Stage,
    pub(crate) agent: AgentKey,
    pub(crate) member: MemberKey,
    pub(crate) framework: FrameworkKey,
    /// A task can outlive its demand, and then this key is stale. An adopted task never had one.
    pub(crate) demand: DemandKey,
    /// Shared with the shape where they are equal, which keeps a million tasks small.
    pub(crate) amounts: Arc<Amounts>,
    /// The kinds in `amounts`.
    pub(super) kinds: KindSet,
    pub(crate) gpus: Vec<Portion>,
    pub(crate) tags: Arc<Tags>,
    pub(crate) since: Time,
    pub(crate) priority: i32,
    /// The guarantee that it is charged to. A grant that has one is of class `guaranteed`.
    pub(crate) guarantee: Option<GuaranteeKey>,
    /// For a task: whether its demand took guaranteed resources.
    pub(crate) takes_guarantee: bool,
    /// How long a task is safe from revocation. It is more than zero only for gathered room: the hold or offer
    /// that a gathering hold becomes, and the tasks that start or resume there.
    pub(crate) min_run: Duration,
    /// The launches of a counted demand that it stands for. Only an offer can have more than one.
    pub(crate) slots: u64,
    /// For an offer or a task: whether its room was a hold before, and so was made for it.
    pub(crate) from_hold: bool,
    /// Its place in its agent's list of grants.
    pub(super) place: u32,
    pub(super) run: Option<Box<Run>>,
}

/// Sorts the grants of one framework in the order in which they are taken back: holds, then offers,
/// then tasks, and among those the lowest priority and then the newest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct VictimKey {
    stage: Stage,
    priority: i32,
    since: Reverse<Time>,
    key: Reverse<GrantKey>,
}

impl VictimKey {
    pub(crate) fn key(self) -> GrantKey {
        self.key.0
    }

    pub(crate) fn stage(self) -> Stage {
        self.stage
    }
}

impl Grant {
    /// A grant of a demand.
    pub(crate) fn of(
        (key, demand): (DemandKey, &Demand),
        stage: Stage,
        agent: AgentKey,
        amounts: Arc<Amounts>,
        since: Time,
    ) -> Self {
        let (owner, tags) = ((demand.member, demand.framework), demand.tags.clone());
        Self::new(stage, agent, owner, key, amounts, tags, since)
    }

    pub(super) fn new(
        stage: Stage,
        agent: AgentKey,
        (member, framework): (MemberKey, FrameworkKey),
        demand: DemandKey,
        amounts: Arc<Amounts>,
        tags: Arc<Tags>,
        since: Time,
    ) -> Self {
        Self {
            stage,
            agent,
            member,
            framework,
            demand,
            kinds: amounts.kinds(),
            amounts,
            gpus: Vec::new(),
            tags,
            since,
            priority: 0,
            guarantee: None,
            takes_guarantee: false,
            min_run: Duration::ZERO,
            slots: 1,
            from_hold: false,
            place: 0,
            run: None,
        }
    }

    pub(crate) fn run(&self) -> Run {
        self.run.as_deref().copied().unwrap_or_default()
    }

    pub(crate) fn set_run(&mut self, run: Run) {
        self.run = run.boxed();
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.paused_cpus > 0)
    }

    /// Whether it was backfilled into gathered room, on the terms that it gives that back.
    pub(crate) fn is_filler(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.gives_way_at.is_some())
    }

    /// Its amounts, with the cpus that it has given up if it is paused.
    pub(crate) fn whole(&self) -> Amounts {
        let mut amounts = *self.amounts;
        amounts[CPUS] += self.run().paused_cpus;
        amounts
    }

    pub(super) fn has_size(&self, amounts: &Arc<Amounts>) -> bool {
        if self.is_paused() { self.whole() == **amounts } else { self.amounts == *amounts }
    }

    /// How long it has run, without its pauses.
    pub(crate) fn run_time(&self, now: Time) -> Duration {
        let paused = self.run.as_ref().map_or(Duration::ZERO, |run| run.pauses.total(now));
        (now - self.since).saturating_sub(paused)
    }

    /// When it was last given its cpus.
    pub(crate) fn served_at(&self) -> Time {
        self.run.as_ref().and_then(|run| run.resumed_at).unwrap_or(self.since)
    }

    pub(crate) fn kinds(&self) -> KindSet {
        self.kinds
    }

    pub(crate) fn is_borrowed(&self) -> bool {
        self.kinds.contains(LENT_CPUS)
    }

    /// Whether its room was collected by a gathering hold.
    pub(crate) fn is_gathered(&self) -> bool {
        !self.min_run.is_zero()
    }

    /// Whether it is a task of no gang.
    pub(crate) fn is_lone_task(&self) -> bool {
        self.stage >= Stage::Running && self.tags.gang.is_none()
    }

    /// Whether it is a hold, or came of one.
    pub(crate) fn is_made_room(&self) -> bool {
        self.stage == Stage::Hold || self.from_hold
    }

    /// Whether it is a running task that could be moved into a guarantee.
    pub(crate) fn is_promotable(&self) -> bool {
        self.stage == Stage::Running
            && self.takes_guarantee
            && self.guarantee.is_none()
            && !self.is_paused()
    }

    pub(crate) fn class(&self) -> Class {
        match self.guarantee {
            Some(_) => Class::Guaranteed,
            None if self.is_borrowed() => Class::Borrowed,
            None => Class::Revocable,
        }
    }

    pub(crate) fn victim_key(&self, key: GrantKey) -> VictimKey {
        let &Self { stage, priority, since, .. } = self;
        VictimKey { stage, priority, since: Reverse(since), key: Reverse(key) }
    }

    /// What it adds to the counts of its labels, times `sign`.
    pub(super) fn count(&self, sign: i64) -> Count {
        Count {
            all: sign * self.slots as i64,
            tasks: sign * i64::from(self.stage >= Stage::Running),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Grants {
    /// The keys are kept apart from the records, so that a copy can be filled in any order.
    keys: SlotMap<GrantKey, ()>,
    records: SecondaryMap<GrantKey, Grant>,
    /// The open offers, oldest first.
    offers: SortedSet<(Time, GrantKey)>,
    /// The tasks of each gang, under its first task.
    gangs: FxHashMap<TaskId, BTreeSet<GrantKey>>,
}

impl Grants {
    pub(crate) fn get(&self, key: GrantKey) -> Option<&Grant> {
        self.records.get(key)
    }

    pub(super) fn capacity(&self) -> usize {
        self.keys.capacity()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (GrantKey, &Grant)> {
        self.records.iter()
    }

    /// The open offers, each with when it was made, oldest first.
    pub(crate) fn offers(&self) -> impl Iterator<Item = (Time, GrantKey)> {
        self.offers.iter()
    }

    pub(crate) fn oldest_offer(&self) -> Option<(Time, GrantKey)> {
        self.offers.first()
    }

    pub(super) fn of_gang(&self, gang: TaskId) -> impl Iterator<Item = GrantKey> + Clone {
        self.gangs.get(&gang).into_iter().flatten().copied()
    }

    pub(super) fn insert(&mut self, grant: Grant) -> GrantKey {
        let key = self.keys.insert(());
        if grant.stage == Stage::Offer {
            self.offers.insert((grant.since, key));
        }
        if let Some(gang) = grant.tags.gang {
            self.gangs.entry(gang).or_default().insert(key);
        }
        self.records.insert(key, grant);
        key
    }

    pub(super) fn remove(&mut self, key: GrantKey) -> Grant {
        let grant = self.records.remove(key).expect("the grant is live");
        self.keys.remove(key);
        if grant.stage == Stage::Offer {
            self.offers.remove((grant.since, key));
        }
        if let Some(gang) = grant.tags.gang
            && let Some(tasks) = self.gangs.get_mut(&gang)
        {
            tasks.remove(&key);
            if tasks.is_empty() {
                self.gangs.remove(&gang);
            }
        }
        grant
    }

    /// Replaces the records, and leaves their keys. A copy is made in these two parts.
    pub(super) fn replace_records(
        &mut self,
        records: SecondaryMap<GrantKey, Grant>,
    ) -> SecondaryMap<GrantKey, Grant> {
        std::mem::replace(&mut self.records, records)
    }
}

impl Index<GrantKey> for Grants {
    type Output = Grant;

    fn index(&self, key: GrantKey) -> &Grant {
        &self.records[key]
    }
}

impl IndexMut<GrantKey> for Grants {
    fn index_mut(&mut self, key: GrantKey) -> &mut Grant {
        &mut self.records[key]
    }
}
