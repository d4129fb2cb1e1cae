//! The life of a grant: from a hold to an offer, to a task, to its end.
//!
//! Every change to who has what ends in [`State::post`], so the sums of agents, roles, frameworks and
//! guarantees cannot drift apart.

use std::sync::Arc;
use std::time::Duration;

use offerd_model::{Class, RescindReason, TaskId, TaskRecord, Time, limits};

use super::labels::Count;
use super::members::Stake;
use super::{Change, Grant, Grounds, Losses, PauseUnit, Posting, Run, State, Tags, TaskTerms};
use crate::primitives::gpus::{self, Portion};
use crate::primitives::{
    AgentKey, Amounts, CPUS, DemandKey, FrameworkKey, GPUS, GrantKey, GuaranteeKey, Loan, Stage,
};

/// Room on one agent that is to be offered for one launch, or to an open-ended demand.
#[derive(Debug, Clone)]
pub(crate) struct Slot {
    pub(crate) agent: AgentKey,
    pub(crate) amounts: Arc<Amounts>,
    pub(crate) guarantee: Option<GuaranteeKey>,
    /// The devices. `None` takes them from those that are free when the slot is booked.
    pub(crate) gpus: Option<Vec<Portion>>,
    /// If room was made for it: the `min_run` of the hold that kept the room.
    pub(crate) held: Option<Duration>,
    /// See [`Run::gives_way_at`].
    pub(crate) gives_way_at: Option<Time>,
}

impl Slot {
    pub(crate) fn in_free_room(
        agent: AgentKey,
        amounts: Arc<Amounts>,
        guarantee: Option<GuaranteeKey>,
    ) -> Self {
        Self { agent, amounts, guarantee, gpus: None, held: None, gives_way_at: None }
    }

    pub(crate) fn in_hold(hold: &Grant, gpus: Vec<Portion>) -> Self {
        Self {
            agent: hold.agent,
            amounts: hold.amounts.clone(),
            guarantee: hold.guarantee,
            gpus: Some(gpus),
            held: Some(hold.min_run),
            gives_way_at: None,
        }
    }
}

/// A framework's answer to offers on one agent, checked and ready to be booked.
#[derive(Debug)]
pub(crate) struct Answer<'a> {
    pub(crate) offers: &'a [GrantKey],
    pub(crate) tasks: Vec<Grant>,
    /// What the tasks leave of the offers. A demand that has room for a whole task in it has declined that.
    pub(crate) left: Amounts,
    /// How long such a demand is to be kept off the agent.
    pub(crate) filter: Duration,
}

/// Holds.
impl State {
    /// Keeps room for one task of a demand, which will be safe for `min_run`.
    pub(crate) fn add_hold(
        &mut self,
        key: DemandKey,
        agent: AgentKey,
        guarantee: Option<GuaranteeKey>,
        gpus: Vec<Portion>,
        min_run: Duration,
    ) {
        let (demand, amounts) = (&self.demands[key], self.shape_of(key).amounts.clone());
        let grant = Grant::of((key, demand), Stage::Hold, agent, amounts, self.now);
        let hold = self.add_grant(Grant { guarantee, gpus, min_run, ..grant });
        self.agents[agent].holds.push(hold);
        self.demands[key].holds.insert((self.now, hold));
    }

    /// Removes a hold, and the other holds of its gang.
    pub(crate) fn end_hold(&mut self, key: GrantKey) {
        for hold in self.with_gang(key).collect::<Vec<_>>() {
            self.remove_hold(hold);
        }
    }

    pub(crate) fn end_holds_of(&mut self, key: DemandKey) {
        while let Some((_, hold)) = self.demands[key].holds.last() {
            self.remove_hold(hold);
        }
    }

    fn remove_hold(&mut self, key: GrantKey) {
        let hold = self.remove_grant(key);
        self.agents[hold.agent].holds.retain(|&other| other != key);
        self.demands[hold.demand].holds.remove((hold.since, key));
    }
}

