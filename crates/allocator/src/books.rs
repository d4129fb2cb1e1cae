//! Grants, and the sums of them by agent, role and framework.
//!
//! Every change to who has what goes through the functions here that take a grant, so the
//! sums and the indexes cannot drift apart.

use std::cmp::Reverse;

use std::sync::Arc;
use std::time::Duration;

use offerd_model::{Class, Time};
use offerd_resources::Resources;

use crate::amounts::{Amounts, KindSet, LENT_CPUS, PLACES};
use crate::gpus::Portion;
use crate::labels::{Count, Tags};
use crate::lineup::VictimOrder;
use crate::{AgentKey, Allocator, DemandKey, GrantKey, GuaranteeKey, MemberKey};

/// Resources on one agent that are spoken for. The order is the order of taking them back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// Promised to a demand once enough is free.
    Hold,
    Offer,
    Running,
    /// A task that has been told to stop. It takes up room but no longer counts toward a share.
    Leaving,
}

#[derive(Debug, Clone)]
pub(crate) struct Grant {
    pub(crate) stage: Stage,
    pub(crate) agent: AgentKey,
    pub(crate) member: MemberKey,
    /// A task outlives its demand, and then this key is stale. An adopted task never had one.
    pub(crate) demand: DemandKey,
    /// Shared with the shape where they are equal, which keeps a million tasks small.
    pub(crate) amounts: Arc<Amounts>,
    pub(crate) gpus: Vec<Portion>,
    pub(crate) tags: Arc<Tags>,
    pub(crate) since: Time,
    pub(crate) priority: i32,
    /// What it is charged to, which makes it guaranteed.
    pub(crate) guarantee: Option<GuaranteeKey>,
    /// For a task: whether its demand took guaranteed resources.
    pub(crate) takes_guarantee: bool,
    /// More than zero for gathered room: the hold, its offer, and the tasks launched on that.
    pub(crate) min_run: Duration,
    /// The launches of a counted demand that it stands for. Only an offer has more than one.
    pub(crate) slots: u64,
    /// For an offer: whether room was made for it.
    pub(crate) from_hold: bool,
    /// Its place in its agent's list of grants.
    place: u32,
    /// The same in its [`Lineup`](crate::lineup::Lineup).
    pub(crate) place_in_lineup: u32,
}

impl Grant {
    pub(crate) fn new(
        stage: Stage,
        agent: AgentKey,
        member: MemberKey,
        demand: DemandKey,
        amounts: Arc<Amounts>,
        tags: Arc<Tags>,
        since: Time,
    ) -> Self {
        Self {
            stage,
            agent,
            member,
            demand,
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
            place_in_lineup: 0,
        }
    }

    pub(crate) fn with_gpus(&self, gpus: Vec<Portion>) -> Self {
        Self { gpus, ..self.clone() }
    }

    pub(crate) fn is_borrowed(&self) -> bool {
        self.amounts[LENT_CPUS] > 0
    }

    pub(crate) fn class(&self) -> Class {
        match self.guarantee {
            Some(_) => Class::Guaranteed,
            None if self.is_borrowed() => Class::Borrowed,
            None => Class::Revocable,
        }
    }

    /// What it adds to the counts of its labels, times `sign`.
    pub(crate) fn count(&self, sign: i64) -> Count {
        Count {
            all: sign * self.slots as i64,
            tasks: sign * i64::from(self.stage >= Stage::Running),
        }
    }

    pub(crate) fn is_promotable(&self) -> bool {
        self.stage == Stage::Running && self.takes_guarantee && self.guarantee.is_none()
    }

    pub(crate) fn victim_order(&self, key: GrantKey) -> VictimOrder {
        (self.stage, self.priority, Reverse(self.since), Reverse(key))
    }
}

/// A sum of grants for each kind and stage. Cpus and memory together take one line of the cache.
#[derive(Debug, Clone, Default, PartialEq)]
#[repr(align(64))]
pub(crate) struct Books([[u64; 4]; PLACES]);

