//! What agents report, how the master answers, and how it notices their silence.

use std::time::Duration;

use offerd_allocator::{AgentKey, Allocator};
use offerd_model::agent::Order;
use offerd_model::{TaskId, Time};

use super::Agents;
use crate::agents::{HostReport, reporting};
use crate::outbox::{Link, Notice, Outbox};
use crate::timers::{Timer, Timers};

impl Agents {
    /// Notes that something arrived on a link, and returns its agent.
    pub(crate) fn hear(&mut self, link: Link, now: Time) -> Option<AgentKey> {
        let key = self.on_link(link)?;
        self.all[key.index()].last_heard = now;
        Some(key)
    }

    /// Returns whether the agent's health has changed. [`Self::update_service`] must then follow.
    pub(crate) fn set_host_report(
        &mut self,
        key: AgentKey,
        mut report: HostReport,
        allocator: &mut Allocator,
        timers: &mut Timers,
        outbox: &mut Outbox,
    ) -> bool {
        let agent = &mut self.all[key.index()];
        let own = report.health.busy_ports.iter().filter(|&port| agent.spec.ports.contains(port));
        report.health.busy_ports = own.map(|port| port..=port).collect();
        let old = std::mem::replace(&mut agent.host, report).health;
        let (name, new) = (&agent.spec.name, &agent.host.health);
        if new.busy_ports.count() != old.busy_ports.count() {
            allocator.set_online(key, false);
            // If the allocator refuses, the old count stands, and the agent refuses a launch on a busy port.
            _ = allocator.set_capacity(key, &agent.usable_capacity());
        }
        allocator.set_lendable(key, &agent.host.lending.lendable);
        let has_changed = *new != old;
        match (&old.fault, &new.fault) {
            (None, Some(why)) => outbox.notify(Notice::AgentSetAside {
                agent: name.clone(),
                why: why.clone(),
                until: None,
            }),
            // The starts that it failed meanwhile had that cause, so it need not wait out their period.
            (Some(_), None) => {
                outbox.notify(Notice::AgentMended { agent: name.clone() });
                self.end_set_aside(key, timers);
            }
            _ => {}
        }
        has_changed
    }

    /// Tells an agent how often to report, and gives it a whole `timeout` to do so.
    pub(crate) fn watch(
        &mut self,
        key: AgentKey,
        timeout: Duration,
        timers: &mut Timers,
        outbox: &mut Outbox,
        now: Time,
    ) {
        self.send_interval(key, reporting::interval(self.by_name.len(), timeout), outbox);
        self.check_silence_at(key, now + timeout, timers);
    }

    /// Starts anew to watch all the agents that are reachable, after `agent-timeout` has changed.
    pub(crate) fn watch_all(
        &mut self,
        timeout: Duration,
        timers: &mut Timers,
        outbox: &mut Outbox,
        now: Time,
    ) {
        let reachable = self.by_name.values().filter(|&&key| !self[key].is_unreachable());
        for key in reachable.copied().collect::<Vec<_>>() {
            self.watch(key, timeout, timers, outbox, now);
        }
    }

    /// Handles [`Timer::AgentSilence`], and returns whether the agent has timed out. If it has been heard
    /// meanwhile, the timer is set again. Moving the timer only here keeps that work out of every report.
    pub(crate) fn has_timed_out(
        &mut self,
        key: AgentKey,
        timeout: Duration,
        timers: &mut Timers,
        now: Time,
    ) -> bool {
        let deadline = self[key].last_heard + timeout;
        if deadline > now {
            self.check_silence_at(key, deadline, timers);
        }
        deadline <= now
    }

    /// Answers a report of usage. Agents hear of a new interval here, and so not all at once.
    pub(crate) fn answer_report(&mut self, key: AgentKey, timeout: Duration, outbox: &mut Outbox) {
        let interval = reporting::interval(self.by_name.len(), timeout);
        if self[key].reporting.interval != interval {
            self.send_interval(key, interval, outbox);
        }
        self.send_forgets(key, outbox);
    }

    /// Lets an agent forget a task whose end has been acknowledged. In a large cluster the order may wait.
    pub(crate) fn forget_task(&mut self, key: AgentKey, task: TaskId, outbox: &mut Outbox) {
        let reporting = &mut self.all[key.index()].reporting;
        reporting.to_forget.push(task);
        if !reporting.batches_forgets() {
            self.send_forgets(key, outbox);
        }
    }

    pub(crate) fn send_forgets(&mut self, key: AgentKey, outbox: &mut Outbox) {
        let agent = &mut self.all[key.index()];
        for task in std::mem::take(&mut agent.reporting.to_forget) {
            outbox.order(agent.link, Order::Forget(task));
        }
    }

    pub(super) fn send_interval(
        &mut self,
        key: AgentKey,
        report_every: Duration,
        outbox: &mut Outbox,
    ) {
        let agent = &mut self.all[key.index()];
        agent.reporting.interval = report_every;
        outbox
            .order(agent.link, Order::Registered { term: self.term, report_every, resumes: true });
    }

    pub(super) fn check_silence_at(&mut self, key: AgentKey, at: Time, timers: &mut Timers) {
        if let Some(old) = self.all[key.index()].check_at.replace(at) {
            timers.cancel(old, Timer::AgentSilence(key));
        }
        timers.set(at, Timer::AgentSilence(key));
    }
}
