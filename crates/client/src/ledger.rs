//! A framework's record of its demands, offers and launches. With it, a broken stream loses nothing
//! and repeats nothing.
//!
//! It does no I/O: the program's calls and the master's events go in, and calls for the master and
//! events for the program come out. It is public, but hidden, so that detached jobs and the fault
//! simulator can run it too.

#![expect(missing_docs, reason = "`Framework` has the same calls, and documents them")]

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use offerd_model::framework::{self, Accept, Call, Launch, Reconcile, Resize};
use offerd_model::{
    Class, Demand, DemandId, Image, LaunchId, Offer, OfferId, RescindReason, TaskHealth, TaskId,
    TaskSpec, TaskState, TaskUpdate, Term,
};

use crate::{Error, Event, Resources};

#[derive(Debug, Default)]
pub struct Ledger {
    /// `None` before the first stream.
    term: Option<Term>,
    demands: BTreeMap<DemandId, StatedDemand>,
    offers: BTreeSet<OfferId>,
    /// Launches whose end has not been heard.
    open: BTreeMap<LaunchId, OpenLaunch>,
    /// This process numbers its launches from here. It is random, so that they differ from those of
    /// a process whose framework it took over.
    first_launch: u64,
    launches: u64,
    /// The launches of such an earlier process whose ends have been reported.
    inherited_ends: BTreeSet<LaunchId>,
    /// The end that was passed on last. Asking for another event acknowledges it.
    handed_over: Option<TaskId>,
    /// Ends that were passed on, and that the framework will acknowledge itself.
    kept: BTreeSet<TaskId>,
    pub calls: Vec<Call>,
    events: VecDeque<Event>,
}

/// A demand that the program has stated.
#[derive(Debug)]
struct StatedDemand {
    demand: Demand,
    launched: u64,
    /// The master counts only the launches of the present stream.
    launched_on_earlier_streams: u64,
    /// What its tag was found to mean. A later master would look the tag up again, and might find other bytes.
    found_image: Option<Image>,
}

impl StatedDemand {
    fn call(&self) -> Call {
        let mut demand = self.demand.clone();
        demand.count =
            demand.count.map(|count| count.saturating_sub(self.launched_on_earlier_streams));
        self.pin(&mut demand.image);
        Call::SetDemand(demand)
    }

    /// Adds the digest to an image, if it is the tag that was looked up.
    fn pin(&self, image: &mut Option<Image>) {
        if let Some(found) = &self.found_image
            && let Some(tag) = image.as_ref().filter(|image| image.digest().is_none())
            && found.digest().is_some_and(|digest| tag.pinned_to(digest.clone()) == *found)
        {
            *image = Some(found.clone());
        }
    }
}

/// The parts of an update whose change is news to the program.
#[derive(Debug, Clone, PartialEq)]
struct Heard {
    state: TaskState,
    class: Class,
    allocated: Resources,
    draining: bool,
    paused: bool,
    health: Option<TaskHealth>,
    /// What a slow start waits for, or why the task has not passed its health check yet.
    waits_for: Option<String>,
}

impl Heard {
    fn of(TaskUpdate { status, class, allocated, draining, paused, .. }: &TaskUpdate) -> Self {
        let (state, health, allocated) = (status.state, status.health, allocated.clone());
        let is_waiting = state == TaskState::Starting || health == Some(TaskHealth::Pending);
        let waits_for = is_waiting.then(|| status.message.clone());
        Self {
            state,
            class: *class,
            allocated,
            draining: *draining,
            paused: *paused,
            health,
            waits_for,
        }
    }
}

/// A launch whose end has not been reported.
#[derive(Debug)]
struct OpenLaunch {
    question: Reconcile,
    /// What the program last heard of it.
    state: Option<Heard>,
    /// Whether the master knows of it, or will say so unasked, on the present stream.
    listed: bool,
    kill: Option<Kill>,
}

#[derive(Debug, Clone, Copy)]
struct Kill {
    grace: Option<Duration>,
    sent: bool,
}

impl OpenLaunch {
    /// Has the kill sent again, if one was asked for.
    fn resend_kill(&mut self) {
        if let Some(kill) = &mut self.kill {
            kill.sent = false;
        }
    }

    fn unsent_kill(&mut self) -> Option<Call> {
        let (task, kill) = (self.question.task?, self.kill.as_mut()?);
        (!std::mem::replace(&mut kill.sent, true)).then_some(Call::Kill { task, grace: kill.grace })
    }
}

impl Ledger {
    pub fn new(first_launch: u64) -> Self {
        Self { first_launch, ..Self::default() }
    }

