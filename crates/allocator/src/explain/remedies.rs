//! The changes that would start a waiting demand's next task.
//!
//! Each is tried before it is named. The fair shares are worked out as if the change had been made, and the agents
//! are then put to the same checks that ruled them out. A gang's claim can be tried only by booking it, so a gang
//! gets just the remedies that need no claim by share.

use std::cell::Cell;
use std::collections::BTreeSet;

use offerd_model::{RoleName, Weight};
use offerd_resources::{Kind, Resources};

use super::roles::{dominant_resource, waiting_in};
use crate::books::Books;
use crate::fairness::{Supposed, WhatIfShares};
use crate::placement::gang_fit::{self, OtherTasks};
use crate::primitives::{AgentKey, Amounts, DemandKey, KindSet, Loan, RoleKey, ShapeKey, Stage};
use crate::quota::{guarantees, limits};
use crate::revocation::{Claimant, Obstacle, Waived, consider, plan_room, states_min_run};
use crate::state::{Absence, Node};

/// The tree nodes and grants that the search for one demand's remedies may look at. It takes some milliseconds.
const WORK: usize = 60_000;
/// How often the range of a weight or a limit is halved, which finds it to two digits.
const HALVINGS: usize = 8;
/// In thousandths. It is also the factor that takes any weight there.
const GREATEST_WEIGHT: f64 = 1e9;

/// A change that would start a demand's next task, or its next gang.
#[derive(Debug, Clone, PartialEq)]
pub enum Remedy {
    /// Putting all of these offline agents back in service.
    BringBack(Vec<(AgentKey, Absence)>),
    /// Setting all of these limits.
    Limits(Vec<(RoleName, Resources)>),
    /// Counting only the resource that it waits for toward shares.
    FairResources {
        /// That resource.
        only: Kind,
        /// The resource that decides its role's share today.
        deciding: Kind,
        /// That share.
        share: f64,
    },
    /// Setting all of these weights.
    Weights(Vec<(RoleName, Weight)>),
    /// Ending the `min-run` that these roles state.
    NoMinRun(Vec<RoleName>),
    /// Giving its role this guarantee. The policy may still refuse that as more than can be covered.
    Guarantee(Resources),
    /// Taking revocable resources too.
    TakeRevocable,
    /// Borrowing too.
    Borrow,
}

pub(super) struct Remedies<'a> {
    books: &'a Books,
    key: DemandKey,
    claimant: &'a Claimant<'a>,
    /// The shape that `claimant` seeks room for.
    shape: ShapeKey,
    shares: WhatIfShares<'a>,
    work_left: Cell<usize>,
}

impl<'a> Remedies<'a> {
    pub(super) fn new(
        key: DemandKey,
        claimant: &'a Claimant<'a>,
        shape: ShapeKey,
        shares: WhatIfShares<'a>,
    ) -> Self {
        Self { books: claimant.books, key, claimant, shape, shares, work_left: WORK.into() }
    }

    /// `lacking` is the resource that the roles which it may not take from hold.
    pub(super) fn find(mut self, lacking: Option<usize>) -> Vec<Remedy> {
        let mut found = self.agents_to_bring_back();
        if self.claimant.demand.borrows() {
            return found;
        }
        found.extend(self.limits());
        found.extend(lacking.and_then(|kind| self.fair_resources(kind)));
        found.extend(lacking.and_then(|_| self.weights()));
        found.extend(self.no_min_run());
        found.extend(self.guarantee());
        found.extend(self.take_revocable());
        found.extend(self.borrow());
        found
    }

