//! What the caller tells the allocator: of policy, agents, demands, answers and tasks.

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_model::{
    AgentName, AttributeName, Demand, FrameworkId, RescindReason, RoleName, RolePolicy, Settings,
    TaskId, TaskRecord, Time,
};
use offerd_resources::Resources;

use super::{Allocator, Copying, Policies};
use crate::baseline::Baseline;
use crate::books::{Action, BooksCopy};
use crate::explain::{self, Standing};
use crate::offers::answers::{self, BadAnswer, NewTask};
use crate::offers::resize::{self, BadResize};
use crate::primitives::{AgentKey, DemandKey, FrameworkKey, GrantKey, Stage};
use crate::quota::borrowing;
use crate::state::{Absence, CapacityError, Change, Losses, State, TaskTerms};

/// Policy.
impl Allocator {
    /// Replaces the settings. A new `offer-timeout` also applies to the offers that are open.
    pub fn configure(&mut self, settings: Settings) {
        self.edit(|state| state.configure(settings));
    }

    /// Puts a simpler policy in place of offerd's, for a simulation.
    pub fn set_baseline(&mut self, baseline: Baseline) {
        self.edit(|state| state.set_baseline(baseline));
    }

    /// Sets a role's policy, or with `None` puts it back to the default.
    pub fn set_role(&mut self, name: &RoleName, policy: Option<RolePolicy>) {
        self.edit(|state| state.set_role(name, policy));
        while let Some(action) = self.policies.quota.next_retirement(&self.books) {
            self.apply(action);
        }
    }
}

/// The past.
impl Allocator {
    /// Replaces the past use of all roles. Each is a share from 0 to 1 that includes the role's children, and
    /// lowers the role's weight.
    pub fn set_past_use(&mut self, past_use: BTreeMap<RoleName, f64>) {
        self.policies.fairness.set_past_use(past_use);
    }

    /// The roles whose figures, or whose reason for waiting, have changed since the last call. A role that has
    /// gone comes with zeros. Call it right after [`Allocator::allocate`].
    pub fn take_standings(&mut self) -> Vec<Standing> {
        let (changed, books) = (self.books.take_changed_roles(), &self.books);
        let Policies { offers, revocation, .. } = &self.policies;
        let wait_of = |demand| explain::wait_of(books, offers, revocation, demand);
        self.standings.take(books, changed, revocation.reviews(), wait_of)
    }
}

/// Recovery after a master's start, when tasks may be running that are not in the books.
impl Allocator {
    /// Holds back revocation, and the offers that could break a promise, until `end` at the latest. It must come
    /// before any demand.
    pub fn begin_recovery(&mut self, end: Time) {
        self.policies.offers.recovery_mut().begin(end);
    }

    /// Says that enough tasks are in the books to revoke by.
    pub fn trust_view(&mut self) {
        let plan = self.policies.offers.recovery_mut().trust_view();
        self.apply_all(plan);
    }

    /// Says that no more tasks are expected.
    pub fn end_recovery(&mut self) {
        let plan = self.policies.offers.recovery_mut().end();
        self.apply_all(plan);
    }

    /// Books a task that an offline agent turns out to have, whether or not there is room for it.
    pub fn adopt_task(
        &mut self,
        agent: AgentKey,
        framework: FrameworkKey,
        task: &TaskRecord,
        losses: Losses,
    ) -> Result<GrantKey, CapacityError> {
        let amounts =
            self.edit(|state| state.admit(&task.allocated, state.account().occupied()))?;
        Ok(self.edit(|state| state.adopt_task(agent, framework, task, amounts, losses)))
    }
}

/// Agents.
impl Allocator {
    /// Adds an agent, which is offline.
    pub fn add_agent(
        &mut self,
        name: &AgentName,
        capacity: &Resources,
    ) -> Result<AgentKey, CapacityError> {
        let capacity = self.edit(|state| state.admit(capacity, state.scale().total))?;
        Ok(self.edit(|state| state.add_agent(name, capacity)))
    }

    /// Changes what an offline agent has. Its tasks stay, even if they now take more than that.
    pub fn set_capacity(
        &mut self,
        key: AgentKey,
        capacity: &Resources,
    ) -> Result<(), CapacityError> {
        let others = self.books.scale().total - &self.books.agent(key).capacity;
        let capacity = self.edit(|state| state.admit(capacity, others))?;
        self.edit(|state| state.set_capacity(key, capacity));
        Ok(())
    }

