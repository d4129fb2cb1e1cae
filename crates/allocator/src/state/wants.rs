//! Changes to frameworks and their demands: what is wanted, and where a demand stands in line.

use std::collections::BTreeSet;

use offerd_model::{Classes, Constraint, FrameworkId, RoleName};

use super::constraints::CompiledConstraints;
use super::demands::Tier;
use super::members::Stake;
use super::{Change, Demand, State, Status, Tags};
use crate::primitives::{
    AgentKey, DemandKey, FrameworkKey, GrantKey, LabelKey, Loan, MemberKey, SortedSet,
};

impl State {
    pub(crate) fn add_framework(&mut self) -> FrameworkKey {
        let key = self.members.add_framework();
        self.record(Change::FrameworkAdded(key));
        key
    }

    pub(crate) fn set_job(&mut self, key: FrameworkKey, person: &str, id: FrameworkId) {
        self.members.set_job(key, person, id);
    }

    pub(crate) fn remove_framework(&mut self, key: FrameworkKey) {
        self.members.remove_framework(key);
        self.record(Change::FrameworkRemoved(key));
    }

    /// Adds one variant of a demand. With no `primary`, it is the primary itself.
    pub(crate) fn add_demand(
        &mut self,
        framework: FrameworkKey,
        stated: &offerd_model::Demand,
        loan: Loan,
        primary: Option<DemandKey>,
        wanted: Option<u64>,
    ) -> DemandKey {
        let member = self.member_for(framework, &stated.role.clone().unwrap_or_default(), loan);
        let key = self.insert_demand((member, framework), stated, loan, &[]);
        self.demands[key].primary = primary.unwrap_or(key);
        self.record(Change::DemandAdded(key));
        self.set_wanted(key, wanted);
        key
    }

    /// Adds the resumption of a paused task, which can be served only on `pins`.
    pub(super) fn add_pinned_demand(
        &mut self,
        task: GrantKey,
        stated: &offerd_model::Demand,
        pins: &[(AgentKey, u64)],
    ) {
        let owner = (self.grants[task].member, self.grants[task].framework);
        let key = self.insert_demand(owner, stated, Loan::None, pins);
        self.demands[key].resumes = Some(task);
        self.record(Change::DemandAdded(key));
        self.set_wanted(key, stated.count);
    }

    fn insert_demand(
        &mut self,
        (member, framework): (MemberKey, FrameworkKey),
        stated: &offerd_model::Demand,
        loan: Loan,
        pins: &[(AgentKey, u64)],
    ) -> DemandKey {
        let tags = self.labels.tags(framework, &stated.id, &stated.placement.labels, None);
        let mut labels = tags.labels.clone();
        let tiers = self.build_tiers(stated, loan, pins, &tags, &mut labels);
        let job_order = self.members.job_in(member, framework).map(|job| job.order);
        let key = self.demands.insert(|key| Demand {
            primary: key,
            loan,
            framework,
            role: self.members[member].role,
            member,
            shape: tiers[0].shape,
            tiers,
            tier: 0,
            tags,
            labels,
            gang: stated.placement.gang.map(u64::from),
            classes: if loan == Loan::None { stated.classes } else { Classes::REVOCABLE },
            job_order,
            priority: job_order.map_or(0, |_| stated.priority),
            timeout: stated.timeout,
            preemption: stated.preemption,
            last_runs: Default::default(),
            resumes: None,
            wanted: Some(0),
            tasks: 0,
            offered: 0,
            offers: SortedSet::default(),
            holds: SortedSet::default(),
            status: Status::Idle,
            waiting_since: self.now,
            turns_over: self.members[member].turns_over,
            turn: 0,
            entitled: None,
        });
        self.members.add_stake(member, framework, Stake::Demand(key));
        key
    }

    /// Makes the variants of a demand share one count.
    pub(crate) fn join_variants(&mut self, keys: Vec<DemandKey>, wanted: Option<u64>) {
        self.demands.join(keys, wanted);
    }

    /// Makes the variants of a demand independent, so that they can be removed one by one.
    pub(crate) fn split_variants(&mut self, primary: DemandKey) -> Vec<DemandKey> {
        self.demands.split(primary)
    }

    /// Removes a demand that is idle and has no offers or holds. Its tasks stay.
    pub(crate) fn remove_demand(&mut self, key: DemandKey) {
        let Demand { member, framework, tiers, labels, .. } = self.demands.remove(key);
        self.record(Change::DemandRemoved(key));
        for tier in tiers {
            self.shapes.release(tier.shape, &mut self.labels, &mut self.changes);
        }
        for label in labels {
            self.labels.release(label);
        }
        let Self { members, roles, changes, .. } = self;
        members.remove_stake(member, framework, Stake::Demand(key), roles, changes);
    }

    /// Sets the count that the variants of a demand share, if it has several.
    pub(crate) fn set_shared_count(&mut self, primary: DemandKey, wanted: Option<u64>) {
        if let Some(shared) = self.demands.shared_count(primary) {
            *shared = wanted;
        }
    }

    /// Sets one variant's count because its framework has stated the demand again.
    pub(crate) fn restate(&mut self, key: DemandKey, wanted: Option<u64>) {
        self.record(Change::DemandRestated(key));
        self.wake(key);
        self.set_wanted(key, wanted);
    }

    pub(crate) fn set_wanted(&mut self, key: DemandKey, wanted: Option<u64>) {
        self.replace_wanted(key, wanted);
        self.record(Change::WantedSet(key));
    }

    pub(crate) fn count_launch(&mut self, key: DemandKey) {
        let one_less = |wanted: Option<u64>| wanted.map(|wanted| wanted.saturating_sub(1));
        if let Some(shared) = self.demands.shared_count(key) {
            *shared = one_less(*shared);
        }
        self.replace_wanted(key, one_less(self.demands[key].wanted));
        self.record(Change::Launched(key));
    }

