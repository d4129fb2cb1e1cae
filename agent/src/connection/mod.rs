//! The agent's connection to the master: finding the leader, and the one stream to it.

mod dialer;
mod link;

use tonic::Code;

use crate::task_table::Replaced;

pub(crate) use dialer::Dialer;
pub use dialer::kept_access;
pub(crate) use link::{LinkEvent, MasterLink};

/// Why the agent has no stream to the master.
#[derive(Debug)]
pub(crate) enum Broken {
    /// Trying again may help.
    Lost(String),
    /// The master will not have this agent as it is set up.
    Refused(String),
    /// The agent has been removed, or an agent with a copy of its work folder has taken its place.
    Dismissed(String),
}

impl From<tonic::Status> for Broken {
    fn from(status: tonic::Status) -> Self {
        let message = offerd_proto::describe(&status);
        match status.code() {
            Code::Unauthenticated
            | Code::PermissionDenied
            | Code::InvalidArgument
            | Code::FailedPrecondition => Self::Refused(message),
            Code::Aborted => Self::Dismissed(message),
            _ => Self::Lost(message),
        }
    }
}

impl From<Replaced> for Broken {
    fn from(replaced: Replaced) -> Self {
        Self::Lost(replaced.to_string())
    }
}
