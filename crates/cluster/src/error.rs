//! Why the cluster refuses a request, or ends a connection.

use offerd_model::Invalid;

/// Why the cluster refused a request. Nothing has changed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The request would be wrong in any cluster.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// It names something that is not there.
    #[error("{0}")]
    NotFound(String),
    /// The credential does not cover it.
    #[error("{0}")]
    Denied(String),
    /// It cannot be done in the cluster's present state.
    #[error("{0}")]
    Conflict(String),
    /// It may succeed later, or at another master.
    #[error("{0}")]
    Unavailable(String),
    /// Another process has taken the framework over.
    #[error("{}", Closed::TakenOver)]
    TakenOver,
}

impl Error {
    /// `noun` is also the command that lists such things, as `agent` is in `offerd agent list`.
    pub(crate) fn no_such(noun: &str, name: impl std::fmt::Display) -> Self {
        Self::NotFound(format!(
            "there is no {noun} {name}: `offerd {noun} list` shows those there are"
        ))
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
