//! Frameworks: their calls, losing the connection, and being removed.
//!
//! Demands and offers belong to a connection and end with it. Tasks belong to the framework, and
//! outlive its connection for its failover timeout.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use offerd_allocator::FrameworkKey;
use offerd_model::credential::Reach;
use offerd_model::framework::{Call, Event, Reconcile, Return};
use offerd_model::{AgentName, DemandId, FrameworkId, Invalid, Reason, TaskId, Time, Usage};

use crate::demands::Demand;
use crate::stored::{Key, StoredFramework};
use crate::suggestions::Footprints;
use crate::usage::History;
use crate::{Closed, Cluster, Error, Link, Notice, Output, Ticket, Timer};

#[derive(Debug, Clone)]
pub(crate) struct Framework {
    pub(crate) key: FrameworkKey,
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) failover_timeout: Duration,
    /// The latest subscription that was let in.
    pub(crate) holder: Return,
    /// See `owners.rs`.
    pub(crate) owner: Option<Reach>,
    /// The write that first stores it.
    ticket: Ticket,
    pub(crate) presence: Presence,
    pub(crate) demands: BTreeMap<DemandId, Demand>,
    /// Its tasks, until their ends are acknowledged.
    pub(crate) tasks: BTreeSet<TaskId>,
    pub(crate) live_tasks: u64,
    pub(crate) used: Usage,
    pub(crate) history: History,
    pub(crate) footprints: Footprints,
    /// Its questions about launches, by the agent that must register before they can be answered.
    pub(crate) questions: BTreeMap<AgentName, Vec<Reconcile>>,
    pub(crate) open_questions: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Presence {
    Connected(Link),
    /// It is removed at this time unless it comes back.
    Away(Time),
    /// It is kept only until its tasks have ended.
    Removed,
}

impl Cluster {
    /// Takes in what a framework says. A call that no race can excuse closes its connection.
    pub fn handle_call(&mut self, link: Link, call: Call, now: Time) {
        let Some(&id) = self.framework_links.get(&link) else { return };
        if let Err(invalid) = self.dispatch(id, call, now) {
            self.disconnect_framework(id, Some(Closed::Invalid(invalid.to_string())), now);
        }
        self.carry_out_decisions(now);
    }

    /// Kills a framework's tasks and removes it, for an operator.
    pub fn teardown(&mut self, id: FrameworkId, now: Time) -> Result<(), Error> {
        if self.frameworks.get(&id).is_none_or(|framework| framework.presence == Presence::Removed)
        {
            return Err(Error::no_such("framework", id));
        }
        self.disconnect_framework(id, Some(Closed::TornDown), now);
        self.remove_framework(id, now);
        Ok(())
    }

    fn dispatch(&mut self, id: FrameworkId, call: Call, now: Time) -> Result<(), Invalid> {
        match call {
            Call::SetDemand(demand) => self.set_demand(id, demand, now)?,
            Call::WithdrawDemand(demand) => self.withdraw_demand(id, &demand, now),
            Call::Accept(accept) => self.accept(id, accept, now),
            Call::Decline { offers, filter } => self.decline(id, &offers, filter, now),
            Call::Kill { task, grace } if self.frameworks[&id].tasks.contains(&task) => {
                self.stop_task(
                    task,
                    Reason::KilledByFramework,
                    "its framework asked".into(),
                    grace,
                    now,
                );
            }
            Call::Acknowledge(task) if self.frameworks[&id].tasks.contains(&task) => {
                self.acknowledge(task)
            }
            Call::Kill { .. } | Call::Acknowledge(_) => {}
            Call::Resize(resize) => self.resize(id, resize, now),
            Call::Reconcile(question) => self.reconcile(id, question, now)?,
            Call::Explain(demand) => self.ask_why(id, &demand),
            Call::Teardown => {
                self.disconnect_framework(id, Some(Closed::Done), now);
                self.remove_framework(id, now);
            }
        }
        Ok(())
    }

    pub(crate) fn was_removed(&self, id: FrameworkId) -> bool {
        match self.frameworks.get(&id) {
            Some(framework) => framework.presence == Presence::Removed,
            None => id.term() >= self.whole_since || self.removed_frameworks.contains(&id),
        }
    }

    /// For a task that an agent reports. A framework that the store cannot know of is taken to be away.
    pub(crate) fn ensure_framework(
        &mut self,
        id: FrameworkId,
        failover_timeout: Duration,
        now: Time,
    ) {
        if !self.frameworks.contains_key(&id) {
            self.add_framework(
                id,
                failover_timeout,
                (!self.was_removed(id)).then_some(now + failover_timeout),
            );
        }
    }