    /// Sets what constraints can test of an offline agent.
    pub fn describe_agent(&mut self, key: AgentKey, facts: BTreeMap<AttributeName, String>) {
        self.edit(|state| state.describe_agent(key, facts));
    }

    /// An offline agent counts toward the totals, but nothing on it is offered or revoked.
    pub fn set_online(&mut self, key: AgentKey, online: bool) {
        self.edit(|state| state.set_online(key, online));
        if online {
            return;
        }
        while let Some(&hold) = self.books.agent(key).holds.last() {
            self.apply(Action::EndHold(hold));
        }
        if let Some(demand) = self.books.agent(key).gathers_for() {
            self.apply(Action::EndGathering(demand));
        }
        let grants = self.books.agent(key).grants.iter().copied();
        let offers = grants.filter(|&grant| self.books.grant(grant).stage == Stage::Offer);
        self.apply_all(
            offers.map(|offer| Action::Rescind(offer, RescindReason::AgentGone)).collect(),
        );
        self.set_lendable(key, &Resources::default());
    }

    /// Says why an agent is offline, whenever it is.
    pub fn set_absence(&mut self, key: AgentKey, absence: Absence) {
        self.edit(|state| state.set_absence(key, absence));
    }

    /// Until `at`, an agent takes only tasks that will end by then. The caller drains it when that time comes.
    pub fn plan_drain(&mut self, key: AgentKey, at: Option<Time>) {
        self.edit(|state| state.plan_drain(key, at));
    }

    /// Says which images an agent has, by numbers of the caller's choosing.
    pub fn set_images(&mut self, key: AgentKey, images: Vec<u64>) {
        self.policies.placement.images_mut().set_of_agent(key, images);
    }

    /// Sets the most that borrowers may hold on an agent. An offline agent lends nothing.
    pub fn set_lendable(&mut self, key: AgentKey, lendable: &Resources) {
        if self.edit(|state| state.set_lendable(key, lendable)) {
            while let Some(action) = borrowing::next_overlent(&self.books, key) {
                self.apply(action);
            }
        }
    }
}

/// Frameworks and demands.
impl Allocator {
    /// Adds a framework, with no demand.
    pub fn add_framework(&mut self) -> FrameworkKey {
        self.edit(State::add_framework)
    }

    /// Makes a framework one of a person's jobs, for the demands and tasks that it has from now on. A person's jobs
    /// wait in the order of their ids. It does nothing if the framework is a job already.
    pub fn set_job(&mut self, key: FrameworkKey, person: &str, id: FrameworkId) {
        self.edit(|state| state.set_job(key, person, id));
    }

    /// Removes a framework that has no demand or task left.
    pub fn remove_framework(&mut self, key: FrameworkKey) {
        self.edit(|state| state.remove_framework(key));
    }

    /// Adds a demand for `wanted` more launches, in place of the count that is stated.
    pub fn add_demand(
        &mut self,
        framework: FrameworkKey,
        stated: &Demand,
        wanted: Option<u64>,
        now: Time,
    ) -> DemandKey {
        self.set_now(now);
        let mut variants = Vec::new();
        for loan in borrowing::loans(stated) {
            let primary = variants.first().copied();
            variants.push(
                self.edit(|state| state.add_demand(framework, stated, loan, primary, wanted)),
            );
        }
        let primary = variants[0];
        self.edit(|state| state.join_variants(variants, wanted));
        primary
    }

    /// Changes how many more launches a counted demand wants, and clears a demand's filters.
    pub fn restate_demand(&mut self, key: DemandKey, wanted: Option<u64>, now: Time) {
        let (demands, demand) = (self.books.demands(), self.books.demand(key));
        assert_eq!(demand.wanted.is_some(), wanted.is_some(), "that is another demand");
        let (framework, variants): (_, Vec<_>) =
            (demand.framework, demands.variants(key).collect());
        let had_holds = variants.iter().any(|&variant| !demands[variant].holds.is_empty());
        self.set_now(now);
        self.books.edit(|state| state.set_shared_count(key, wanted));
        // The last goes first, so that borrowed offers are the first to be given up.
        for variant in variants.into_iter().rev() {
            let part = borrowing::part_of_count(&self.books, variant, wanted);
            self.edit(|state| state.restate(variant, part));
        }
        if had_holds && wanted == Some(0) {
            self.edit(|state| state.record(Change::HoldWasted { framework, at: now }));
        }
    }

