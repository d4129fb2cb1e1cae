//! Serves the v1 scheduler HTTP API of Apache Mesos, as a client of offerd's framework API.
//!
//! Each subscription is one offerd framework, whose id it shares. A Mesos task id is the name of an
//! offerd task. So the gateway stores nothing, and any gateway can take a framework over.
//!
//! | File | Job |
//! |---|---|
//! | `routes` | HTTP: who is calling, and for which subscription |
//! | `json`, `calls` | Reading what a framework sends |
//! | `task_info`, `command`, `resources`, `container` | Turning a Mesos task into an offerd task, or refusing it |
//! | `session` | One subscription: its offers and calls |
//! | `roles`, `constraints` | Its demands, and which agents it is offered |
//! | `tasks`, `states` | What a framework is told of its tasks |
//! | `offers`, `attributes`, `resolver`, `records` | Writing what it is sent |

mod attributes;
mod calls;
mod command;
mod constraints;
mod container;
mod health;
mod json;
mod offers;
mod records;
mod resolver;
mod resources;
mod roles;
mod routes;
mod session;
mod states;
mod task_info;
mod tasks;
mod uris;
mod volumes;

use std::io;

use offerd_client::{Access, Resources};
use tokio::net::TcpListener;

/// How a gateway behaves.
#[derive(Debug)]
pub struct Config {
    /// The masters and their CA.
    pub access: Access,
    /// Whether a request with no password may use the token in `access`.
    pub allow_anonymous: bool,
    /// The least that a framework is offered, and what one revocation frees for it.
    pub shape: Resources,
}

/// Serves until it is dropped. Tasks run on after that, for their framework's failover timeout.
pub async fn serve(listener: TcpListener, config: Config) -> io::Result<()> {
    match offerd_http::serve(listener, routes::router(config)).await {}
}