    /// Adopts a launch that an earlier process stored before sending it. Call it before the first stream.
    pub fn inherit(&mut self, question: Reconcile) {
        self.open.insert(
            question.launch,
            OpenLaunch { question, state: None, listed: false, kill: None },
        );
    }

    /// The call that would reconcile a launch, if its end has not been reported.
    pub fn question(&self, launch: LaunchId) -> Option<&Reconcile> {
        self.open.get(&launch).map(|open| &open.question)
    }

    pub(crate) fn demand(&self, id: &DemandId) -> Option<&Demand> {
        self.demands.get(id).map(|stated| &stated.demand)
    }

    pub fn set_demand(&mut self, demand: Demand) {
        let new = || StatedDemand {
            demand: demand.clone(),
            launched: 0,
            launched_on_earlier_streams: 0,
            found_image: None,
        };
        let stated = self.demands.entry(demand.id.clone()).or_insert_with(new);
        stated.demand = demand;
        self.calls.push(stated.call());
    }

    /// States a counted demand for so many launches beyond those that it has had.
    pub fn restate_demand(&mut self, mut demand: Demand, launches: u64) {
        let launched = self.demands.get(&demand.id).map_or(0, |stated| stated.launched);
        demand.count = Some(launched.saturating_add(launches));
        self.set_demand(demand);
    }

    pub fn demand_exactly(&mut self, id: &DemandId, launches: u64) {
        let Some(stated) = self.demands.get_mut(id) else { return };
        let count = stated.launched.saturating_add(launches);
        if stated.demand.count.is_some_and(|old| old != count) {
            stated.demand.count = Some(count);
            self.calls.push(stated.call());
        }
    }

    pub fn withdraw_demand(&mut self, id: &DemandId) {
        self.demands.remove(id);
        self.calls.push(Call::WithdrawDemand(id.clone()));
    }

    /// The accept is not made until it is passed to [`Ledger::accept`].
    pub fn draft_accept(
        &self,
        offers: &[Offer],
        tasks: impl IntoIterator<Item = (DemandId, TaskSpec)>,
    ) -> Accept {
        let launch = |(serial, (demand, mut spec)): (u64, (DemandId, TaskSpec))| {
            if let Some(stated) = self.demands.get(&demand) {
                stated.pin(&mut spec.image);
            }
            Launch { id: LaunchId(self.first_launch.wrapping_add(serial)), demand, spec }
        };
        let launches = (self.launches..).zip(tasks).map(launch).collect();
        Accept {
            offers: offers.iter().map(|offer| offer.id).collect(),
            launches,
            filter: Duration::ZERO,
        }
    }

    /// Records an accept, which the caller then sends. Launches fill the slots of the offers in order, as those of a gang do.
    pub fn accept(&mut self, accept: &Accept, offers: &[Offer]) {
        let slots =
            offers.iter().flat_map(|offer| std::iter::repeat_n(offer, offer.slots as usize));
        for offer in &accept.offers {
            self.offers.remove(offer);
        }
        for (Launch { id, demand, spec }, offer) in
            accept.launches.iter().zip(slots.chain(offers.iter().cycle()))
        {
            self.launches += 1;
            self.count_launch(demand);
            let question = Reconcile {
                launch: *id,
                term: self.term.unwrap_or_default(),
                agent: offer.agent.clone(),
                task: None,
                demand: demand.clone(),
                name: spec.name.clone(),
                index: spec.index,
            };
            self.open.insert(*id, OpenLaunch { question, state: None, listed: true, kill: None });
        }
    }

    fn count_launch(&mut self, demand: &DemandId) {
        if let Some(stated) = self.demands.get_mut(demand) {
            stated.launched += 1;
        }
    }

    pub fn decline(&mut self, offer: OfferId, filter: Duration) {
        self.offers.remove(&offer);
        self.calls.push(Call::Decline { offers: vec![offer], filter });
    }

    pub(crate) fn resize(&mut self, resize: Resize) {
        if let Some((offer, demand)) = &resize.offer {
            self.offers.remove(offer);
            self.count_launch(demand);
        }
        self.calls.push(Call::Resize(resize));
    }

    /// If the task's id is not known yet, the kill is sent when it is.
    pub fn kill(&mut self, launch: LaunchId, grace: Option<Duration>) {
        if let Some(open) = self.open.get_mut(&launch) {
            open.kill = Some(Kill { grace, sent: false });
            self.calls.extend(open.unsent_kill());
        }
    }

    pub fn open_launches(&self) -> impl Iterator<Item = LaunchId> {
        self.open.keys().copied()
    }

    pub(crate) fn keep_end(&mut self) {
        self.kept.extend(self.handed_over.take());
    }

