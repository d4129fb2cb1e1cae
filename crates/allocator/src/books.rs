//! Grants, and the sums of them by agent, role and framework.
//!
//! Every change to who has what goes through the four functions here that take a grant, so the
//! sums and the indexes cannot drift apart.

use std::cmp::Reverse;
use std::ops::Index;
use std::sync::Arc;

use offerd_model::Time;
use offerd_resources::Resources;

use crate::amounts::Amounts;
use crate::{AgentKey, Allocator, DemandKey, GrantKey, MemberKey};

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
    pub(crate) since: Time,
    pub(crate) priority: i32,
    /// For an offer: the launches of a counted demand that it stands for.
    pub(crate) slots: u64,
    /// For an offer: whether room was made for it.
    pub(crate) from_hold: bool,
    /// Its place in its agent's list of grants.
    place: usize,
}

/// The order in which one framework's grants are taken back: holds and offers, then the lowest
/// priority, then the newest.
pub(crate) type VictimOrder = (Stage, i32, Reverse<Time>, Reverse<GrantKey>);

impl Grant {
    pub(crate) fn new(
        stage: Stage,
        agent: AgentKey,
        member: MemberKey,
        demand: DemandKey,
        amounts: Arc<Amounts>,
        since: Time,
    ) -> Self {
        Self {
            stage,
            agent,
            member,
            demand,
            amounts,
            since,
            priority: 0,
            slots: 0,
            from_hold: false,
            place: 0,
        }
    }

    pub(crate) fn victim_order(&self, key: GrantKey) -> VictimOrder {
        (self.stage, self.priority, Reverse(self.since), Reverse(key))
    }
}

/// A sum of grants for each stage.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Books([Amounts; 4]);

impl Books {
    /// What counts toward a share.
    pub(crate) fn held(&self) -> Amounts {
        self[Stage::Hold] + &self[Stage::Offer] + &self[Stage::Running]
    }

    /// What takes up room on an agent now.
    pub(crate) fn occupied(&self) -> Amounts {
        self[Stage::Offer] + &self[Stage::Running] + &self[Stage::Leaving]
    }

    pub(crate) fn add(&mut self, stage: Stage, amounts: &Amounts) {
        self.0[stage as usize] += amounts;
    }

    fn remove(&mut self, stage: Stage, amounts: &Amounts) {
        self.0[stage as usize] -= amounts;
    }
}

impl Index<Stage> for Books {
    type Output = Amounts;

    fn index(&self, stage: Stage) -> &Amounts {
        &self.0[stage as usize]
    }
}

/// What an agent, role, framework or cluster has in the books.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Holdings {
    /// Held by tasks, those that are stopping included.
    pub allocated: Resources,
    /// On offer, or in holds.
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
            allocated += &(books[Stage::Running] + &books[Stage::Leaving]);
            offered += &(books[Stage::Offer] + &books[Stage::Hold]);
        }
        Holdings {
            allocated: self.kinds.resources(&allocated),
            offered: self.kinds.resources(&offered),
        }
    }

    pub(crate) fn add_grant(&mut self, mut grant: Grant) -> GrantKey {
        let agent = &mut self.agents[grant.agent];
        grant.place = agent.grants.len();
        self.members[grant.member].grants += 1;
        let key = self.grants.insert(grant);
        agent.grants.push(key);
        self.index_grant(key, true);
        key
    }

    pub(crate) fn remove_grant(&mut self, key: GrantKey) -> Grant {
        self.index_grant(key, false);
        let grant = self.grants.remove(key).expect("the grant was just indexed");
        let listed = &mut self.agents[grant.agent].grants;
        listed.swap_remove(grant.place);
        if let Some(&moved) = listed.get(grant.place) {
            self.grants[moved].place = grant.place;
        }
        self.members[grant.member].grants -= 1;
        self.drop_member_if_idle(grant.member);
        grant
    }

    pub(crate) fn restage_grant(&mut self, key: GrantKey, stage: Stage) {
        self.index_grant(key, false);
        self.grants[key].stage = stage;
        self.index_grant(key, true);
    }

    pub(crate) fn grow_grant(&mut self, key: GrantKey, more: &Amounts) {
        *Arc::make_mut(&mut self.grants[key].amounts) += more;
        self.post(key, |books, stage| books.add(stage, more));
    }

    fn index_grant(&mut self, key: GrantKey, present: bool) {
        let grant = &self.grants[key];
        let member = &mut self.members[grant.member];
        if grant.stage != Stage::Leaving {
            let order = grant.victim_order(key);
            if present {
                member.victims.insert(order)
            } else {
                member.victims.remove(&order)
            };
        }
        if grant.stage >= Stage::Running {
            let tasks = &mut self.roles[member.role].tasks;
            *tasks = if present { *tasks + 1 } else { *tasks - 1 };
        }
        let amounts = *grant.amounts;
        let post = if present { Books::add } else { Books::remove };
        self.post(key, |books, stage| post(books, stage, &amounts));
    }

    fn post(&mut self, key: GrantKey, entry: impl Fn(&mut Books, Stage)) {
        let &Grant { stage, agent, member, .. } = &self.grants[key];
        let role = self.members[member].role;
        entry(&mut self.books, stage);
        entry(&mut self.agents[agent].books, stage);
        entry(&mut self.members[member].books, stage);
        entry(&mut self.roles[role].books, stage);
        self.agents.touch(agent);
        self.reorder_later(member);
        self.claims.note_change();
    }
}