    /// One remedy for each reason for which agents are offline. A gang may need several agents at once.
    fn agents_to_bring_back(&self) -> Vec<Remedy> {
        let (books, shape) = (self.books, self.claimant.shape);
        let claimant = self.claimant.waiving(Waived::Offline);
        let is_of_use = |&agent: &AgentKey| {
            books.agent(agent).absence != Absence::Removed && consider(&claimant, agent).is_ok()
        };
        let offline = books.agents().offline().iter().filter(is_of_use);
        if self.is_gang() {
            let free = |agent| {
                books.agent(agent).capacity.saturating_sub(&books.agent(agent).account.all())
            };
            let agents = self.claimant.fit.now.iter().chain(offline);
            let mut used = self.fit(agents.map(|agent| (agent, free(agent)))).unwrap_or_default();
            used.retain(|&agent| !books.agent(agent).online);
            used.dedup();
            let used: Vec<_> =
                used.into_iter().map(|agent| (agent, books.agent(agent).absence)).collect();
            return Vec::from_iter((!used.is_empty()).then_some(Remedy::BringBack(used)));
        }
        let (mut found, mut absences) = (Vec::new(), Vec::new());
        for agent in offline.filter(|&agent| shape.fits_in(&books.agent(agent).capacity)) {
            let absence = books.agent(agent).absence;
            if !absences.contains(&absence) && self.victims_on(&claimant, agent).is_some() {
                absences.push(absence);
                found.push(Remedy::BringBack(vec![(agent, absence)]));
            }
        }
        found
    }

    /// A limit that is shared with other waiting roles may have to rise by several tasks before one is this role's.
    fn limits(&mut self) -> Option<Remedy> {
        let (books, serving) = (self.books, self.books.serving(self.key));
        let over = limits::over(books, self.claimant.demand.role);
        let in_the_way: Vec<_> = over
            .filter(|(_, most, account)| !most.contains(&(account.held() + &serving)))
            .collect();
        let most_tasks = self.claimant.shape.count_in(&books.scale().total).max(1);
        in_the_way.first()?;
        let supposed = self.least(1.0, most_tasks as f64, |tasks| {
            let raised = in_the_way.iter().map(|&(role, most, account)| {
                let needed = account.held().saturating_add(&serving.times(tasks.ceil() as u64));
                (role, Amounts::from_fn(|kind| most[kind].max(needed[kind])))
            });
            Supposed { limits: raised.collect(), ..Supposed::default() }
        })?;
        let stated = |&(role, most): &(RoleKey, Amounts)| {
            let (name, old) = (books.role(role).name.clone(), &books.role(role).policy.limit);
            (name, self.restated(old, &most.only(books.kinds().known_amounts(old).1)))
        };
        Some(Remedy::Limits(supposed.limits.iter().map(stated).collect()))
    }

    fn fair_resources(&mut self, kind: usize) -> Option<Remedy> {
        let counted = KindSet::from_iter([kind]);
        let supposed = Supposed { counted: Some(counted), ..Supposed::default() };
        let (deciding, share) = dominant_resource(self.books, self.claimant.demand.role)?;
        let only = self.books.kinds().name(kind);
        (deciding != only && self.works(&supposed)).then_some(Remedy::FairResources {
            only,
            deciding,
            share,
        })
    }

    /// The lowest role on its way up the tree whose weight would do, or else all of them together.
    fn weights(&mut self) -> Option<Remedy> {
        let (books, role) = (self.books, self.claimant.demand.role);
        let step = books.shares().step(self.claimant.shape).filter(|_| !self.is_gang())?;
        let balance = books.shares().balance(Node::Own(role), step.kind);
        // A fair share grows no faster than a weight does.
        let first = ((balance.held + step.amount) / balance.fair.max(1.0)).max(1.0);
        let lineage: Vec<_> = books.roles().lineage(role).collect();
        let all = Some(&lineage[..]).filter(|all| all.len() > 1);
        let supposed = lineage.chunks(1).chain(all).find_map(|roles| {
            self.least(first.min(GREATEST_WEIGHT), GREATEST_WEIGHT, |factor| {
                let raise =
                    |&role: &RoleKey| (role, raised(books.role(role).policy.weight, factor));
                Supposed { weights: roles.iter().map(raise).collect(), ..Supposed::default() }
            })
        })?;
        let named =
            supposed.weights.iter().map(|&(role, weight)| (books.role(role).name.clone(), weight));
        Some(Remedy::Weights(named.collect()))
    }

