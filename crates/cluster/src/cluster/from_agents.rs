//! Input from agents: their registrations, their reports, and their silence.

use std::collections::BTreeSet;
use std::time::Duration;

use offerd_allocator::AgentKey;
use offerd_model::agent::{AgentSpec, KnownTask, Measurements, Order, Report, Stop};
use offerd_model::{Invalid, Reason, Status, TaskId, Time};

use super::Cluster;
use crate::agents::{Continuity, HostReport};
use crate::error::{Closed, Error};
use crate::outbox::{Link, Notice};
use crate::recovery;
use crate::tasks::{OperatorStops, Task};

impl Cluster {
    /// An agent has connected, and `known` is every task that it has.
    ///
    /// Its list replaces what the master believed. Running tasks are stored nowhere else, so this one path serves
    /// a first start, a broken connection, a restarted agent and a restarted master.
    pub fn register(
        &mut self,
        link: Link,
        spec: AgentSpec,
        known: Vec<KnownTask>,
        now: Time,
    ) -> Result<(), Error> {
        if let Some(task) = known.iter().find(|task| task.record.agent != spec.name) {
            let (id, old) = (task.record.id, &task.record.agent);
            return Err(Invalid::new(format!(
                "the work folder has task {id} of agent {old}: use --name {old}, or another --work-dir"
            ))
            .into());
        }
        self.agents.check_registration(&spec, &self.store, now)?;
        self.agents.check_for_rival(&spec, &mut self.outbox, now)?;
        if let Some(key) = self.agents.key_of(&spec.name) {
            self.disconnect_agent(key, Some(Closed::Replaced), now);
        }

        let Self { agents, allocator, timers, store, outbox, .. } = self;
        let admission = agents.admit(spec, self.ids.peek_task(), allocator, store, now)?;
        let key = admission.key;
        if admission.is_first {
            self.recovery.note_agent(
                admission.was_awaited,
                agents.awaited(),
                allocator,
                timers,
                now,
            );
        }
        allocator.describe_agent(key, agents[key].spec().facts());
        agents.connect(key, link, known.len(), store, outbox, now);
        agents.watch(key, self.policy.settings().agent_timeout, timers, outbox, now);

        self.end_unlisted_tasks(key, &known, admission.continuity, now);
        for task in known {
            self.take_in_listed_task(key, task, now);
        }
        self.allocator.set_images(key, Vec::new());
        self.volumes.assume_kept(&self.agents[key].spec().name, None);
        self.settle_volumes_on(key, now);
        self.update_service(key, now);
        self.demands.note_cluster_changed();
        self.answer_questions_about(key, now);
        Ok(())
    }

    fn end_unlisted_tasks(
        &mut self,
        key: AgentKey,
        known: &[KnownTask],
        continuity: Continuity,
        now: Time,
    ) {
        let listed: BTreeSet<TaskId> = known.iter().map(|task| task.record.id).collect();
        self.change_tasks(now, |tasks| {
            tasks.end_on(key, |task| {
                (!listed.contains(&task.record().id))
                    .then(|| continuity.end_of_missing_task(task.has_run(), now))
            });
        });
        let agent = &self.agents[key];
        let is_over = |id| !listed.contains(&id) || agent.was_given_up(id, self.info);
        self.operator_stops.drop_if(&agent.spec().name, is_over, &mut self.store);
    }

    fn take_in_listed_task(&mut self, key: AgentKey, known: KnownTask, now: Time) {
        let id = known.record.id;
        if self.tasks.get(id).is_none()
            && recovery::may_adopt(&known.record, &self.agents[key], self.info)
        {
            self.adopt(key, &known, now);
        }
        let KnownTask { record, status } = known;
        let is_live = self.tasks.live_on(key, id).is_some();
        if status.state.is_terminal() {
            if is_live {
                self.change_tasks(now, |tasks| tasks.backdate_end(id, status.since));
            }
        } else if !is_live || !self.book_again(id) {
            // Its end has been reported already, or it cannot be accounted for. It must not run on unseen.
            let stop = Stop { task: id, reason: Reason::AgentForgot, grace: Duration::ZERO };
            return self.outbox.order(self.agents[key].link(), Order::Stop(stop));
        }
        self.take_in_status(key, id, status, now);
        if let Some(ours) = self.tasks.live_on(key, id).map(Task::whole_record) {
            let is_framework_removed = self.frameworks[ours.framework].is_removed();
            let missed = (ours != record).then_some(Order::Amend(ours));
            self.change_tasks(now, |tasks| tasks.catch_up(id, is_framework_removed));
            // This follows any stop that the agent has missed, or a paused task would first go back to work.
            if let Some(amendment) = missed {
                self.outbox.order(self.agents[key].link(), amendment);
            }
        }
    }

    /// Adds a task of an earlier master, with any stop that an operator asked of that master.
    fn adopt(&mut self, key: AgentKey, KnownTask { record, status }: &KnownTask, now: Time) {
        self.frameworks.ensure(record, &mut self.allocator, &mut self.timers, &mut self.store, now);
        let stop = self.operator_stops.get(&record.agent, record.id);
        self.change_tasks(now, |tasks| {
            tasks.adopt(record.clone(), key, status.since);
            if let Some(stop) = stop {
                tasks.stop(record.id, stop.reason, OperatorStops::WHY, Some(stop.kill_at - now));
            }
        });
    }

