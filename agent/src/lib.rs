//! The offerd agent: it runs tasks for the master, and reports what its machine has and uses.
//!
//! It is two processes. The *agent* talks to the master and measures. The *keeper* is the parent of
//! every task: it is small, so it forks quickly, and it outlives the agent, so tasks and their exit
//! statuses do too. The agent holds nothing that it cannot learn again from the keeper.

mod environment;
mod error;
mod keeper;
mod master_link;
mod measure;
mod output;
mod session;
mod status;
mod tasks;
mod work_dir;

use std::ffi::OsString;
use std::future::Future;
use std::path::PathBuf;

use offerd_model::agent::AgentSpec;
use offerd_model::{AgentName, Attributes, CpuSpeed};
use offerd_proto::Access;
use offerd_resources::{Inventory, Resources};

pub use error::Error;
pub use keeper::run as run_keeper;

use crate::session::Agent;
use crate::work_dir::WorkDir;

/// How to run an agent.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Config {
    /// How to reach the master.
    pub access: Access,
    /// The agent's name.
    pub name: AgentName,
    /// The folder for sandboxes, output and the keeper's socket.
    pub work_dir: PathBuf,
    /// The arguments that make this same program call [`run_keeper`].
    pub keeper_arguments: Vec<OsString>,
    /// Replaces what is detected, for the kinds that it names.
    pub resources: Inventory,
    /// Is taken off what is detected.
    pub system_reserve: Resources,
    /// The agent's attributes.
    pub attributes: Attributes,
    /// How fast its cpus are.
    pub cpu_speed: CpuSpeed,
    /// The name or address by which other machines reach its tasks.
    pub host: String,
    /// Whether tasks end with the agent, as in a throwaway cluster.
    pub tethered: bool,
}

impl Config {
    /// An agent that offers all that it detects, and whose tasks outlive it.
    pub fn new(
        access: Access,
        name: AgentName,
        work_dir: PathBuf,
        keeper_arguments: Vec<OsString>,
    ) -> Self {
        Self {
            access,
            name,
            work_dir,
            keeper_arguments,
            resources: Inventory::default(),
            system_reserve: Resources::default(),
            attributes: Attributes::default(),
            cpu_speed: CpuSpeed::default(),
            host: host_name(),
            tethered: false,
        }
    }
}

/// This machine's host name.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Runs an agent until `stop` completes. It waits for a master that is down, and returns an error
/// only if a master refuses it or its own machine fails it.
pub async fn run(config: Config, stop: impl Future<Output = ()>) -> Result<(), Error> {
    let work_dir = WorkDir::open(&config.work_dir)?;
    let (capacity, ports) =
        measure::capacity(work_dir.path(), &config.resources, &config.system_reserve)?;
    let spec = AgentSpec {
        name: config.name,
        instance: work_dir.instance()?,
        memory: 0,
        host: config.host,
        version: env!("CARGO_PKG_VERSION").into(),
        capacity,
        ports,
        attributes: measure::with_gpu_model(config.attributes),
        cpu_speed: config.cpu_speed,
    };
    spec.validate()?;
    tracing::info!(name = %spec.name, capacity = %format_args!("{:#}", spec.capacity), work_dir = ?work_dir.path(), "agent is starting");

    let launch = keeper::Launch { arguments: config.keeper_arguments, tethered: config.tethered };
    let mut agent = Agent::start(spec, config.access, work_dir, launch).await?;
    let outcome = tokio::select! {
        () = stop => Ok(()),
        error = agent.run() => Err(error),
    };
    agent.stop().await;
    outcome
}
