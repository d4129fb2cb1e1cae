//! What comes out of the state machine.

use offerd_model::agent::Order;
use offerd_model::framework::Event;
use offerd_model::history::Entry;
use offerd_model::{AgentName, FrameworkId, RoleName, TaskId, Time};
use offerd_resources::Resources;

use crate::{Record, Ticket};

/// The driver's name for one connection of an agent or framework. It never uses one twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Link(pub u64);

/// Something for the driver to do.
#[derive(Debug, Clone, PartialEq)]
pub enum Output {
    /// Send this to an agent.
    Order(Link, Order),
    /// Send this to a framework.
    Event(Link, Event),
    /// End a connection, after what was sent before. Later input from it is ignored.
    Close(Link, Closed),
    /// Tell the operator.
    Notice(Notice),
    /// Add this to the history.
    History(Entry),
    /// Store these, all or none, and then call [`Cluster::written`](crate::Cluster::written).
    Write(Vec<Record>),
    /// Answer the operators who wait for this write.
    Written(Ticket, Result<(), String>),
}

impl Output {
    pub(crate) fn link(&self) -> Option<Link> {
        match self {
            Self::Order(link, _) | Self::Event(link, _) | Self::Close(link, _) => Some(*link),
            Self::Notice(_) | Self::History(_) | Self::Write(_) | Self::Written(..) => None,
        }
    }
}

/// Why the cluster ended a connection.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Closed {
    /// The framework asked to be torn down, and has been.
    #[error("the framework has been torn down")]
    Done,
    /// An operator tore the framework down.
    #[error("an operator or its team tore this framework down")]
    TornDown,
    /// The framework has subscribed again. If anyone still listens, that was another process.
    #[error("another process has taken this framework over")]
    TakenOver,
    /// The agent has registered again. If anyone still listens, that was another process.
    #[error(
        "an agent with a copy of this one's work folder has taken its place: give each its own --name and --work-dir"
    )]
    Replaced,
    /// An operator removed the agent.
    #[error(
        "an operator has removed this agent from the cluster: start it again, with a valid join token, to have it rejoin"
    )]
    AgentRemoved,
    /// What the peer asked for could not be stored.
    #[error("{0}")]
    Unstored(String),
    /// The agent said nothing for `agent-timeout`.
    #[error("the agent was silent for too long")]
    Silent,
    /// The peer broke a rule of the protocol.
    #[error("{0}")]
    Invalid(String),
}

/// Something that an operator may want to know.
#[derive(Debug, Clone, PartialEq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Notice {
    AgentRegistered { agent: AgentName, capacity: Resources, tasks: usize },
    AgentDisconnected { agent: AgentName },
    AgentUnreachable { agent: AgentName },
    AgentSetAside { agent: AgentName, why: String, until: Time },
    FrameworkSubscribed { framework: FrameworkId, name: String },
    FrameworkDisconnected { framework: FrameworkId },
    FrameworkRemoved { framework: FrameworkId, tasks: u64 },
    TaskRevoked { task: TaskId, role: RoleName, agent: AgentName, why: String },
}