    /// Gives a task a grant in the allocator if it has none, and returns whether it has one now.
    fn book_again(&mut self, id: TaskId) -> bool {
        let task = &self.tasks[id];
        if task.grant().is_some() {
            return true;
        }
        let (record, framework) = (task.record(), self.frameworks[task.record().framework].key());
        if let Some(person) = record.submitted_by.as_ref().filter(|_| record.is_job) {
            self.allocator.set_job(framework, person, record.framework);
        }
        let losses = self.lost_work.of(record.framework, &record.demand, record.index);
        let grant = self.allocator.adopt_task(task.agent(), framework, record, losses);
        grant.map(|grant| self.tasks.book(id, grant)).is_ok()
    }

    /// Takes in what an agent says.
    pub fn handle_report(&mut self, link: Link, report: Report, now: Time) {
        let Some(key) = self.agents.hear(link, now) else { return };
        match report {
            Report::Status(task, status) => self.take_in_status(key, task, status, now),
            Report::Usage(sample) => self.take_in_measurements(key, *sample, now),
            Report::Stock(stock) => self.take_in_stock(key, stock, now),
            Report::LookedUp(request, answer) => self.take_in_lookup((key, link), request, answer),
            Report::VolumeRemoved(id) => self.forget_volume(key, id, now),
        }
    }

    fn take_in_status(&mut self, key: AgentKey, id: TaskId, status: Status, now: Time) {
        let Some(is_first) = self.tasks.note_reported(key, id, status.state) else {
            // If the end was acknowledged long ago, the agent has missed the order to forget the task.
            if status.state.is_terminal() && !self.tasks.on_agent(key).contains(id) {
                self.outbox.order(self.agents[key].link(), Order::Forget(id));
            }
            return;
        };
        if is_first
            && self.agents.note_first_status(key, &status, &mut self.timers, &mut self.outbox, now)
        {
            self.update_service(key, now);
        }
        self.change_tasks(now, |tasks| tasks.observe(id, status));
    }

    fn take_in_measurements(&mut self, key: AgentKey, sample: Measurements, now: Time) {
        let Measurements { host: used, load, lending, tasks, health } = sample;
        let host = HostReport { used, load, lending, health };
        let Self { agents, allocator, timers, outbox, .. } = self;
        if agents.set_host_report(key, host, allocator, timers, outbox) {
            self.update_service(key, now);
            self.demands.note_cluster_changed();
        }
        self.tasks.measure(key, tasks, now);
        self.carry_out_decisions(now);
        self.usage.sample_if_due(&self.frameworks, &self.tasks, &self.allocator, now);
        self.agents.answer_report(key, self.policy.settings().agent_timeout, &mut self.outbox);
    }

    pub(super) fn disconnect_agent(&mut self, key: AgentKey, closed: Option<Closed>, now: Time) {
        if self.agents.disconnect(key, closed, &mut self.outbox) {
            self.allocator.set_online(key, false);
            self.demands.doubt_conditions();
            self.carry_out_decisions(now);
        }
    }

    pub(super) fn check_silence(&mut self, key: AgentKey, now: Time) {
        if !self.agents.has_timed_out(
            key,
            self.policy.settings().agent_timeout,
            &mut self.timers,
            now,
        ) {
            return;
        }
        self.disconnect_agent(key, Some(Closed::Silent), now);
        let agent = self.agents[key].spec().name.clone();
        self.change_tasks(now, |tasks| {
            tasks.mark_unknown(key, &format!("agent {agent} is unreachable"))
        });
        self.stop_counting(key, now);
        self.outbox.notify(Notice::AgentUnreachable { agent });
    }

    /// Takes a disconnected agent out of the cluster's capacity, and stops waiting for it.
    pub(super) fn stop_counting(&mut self, key: AgentKey, now: Time) {
        let Self { agents, allocator, timers, store, .. } = self;
        let was_awaited = agents[key].is_awaited();
        agents.mark_unreachable(key, allocator, timers, store);
        self.demands.note_cluster_changed();
        if was_awaited {
            self.recovery.note_agent(true, agents.awaited(), allocator, timers, now);
        }
    }

    pub(super) fn end_set_aside(&mut self, key: AgentKey, now: Time) {
        if self.agents.end_set_aside(key, &mut self.timers) {
            self.update_service(key, now);
        }
    }

    /// Puts an agent in or out of service. Taking it out rescinds its offers.
    pub(super) fn update_service(&mut self, key: AgentKey, now: Time) {
        let drain = self.policy.drain_of(&self.agents[key].spec().name);
        self.demands.doubt_conditions();
        let was_draining = self.agents[key].is_draining();
        self.agents.update_service(key, drain, &mut self.allocator, &mut self.timers, now);
        self.carry_out_decisions(now);
        if self.agents[key].is_draining() != was_draining {
            // An update says whether the task's agent is draining.
            self.change_tasks(now, |tasks| tasks.update_all_on(key));
        }
    }
}
