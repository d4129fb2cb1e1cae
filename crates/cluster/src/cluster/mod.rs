//! [`Cluster`] owns the tables and wires them together. It says in which order things happen, and holds no rules.
//!
//! This file has its creation, its clock and its writes. The others have the input from each kind of peer, the
//! queries, and what follows from a change.

mod changes;
mod drains;
mod from_agents;
mod from_frameworks;
mod from_operators;
mod prerequisites;
mod queries;
mod task_queries;
mod volumes;

use std::collections::BTreeSet;

use offerd_allocator::{Allocator, Baseline};
use offerd_model::{ClockOffset, FrameworkId, Status, Term, Time};

use crate::agents::{Agent, Agents};
use crate::dates::Shift;
use crate::demands::Demands;
use crate::explain::UnstoredJobs;
use crate::frameworks::Frameworks;
use crate::lookups::Lookups;
use crate::offers::Offers;
use crate::outbox::{Link, Outbox, Output};
use crate::past::Past;
use crate::policy::{ActivePolicy, Change, Policy};
use crate::recovery::{OpenQuestions, RecoveryGate};
use crate::store::{Key, Record, Stored, StoredPast, Ticket, WriteBehind};
use crate::tasks::{LostWork, OperatorStops, Tasks};
use crate::term::{Ids, TermInfo};
use crate::timers::{Timer, Timers};
use crate::usage::UsageTracker;
use crate::volumes::Volumes;

/// The state of a cluster, as its leading master knows it.
#[derive(Debug, Clone)]
pub struct Cluster {
    info: TermInfo,
    ids: Ids,
    clock_offset: ClockOffset,
    /// Why it is not allocating or acting on deadlines. See [`Cluster::suspend`].
    suspended: Option<String>,
    policy: ActivePolicy,
    allocator: Allocator,

    agents: Agents,
    frameworks: Frameworks,
    demands: Demands,
    offers: Offers,
    tasks: Tasks,
    volumes: Volumes,
    lookups: Lookups,
    lost_work: LostWork,
    operator_stops: OperatorStops,

    recovery: RecoveryGate,
    questions: OpenQuestions,
    usage: UsageTracker,
    past: Past,
    unstored_jobs: UnstoredJobs,

    timers: Timers,
    store: WriteBehind,
    outbox: Outbox,
}

impl Cluster {
    /// An empty cluster with no store.
    pub fn new(term: Term, policy: Policy, now: Time) -> Self {
        let info = TermInfo { term, started_at: now, whole_since: Term::default() };
        Self::empty(info, policy, StoredPast::default(), false)
    }

    /// A cluster that has a store. `term` must be higher than that of any earlier master of it.
    pub fn recover(term: Term, stored: Stored, now: Time) -> Self {
        let Stored { policy, agents, frameworks, stops, volumes, past, whole_since } = stored;
        let mut this =
            Self::empty(TermInfo { term, started_at: now, whole_since }, policy, past, true);
        this.volumes = Volumes::restore(volumes);
        let deadline = this.agents_due_at();
        for agent in agents.into_values() {
            let key =
                this.agents.restore(agent, deadline, &mut this.allocator, &mut this.timers, now);
            this.settle_volumes_on(key, now);
            this.update_service(key, now);
        }
        for (id, framework) in frameworks {
            this.frameworks.restore(id, framework, &mut this.allocator, &mut this.timers, now);
        }
        let has_agent = |name: &_| this.agents.named(name).is_some();
        this.operator_stops = OperatorStops::restore(stops, has_agent, &mut this.store);
        let awaited = this.agents.awaited();
        this.recovery =
            RecoveryGate::new(awaited, this.info, deadline, &mut this.allocator, &mut this.timers);
        this
    }