    /// It is away until `away_until`, or else has been removed.
    pub(crate) fn add_framework(
        &mut self,
        id: FrameworkId,
        failover_timeout: Duration,
        away_until: Option<Time>,
    ) {
        let framework = Framework {
            key: self.allocator.add_framework(),
            name: String::new(),
            version: String::new(),
            failover_timeout,
            holder: Return { incarnation: 0, attempt: 0 },
            owner: None,
            ticket: away_until.map(|_| self.journal.mark(Key::Framework(id))).unwrap_or_default(),
            presence: Presence::Removed,
            demands: BTreeMap::new(),
            tasks: BTreeSet::new(),
            live_tasks: 0,
            used: Usage::default(),
            history: History::default(),
            footprints: Footprints::default(),
            questions: BTreeMap::new(),
            open_questions: 0,
        };
        self.frameworks.insert(id, framework);
        away_until.into_iter().for_each(|until| self.set_presence(id, Presence::Away(until)));
    }

    pub(crate) fn framework_to_store(&self, id: FrameworkId) -> Option<StoredFramework> {
        match self.frameworks.get(&id).filter(|framework| framework.presence != Presence::Removed) {
            Some(framework) => Some(StoredFramework::Present {
                name: framework.name.clone(),
                failover_timeout: framework.failover_timeout,
                incarnation: framework.holder.incarnation,
                owner: framework.owner.clone(),
            }),
            None => self.removed_frameworks.contains(&id).then_some(StoredFramework::Removed),
        }
    }

    pub(crate) fn disconnect_framework(
        &mut self,
        id: FrameworkId,
        closed: Option<Closed>,
        now: Time,
    ) {
        let framework = self.framework_mut(id);
        let Presence::Connected(link) = framework.presence else { return };

        let demands: Vec<_> = framework.demands.keys().cloned().collect();
        let until = now + framework.failover_timeout;
        self.drop_questions(id);
        self.set_presence(id, Presence::Away(until));
        for demand in demands {
            self.withdraw_demand(id, &demand, now);
        }
        if matches!(closed, Some(Closed::Done | Closed::TornDown)) {
            self.journal.gate(link);
        } else {
            self.drop_held(link);
        }
        match closed {
            Some(why) => self.outputs.push(Output::Close(link, why)),
            None => self.note(Notice::FrameworkDisconnected { framework: id }),
        }
    }

    /// Removes a framework that is away. The ends of its tasks are kept until that is stored, or a
    /// later master could let it return and call them never started.
    pub(crate) fn remove_framework(&mut self, id: FrameworkId, now: Time) {
        let (tasks, live) = (self.frameworks[&id].tasks.clone(), self.frameworks[&id].live_tasks);
        self.note(Notice::FrameworkRemoved { framework: id, tasks: live });
        tasks.into_iter().for_each(|task| self.stop_orphan(task, now));
        if id.term() < self.whole_since {
            self.removed_frameworks.insert(id);
        }
        self.set_presence(id, Presence::Removed);
        self.removals.insert(id, self.journal.mark(Key::Framework(id)));
        if !self.journal.has_store {
            self.finish_removals();
        }
    }

    pub(crate) fn finish_removals(&mut self) {
        let stored = self.removals.extract_if(.., |_, ticket| self.journal.is_stored(*ticket));
        for (id, _) in stored.collect::<Vec<_>>() {
            self.frameworks[&id].tasks.clone().into_iter().for_each(|task| self.acknowledge(task));
            self.drop_framework_if_done(id);
        }
    }

    /// Nobody has heard the id of a new framework that could not be stored.
    pub(crate) fn remove_if_never_stored(&mut self, id: FrameworkId, now: Time) {
        if id.term() == self.term && !self.journal.is_stored(self.frameworks[&id].ticket) {
            self.remove_framework(id, now);
        }
    }

    pub(crate) fn drop_framework_if_done(&mut self, id: FrameworkId) {
        let framework = &self.frameworks[&id];
        if framework.presence == Presence::Removed && framework.tasks.is_empty() {
            self.allocator.remove_framework(framework.key);
            self.frameworks.remove(&id);
        }
    }

    pub(crate) fn tell(&mut self, id: FrameworkId, event: Event) {
        if let Presence::Connected(link) = self.frameworks[&id].presence {
            self.outputs.push(Output::Event(link, event));
        }
    }

    pub(crate) fn framework_mut(&mut self, id: FrameworkId) -> &mut Framework {
        self.frameworks.get_mut(&id).expect("a framework outlives all that names it")
    }

    pub(crate) fn set_presence(&mut self, id: FrameworkId, presence: Presence) {
        match std::mem::replace(&mut self.framework_mut(id).presence, presence) {
            Presence::Connected(link) => _ = self.framework_links.remove(&link),
            Presence::Away(until) => _ = self.timers.remove(&(until, Timer::Failover(id))),
            Presence::Removed => {}
        }
        match presence {
            Presence::Connected(link) => _ = self.framework_links.insert(link, id),
            Presence::Away(until) => _ = self.timers.insert((until, Timer::Failover(id))),
            Presence::Removed => {}
        }
    }
}
