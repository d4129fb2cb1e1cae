//! What a framework has said and heard, so that a broken stream loses and repeats nothing.
//!
//! It does no I/O: things go in, and calls and events come out. It is public, and hidden, for
//! detached jobs and the simulation of faults.

#![expect(missing_docs, reason = "`Framework` has the same calls, and documents them")]

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use offerd_model::framework::{self, Accept, Call, Launch, Reconcile, Resize};
use offerd_model::{
    Class, Demand, DemandId, LaunchId, Offer, OfferId, RescindReason, TaskId, TaskSpec, TaskState,
    TaskUpdate, Term,
};

use crate::{Error, Event, Resources};

#[derive(Debug, Default)]
pub struct Ledger {
    /// `None` before the first stream.
    term: Option<Term>,
    demands: BTreeMap<DemandId, Stated>,
    offers: BTreeSet<OfferId>,
    /// Launches whose end has not been heard.
    open: BTreeMap<LaunchId, Open>,
    /// This process numbers its launches from here. It is random, so that they differ from those of
    /// a process whose framework it took over.
    first_launch: u64,
    launches: u64,
    /// Launches of such a process, whose end has been heard.
    inherited_ends: BTreeSet<LaunchId>,
    /// The end that was passed on last. Asking for another event acknowledges it.
    handed_over: Option<TaskId>,
    /// Ends that were passed on, and that the framework will acknowledge itself.
    kept: BTreeSet<TaskId>,
    pub calls: Vec<Call>,
    events: VecDeque<Event>,
}

#[derive(Debug)]
struct Stated {
    demand: Demand,
    launched: u64,
    /// The master counts only the launches of the present stream.
    launched_on_earlier_streams: u64,
}

impl Stated {
    fn call(&self) -> Call {
        let mut demand = self.demand.clone();
        demand.count =
            demand.count.map(|count| count.saturating_sub(self.launched_on_earlier_streams));
        Call::SetDemand(demand)
    }
}

#[derive(Debug)]
struct Open {
    question: Reconcile,
    state: Option<(TaskState, Class, Resources, bool)>,
    /// Whether the master knows of it, or will say so unasked, on the present stream.
    listed: bool,
    kill: Option<Kill>,
}

#[derive(Debug, Clone, Copy)]
struct Kill {
    grace: Option<Duration>,
    sent: bool,
}

impl Open {
    fn unsent_kill(&mut self) -> Option<Call> {
        let (task, kill) = (self.question.task?, self.kill.as_mut()?);
        (!std::mem::replace(&mut kill.sent, true)).then_some(Call::Kill { task, grace: kill.grace })
    }
}

impl Ledger {
    pub fn new(first_launch: u64) -> Self {
        Self { first_launch, ..Self::default() }
    }

    /// For a launch that an earlier process wrote down before it sent it. It comes before the first stream.
    pub fn inherit(&mut self, question: Reconcile) {
        self.open
            .insert(question.launch, Open { question, state: None, listed: false, kill: None });
    }

    /// What it would ask after a launch whose end has not been heard.
    pub fn question(&self, launch: LaunchId) -> Option<&Reconcile> {
        self.open.get(&launch).map(|open| &open.question)
    }

    pub(crate) fn demand(&self, id: &DemandId) -> Option<&Demand> {
        self.demands.get(id).map(|stated| &stated.demand)
    }

    pub fn set_demand(&mut self, demand: Demand) {
        let new = || Stated { demand: demand.clone(), launched: 0, launched_on_earlier_streams: 0 };
        let stated = self.demands.entry(demand.id.clone()).or_insert_with(new);
        stated.demand = demand;
        self.calls.push(stated.call());
    }

    pub(crate) fn demand_exactly(&mut self, id: &DemandId, launches: u64) {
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
        let launch = |(serial, (demand, spec))| Launch {
            id: LaunchId(self.first_launch.wrapping_add(serial)),
            demand,
            spec,
        };
        let launches = (self.launches..).zip(tasks).map(launch).collect();
        Accept {
            offers: offers.iter().map(|offer| offer.id).collect(),
            launches,
            filter: Duration::ZERO,
        }
    }

    /// The caller sends it. Launches fill the slots of the offers in order, as those of a gang do.
    pub fn accept(&mut self, accept: &Accept, offers: &[Offer]) {
        let slots =
            offers.iter().flat_map(|offer| std::iter::repeat_n(offer, offer.slots as usize));
        accept.offers.iter().for_each(|offer| _ = self.offers.remove(offer));
        for (Launch { id, demand, spec }, offer) in
            accept.launches.iter().zip(slots.chain(offers.iter().cycle()))
        {
            self.launches += 1;
            self.demands.get_mut(demand).into_iter().for_each(|stated| stated.launched += 1);
            let question = Reconcile {
                launch: *id,
                term: self.term.unwrap_or_default(),
                agent: offer.agent.clone(),
                task: None,
                demand: demand.clone(),
                name: spec.name.clone(),
                index: spec.index,
            };
            self.open.insert(*id, Open { question, state: None, listed: true, kill: None });
        }
    }

    pub fn decline(&mut self, offer: OfferId, filter: Duration) {
        self.offers.remove(&offer);
        self.calls.push(Call::Decline { offers: vec![offer], filter });
    }

    pub(crate) fn resize(&mut self, resize: Resize) {
        if let Some((offer, demand)) = &resize.offer {
            self.offers.remove(offer);
            self.demands.get_mut(demand).into_iter().for_each(|stated| stated.launched += 1);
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
        self.calls.extend(self.kept.remove(&task).then_some(Call::Acknowledge(task)));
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
                self.events.extend(
                    self.offers.remove(&offer).then_some(Event::Rescinded { offer, reason }),
                );
            }
            framework::Event::Waiting(why) => self.events.push_back(Event::Waiting(why)),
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
            open.kill.iter_mut().for_each(|kill| kill.sent = false);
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
            // Its end was passed on before. Either the acknowledgement was lost, or it was given up for lost
            // and has turned up. Then nobody would ever end it.
            let task = update.id;
            return self.calls.extend(match state {
                TaskState::Starting | TaskState::Running => {
                    Some(Call::Kill { task, grace: Some(Duration::ZERO) })
                }
                state => (state.is_terminal() && !self.kept.contains(&task))
                    .then_some(Call::Acknowledge(task)),
            });
        }
        if state.is_terminal() {
            self.open.remove(&launch);
            self.inherited_ends.extend((!own).then_some(launch));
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
            Open { question, state: None, listed: true, kill: None }
        });
        if !open.listed || matches!(open.state, Some((TaskState::Unknown, ..))) {
            // A restarted master drops a kill of a task whose agent has not come back yet.
            open.kill.iter_mut().for_each(|kill| kill.sent = false);
        }
        (open.question.task, open.listed) = (Some(update.id), true);
        self.calls.extend(open.unsent_kill());
        let new = (state, update.class, update.allocated.clone(), update.draining);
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