    pub(crate) fn begin_waiting(&mut self, key: DemandKey, tier: usize) {
        self.demands[key].waiting_since = self.now;
        self.join_line(key, tier);
        self.record(Change::WaitBegan(key));
    }

    pub(crate) fn end_waiting(&mut self, key: DemandKey) {
        self.end_gathering(key);
        self.leave_line(key);
        self.record(Change::WaitEnded(key));
    }

    /// Takes a job out of the queue, since another is now ahead of it in its line.
    pub(crate) fn step_back(&mut self, key: DemandKey) {
        self.set_status(key, Status::Behind);
        self.disentitle(key);
    }

    pub(crate) fn step_forward(&mut self, key: DemandKey) {
        self.set_status(key, self.demands[key].first_status());
        self.record(Change::SteppedForward(key));
    }

    /// Moves a waiting demand to a tier with fewer preferences.
    pub(crate) fn relax(&mut self, key: DemandKey, tier: usize) {
        self.leave_line(key);
        self.join_line(key, tier);
    }

    pub(crate) fn set_status(&mut self, key: DemandKey, to: Status) {
        let demand = &mut self.demands[key];
        let from = std::mem::replace(&mut demand.status, to);
        let (role, shape) = (demand.role, demand.shape);
        self.record(Change::StatusChanged { demand: key, role, shape, from, to });
    }

    /// Has the next round look again at a demand that was blocked.
    pub(crate) fn wake(&mut self, key: DemandKey) {
        let demand = &self.demands[key];
        if matches!(demand.status, Status::Parked | Status::Limited) {
            self.set_status(key, Status::Queued);
        } else if demand.entitled.is_some() {
            self.record(Change::EntitledUnblocked(demand.shape));
        }
    }

    pub(crate) fn entitle(&mut self, key: DemandKey) {
        let demand = &mut self.demands[key];
        let (shape, turn) = (demand.shape, *demand.entitled.get_or_insert(demand.turn));
        self.record(Change::Entitled { demand: key, shape, turn });
    }

    pub(crate) fn disentitle(&mut self, key: DemandKey) {
        let demand = &mut self.demands[key];
        if let Some(turn) = demand.entitled.take() {
            self.changes.push(Change::Disentitled { demand: key, shape: demand.shape, turn });
        }
    }

    /// Sends a demand that has just been served, its framework and its role behind their equals.
    pub(crate) fn take_turn(&mut self, key: DemandKey, free_room_on: Option<AgentKey>) {
        self.turn += 1;
        let demand = &mut self.demands[key];
        demand.turn = self.turn;
        self.members[demand.member].turn = self.turn;
        self.roles[demand.role].turn = self.turn;
        self.changes.push(Change::TurnTaken { demand: key, member: demand.member, free_room_on });
    }

    /// Finds or adds a member. The caller must give it a demand or a grant.
    pub(super) fn member_for(
        &mut self,
        framework: FrameworkKey,
        role: &RoleName,
        loan: Loan,
    ) -> MemberKey {
        let mut role = self.roles.find_or_add(role, &mut self.changes);
        if loan != Loan::None {
            role = self.roles.borrower_of(role, &mut self.changes);
        }
        self.members.find_or_add(framework, role, &mut self.roles, &mut self.changes)
    }

    fn replace_wanted(&mut self, key: DemandKey, wanted: Option<u64>) {
        let demand = &mut self.demands[key];
        let was_wanted = std::mem::replace(&mut demand.wanted, wanted) != Some(0);
        let is_wanted = wanted != Some(0);
        if was_wanted != is_wanted {
            let shapes = demand.tiers.iter().map(|tier| tier.shape);
            self.changes.extend(shapes.map(|shape| Change::ShapeWanted { shape, is_wanted }));
        }
    }

    fn join_line(&mut self, key: DemandKey, tier: usize) {
        let demand = &mut self.demands[key];
        (demand.tier, demand.shape) = (tier, demand.tiers[tier].shape);
        let status = demand.first_status();
        self.set_status(key, status);
        self.record(Change::TierChosen(key));
    }

    fn leave_line(&mut self, key: DemandKey) {
        self.set_status(key, Status::Idle);
        self.disentitle(key);
    }

    /// Acquires the shape of each tier, and adds the labels that their constraints name to `acquired`.
    fn build_tiers(
        &mut self,
        stated: &offerd_model::Demand,
        loan: Loan,
        pins: &[(AgentKey, u64)],
        tags: &Tags,
        acquired: &mut Vec<LabelKey>,
    ) -> Vec<Tier> {
        let placement = &stated.placement;
        let waits: BTreeSet<_> =
            placement.constraints.iter().filter_map(Constraint::wait).collect();
        let mut tiers = Vec::new();
        for wait in waits.into_iter().map(Some).chain([None]) {
            let holds = |constraint: &&Constraint| {
                constraint.wait().is_none_or(|own| wait.is_some_and(|wait| own >= wait))
            };
            let rules = placement.constraints.iter().filter(holds).map(Constraint::rule);
            let mut constraints =
                CompiledConstraints::new(rules, placement, loan, tags, &mut self.labels, acquired);
            constraints.pins = pins.to_vec();
            let (shape, is_new) = self.shapes.acquire(&stated.shape, constraints, &self.kinds);
            if is_new {
                self.labels.watch(
                    shape,
                    &self.shapes[shape].constraints,
                    &self.domains,
                    &self.grants,
                );
                self.record(Change::ShapeAdded(shape));
            }
            tiers.push(Tier { shape, wait });
        }
        tiers
    }
}