    fn empty(info: TermInfo, policy: Policy, past: StoredPast, has_store: bool) -> Self {
        let (mut allocator, mut timers) = (Allocator::default(), Timers::default());
        let policy = ActivePolicy::new(policy, &mut allocator);
        let (is_backup, now) = (info.whole_since >= info.term, info.started_at);
        let mut past = Past::restore(past, is_backup, policy.settings(), has_store, now);
        past.configure(policy.settings(), &mut allocator, &mut timers, now);
        Self {
            info,
            ids: Ids::new(info.term),
            clock_offset: ClockOffset::default(),
            suspended: None,
            policy,
            allocator,
            agents: Agents::new(info.term),
            frameworks: Frameworks::new(info),
            demands: Demands::default(),
            offers: Offers::default(),
            tasks: Tasks::new(info.term),
            volumes: Volumes::default(),
            lookups: Lookups::default(),
            lost_work: LostWork::default(),
            operator_stops: OperatorStops::default(),
            recovery: RecoveryGate::default(),
            questions: OpenQuestions::default(),
            usage: UsageTracker::default(),
            past,
            unstored_jobs: UnstoredJobs::default(),
            timers,
            store: WriteBehind::new(has_store),
            outbox: Outbox::new(has_store),
        }
    }

    /// Puts a simpler policy in place of offerd's, for a simulation.
    pub fn set_baseline(&mut self, baseline: Baseline) {
        self.allocator.set_baseline(baseline);
    }

    /// With a reason, stops the cluster from allocating and from acting on deadlines, for a master that may have
    /// been replaced. It still takes in what peers say. `None` lets it go on.
    pub fn suspend(&mut self, why: Option<String>, now: Time) {
        if self.suspended.is_some() && why.is_none() {
            self.frameworks.restart_failover_timeouts(&mut self.timers, now);
        }
        self.suspended = why;
    }

    /// Tells the cluster that the machine's clock has been set. The times that it is given must stay on the steady
    /// clock, but from now on it shows, sends and stores dates. A drain that is planned for a date keeps that date.
    pub fn set_clock_offset(&mut self, offset: ClockOffset, now: Time) {
        let to_dates = self.to_dates();
        self.clock_offset = offset;
        for (name, drain) in self.policy.get().drains.clone() {
            if drain.has_begun(now) {
                self.store.mark(Key::Drain(name));
            } else {
                let drain = self.to_steady().of(to_dates.of(drain));
                self.apply(Change::Drain(vec![name], Some(drain)), now);
            }
        }
    }

    /// See [`Cluster::set_clock_offset`].
    pub fn clock_offset(&self) -> ClockOffset {
        self.clock_offset
    }

    /// Puts a status that an agent has dated on the steady clock. Call it before passing the status in.
    pub fn undate(&self, status: Status) -> Status {
        self.to_steady().of(status)
    }

    fn to_dates(&self) -> Shift {
        Shift::to_dates(self.clock_offset, self.info.term)
    }

    fn to_steady(&self) -> Shift {
        Shift::to_steady(self.clock_offset, self.info.term)
    }

    /// Says which detached jobs the master cannot store, and why, so that their explanations name the store.
    pub fn set_unstored_jobs(&mut self, frameworks: BTreeSet<FrameworkId>, why: String) {
        self.unstored_jobs = UnstoredJobs::new(frameworks, why);
    }

    /// Acts on every deadline up to `now`, and allocates.
    pub fn advance(&mut self, now: Time) {
        if self.suspended.is_some() {
            return;
        }
        while let Some(timer) = self.timers.pop_due(now) {
            match timer {
                Timer::AgentSilence(agent) => self.check_silence(agent, now),
                Timer::Failover(framework) => self.remove_framework(framework, now),
                Timer::AgentsOverdue => self.report_overdue_questions(now),
                Timer::RecoveryQuiet => {
                    self.recovery.note_quiet(self.agents.awaited(), &mut self.allocator)
                }
                Timer::Drain(agent) => self.follow_drain(agent, now),
                Timer::EndSetAside(agent) => self.end_set_aside(agent, now),
                Timer::RefreshPastUse => {
                    self.past.refresh(&mut self.allocator, &mut self.timers, now)
                }
                Timer::StorePast => self.past.store_some(&mut self.store, &mut self.timers, now),
                Timer::RetryWrite => self.store.retry(),
            }
        }
        self.review_conditions(now);
        self.demands.pass_on_refusals(&mut self.allocator);
        self.allocator.allocate(now);
        self.past.observe(&mut self.allocator, &mut self.timers, now);
        self.carry_out_decisions(now);
        self.send_explanations(now);
    }