impl Books {
    pub(crate) fn at(&self, stage: Stage) -> Amounts {
        Amounts::from_fn(|kind| self.0[kind][stage as usize])
    }

    /// What counts toward a share.
    pub(crate) fn held(&self) -> Amounts {
        Amounts::from_fn(|kind| self.held_of(kind))
    }

    pub(crate) fn held_of(&self, kind: usize) -> u64 {
        self.all_of(kind) - self.0[kind][Stage::Leaving as usize]
    }

    /// What takes up room on an agent now.
    pub(crate) fn occupied(&self) -> Amounts {
        Amounts::from_fn(|kind| self.all_of(kind) - self.0[kind][Stage::Hold as usize])
    }

    pub(crate) fn all(&self) -> Amounts {
        Amounts::from_fn(|kind| self.all_of(kind))
    }

    pub(crate) fn all_of(&self, kind: usize) -> u64 {
        self.0[kind].iter().sum()
    }

    /// Adds or takes off `amounts`, which has only `kinds`.
    pub(crate) fn post(&mut self, stage: Stage, kinds: KindSet, amounts: &Amounts, add: bool) {
        for kind in kinds.iter() {
            let sum = &mut self.0[kind][stage as usize];
            *sum = if add { *sum + amounts[kind] } else { *sum - amounts[kind] };
        }
    }
}

/// What an agent, role, framework or cluster has in the books.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Holdings {
    /// Held by tasks, those that are stopping included.
    pub allocated: Resources,
    /// Lent to tasks, beyond that.
    pub borrowed: Resources,
    /// On offer, or in holds. What is lent is left out.
    pub offered: Resources,
}

impl Allocator {
    /// The holdings of the whole cluster.
    pub fn holdings(&self) -> Holdings {
        self.sum_holdings([&self.books])
    }

