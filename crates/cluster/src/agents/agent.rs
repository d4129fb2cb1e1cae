//! One agent. Only the table changes it.

use offerd_model::agent::{AgentSpec, Health};
use offerd_model::{
    Capabilities, Constraint, HostLoad, Lending, Reason, TaskId, Term, Time, Usage,
};
use offerd_resources::{Kind, Resources, UNIT};

use super::reporting::Reporting;
use super::rivals::Rival;
use super::set_aside::{FaultStreak, SetAside};
use crate::outbox::Link;
use crate::store::{StoredAgent, Ticket};
use crate::term::TermInfo;

#[derive(Debug, Clone)]
pub(crate) struct Agent {
    pub(super) spec: AgentSpec,
    /// See [`StoredAgent::joined`].
    pub(super) joined: TaskId,
    /// The write that stores `joined`. The agent is sent nothing until that has succeeded.
    pub(super) joined_ticket: Ticket,
    /// See [`StoredAgent::remembers_since`].
    pub(super) remembers_since: Term,
    pub(super) has_registered: bool,
    pub(super) registered_at: Time,
    pub(super) link: Option<Link>,
    pub(super) last_heard: Time,
    /// When its silence is next checked. `None` once it is unreachable.
    pub(super) check_at: Option<Time>,
    /// Whether it has a drain that has begun.
    pub(super) is_draining: bool,
    pub(super) host: HostReport,
    /// The bytes of its disk that volumes hold.
    pub(super) volume_disk: u64,
    pub(super) faults: FaultStreak,
    pub(super) reporting: Reporting,
    pub(super) rival: Option<Rival>,
}

/// What an agent last said of its machine as a whole.
#[derive(Debug, Clone, Default)]
pub(crate) struct HostReport {
    pub(crate) used: Usage,
    pub(crate) load: HostLoad,
    pub(crate) lending: Lending,
    pub(crate) health: Health,
}

impl Agent {
    /// Whether it could meet all the constraints, whatever runs where.
    pub(crate) fn meets(&self, constraints: &[Constraint]) -> bool {
        let (facts, mut rules) = (self.spec().facts(), constraints.iter().map(Constraint::rule));
        rules.all(|rule| rule.admits(facts.get(&rule.attribute).map(String::as_str)))
    }

    pub(super) fn new(spec: AgentSpec, now: Time) -> Self {
        Self {
            spec,
            joined: TaskId::new(Term::default(), 0),
            joined_ticket: Ticket::default(),
            remembers_since: Term::default(),
            has_registered: false,
            registered_at: now,
            link: None,
            last_heard: now,
            check_at: None,
            is_draining: false,
            host: HostReport::default(),
            volume_disk: 0,
            faults: FaultStreak::default(),
            reporting: Reporting::default(),
            rival: None,
        }
    }

    pub(crate) fn spec(&self) -> &AgentSpec {
        &self.spec
    }

    pub(crate) fn link(&self) -> Option<Link> {
        self.link
    }

    pub(crate) fn last_heard(&self) -> Time {
        self.last_heard
    }

    pub(crate) fn host_report(&self) -> &HostReport {
        &self.host
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.is_draining
    }

    pub(crate) fn is_in_service(&self) -> bool {
        self.link.is_some() && !self.is_draining && self.fault().is_none()
    }

    pub(crate) fn volume_disk(&self) -> u64 {
        self.volume_disk
    }

    /// Its capacity, without the ports that other programs hold and the disk that volumes do.
    pub(crate) fn usable_capacity(&self) -> Resources {
        let ports = (self.spec.ports.count() - self.host.health.busy_ports.count()) * UNIT;
        let disk = self.spec.capacity.get(&Kind::DISK).saturating_sub(self.volume_disk);
        self.spec.capacity.clone().with(Kind::PORTS, ports).with(Kind::DISK, disk).without_zeros()
    }

    /// Why it gets no tasks: it says that it cannot run any, or it has kept failing to start them.
    pub(crate) fn fault(&self) -> Option<&str> {
        self.host.health.fault.as_deref().or(self.faults.set_aside().map(|aside| &*aside.why))
    }

    /// When it is tried again. `None` if that waits for the agent's own word.
    pub(crate) fn retry_at(&self) -> Option<Time> {
        let set_aside = self.faults.set_aside().filter(|_| self.host.health.fault.is_none());
        set_aside.map(|&SetAside { until, .. }| until)
    }

    /// Whether it has told this master of its tasks.
    pub(crate) fn has_registered(&self) -> bool {
        self.has_registered
    }

    pub(crate) fn is_unreachable(&self) -> bool {
        self.check_at.is_none()
    }

    /// Whether it was reachable when the last master ended, and this master still waits for it to register.
    pub(crate) fn is_awaited(&self) -> bool {
        !self.is_unreachable() && !self.has_registered
    }

    /// See [`StoredAgent::remembers_since`].
    pub(crate) fn remembers_since(&self) -> Term {
        self.remembers_since
    }

    /// Whether a task was reported lost when an earlier agent of this name was removed or replaced.
    pub(crate) fn was_given_up(&self, task: TaskId, info: TermInfo) -> bool {
        task.term() >= info.whole_since && task < self.joined
    }

    /// The reason to give this agent for a stop. An agent that is too old to know of drains would tell a later
    /// master that a drained task was killed, so it is told of a revocation instead.
    pub(crate) fn stop_reason(&self, reason: Reason) -> Reason {
        match reason {
            Reason::Drained if self.spec.stamp == Time::default() => Reason::RevokedByOperator,
            reason => reason,
        }
    }

    pub(crate) fn to_store(&self) -> StoredAgent {
        StoredAgent {
            spec: AgentSpec {
                stamp: Time::default(),
                capabilities: Capabilities::KNOWN,
                containers_reason: String::new(),
                ..self.spec.clone()
            },
            joined: self.joined,
            remembers_since: self.remembers_since,
            silent_since: self.is_unreachable().then_some(self.last_heard),
        }
    }
}
