//! Frameworks: subscribing, losing the connection, and being torn down.
//!
//! Demands and offers belong to a connection and end with it. Tasks belong to the framework, and
//! outlive its connection for its failover timeout.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use offerd_allocator::FrameworkKey;
use offerd_model::framework::{Call, Event, Reconcile, Subscription};
use offerd_model::{
    AgentName, DemandId, FrameworkId, Invalid, Reason, TaskId, Time, Usage, limits,
};

use crate::demands::Demand;
use crate::suggestions::Footprints;
use crate::usage::History;
use crate::{Closed, Cluster, Error, Link, Notice, Output, Timer, next};

#[derive(Debug, Clone)]
pub(crate) struct Framework {
    pub(crate) key: FrameworkKey,
    pub(crate) name: String,
    pub(crate) failover_timeout: Duration,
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
    /// A framework has connected. Returns its id.
    pub fn subscribe(
        &mut self,
        link: Link,
        subscription: Subscription,
        now: Time,
    ) -> Result<FrameworkId, Error> {
        subscription.validate()?;
        let id = self.identify(subscription.resume)?;
        self.ensure_framework(id, subscription.failover_timeout, now);
        self.disconnect_framework(id, Some(Closed::Replaced), now);
        self.set_presence(id, Presence::Connected(link));
        let framework = self.framework_mut(id);
        framework.name.clone_from(&subscription.name);
        framework.failover_timeout = subscription.failover_timeout;
        self.note(Notice::FrameworkSubscribed { framework: id, name: subscription.name });

        self.tell(id, Event::Subscribed { framework: id, term: self.term });
        let tasks = self.frameworks[&id].tasks.iter().map(|task| &self.tasks[task]);
        let updates = tasks.map(|task| Event::Update(task.record.update(task.status.clone())));
        self.outputs.extend(updates.map(|event| Output::Event(link, event)));
        self.tell(id, Event::Synced);
        Ok(id)
    }

    /// How many updates a framework is sent when it subscribes.
    pub fn tasks_to_list(&self, id: FrameworkId) -> usize {
        self.frameworks.get(&id).map_or(0, |framework| framework.tasks.len())
    }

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

    fn identify(&mut self, resume: Option<FrameworkId>) -> Result<FrameworkId, Error> {
        if let Some(id) = resume.filter(|&id| self.was_removed(id)) {
            return Err(Error::NotFound(format!(
                "framework {id} was torn down or outstayed its failover timeout: subscribe as a new one"
            )));
        }
        if self.frameworks.len() >= limits::FRAMEWORKS
            && resume.is_none_or(|id| !self.frameworks.contains_key(&id))
        {
            return Err(Error::Conflict(format!(
                "the master has {} frameworks, which is the most: tear some down",
                limits::FRAMEWORKS
            )));
        }
        Ok(resume.unwrap_or_else(|| FrameworkId::new(self.term, next(&mut self.serials.framework))))
    }

    fn was_removed(&self, id: FrameworkId) -> bool {
        match self.frameworks.get(&id) {
            Some(framework) => framework.presence == Presence::Removed,
            None => id.term() >= self.term || self.removed_frameworks.contains(&id),
        }
    }

    /// Makes sure that there is a framework of this id, as one that is away if it is new.
    pub(crate) fn ensure_framework(
        &mut self,
        id: FrameworkId,
        failover_timeout: Duration,
        now: Time,
    ) {
        if self.frameworks.contains_key(&id) {
            return;
        }
        let framework = Framework {
            key: self.allocator.add_framework(),
            name: String::new(),
            failover_timeout,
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
        if !self.removed_frameworks.contains(&id) {
            self.set_presence(id, Presence::Away(now + failover_timeout));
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
        framework.questions.clear();
        framework.open_questions = 0;
        let demands: Vec<_> = framework.demands.keys().cloned().collect();
        let until = now + framework.failover_timeout;
        self.reconciling.remove(&id);
        self.set_presence(id, Presence::Away(until));
        for demand in demands {
            self.withdraw_demand(id, &demand, now);
        }
        match closed {
            Some(why) => self.outputs.push(Output::Close(link, why)),
            None => self.note(Notice::FrameworkDisconnected { framework: id }),
        }
    }

    /// Removes a framework that is away.
    pub(crate) fn remove_framework(&mut self, id: FrameworkId, now: Time) {
        let (tasks, live) = (self.frameworks[&id].tasks.clone(), self.frameworks[&id].live_tasks);
        self.note(Notice::FrameworkRemoved { framework: id, tasks: live });
        for task in tasks {
            self.stop_orphan(task, now);
            self.acknowledge(task);
        }
        if id.term() < self.term {
            self.removed_frameworks.insert(id);
        }
        self.set_presence(id, Presence::Removed);
        self.drop_framework_if_done(id);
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

    fn set_presence(&mut self, id: FrameworkId, presence: Presence) {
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