    pub(crate) fn sum_holdings<'a>(&self, all: impl IntoIterator<Item = &'a Books>) -> Holdings {
        let (mut allocated, mut offered) = (Amounts::ZERO, Amounts::ZERO);
        for books in all {
            allocated += &(books.at(Stage::Running) + &books.at(Stage::Leaving));
            offered += &(books.at(Stage::Offer) + &books.at(Stage::Hold));
        }
        Holdings {
            allocated: self.kinds.resources(&allocated.unlent()),
            borrowed: self.kinds.resources(&allocated.lent()),
            offered: self.kinds.resources(&offered.unlent()),
        }
    }

    pub(crate) fn add_grant(&mut self, mut grant: Grant) -> GrantKey {
        self.count_labels(&grant.tags, grant.agent, grant.count(1));
        let gang = grant.tags.gang;
        let agent = &mut self.agents[grant.agent];
        grant.place = agent.grants.len() as u32;
        self.members[grant.member].grants += 1;
        let key = self.grant_keys.insert(());
        self.grants.insert(key, grant);
        agent.grants.push(key);
        gang.into_iter().for_each(|gang| _ = self.gangs.entry(gang).or_default().insert(key));
        self.index_grant(key, true);
        key
    }

    pub(crate) fn remove_grant(&mut self, key: GrantKey) -> Grant {
        self.index_grant(key, false);
        let grant = self.grants.remove(key).expect("the grant was just indexed");
        self.grant_keys.remove(key);
        let listed = &mut self.agents[grant.agent].grants;
        listed.swap_remove(grant.place as usize);
        if let Some(&moved) = listed.get(grant.place as usize) {
            self.grants[moved].place = grant.place;
        }
        self.count_labels(&grant.tags, grant.agent, grant.count(-1));
        if let Some(gang) = grant.tags.gang
            && self.gangs.get_mut(&gang).is_some_and(|tasks| tasks.remove(&key) && tasks.is_empty())
        {
            self.gangs.remove(&gang);
        }
        self.members[grant.member].grants -= 1;
        self.drop_member_if_idle(grant.member);
        grant
    }

    /// A task that is leaving gives up its place in a guarantee.
    pub(crate) fn mark_leaving(&mut self, key: GrantKey) {
        self.index_grant(key, false);
        (self.grants[key].stage, self.grants[key].guarantee) = (Stage::Leaving, None);
        self.index_grant(key, true);
    }

    pub(crate) fn charge(&mut self, key: GrantKey, guarantee: Option<GuaranteeKey>) {
        self.index_grant(key, false);
        self.grants[key].guarantee = guarantee;
        self.index_grant(key, true);
    }

    pub(crate) fn set_amounts(&mut self, key: GrantKey, amounts: Arc<Amounts>) {
        self.index_grant(key, false);
        self.grants[key].amounts = amounts;
        self.index_grant(key, true);
    }

    /// Moves a grant that is not guaranteed to another stage, to be moved back to the one returned.
    pub(crate) fn restage(&mut self, key: GrantKey, stage: Stage) -> Stage {
        self.index_grant(key, false);
        let old = std::mem::replace(&mut self.grants[key].stage, stage);
        self.index_grant(key, true);
        old
    }

    /// Adds a slot.
    pub(crate) fn grow_offer(&mut self, key: GrantKey, more: &Amounts, gpus: Vec<Portion>) {
        let offer = &mut self.grants[key];
        *Arc::make_mut(&mut offer.amounts) += more;
        self.agents[offer.agent].gpus.post(Stage::Offer, &gpus, true);
        offer.gpus.extend(gpus);
        offer.slots += 1;
        let (tags, agent) = (offer.tags.clone(), offer.agent);
        self.count_labels(&tags, agent, Count { all: 1, tasks: 0 });
        self.post(key, more, true);
    }

    fn index_grant(&mut self, key: GrantKey, present: bool) {
        self.line_grant_up(key, present);
        let grant = &self.grants[key];
        let member = &self.members[grant.member];
        if grant.stage >= Stage::Running {
            let tasks = &mut self.roles[member.role].tasks;
            *tasks = if present { *tasks + 1 } else { *tasks - 1 };
        }
        let agent = &mut self.agents[grant.agent];
        agent.gpus.post(grant.stage, &grant.gpus, present);
        agent.released |= !present;
        if grant.stage == Stage::Leaving || grant.is_borrowed() {
            agent.yielding = if present { agent.yielding + 1 } else { agent.yielding - 1 };
        }
        let amounts = *grant.amounts;
        self.post(key, &amounts, present);
    }

    /// Adds `amounts` to every sum that a grant is part of, or takes them off.
    fn post(&mut self, key: GrantKey, amounts: &Amounts, add: bool) {
        let &Grant { stage, agent, member, demand, guarantee, .. } = &self.grants[key];
        let kinds = amounts.kinds();
        let enter = |sum: &mut Amounts| if add { *sum += amounts } else { *sum -= amounts };
        let own_role = self.members[member].role;
        for books in [
            &mut self.books,
            &mut self.agents[agent].books,
            &mut self.members[member].books,
            &mut self.roles[own_role].books,
        ] {
            books.post(stage, kinds, amounts, add);
        }
        if stage != Stage::Leaving && self.grants[key].is_borrowed() {
            enter(&mut self.agents[agent].borrowers);
        }
        if stage < Stage::Running {
            self.siblings.note_change(self.demands[demand].lead);
        }
        let mut next = Some(own_role);
        while let Some(key) = next {
            let role = &mut self.roles[key];
            role.family.post(stage, kinds, amounts, add);
            role.limit
                .iter()
                .filter(|_| !add)
                .for_each(|limit| limit.note_release(key, &mut self.limits));
            next = role.parent;
        }
        if let Some(guarantee) = guarantee {
            enter(&mut self.guarantees[guarantee].used);
            enter(&mut self.roles[own_role].guaranteed);
            self.guarantees.loosened.extend((!add).then_some(guarantee));
            self.nesting.stale = true;
        }
        self.agents.touch(agent);
        self.reorder_later(member);
        self.claims.note_change();
    }
}
