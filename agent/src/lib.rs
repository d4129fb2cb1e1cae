//! The offerd agent: it runs tasks for the master, and reports what its machine has and uses.
//!
//! It is two processes. The *agent* talks to the master and measures. The *keeper* is the parent of
//! every task: it is small, and it outlives the agent, so tasks and their exit
//! statuses do too. The agent holds nothing that it cannot learn again from the keeper.
//!
//! Each module uses only those that are below it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | `session`, `emulation` | The main loop of the real agent, and of the one for benchmarks |
//! | `supervisor` | Measures tasks, enforces limits that no cgroup does, and lends idle resources |
//! | `streams` | Answers a client's stream to a task |
//! | `stock` | Tells the master of images and volumes, and carries out its orders about them |
//! | `connection` | Dials the leader, and holds the stream to it |
//! | `tasks` | Turns orders into requests to the keeper, and its answers into reports |
//! | `task_table` | Which tasks the agent has, and which orders it obeys. It does no I/O |
//! | `containers` | Whether this machine can run containers, and the configuration of each |
//! | `images` | Pulls images, and keeps them unpacked |
//! | `keeper` | The keeper's process, and the agent's handle on it |
//! | `enter` | The process that serves `exec`, `cp` or `forward` within a task |
//! | `init` | The first process of a container |
//! | `measure` | Reads what the machine has and what is used |
//! | `cgroup`, `disk` | The layout of the agent's cgroups, and of its work folder |
//! | `frames`, `terminal` | The frames of a stream on a local socket, and pseudo-terminals |
//! | `pool`, `lineage` | Threads for calls that can hang, and how a task's processes are recognised |

mod cgroup;
mod connection;
mod containers;
mod disk;
mod emulation;
mod enter;
mod error;
mod frames;
mod images;
mod init;
mod keeper;
mod lineage;
mod measure;
mod pool;
mod pressure;
mod session;
mod stock;
mod streams;
mod supervisor;
#[doc(hidden)]
pub mod task_table;
mod tasks;
mod terminal;

use std::ffi::OsString;
use std::future::Future;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use offerd_lending::Lender;
use offerd_model::agent::AgentSpec;
use offerd_model::{AgentName, Attributes, CpuSpeed};
use offerd_proto::Access;
use offerd_resources::{Inventory, Kind, Resources, UNIT};
use tokio::signal::unix::{SignalKind, signal};

pub use connection::kept_access;
pub use containers::{AllowedMount, ContainerConfig};
pub use disk::Retention;
pub use emulation::emulate;
pub use error::Error;
pub use images::{Mirror, Registries};
pub use keeper::run as run_keeper;
pub use offerd_lending::Config as LendingConfig;
pub use tasks::Confinement;

use crate::connection::Dialer;
use crate::containers::Containers;
use crate::disk::{Volumes, WorkDir};
use crate::images::{ImageSettings, Images};
use crate::keeper::KeeperConfig;
use crate::measure::{Capacity, GpuChoice, GpuNames};
use crate::session::Agent;
use crate::supervisor::Supervisor;
use crate::tasks::{Confiner, Provider, TaskSettings, Tasks};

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
    /// The arguments that make this same program call [`run_keeper`]. Before it reads any, the program must call
    /// [`run_container_init_if_meant`].
    pub keeper_arguments: Vec<OsString>,
    /// Amounts that replace the detected ones, for the kinds that are named.
    pub resources: Inventory,
    /// Amounts to keep back from what is detected.
    pub system_reserve: Resources,
    /// The GPUs for tasks, each as CUDA names it. `None` takes those in `CUDA_VISIBLE_DEVICES`, or else all.
    pub gpu_devices: Option<Vec<String>>,
    /// The agent's attributes.
    pub attributes: Attributes,
    /// How fast its cpus are.
    pub cpu_speed: CpuSpeed,
    /// The name or address by which other machines reach its tasks.
    pub host: String,
    /// How tasks are kept to what they were allocated.
    pub confinement: Confinement,
    /// The folder of a delegated cgroup for the tasks, if that is not the agent's own.
    pub cgroup: Option<PathBuf>,
    /// How it runs tasks that have an image.
    pub containers: ContainerConfig,
    /// How long the files of ended tasks stay.
    pub retention: Retention,
    /// How long any one step of a task's start may take.
    pub start_timeout: Duration,
    /// How it lends idle resources. `None` lends nothing.
    pub lending: Option<LendingConfig>,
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
            gpu_devices: None,
            attributes: Attributes::default(),
            cpu_speed: CpuSpeed::default(),
            host: host_name(),
            confinement: Confinement::default(),
            cgroup: None,
            containers: ContainerConfig::default(),
            retention: Retention::default(),
            start_timeout: Duration::from_secs(300),
            lending: Some(LendingConfig::default()),
            tethered: false,
        }
    }
}