    fn no_min_run(&self) -> Option<Remedy> {
        let (books, claimant) = (self.books, self.claimant.waiving(Waived::MinRun));
        let is_in_the_way = |&agent: &AgentKey| {
            self.spend_on(agent)
                && matches!(plan_room(self.claimant, agent), Err(Obstacle::MinRun(..)))
        };
        let any_stated = books.roles().iter().any(|(_, role)| role.policy.min_run.is_some());
        let agents = self.claimant.fit.allowed.iter().take_while(|_| any_stated && !self.is_gang());
        let victims =
            agents.filter(is_in_the_way).find_map(|agent| self.victims_on(&claimant, agent))?;
        let roles = victims.into_iter().filter_map(|role| states_min_run(books, role));
        let names: BTreeSet<_> = roles.map(|(role, _)| books.role(role).name.clone()).collect();
        Some(Remedy::NoMinRun(names.into_iter().collect()))
    }

    /// The running tasks of the role would be promoted into a larger guarantee first, or only the demand's own
    /// if it takes nothing else. So the guarantee must cover those too, and they make no room.
    fn guarantee(&self) -> Option<Remedy> {
        let (books, demand, shape) = (self.books, self.claimant.demand, self.claimant.shape);
        if !demand.takes_guarantee() || guarantees::any_usable(books, self.key) {
            return None;
        }
        let is_promoted =
            |role| demand.takes_revocable() && books.roles().is_within(role, demand.role);
        let room = |agent| {
            let staying = books.grants_on(agent).filter(|grant| {
                grant.stage != Stage::Stopping
                    && (grant.guarantee.is_some()
                        || grant.demand == self.key
                        || is_promoted(books.role_of(grant))
                        || shape.constraints.must_be_near(&grant.tags))
            });
            let capacity = books.agent(agent).capacity;
            (agent, staying.fold(capacity, |room, grant| room.saturating_sub(&grant.amounts)))
        };
        self.fit(self.open_agents().take_while(|&agent| self.spend_on(agent)).map(room))?;

        let own_promoted = if demand.takes_revocable() { 0 } else { demand.tasks };
        let mut needed = books.serving(self.key) + &shape.amounts.times(own_promoted);
        for role in books.roles().subtree(demand.role).into_iter().map(|key| books.role(key)) {
            let is_promoted = demand.takes_revocable() && !role.is_borrower();
            needed += &if is_promoted { role.account.held() } else { role.guaranteed };
        }
        for (_, other) in books.guarantees().iter().filter(|(_, other)| other.reserved_on.is_none())
        {
            if other.role != demand.role && books.roles().is_within(other.role, demand.role) {
                needed += &other.unused();
            }
        }
        let old = &books.role(demand.role).policy.guarantee;
        Some(Remedy::Guarantee(self.restated(old, &needed.only(shape.kinds))))
    }

    fn take_revocable(&mut self) -> Option<Remedy> {
        let supposed = Supposed { revocable: Some(self.key), ..Supposed::default() };
        (!self.claimant.demand.takes_revocable() && self.works(&supposed))
            .then_some(Remedy::TakeRevocable)
    }

    fn borrow(&self) -> Option<Remedy> {
        let (books, demand) = (self.books, self.claimant.demand);
        if books.demands().variants(self.key).count() > 1
            || !demand.takes_revocable()
            || self.is_gang()
        {
            return None;
        }
        let loans =
            [Loan::Cpus, Loan::CpusAndMem].map(|loan| loan.book(*self.claimant.shape.amounts));
        let lends = |agent| loans.iter().any(|task| books.agent(agent).free().contains(task));
        (self.claimant.over_limits.is_empty() && self.open_agents().any(lends))
            .then_some(Remedy::Borrow)
    }

    /// The least of the changes from `first` to `most` that works.
    fn least(
        &mut self,
        first: f64,
        most: f64,
        change: impl Fn(f64) -> Supposed,
    ) -> Option<Supposed> {
        if !self.works(&change(most)) {
            return None;
        }
        let (mut low, mut high) = (first, first);
        while !self.works(&change(high)) {
            if high >= most || self.work_left.get() == 0 {
                return None;
            }
            (low, high) = (high, (high * 2.0).min(most));
        }
        for _ in 0..HALVINGS {
            let middle = low.midpoint(high);
            let tried = change(middle);
            if tried == change(high) || (tried != change(low) && self.works(&tried)) {
                high = middle;
            } else {
                low = middle;
            }
        }
        Some(change(high))
    }

