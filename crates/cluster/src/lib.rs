//! An offerd cluster as one state machine: agents, frameworks, offers and tasks.
//!
//! It does no I/O and reads no clock. Its driver, which is the master or a test, does four things:
//!
//! 1. passes in what peers and operators say, with the time;
//! 2. calls [`Cluster::advance`] after each burst of input, and at [`Cluster::next_deadline`];
//! 3. carries out what [`Cluster::take_outputs`] returns, in order;
//! 4. calls [`Cluster::written`] when the store has answered.
//!
//! Nothing that a peer says can make it panic, and the same input always gives the same output.

mod agents;
mod audit;
mod demands;
mod draining;
mod dry_run;
mod error;
mod explain;
mod frameworks;
mod gangs;
mod history;
mod journal;
mod launches;
mod needs;
mod offers;
mod operator_stops;
mod output;
mod owners;
mod policy;
mod ports;
mod promises;
mod reconcile;
mod recovery;
mod registration;
mod reporting;
mod resize;
mod set_aside;
mod stored;
mod subscription;
mod suggestions;
mod tasks;
mod usage;
mod views;
mod wording;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use offerd_allocator::{AgentKey, Allocator, DemandKey, GrantKey};
use offerd_model::{
    AgentName, DemandId, FrameworkId, OfferId, RoleName, TaskId, Term, Time, Usage,
};
use rustc_hash::FxHashMap;

pub use dry_run::{DryRun, Rehearsed};
pub use error::Error;
pub use journal::Ticket;
pub use offerd_allocator::{Baseline, Copying, FairShareInputs, FairShares};
pub use output::{Closed, Link, Notice, Output};
pub use policy::{Change, Policy};
pub use stored::{Drain, Record, Stored, StoredAgent, StoredFramework, StoredStop};
pub use views::Page;

/// The state of a cluster, as its leading master knows it.
#[derive(Debug, Clone)]
pub struct Cluster {
    term: Term,
    started_at: Time,
    serials: Serials,
    policy: Policy,
    /// The policy's reservations, by agent.
    reservations: policy::Reservations,
    allocator: Allocator,
    journal: journal::Journal,
    recovery: recovery::Recovery,
    /// See [`Stored::whole_since`].
    whole_since: Term,
    /// Why it is doing nothing of its own accord.
    suspended: Option<String>,

    /// Indexed by [`AgentKey::index`].
    agents: Vec<agents::Agent>,
    agent_keys: BTreeMap<AgentName, AgentKey>,
    /// The places of those removed in this term, which they take again if they rejoin.
    removed_agents: BTreeMap<AgentName, AgentKey>,
    agent_links: FxHashMap<Link, AgentKey>,
    frameworks: BTreeMap<FrameworkId, frameworks::Framework>,
    framework_links: FxHashMap<Link, FrameworkId>,
    /// See [`StoredFramework::Removed`].
    removed_frameworks: BTreeSet<FrameworkId>,
    /// Frameworks whose removal is not stored yet.
    removals: BTreeMap<FrameworkId, Ticket>,
    operator_stops: BTreeMap<(AgentName, TaskId), StoredStop>,
    /// Gangs of earlier terms that have lost a task. Agents yet to register may have others.
    broken_gangs: BTreeSet<TaskId>,
    /// For each agent yet to register, the frameworks with a question that only it can answer.
    reconciling: BTreeMap<AgentName, BTreeSet<FrameworkId>>,
    demand_owners: FxHashMap<DemandKey, (FrameworkId, DemandId)>,
    /// Demands with refused launches that are yet to be counted.
    refusals: BTreeSet<DemandKey>,
    /// Demands to explain to their frameworks after the next round.
    unexplained: BTreeSet<DemandKey>,
    /// Demands that may have lost all prospect of being met. After a change of agents or policy, all may.
    unchecked: BTreeSet<DemandKey>,
    prospects_changed: bool,
    offers: BTreeMap<OfferId, offers::OpenOffer>,
    offer_ids: FxHashMap<GrantKey, OfferId>,
    tasks: BTreeMap<TaskId, tasks::Task>,
    task_ids: FxHashMap<GrantKey, TaskId>,
    /// Ended and acknowledged tasks that are still in `tasks`, oldest first.
    history: VecDeque<TaskId>,

    totals: Totals,
    histories: usage::Histories,
    timers: BTreeSet<(Time, Timer)>,
    outputs: Vec<Output>,
}

/// The last serial given to each kind of id.
#[derive(Debug, Clone, Default)]
struct Serials {
    framework: u64,
    offer: u64,
    task: u64,
}