    /// When to call [`Cluster::advance`] if there is no input first.
    pub fn next_deadline(&self) -> Option<Time> {
        if self.suspended.is_some() {
            return None;
        }
        self.timers.next_deadline().into_iter().chain(self.allocator.next_deadline()).min()
    }

    /// A connection has ended. Nothing happens if the cluster has closed it already.
    pub fn link_lost(&mut self, link: Link, now: Time) {
        if let Some(agent) = self.agents.on_link(link) {
            self.disconnect_agent(agent, None, now);
        } else if let Some(framework) = self.frameworks.on_link(link) {
            self.disconnect_framework(framework, None, now);
        }
    }

    /// What there is to do, in order.
    pub fn take_outputs(&mut self) -> Vec<Output> {
        let (policy, to_dates) = (self.policy.get(), self.to_dates());
        let read = |key| match key {
            Key::Role(name) => Record::Role(name.clone(), policy.roles.get(&name).cloned()),
            Key::Setting(key) => Record::Setting(key, policy.settings.clone()),
            Key::Drain(name) => Record::Drain(name.clone(), self.policy.drain_of(&name).cloned()),
            Key::Agent(name) => Record::Agent(
                name.clone(),
                self.agents.named(&name).map(Agent::to_store).map(Box::new),
            ),
            Key::Framework(id) => Record::Framework(id, self.frameworks.to_store(id)),
            Key::Stop(name, task) => {
                Record::Stop(name.clone(), task, self.operator_stops.get(&name, task))
            }
            Key::Volume(id) => {
                Record::Volume(id, self.volumes.get(id).map(|own| own.stored.clone()))
            }
            Key::PastUse(role) => Record::PastUse(role.clone(), self.past.stored_past_use(&role)),
            Key::Shares(role) => Record::Shares(role.clone(), self.past.stored_shares(&role)),
        };
        if let Some(records) = self.store.begin(|key| to_dates.of(read(key))) {
            self.outbox.write(records);
        }
        to_dates.of(self.outbox.take())
    }

    /// Has a change stored, and applied if that succeeds. [`Output::Written`] says which. Its times are dates.
    pub fn propose(&mut self, change: Change) -> Ticket {
        self.store.propose(change)
    }

    /// The write that stores all that has been done so far.
    pub fn checkpoint(&mut self) -> Ticket {
        self.store.request_write()
    }

    /// As [`Cluster::checkpoint`], and with what roles have had until now. That is otherwise stored at a slow pace.
    pub fn checkpoint_with_past(&mut self, now: Time) -> Ticket {
        self.past.store_all(&mut self.store, now);
        self.checkpoint()
    }

    /// The last write of a master that is stopping. It tells the next master that no role has had anything since.
    pub fn last_checkpoint(&mut self, now: Time) -> Ticket {
        self.past.end_levels(now);
        self.checkpoint_with_past(now)
    }

    /// Answers [`Output::Write`]. After an error the store may hold all of that write, or none.
    pub fn written(&mut self, outcome: Result<(), String>, now: Time) {
        let ticket = match &outcome {
            Ok(()) => {
                let (ticket, changes) = self.store.succeed();
                self.outbox.release(ticket);
                for change in changes {
                    self.apply(self.to_steady().of(change), now);
                }
                self.finish_removals();
                ticket
            }
            Err(why) => {
                let ticket = self.store.fail(&mut self.timers, now);
                for link in self.outbox.abandon(ticket) {
                    self.refuse_unstored(link, why, now);
                }
                ticket
            }
        };
        self.outbox.report_write(ticket, outcome);
    }

    /// Closes the link of a peer whose entry could not be stored. Nobody can return to a new framework whose id
    /// was never sent, so that is removed at once.
    fn refuse_unstored(&mut self, link: Link, why: &str, now: Time) {
        let framework = self.frameworks.on_link(link);
        self.link_lost(link, now);
        if let Some(id) = framework.filter(|&id| self.frameworks.was_never_stored(id, &self.store))
        {
            self.remove_framework(id, now);
        }
        self.outbox.refuse(link, why);
    }

    /// By when the agents of the last master should have registered with this one.
    fn agents_due_at(&self) -> Time {
        self.info.started_at + self.policy.settings().agent_timeout
    }
}