/// Offers.
impl State {
    /// Books an offer. If the demand already has a draft on the same agent, the slot is added to that.
    pub(crate) fn offer(&mut self, key: DemandKey, slot: Slot) {
        let Slot { agent, amounts, guarantee, gpus, held, gives_way_at } = slot;
        let gpus = gpus.unwrap_or_else(|| self.free_devices(agent, &amounts));
        let offer = match self.outbox.draft((key, agent, guarantee)) {
            Some(offer) => {
                self.grow_offer(offer, &amounts, gpus);
                offer
            }
            None => {
                let grant =
                    Grant::of((key, &self.demands[key]), Stage::Offer, agent, amounts, self.now);
                let offer = self.add_grant(Grant { guarantee, gpus, ..grant });
                self.demands[key].offers.insert((self.now, offer));
                self.outbox.add_draft((key, agent, guarantee), offer);
                offer
            }
        };
        if let Some(min_run) = held {
            let offer = &mut self.grants[offer];
            (offer.from_hold, offer.min_run) = (true, offer.min_run.max(min_run));
        }
        if gives_way_at.is_some() {
            self.grants[offer].set_run(Run { gives_way_at, ..Run::default() });
        }
        self.demands[key].offered += 1;
        self.record(Change::Offered(key));
    }

    /// The devices that a task would get in the free room of an agent, where it is known to fit.
    pub(crate) fn free_devices(&self, agent: AgentKey, amounts: &Amounts) -> Vec<Portion> {
        if amounts[GPUS] == 0 {
            return Vec::new();
        }
        gpus::choose(self.agents[agent].gpus.free(), amounts[GPUS])
            .expect("the agent was chosen for its room")
    }

    /// Takes an offer off the books. With a reason, its framework is told that it was rescinded.
    pub(crate) fn close_offer(&mut self, key: GrantKey, rescinded: Option<RescindReason>) -> Grant {
        let offer = self.remove_grant(key);
        assert_eq!(offer.stage, Stage::Offer);
        let demand = &mut self.demands[offer.demand];
        demand.offers.remove((offer.since, key));
        demand.offered -= offer.slots;
        self.outbox.close_offer(key, &offer, rescinded);
        self.record(Change::OfferClosed(offer.demand));
        offer
    }

    /// Records that an open offer was turned down. That counts for all variants of its demand, and for all
    /// offers of its gang.
    pub(crate) fn decline(&mut self, offer: GrantKey, filter: Duration) {
        let &Grant { demand, agent, .. } = &self.grants[offer];
        if self.demands[demand].gang.is_none() && self.demands.shared_primary(demand).is_none() {
            return self.record(Change::Declined { demand, agent, filter });
        }
        let mut changes = std::mem::take(&mut self.changes);
        for offer in self.with_gang(offer) {
            let &Grant { demand, agent, .. } = &self.grants[offer];
            for demand in self.demands.variants(demand) {
                changes.push(Change::Declined { demand, agent, filter });
            }
        }
        self.changes = changes;
    }

    /// Closes the offers, books the tasks, and returns the tasks' keys.
    pub(crate) fn answer(&mut self, answer: Answer<'_>) -> Vec<GrantKey> {
        let Answer { offers, tasks, left, filter } = answer;
        let (&Grant { agent, framework, .. }, launches) =
            (&self.grants[offers[0]], !tasks.is_empty());
        if launches {
            self.record(Change::OfferUsed(agent));
        }
        for &offer in offers {
            if self.shape_of(self.grants[offer].demand).fits_in(&left) {
                self.decline(offer, filter);
            }
        }
        let mut from_hold = false;
        for &offer in offers {
            let offer = self.close_offer(offer, None);
            from_hold |= offer.from_hold;
            if offer.from_hold && !launches {
                self.record(Change::HoldWasted { framework, at: self.now });
            } else if offer.from_hold && self.demands[offer.demand].wanted.is_none() {
                self.record(Change::StepTaken(offer.demand));
            }
        }
        self.record(Change::Answered {
            framework,
            launched: launches,
            used_hold: launches && from_hold,
        });
        tasks.into_iter().map(|task| self.launch(Grant { from_hold, ..task })).collect()
    }