    pub(crate) fn acknowledge(&mut self, task: TaskId) {
        if self.kept.remove(&task) {
            self.calls.push(Call::Acknowledge(task));
        }
    }

    pub fn next_event(&mut self) -> Option<Event> {
        self.calls.extend(self.handed_over.take().map(Call::Acknowledge));
        let event = self.events.pop_front()?;
        if let Event::TaskEnded(task) = &event {
            self.handed_over = Some(task.id);
        }
        Some(event)
    }

    pub(crate) fn stream_broke(&mut self, error: Error) {
        let offers = std::mem::take(&mut self.offers).into_iter();
        self.events.extend(
            offers.map(|offer| Event::Rescinded { offer, reason: RescindReason::Disconnected }),
        );
        self.events.push_back(Event::Disconnected(error));
    }

    pub fn hear(&mut self, event: framework::Event) {
        match event {
            framework::Event::Subscribed { term, .. } => self.subscribed(term),
            framework::Event::Synced => {
                let unlisted = self.open.values().filter(|open| !open.listed);
                self.calls.extend(unlisted.map(|open| Call::Reconcile(open.question.clone())));
            }
            framework::Event::Offers(offers) => {
                self.offers.extend(offers.iter().map(|offer| offer.id));
                self.events.push_back(Event::Offers(offers));
            }
            framework::Event::Rescinded { offer, reason } => {
                if self.offers.remove(&offer) {
                    self.events.push_back(Event::Rescinded { offer, reason });
                }
            }
            framework::Event::Waiting(why) => self.events.push_back(Event::Waiting(why)),
            framework::Event::ImageLookedUp(lookup) => {
                if let (Some(stated), Ok(image)) =
                    (self.demands.get_mut(&lookup.demand), &lookup.outcome)
                {
                    stated.found_image = Some(image.clone());
                }
                self.events.push_back(Event::ImageLookedUp(lookup));
            }
            framework::Event::ResizeRefused(refused) => {
                self.events.push_back(Event::ResizeRefused(refused))
            }
            framework::Event::Update(update) => self.updated(update),
        }
    }

    fn subscribed(&mut self, term: Term) {
        if self.term.replace(term).is_some() {
            self.events.push_back(Event::Reconnected);
        }
        for open in self.open.values_mut() {
            open.listed = false;
            open.resend_kill();
        }
        for stated in self.demands.values_mut() {
            stated.launched_on_earlier_streams = stated.launched;
            self.calls.push(stated.call());
        }
    }

    fn updated(&mut self, update: TaskUpdate) {
        let (launch, state) = (update.launch, update.status.state);
        let own = launch.0.wrapping_sub(self.first_launch) < self.launches;
        if !self.open.contains_key(&launch) && (own || self.inherited_ends.contains(&launch)) {
            // The program has already been told of this task's end, and is not told again.
            let task = update.id;
            if matches!(state, TaskState::Starting | TaskState::Running) {
                // It was reported lost, and has turned up. Nobody else would ever end it.
                self.calls.push(Call::Kill { task, grace: Some(Duration::ZERO) });
            } else if state.is_terminal() && !self.kept.contains(&task) {
                // The acknowledgement was lost.
                self.calls.push(Call::Acknowledge(task));
            }
            return;
        }
        if state.is_terminal() {
            self.open.remove(&launch);
            if !own {
                self.inherited_ends.insert(launch);
            }
            return self.events.push_back(Event::TaskEnded(update));
        }
        let Some(agent) = &update.agent else { return };
        let open = self.open.entry(launch).or_insert_with(|| {
            let (agent, demand, name) = (agent.clone(), update.demand.clone(), update.name.clone());
            let question = Reconcile {
                launch,
                term: update.id.term(),
                agent,
                task: None,
                demand,
                name,
                index: update.index,
            };
            OpenLaunch { question, state: None, listed: true, kill: None }
        });
        if !open.listed || matches!(open.state, Some(Heard { state: TaskState::Unknown, .. })) {
            // A restarted master drops a kill of a task whose agent has not come back yet.
            open.resend_kill();
        }
        (open.question.task, open.listed) = (Some(update.id), true);
        self.calls.extend(open.unsent_kill());
        let new = Heard::of(&update);
        if open.state.replace(new.clone()) != Some(new) {
            let revoked = update
                .status
                .reason
                .is_some_and(|reason| reason.state_when_stopped() == TaskState::Revoked);
            self.events.push_back(if revoked {
                Event::Revoking(update)
            } else {
                Event::TaskUpdated(update)
            });
        }
    }
}

#[cfg(test)]
mod tests;
