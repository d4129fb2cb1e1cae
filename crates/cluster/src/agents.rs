//! Agents that have registered: what they report, and what follows when they fall silent.
//!
//! An agent without a connection still counts toward the totals and its tasks toward the shares,
//! since it is most likely just restarting. After `agent-timeout` it is unreachable, and both leave
//! the books. Its tasks are never killed for that, and are adopted again when it returns.

use std::collections::BTreeSet;

use offerd_allocator::AgentKey;
use offerd_model::agent::{AgentSpec, Order, Report};
use offerd_model::{
    AgentName, Capabilities, HostLoad, Lending, Reason, Status, TaskId, TaskState, Term, Time,
    Usage,
};
use offerd_resources::Resources;

use crate::ports::TakenPorts;
use crate::reporting::Reporting;
use crate::set_aside::Health;
use crate::stored::{Key, StoredAgent};
use crate::{Closed, Cluster, Error, Link, Notice, Output, Ticket, Timer};

#[derive(Debug, Clone)]
pub(crate) struct Agent {
    pub(crate) spec: AgentSpec,
    /// These two are as in [`StoredAgent`].
    pub(crate) joined: TaskId,
    pub(crate) remembers_since: Term,
    /// The write that stores `joined`. It is sent nothing before that.
    pub(crate) ticket: Ticket,
    /// Whether it has told this master of its tasks.
    pub(crate) has_registered: bool,
    pub(crate) link: Option<Link>,
    pub(crate) last_heard: Time,
    pub(crate) registered_at: Time,
    /// When its silence is next checked. `None` once it is unreachable.
    pub(crate) check_at: Option<Time>,
    /// Its tasks, until their ends are acknowledged.
    pub(crate) tasks: BTreeSet<TaskId>,
    pub(crate) live_tasks: u64,
    pub(crate) ports: TakenPorts,
    pub(crate) used: Usage,
    pub(crate) host_used: Usage,
    pub(crate) host_load: HostLoad,
    pub(crate) lending: Lending,
    pub(crate) health: Health,
    pub(crate) reporting: Reporting,
}

impl Agent {
    pub(crate) fn new(spec: AgentSpec, now: Time) -> Self {
        Self {
            spec,
            joined: TaskId::new(Term::default(), 0),
            remembers_since: Term::default(),
            ticket: Ticket::default(),
            has_registered: false,
            link: None,
            last_heard: now,
            registered_at: now,
            check_at: None,
            tasks: BTreeSet::new(),
            live_tasks: 0,
            ports: TakenPorts::default(),
            used: Usage::default(),
            host_used: Usage::default(),
            host_load: HostLoad::default(),
            lending: Lending::default(),
            health: Health::default(),
            reporting: Reporting::default(),
        }
    }

    pub(crate) fn is_awaited(&self) -> bool {
        self.check_at.is_some() && !self.has_registered
    }

    pub(crate) fn to_store(&self) -> StoredAgent {
        StoredAgent {
            spec: AgentSpec {
                stamp: Time::default(),
                capabilities: Capabilities::KNOWN,
                ..self.spec.clone()
            },
            joined: self.joined,
            remembers_since: self.remembers_since,
            silent_since: self.check_at.is_none().then_some(self.last_heard),
        }
    }
}

impl Cluster {
    /// Takes in what an agent says.
    pub fn handle_report(&mut self, link: Link, report: Report, now: Time) {
        let Some(&key) = self.agent_links.get(&link) else { return };
        self.agents[key.index()].last_heard = now;
        match report {
            Report::Status(task, status) => self.handle_status(key, task, status, now),
            Report::Usage(sample) => {
                self.take_in_measurements(key, *sample, now);
                self.answer_report(key);
            }
        }
    }