    /// Books a gang's tasks on all its offers, whose slots they fill in order. `first` names the gang.
    pub(crate) fn launch_gang(
        &mut self,
        offers: &[GrantKey],
        terms: &[TaskTerms],
        first: TaskId,
    ) -> Vec<GrantKey> {
        let key = self.grants[offers[0]].demand;
        let (demand, amounts) = (&self.demands[key], self.shape_of(key).amounts.clone());
        let tags = Arc::new(Tags { gang: Some(first), ..Tags::clone(&demand.tags) });
        let (framework, takes_guarantee) = (demand.framework, demand.takes_guarantee());
        let (mut terms, mut tasks, mut used_hold) = (terms.iter(), Vec::new(), false);
        for &offer in offers {
            let offer = self.close_offer(offer, None);
            let Grant { agent, guarantee, min_run, slots, ref gpus, from_hold, .. } = offer;
            // Each slot added its own devices to the offer.
            let mut devices = gpus.chunks((gpus.len() / slots as usize).max(1));
            for &terms in terms.by_ref().take(slots as usize) {
                let task = Grant {
                    gpus: devices.next().unwrap_or_default().to_vec(),
                    tags: tags.clone(),
                    priority: terms.priority,
                    takes_guarantee,
                    guarantee,
                    min_run,
                    from_hold,
                    run: Run { gives_way_at: offer.run().gives_way_at, ..Run::of(terms) }.boxed(),
                    ..Grant::of(
                        (key, &self.demands[key]),
                        Stage::Running,
                        agent,
                        amounts.clone(),
                        self.now,
                    )
                };
                tasks.push(self.launch(task));
            }
            self.record(Change::OfferUsed(agent));
            used_hold |= from_hold;
        }
        if used_hold && self.demands[key].wanted != Some(0) {
            self.record(Change::StepTaken(key));
        }
        self.record(Change::Answered { framework, launched: true, used_hold });
        tasks
    }

    fn launch(&mut self, task: Grant) -> GrantKey {
        self.count_launch(task.demand);
        self.add_grant(task)
    }

    fn grow_offer(&mut self, key: GrantKey, more: &Amounts, gpus: Vec<Portion>) {
        let offer = &mut self.grants[key];
        *Arc::make_mut(&mut offer.amounts) += more;
        offer.kinds = offer.amounts.kinds();
        self.agents[offer.agent].gpus.post(Stage::Offer, &gpus, true);
        offer.gpus.extend(gpus);
        offer.slots += 1;
        self.count_labels(key, Count { all: 1, tasks: 0 });
        let posting = self.post(key, Some(more), true);
        self.record(Change::Grown(posting));
    }
}

/// Tasks.
impl State {
    /// Books a task that an offline agent turns out to have, whether or not there is room for it.
    pub(crate) fn adopt_task(
        &mut self,
        agent: AgentKey,
        framework: FrameworkKey,
        task: &TaskRecord,
        mut amounts: Amounts,
        losses: Losses,
    ) -> GrantKey {
        assert!(!self.agents[agent].online, "offers on the agent might no longer fit");
        let loan = if amounts[CPUS] > 0 { Loan::on_record(&task.borrowed) } else { Loan::None };
        let member = self.member_for(framework, &task.role, loan);
        let tags = self.labels.tags(framework, &task.demand, &task.labels, task.gang);
        self.labels.count_by_agent_if_new(tags.labels[0]);

        let (count, amount) = gpus::split(amounts[GPUS]);
        let devices = task.gpus.iter().filter(|&&device| u64::from(device) < limits::GPUS);
        let TaskRecord { preemption, timeout, pauses, .. } = *task;
        let paused_cpus = if pauses.is_paused() { std::mem::take(&mut amounts[CPUS]) } else { 0 };
        let run = Run { preemption, timeout, losses, pauses, paused_cpus, ..Run::default() };
        let (no_demand, amounts) = (DemandKey::default(), Arc::new(loan.book(amounts)));
        let (owner, since) = ((member, framework), task.launched_at);
        let key = self.add_grant(Grant {
            gpus: devices.take(count).map(|&at| Portion { device: at as usize, amount }).collect(),
            priority: task.priority,
            takes_guarantee: loan == Loan::None && task.classes.contains(Class::Guaranteed),
            run: run.boxed(),
            ..Grant::new(Stage::Running, agent, owner, no_demand, amounts, tags.clone(), since)
        });
        for &label in &tags.labels {
            self.labels.release(label);
        }
        if task.class == Class::Guaranteed {
            self.outbox.remember_class(key, task.class);
        }
        let role = self.members[member].role;
        self.record(Change::TaskAdopted { task: key, role, class: task.class });
        self.note_if_paused(key);
        key
    }

    /// Gives a running task other amounts. If it grows out of an offer, that counts as a launch on the offer.
    pub(crate) fn resize_task(&mut self, key: GrantKey, amounts: Amounts, offer: Option<GrantKey>) {
        let &Grant { agent, member, framework, .. } = &self.grants[key];
        let closed = offer.map(|offer| self.close_offer(offer, None));
        self.amend(key, |task| (task.kinds, task.amounts) = (amounts.kinds(), Arc::new(amounts)));
        let role = self.members[member].role;
        if let Some(offer) = closed {
            self.record(Change::OfferUsed(agent));
            self.record(Change::Answered { framework, launched: true, used_hold: offer.from_hold });
            self.count_launch(offer.demand);
        }
        self.record(Change::TaskResized { role });
    }

