//! The agents that have registered, and whether each can be given work.
//!
//! An agent that loses its connection is most likely just restarting. So it still counts toward the cluster's
//! capacity, and its tasks toward their roles' shares. After `agent-timeout` of silence it is *unreachable*, and
//! both are taken out of the allocator. Its tasks are never killed for that: they are adopted again when it returns.

mod agent;
mod continuity;
mod reporting;
mod rivals;
mod set_aside;
mod table;

pub(crate) use self::agent::{Agent, HostReport};
pub(crate) use self::continuity::Continuity;
pub(crate) use self::set_aside::SetAside;
pub(crate) use self::table::Agents;
