//! What the cluster asks its driver to do.

use offerd_model::agent::Order;
use offerd_model::framework::Event;
use offerd_model::history::Entry;
use offerd_model::{AgentName, FrameworkId, RoleName, TaskId, Time, VolumeName};
use offerd_resources::Resources;

use crate::error::Closed;
use crate::store::{Record, Ticket};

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
    pub(super) fn link(&self) -> Option<Link> {
        match self {
            Self::Order(link, _) | Self::Event(link, _) | Self::Close(link, _) => Some(*link),
            Self::Notice(_) | Self::History(_) | Self::Write(_) | Self::Written(..) => None,
        }
    }
}

/// Something that an operator may want to know.
#[derive(Debug, Clone, PartialEq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Notice {
    AgentRegistered { agent: AgentName, capacity: Resources, tasks: usize },
    AgentDisconnected { agent: AgentName },
    AgentUnreachable { agent: AgentName },
    AgentSetAside { agent: AgentName, why: String, until: Option<Time> },
    AgentMended { agent: AgentName },
    FrameworkSubscribed { framework: FrameworkId, name: String },
    FrameworkDisconnected { framework: FrameworkId },
    FrameworkRemoved { framework: FrameworkId, tasks: u64 },
    TaskRevoked { task: TaskId, role: RoleName, agent: AgentName, why: String },
    TaskPaused { task: TaskId, role: RoleName, agent: AgentName, why: String },
    TaskResumed { task: TaskId, role: RoleName, agent: AgentName },
    VolumeFound { name: VolumeName, role: RoleName, agent: AgentName },
}