    /// Charges one task to a guarantee, or to none.
    pub(crate) fn charge(&mut self, task: GrantKey, guarantee: Option<GuaranteeKey>) {
        self.outbox.remember_class(task, self.grants[task].class());
        self.amend(task, |task| task.guarantee = guarantee);
    }

    /// Moves a task and the rest of its gang into a guarantee, or out of any.
    pub(crate) fn charge_gang(&mut self, task: GrantKey, guarantee: Option<GuaranteeKey>) {
        let moves = |&task: &GrantKey| self.grants[task].guarantee.is_some() != guarantee.is_some();
        for task in self.with_gang(task).filter(moves).collect::<Vec<_>>() {
            self.charge(task, guarantee);
        }
    }

    /// Notes that a task has been told to stop. It gives up its place in a guarantee.
    pub(crate) fn stop_task(&mut self, task: GrantKey) {
        if self.grants[task].stage == Stage::Running {
            self.amend(task, |task| (task.stage, task.guarantee) = (Stage::Stopping, None));
            self.note_if_paused(task);
        }
    }

    /// As [`State::stop_task`], and counts it among its role's revocations.
    pub(crate) fn revoke_task(&mut self, task: GrantKey) {
        let grant = &self.grants[task];
        let own = self.role_of(grant);
        // A borrower is removed with its last task, so its count is kept by the role that it borrows for.
        let role = self.roles[own].parent.filter(|_| grant.is_borrowed()).unwrap_or(own);
        self.roles[role].revocations += u64::from(grant.stage == Stage::Running);
        self.stop_task(task);
    }

    pub(crate) fn end_task(&mut self, task: GrantKey) {
        let grant @ &Grant { stage, demand, member, .. } = &self.grants[task];
        assert!(stage >= Stage::Running, "that is an offer");
        if stage == Stage::Running && !grant.is_borrowed() {
            self.note_run(demand, member, grant.run_time(self.now));
            self.natural_ends += 1;
            if let Some(demand) = self.demands.get_mut(demand) {
                demand.turns_over = true;
            }
            self.members[member].turns_over = self.members[member].is_person();
            if self.any_drain_planned() {
                self.record(Change::GuessChanged(member));
            }
        }
        self.note_if_paused(task);
        self.remove_grant(task);
        self.record(Change::TaskEnded);
    }

    /// A paused task that comes or goes changes what its unit needs in order to resume.
    fn note_if_paused(&mut self, task: GrantKey) {
        if self.grants[task].is_paused() {
            self.record(Change::PauseChanged(PauseUnit::of(task, &self.grants[task])));
        }
    }
}

/// Grants at any stage.
impl State {
    /// Ends a hold, rescinds an offer for `reason`, or revokes a task on `grounds`. A gang goes whole.
    pub(crate) fn take_back(&mut self, key: GrantKey, reason: RescindReason, grounds: &Grounds) {
        self.note_loss(key);
        match self.grants[key].stage {
            Stage::Hold => self.end_hold(key),
            Stage::Offer => drop(self.close_offer(key, Some(reason))),
            Stage::Running | Stage::Stopping => {
                if self.grants[key].is_gathered() {
                    self.record(Change::GatheredTaskLost(self.grants[key].demand));
                }
                self.note_cut_short(key);
                self.charge_gang(key, None);
                for task in self.with_gang(key).collect::<Vec<_>>() {
                    self.outbox.revoke(task, grounds.clone(), &self.grants);
                    self.revoke_task(task);
                }
            }
        }
    }

    pub(super) fn note_loss(&mut self, key: GrantKey) {
        let &Grant { framework, member, .. } = &self.grants[key];
        self.losers.insert(framework, ());
        self.members[member].has_lost_room = self.members[member].is_person();
    }

    /// Marks what is booked from now on as part of a trial, or as real again.
    pub(crate) fn set_in_trial(&mut self, is_in_trial: bool) {
        self.is_in_trial = is_in_trial;
    }

    /// In a trial, moves a grant that is not guaranteed to another stage. Returns the stage to move it back to.
    pub(crate) fn restage(&mut self, key: GrantKey, stage: Stage) -> Stage {
        assert!(self.is_in_trial, "the lists of offers and holds would not follow");
        let old = self.grants[key].stage;
        self.amend(key, |grant| grant.stage = stage);
        old
    }

