use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use offerd_agent::{Confinement, LendingConfig, Retention};
use offerd_client::{
    AgentName, Attributes, CpuSpeed, Invalid, Inventory, Isolation, Kind, Resources, parse_duration,
};

use super::{amount_of, key_value};
use crate::configuration::ConfigFlag;
use crate::logging::Logging;
use crate::signals::StopSignals;
use crate::target::{Target, default_data_dir};

const LEAST_OUTPUT: u64 = 4 << 10;
/// The kernel's own limit.
const MOST_PIDS: i64 = 1 << 22;

#[derive(Debug, clap::Args)]
pub(crate) struct Start {
    /// The agent's name in the cluster [default: this host's name]
    #[arg(long)]
    name: Option<AgentName>,
    /// The folder for sandboxes and output [default: agents/NAME in the default data folder]
    #[arg(long, value_name = "DIR")]
    work_dir: Option<PathBuf>,
    /// What to offer, in place of what is detected, as cpus=8,mem=32GiB,ports=31000-32000
    #[arg(long, value_name = "RES")]
    resources: Option<Inventory>,
    /// What to keep back from what is detected, as cpus=0.5,mem=1GiB
    #[arg(long, value_name = "RES")]
    system_reserve: Option<Resources>,
    /// An attribute for constraints to test, as rack=a. Can be repeated
    #[arg(long, value_name = "K=V", value_parser = key_value)]
    attribute: Vec<(String, String)>,
    /// How fast its cpus are against those of other agents, for constraints such as cpu-speed>=1.5
    #[arg(long, value_name = "X", default_value_t, allow_negative_numbers = true)]
    cpu_speed: CpuSpeed,
    /// The name or IPv4 address by which other machines reach its tasks [default: this host's name]
    #[arg(long)]
    host: Option<String>,
    #[command(flatten)]
    config: ConfigFlag,
    #[command(flatten)]
    logging: Logging,
    /// Stop, and kill every task, when standard input ends
    #[arg(long, hide = true)]
    tethered: bool,
    /// Stop when standard input ends, and leave the tasks running
    #[arg(long, hide = true)]
    until_eof: bool,
    #[command(flatten)]
    isolation: IsolationFlags,
    #[command(flatten)]
    lending: LendingFlags,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Isolation")]
struct IsolationFlags {
    /// How to confine tasks [default: cgroup if the agent has one to itself, else processes]
    #[arg(long, value_name = "HOW", ignore_case = true)]
    isolation: Option<Way>,
    /// A delegated cgroup to put the tasks in, as a folder under /sys/fs/cgroup [default: the agent's own]
    #[arg(long, value_name = "DIR")]
    cgroup: Option<PathBuf>,
    /// Hold every task to its cpus, even while others are idle. It needs cgroups
    #[arg(long)]
    cap_cpus: bool,
    /// The most processes and threads of one task, with cgroups
    #[arg(long, value_name = "N", default_value_t = Confinement::default().max_pids, value_parser = clap::value_parser!(u32).range(1..=MOST_PIDS))]
    max_pids: u32,
    /// How much to keep of each of a task's two output streams. The oldest is dropped [default: 128MiB]
    #[arg(long, value_name = "SIZE", value_parser = output_cap)]
    max_output: Option<u64>,
    /// How long the sandbox and output of a task that has ended stay [default: 7d]
    #[arg(long, value_name = "DUR", value_parser = retention)]
    keep_sandboxes: Option<Duration>,
    /// With less free, the oldest of those go sooner [default: 5% of the disk, up to 10GiB]
    #[arg(long, value_name = "SIZE", value_parser = amount_of(Kind::DISK))]
    min_free_disk: Option<u64>,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Way {
    Cgroup,
    Processes,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Lending")]
struct LendingFlags {
    /// How long a new task counts as fully used, before what it leaves idle is lent [default: 2m]
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    lend_warmup: Option<Duration>,
    /// Lend idle memory too. If its owner needs it back faster than borrowers go, the kernel kills them
    #[arg(long)]
    lend_memory: bool,
    /// Lend nothing
    #[arg(long, conflicts_with_all = ["lend_warmup", "lend_memory"])]
    no_lending: bool,
}

fn output_cap(text: &str) -> Result<u64, Invalid> {
    let cap = Some(Kind::DISK.parse_amount(text)?).filter(|&cap| cap >= LEAST_OUTPUT);
    cap.ok_or_else(|| Invalid::text(text, "is too little: use 4KiB or more"))
}

fn retention(text: &str) -> Result<Duration, Invalid> {
    let time = Some(parse_duration(text)?).filter(|time| time.as_secs() > 0);
    time.ok_or_else(|| Invalid::text(text, "is too short for output to be fetched: use 1s or more"))
}

impl IsolationFlags {
    fn resolve(self) -> (Confinement, Retention) {
        let isolation = self.isolation.map(|way| match way {
            Way::Cgroup => Isolation::Cgroup,
            Way::Processes => Isolation::Processes,
        });
        let max_output = self.max_output.unwrap_or(Confinement::default().max_output);
        let keep_for = self.keep_sandboxes.unwrap_or(Retention::default().keep_for);
        (
            Confinement { isolation, cap_cpus: self.cap_cpus, max_pids: self.max_pids, max_output },
            Retention { keep_for, min_free: self.min_free_disk },
        )
    }
}

impl LendingFlags {
    fn resolve(self) -> Option<LendingConfig> {
        let usual = LendingConfig::default();
        let warmup = self.lend_warmup.unwrap_or(usual.warmup);
        (!self.no_lending).then_some(LendingConfig { warmup, memory: self.lend_memory, ..usual })
    }
}

pub(super) async fn serve(start: Start, target: &Target) -> Result<()> {
    start.logging.start();
    let name = start.name.map_or_else(|| offerd_agent::host_name().parse(), Ok)?;
    let work_dir = match start.work_dir {
        Some(folder) => folder,
        None => default_data_dir("--work-dir")?.join("agents").join(name.as_str()),
    };
    let access = target.agent_access(offerd_agent::kept_access(&work_dir, &name))?;
    let mut config = offerd_agent::Config::new(access, name, work_dir, vec!["keeper".into()]);
    config.resources = start.resources.unwrap_or_default();
    config.system_reserve = start.system_reserve.unwrap_or_default();
    config.attributes = Attributes::new(start.attribute)?;
    (config.cpu_speed, config.tethered) = (start.cpu_speed, start.tethered);
    config.host = start.host.unwrap_or(config.host);
    config.cgroup.clone_from(&start.isolation.cgroup);
    (config.confinement, config.retention) = start.isolation.resolve();
    config.lending = start.lending.resolve();
    Ok(offerd_agent::run(
        config,
        StopSignals::catch()?.or_tether(start.tethered || start.until_eof),
    )
    .await?)
}