/// Kept as things change, so that no listing has to read every task.
#[derive(Debug, Clone, Default)]
struct Totals {
    live_tasks: u64,
    unreachable_agents: u64,
    revocations: u64,
    used: Usage,
    used_by_role: FxHashMap<RoleName, Usage>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    AgentSilence(AgentKey),
    Failover(FrameworkId),
    /// Agents that have not registered in this term are overdue.
    Overdue,
    /// No agent has come back for a while.
    Lull,
    DrainDeadline(AgentKey),
    EndRest(AgentKey),
    RetryWrite,
}

impl Cluster {
    /// An empty cluster with no store.
    pub fn new(term: Term, policy: Policy, now: Time) -> Self {
        let mut allocator = Allocator::default();
        allocator.configure(policy.settings.clone());
        for (name, role) in &policy.roles {
            allocator.set_role(name, Some(role.clone()));
        }
        Self {
            term,
            started_at: now,
            serials: Serials::default(),
            reservations: policy.reservations(),
            policy,
            allocator,
            journal: journal::Journal::default(),
            recovery: recovery::Recovery::default(),
            whole_since: Term::default(),
            suspended: None,
            removed_agents: BTreeMap::new(),
            removals: BTreeMap::new(),
            operator_stops: BTreeMap::new(),
            agents: Vec::new(),
            agent_keys: BTreeMap::new(),
            agent_links: FxHashMap::default(),
            frameworks: BTreeMap::new(),
            framework_links: FxHashMap::default(),
            removed_frameworks: BTreeSet::new(),
            broken_gangs: BTreeSet::new(),
            reconciling: BTreeMap::new(),
            demand_owners: FxHashMap::default(),
            refusals: BTreeSet::new(),
            unexplained: BTreeSet::new(),
            unchecked: BTreeSet::new(),
            prospects_changed: false,
            offers: BTreeMap::new(),
            offer_ids: FxHashMap::default(),
            tasks: BTreeMap::new(),
            task_ids: FxHashMap::default(),
            history: VecDeque::new(),
            totals: Totals::default(),
            histories: usage::Histories::default(),
            timers: BTreeSet::new(),
            outputs: Vec::new(),
        }
    }

    /// With a reason, stops it from allocating and from acting on deadlines, for a master that may
    /// have been replaced. It still takes in what peers say. `None` lets it go on.
    pub fn suspend(&mut self, why: Option<String>, now: Time) {
        if std::mem::replace(&mut self.suspended, why).is_some() && self.suspended.is_none() {
            self.restart_failover_timeouts(now);
        }
    }

    /// Acts on every deadline up to `now`, and allocates.
    pub fn advance(&mut self, now: Time) {
        if self.suspended.is_some() {
            return;
        }
        while let Some(&(at, timer)) = self.timers.first()
            && at <= now
        {
            self.timers.pop_first();
            match timer {
                Timer::AgentSilence(agent) => self.check_silence(agent, now),
                Timer::Overdue => self.report_overdue(now),
                Timer::Lull => self.note_lull(),
                Timer::DrainDeadline(agent) => self.drain_deadline_came(agent, now),
                Timer::EndRest(agent) => self.end_rest(agent, now),
                Timer::RetryWrite => self.journal.retry(),
                Timer::Failover(framework) => self.remove_framework(framework, now),
            }
        }
        self.count_refused_launches();
        self.allocator.allocate(now);
        self.carry_out_decisions(now);
        self.tell_why(now);
    }

    /// Puts a simpler policy in place of offerd's, for a simulation.
    pub fn set_baseline(&mut self, baseline: Baseline) {
        self.allocator.set_baseline(baseline);
    }

    /// When to call [`Cluster::advance`] if there is no input first.
    pub fn next_deadline(&self) -> Option<Time> {
        self.timers
            .first()
            .map(|&(at, _)| at)
            .into_iter()
            .chain(self.allocator.next_deadline())
            .min()
            .filter(|_| self.suspended.is_none())
    }

    /// A connection has ended. Nothing happens if the cluster has closed it already.
    pub fn link_lost(&mut self, link: Link, now: Time) {
        if let Some(&agent) = self.agent_links.get(&link) {
            self.disconnect_agent(agent, None, now);
        } else if let Some(&framework) = self.framework_links.get(&link) {
            self.disconnect_framework(framework, None, now);
        }
    }

    fn note(&mut self, notice: Notice) {
        self.outputs.push(Output::Notice(notice));
    }
}

fn next(serial: &mut u64) -> u64 {
    *serial += 1;
    *serial
}