    /// The connection over which a task's output can be read. With `agent` given, the task need not
    /// be remembered here.
    pub fn output_link(&self, task: TaskId, agent: Option<&AgentName>) -> Result<Link, Error> {
        let key = match (self.tasks.get(&task), agent) {
            (Some(task), _) => task.agent,
            (None, Some(name)) => self.agent_key(name)?,
            (None, None) => {
                return Err(Error::NotFound(format!(
                    "the master knows no task {task}: see `offerd task list`, or name its agent with --agent"
                )));
            }
        };
        let agent = &self.agents[key.index()];
        agent.link.ok_or_else(|| {
            Error::Conflict(format!(
                "agent {} has the output and is not connected: try again when it is",
                agent.spec.name
            ))
        })
    }

    pub(crate) fn agent_key(&self, name: &AgentName) -> Result<AgentKey, Error> {
        self.agent_keys.get(name).copied().ok_or_else(|| Error::no_such("agent", name))
    }

    pub(crate) fn order(&mut self, agent: AgentKey, order: Order) {
        if let Some(link) = self.agents[agent.index()].link {
            self.outputs.push(Output::Order(link, order));
        }
    }

    pub(crate) fn disconnect_agent(&mut self, key: AgentKey, closed: Option<Closed>, now: Time) {
        let agent = &mut self.agents[key.index()];
        let Some(link) = agent.link.take() else { return };
        (agent.lending.lendable, agent.reporting) = Default::default();
        let agent = agent.spec.name.clone();
        self.agent_links.remove(&link);
        self.outputs.extend(closed.map(|why| Output::Close(link, why)));
        self.note(Notice::AgentDisconnected { agent });
        self.allocator.set_online(key, false);
        self.carry_out_decisions(now);
    }

    /// Tells an agent how often to report, and gives it a whole `agent-timeout` to do so.
    pub(crate) fn start_watching(&mut self, key: AgentKey, now: Time) {
        self.tell_how_often(key);
        self.check_silence_at(key, now + self.policy.settings.agent_timeout);
    }

    pub(crate) fn agent_timeout_changed(&mut self, now: Time) {
        let reachable =
            self.agent_keys.values().filter(|key| self.agents[key.index()].check_at.is_some());
        for key in reachable.copied().collect::<Vec<_>>() {
            self.start_watching(key, now);
        }
    }

    /// The timer is moved only when it fires, which keeps it off the path of every report.
    pub(crate) fn check_silence(&mut self, key: AgentKey, now: Time) {
        let deadline = self.agents[key.index()].last_heard + self.policy.settings.agent_timeout;
        if deadline > now {
            self.check_silence_at(key, deadline);
        } else {
            self.mark_unreachable(key, now);
        }
    }

    pub(crate) fn check_silence_at(&mut self, key: AgentKey, at: Time) {
        if let Some(old) = self.agents[key.index()].check_at.replace(at) {
            self.timers.remove(&(old, Timer::AgentSilence(key)));
        }
        self.timers.insert((at, Timer::AgentSilence(key)));
    }

    fn mark_unreachable(&mut self, key: AgentKey, now: Time) {
        self.disconnect_agent(key, Some(Closed::Silent), now);
        let name = self.agents[key.index()].spec.name.clone();
        for id in self.live_tasks_among(&self.agents[key.index()].tasks) {
            self.unbook(id);
            let message = format!("agent {name} is unreachable");
            self.set_status(
                id,
                Status::new(TaskState::Unknown, now).because(Reason::AgentUnreachable, message),
            );
        }
        self.stop_counting(key, now);
        self.journal.mark(Key::Agent(name.clone()));
        self.note(Notice::AgentUnreachable { agent: name });
    }

    /// Takes the capacity of an agent that is offline out of the books, unless it is out already.
    pub(crate) fn stop_counting(&mut self, key: AgentKey, now: Time) {
        let agent = &mut self.agents[key.index()];
        let was_awaited = agent.is_awaited();
        let Some(at) = agent.check_at.take() else { return };
        (agent.host_used, agent.host_load) = Default::default();
        self.timers.remove(&(at, Timer::AgentSilence(key)));
        self.allocator.set_capacity(key, &Resources::default()).expect("nothing is never too much");
        self.totals.unreachable_agents += 1;
        self.prospects_changed = true;
        if was_awaited {
            self.note_return(true, now);
        }
    }
}