    fn add_grant(&mut self, mut grant: Grant) -> GrantKey {
        let (agent, count) = (&mut self.agents[grant.agent], grant.count(1));
        grant.place = agent.grants.len() as u32;
        self.members.add_stake(grant.member, grant.framework, Stake::Grant);
        let key = self.grants.insert(grant);
        agent.grants.push(key);
        self.count_labels(key, count);
        self.book(key, true);
        key
    }

    fn remove_grant(&mut self, key: GrantKey) -> Grant {
        self.book(key, false);
        self.count_labels(key, self.grants[key].count(-1));
        let grant = self.grants.remove(key);
        let listed = &mut self.agents[grant.agent].grants;
        listed.swap_remove(grant.place as usize);
        if let Some(&moved) = listed.get(grant.place as usize) {
            self.grants[moved].place = grant.place;
        }
        let Self { members, roles, changes, .. } = self;
        members.remove_stake(grant.member, grant.framework, Stake::Grant, roles, changes);
        grant
    }

    pub(super) fn amend(&mut self, key: GrantKey, change: impl FnOnce(&mut Grant)) {
        self.book(key, false);
        change(&mut self.grants[key]);
        self.book(key, true);
    }

    fn count_labels(&mut self, key: GrantKey, more: Count) {
        let Grant { tags, agent, .. } = &self.grants[key];
        self.labels.count(tags, *agent, more, &self.shapes, &self.domains, &mut self.changes);
    }

    /// Enters a whole grant in the books, or takes it out.
    fn book(&mut self, key: GrantKey, add: bool) {
        let grant = &self.grants[key];
        if grant.stage >= Stage::Running {
            let enter =
                |sum: &mut u64, amount| *sum = if add { *sum + amount } else { *sum - amount };
            let role = &mut self.roles[self.members[grant.member].role];
            enter(&mut role.tasks, 1);
            if grant.is_paused() {
                enter(&mut role.paused, 1);
                enter(&mut role.paused_cpus, grant.run().paused_cpus);
            }
            if let Some(demand) = self.demands.get_mut(grant.demand)
                && grant.guarantee.is_none()
                && grant.has_size(&self.shapes[demand.shape].amounts)
            {
                enter(&mut demand.tasks, 1);
            }
        }
        let agent = &mut self.agents[grant.agent];
        agent.gpus.post(grant.stage, &grant.gpus, add);
        if grant.stage == Stage::Stopping || grant.is_borrowed() {
            agent.yielding = if add { agent.yielding + 1 } else { agent.yielding - 1 };
        }
        let posting = self.post(key, None, add);
        self.record(if add { Change::Booked(posting) } else { Change::Released(posting) });
    }

    /// Adds a grant's amounts, or only `part` of them, to every sum that the grant is in, or subtracts them.
    #[inline]
    fn post(&mut self, key: GrantKey, part: Option<&Amounts>, add: bool) -> Posting {
        let grant @ &Grant { stage, agent, member, demand, guarantee, .. } = &self.grants[key];
        let (amounts, kinds) = (part.unwrap_or(&grant.amounts), grant.kinds);
        let enter = |sum: &mut Amounts| if add { *sum += amounts } else { *sum -= amounts };
        let own_role = self.members[member].role;
        let mut accounts = [
            &mut self.account,
            &mut self.agents[agent].account,
            &mut self.members[member].account,
            &mut self.roles[own_role].account,
        ];
        for kind in kinds.iter() {
            for account in &mut accounts {
                account.post_one(stage, kind, amounts[kind], add);
            }
        }
        if let Some(job) = self.members.job_in(member, grant.framework) {
            job.account.post(stage, kinds, amounts, add);
            if !self.is_in_trial {
                self.changes.push(Change::JobShareChanged(grant.framework));
            }
        }
        let is_borrowing = stage != Stage::Stopping && grant.is_borrowed();
        if is_borrowing {
            enter(&mut self.agents[agent].borrowers);
        }
        let mut next = Some(own_role);
        while let Some(key) = next {
            let role = &mut self.roles[key];
            role.subtree.post(stage, kinds, amounts, add);
            if is_borrowing {
                let unlent = amounts.unlent();
                role.borrowers =
                    if add { role.borrowers + &unlent } else { role.borrowers - &unlent };
            }
            if !add && role.limit.is_some() {
                self.changes.push(Change::RoomUnderLimit(key));
            }
            next = role.parent;
        }
        if let Some(guarantee) = guarantee {
            enter(&mut self.guarantees[guarantee].used);
            enter(&mut self.roles[own_role].guaranteed);
        }
        let is_trial = self.is_in_trial;
        Posting { grant: grant.victim_key(key), agent, member, demand, guarantee, is_trial }
    }
}