/// Runs the first process of a container, or one that enters a task, if that is what this process has been started as.
pub fn run_container_init_if_meant() -> Option<std::process::ExitCode> {
    init::run_if_meant().or_else(enter::run_if_meant)
}

/// This machine's host name.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// A number that is new each time the machine boots, or zero if the kernel does not say.
fn boot() -> u64 {
    let id = procfs::sys::kernel::random::boot_id().unwrap_or_default();
    u128::from_str_radix(&id.trim().replace('-', ""), 16).map_or(0, |id| id as u64)
}

/// Reads the images and volumes that an earlier agent has left, and tries whether containers work.
async fn open_provider(
    work_dir: Arc<WorkDir>,
    config: ContainerConfig,
    retention: Retention,
    gpus: (GpuNames, u32),
) -> Result<Provider, Error> {
    /// By default, images may take this part of the disk.
    const CACHE_PART: u64 = 5;
    let containers = Containers::discover(&config, gpus, &work_dir).await?.into();
    let disk_bytes =
        rustix::fs::statvfs(work_dir.path()).map_or(0, |disk| disk.f_blocks * disk.f_frsize);
    let images = Images::open(ImageSettings {
        folder: work_dir.images(),
        most_bytes: config.cache_bytes.unwrap_or(disk_bytes / CACHE_PART),
        least_free: retention.reserve(&work_dir),
        boot: boot(),
        is_privileged: containers::is_privileged(),
        registries: config.registries,
    })?;
    Ok(Provider { volumes: Volumes::load(work_dir.volumes()).into(), work_dir, images, containers })
}

/// Runs an agent until `stop` completes. It waits for a master that is down, and returns an error
/// only if a master refuses it or its own machine fails it.
pub async fn run(config: Config, stop: impl Future<Output = ()>) -> Result<(), Error> {
    // A write past `ulimit -f` must fail like any other, and not end the agent.
    let _caught = signal(SignalKind::from_raw(libc::SIGXFSZ));
    let work_dir = Arc::new(WorkDir::open(&config.work_dir)?);
    let gpus = GpuChoice::new(config.gpu_devices, std::env::var("CUDA_VISIBLE_DEVICES").ok());
    let Capacity { resources: capacity, ports, gpus } = measure::capacity(
        work_dir.path(),
        config.cgroup.as_deref(),
        &config.resources,
        &config.system_reserve,
        &gpus,
    )?;
    let confiner = Confiner::new(config.confinement, config.cgroup.as_deref(), &config.name)?;
    let (isolation, isolation_reason) = confiner.isolation();
    let spec = AgentSpec {
        instance: work_dir.instance(),
        boot: boot(),
        host: config.host,
        ports: ports.clone(),
        attributes: gpus.with_model(config.attributes),
        cpu_speed: config.cpu_speed,
        isolation,
        isolation_reason,
        ..AgentSpec::new(config.name, capacity)
    };
    spec.validate()?;
    tracing::info!(name = %spec.name, capacity = %format_args!("{:#}", spec.capacity), work_dir = ?work_dir.path(), "agent is starting");
    tracing::info!(isolation = %spec.isolation, why = spec.isolation_reason, "confining tasks");
    let all_gpus = (gpus.clone(), (spec.capacity.get(&Kind::GPUS) / UNIT) as u32);
    let provider =
        open_provider(work_dir.clone(), config.containers, config.retention, all_gpus).await?;
    tracing::info!(containers = provider.containers.reason(), "tried a container");

    let keeper = KeeperConfig { arguments: config.keeper_arguments, tethered: config.tethered };
    let (cluster, own_file) =
        (config.access.cluster(), disk::access_file(work_dir.path(), &spec.name));
    let dialer = Arc::new(Dialer::new(config.access, &spec, Some(own_file)));
    dialer.masters().admit(work_dir.term(&cluster));
    let (retention, start_timeout) = (config.retention, config.start_timeout);
    let settings = TaskSettings {
        keeper,
        confiner,
        gpus,
        host: spec.host.clone(),
        ports,
        retention,
        start_timeout,
    };
    let tasks = Tasks::adopt(provider.clone(), settings, dialer.masters().clone()).await?;
    let lender = config.lending.map(|lending| Lender::new(lending, &spec.capacity));
    let supervisor = Supervisor::new(provider.clone(), retention, lender);
    let mut agent = Agent::new(spec, dialer, cluster, provider, tasks, supervisor);
    let outcome = tokio::select! {
        () = stop => Ok(()),
        error = agent.run() => Err(error),
    };
    agent.stop().await;
    outcome
}