    /// Has a demand offered first the agents that [have](Allocator::set_images) this image, among those with room.
    pub fn prefer_image(&mut self, key: DemandKey, image: Option<u64>) {
        self.policies.placement.images_mut().set_of_demand(key, image);
    }

    /// Ends a demand, with its offers and holds. Its tasks run on.
    pub fn withdraw_demand(&mut self, key: DemandKey, now: Time) {
        let framework = self.books.demand(key).framework;
        for variant in self.edit(|state| state.split_variants(key)).into_iter().rev() {
            if self.books.has_room_made(variant) {
                self.edit(|state| state.record(Change::HoldWasted { framework, at: now }));
            }
            self.apply(Action::SetWanted(variant, Some(0)));
            self.edit(|state| state.remove_demand(variant));
        }
    }

    /// Counts a launch that was refused. It uses up the demand like any other.
    pub fn count_refused_launch(&mut self, key: DemandKey) {
        self.edit(|state| state.count_launch(key));
    }
}

/// Offers.
impl Allocator {
    /// Books tasks on distinct offers of one framework, role and agent, and frees the rest of the offers.
    ///
    /// If room for a whole task is left, the framework has declined it, and `filter` keeps the offer's
    /// demand off the agent. With no tasks this is a plain decline, which is the only answer
    /// here to the offers of a gang. On an error nothing changes.
    pub fn answer(
        &mut self,
        offers: &[GrantKey],
        tasks: &[NewTask<'_>],
        filter: Duration,
        now: Time,
    ) -> Result<Vec<GrantKey>, BadAnswer> {
        self.set_now(now);
        let answer = answers::check(&self.books, offers, tasks, filter)?;
        Ok(self.edit(|state| state.answer(answer)))
    }

    /// Books a gang's tasks on all its offers, whose slots they fill in order. `first` names the gang.
    pub fn launch_gang(
        &mut self,
        offers: &[GrantKey],
        terms: &[TaskTerms],
        first: TaskId,
        now: Time,
    ) -> Vec<GrantKey> {
        self.set_now(now);
        self.edit(|state| state.launch_gang(offers, terms, first))
    }

    /// Frees an offer that its framework could not use, through no fault of its own.
    pub fn return_offer(&mut self, offer: GrantKey) {
        self.edit(|state| state.close_offer(offer, None));
    }

    /// Takes an offer back for an operator. Its room goes to the other frameworks first.
    pub fn rescind(&mut self, offer: GrantKey, now: Time) {
        self.set_now(now);
        self.apply(Action::RescindAsDeclined(offer, RescindReason::Operator));
    }
}

/// Tasks.
impl Allocator {
    /// Gives a running task `resources`, with the gpus that it has. It grows out of `offer`, the rest
    /// of which is freed, and which counts as a launch of its demand. On an error nothing changes.
    pub fn resize_task(
        &mut self,
        task: GrantKey,
        resources: &Resources,
        offer: Option<GrantKey>,
        now: Time,
    ) -> Result<(), BadResize> {
        self.set_now(now);
        let amounts = resize::check(&self.books, task, resources, offer)?;
        self.edit(|state| state.resize_task(task, amounts, offer));
        Ok(())
    }

    /// Notes that a task has been told to stop. It no longer counts toward a share, but its room is not free yet.
    pub fn stop_task(&mut self, task: GrantKey) {
        self.edit(|state| state.stop_task(task));
    }

    /// As [`Allocator::stop_task`], and counts it among its role's revocations.
    pub fn revoke_task(&mut self, task: GrantKey) {
        self.edit(|state| state.revoke_task(task));
    }

    /// Frees a task's room.
    pub fn end_task(&mut self, task: GrantKey, now: Time) {
        self.set_now(now);
        self.edit(|state| state.end_task(task));
    }
}

/// Copying.
impl Allocator {
    /// Begins a copy, and abandons any earlier one.
    pub fn begin_copy(&mut self) -> Copying {
        Copying { books: BooksCopy::begin(&mut self.books), policies: None }
    }

    /// Takes one step of a copy, and returns whether that was the last.
    pub fn copy_more(&mut self, copy: &mut Copying) -> bool {
        let is_done = copy.books.step(&mut self.books);
        copy.policies = is_done.then(|| self.policies.clone().into());
        is_done
    }
}