    /// Whether the demand would get room. It is false once the work has run out.
    fn works(&mut self, supposed: &Supposed) -> bool {
        let (books, role) = (self.books, self.claimant.demand.role);
        if !self.spend(self.shares.work()) {
            return false;
        }
        let fair = self.shares.if_changed(supposed);
        let shares =
            books.shares().supposing(&fair, supposed.counted.unwrap_or(books.scale().counted));
        let mut claimant = self.claimant.with_shares(shares);
        claimant.by_share |= supposed.revocable.is_some();
        if let Some(&(top, _)) = supposed.limits.last() {
            claimant.over_limits.clear();
            let is_alone = waiting_in(books, top).all(|other| books.demand(other).role == role);
            if !is_alone && !claimant.has_precedence() {
                return false;
            }
        }
        let roomy = claimant.fit.now.iter();
        if self.is_gang() {
            let roomy = roomy.filter(|&agent| consider(&claimant, agent).is_ok());
            let is_limited =
                supposed.limits.is_empty() && limits::in_the_way(books, self.key).is_some();
            let size = claimant.demand.size();
            return !is_limited && gang_fit::in_free_room(books, self.shape, size, roomy).is_ok();
        }
        let could_take = claimant.has_precedence();
        let full = claimant.fit.allowed.iter().take_while(|_| could_take);
        let mut agents = roomy.chain(full).take_while(|_| self.work_left.get() > 0);
        agents.any(|agent| self.victims_on(&claimant, agent).is_some())
    }

    /// The roles that would lose a grant, if room on an agent would go to the claimant.
    fn victims_on(&self, claimant: &Claimant<'_>, agent: AgentKey) -> Option<Vec<RoleKey>> {
        let plan = self.spend_on(agent).then(|| plan_room(claimant, agent).ok())??;
        if !plan.victims().is_empty() && !claimant.has_precedence() {
            return None;
        }
        Some(
            plan.victims()
                .iter()
                .map(|victim| self.books.role_of(self.books.grant(victim.grant)))
                .collect(),
        )
    }

    /// An agent for each task that the demand is served at a time, if they fit in `rooms` and under its limits.
    fn fit(&self, rooms: impl Iterator<Item = (AgentKey, Amounts)>) -> Option<Vec<AgentKey>> {
        let Claimant { books, shape, demand, .. } = *self.claimant;
        let slots = rooms.map(|(agent, room)| (agent, shape.slots_in_whole_devices(&room)));
        limits::in_the_way(books, self.key).is_none().then_some(())?;
        gang_fit::fit(books, self.shape, demand.size(), slots, OtherTasks::Counted).ok()
    }

    /// The agents that nothing rules out but what is on them, and the demand's class.
    fn open_agents(&self) -> impl Iterator<Item = AgentKey> {
        let is_open = |&agent: &AgentKey| {
            matches!(consider(self.claimant, agent), Ok(_) | Err(Obstacle::NoGuarantee))
        };
        self.claimant.fit.allowed.iter().filter(is_open)
    }

    /// What a policy states, raised to at least `needed`.
    fn restated(&self, old: &Resources, needed: &Amounts) -> Resources {
        let mut stated = old.clone();
        for (kind, amount) in self.books.kinds().resources(needed).iter() {
            stated = stated.with(kind.clone(), amount.max(old.get(kind)));
        }
        stated
    }

    fn is_gang(&self) -> bool {
        self.claimant.demand.gang.is_some()
    }

    fn spend_on(&self, agent: AgentKey) -> bool {
        self.spend(1 + self.books.agent(agent).grants.len())
    }

    /// Returns whether there was that much work left.
    fn spend(&self, work: usize) -> bool {
        self.work_left.replace(self.work_left.get().saturating_sub(work)) >= work
    }
}

/// A weight times a factor, rounded up to two significant digits.
fn raised(weight: Weight, factor: f64) -> Weight {
    let exact =
        (weight.thousandths() as f64 * factor * (1.0 - 1e-9)).min(GREATEST_WEIGHT).ceil() as u64;
    let step = 10_u64.pow(exact.ilog10().saturating_sub(1));
    Weight::from_thousandths(exact.next_multiple_of(step)).expect("it is within the range")
}
