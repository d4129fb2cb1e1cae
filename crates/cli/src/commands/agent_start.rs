use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::Result;
use clap::builder::{EnumValueParser, TypedValueParser};
use offerd_agent::{Confinement, LendingConfig, Retention};
use offerd_client::{
    AgentName, Attributes, CpuSpeed, Invalid, Inventory, Isolation, Kind, Resources, parse_duration,
};
use offerd_model::files::{Span, Text};
use serde::Deserialize;

use super::agent_containers::{ContainerFlags, DiskSize};
use super::key_value;
use crate::configuration::{self, ConfigFlag, Mismatch, Options, check_apart};
use crate::logging::Logging;
use crate::signals::StopSignals;
use crate::target::{Target, default_data_dir};

const LEAST_OUTPUT: u64 = 4 << 10;
/// The kernel's own limit.
const MOST_PIDS: u32 = 1 << 22;

#[derive(Debug, clap::Args, Deserialize)]
pub(crate) struct Start {
    /// The agent's name in the cluster [default: this host's name]
    #[arg(long)]
    name: Option<Text<AgentName>>,
    /// The folder for sandboxes and output [default: agents/NAME in the default data folder]
    #[arg(long, value_name = "DIR")]
    #[serde(deserialize_with = "configuration::path")]
    work_dir: Option<PathBuf>,
    /// What to offer, in place of what is detected, as cpus=8,mem=32GiB,ports=31000-32000
    #[arg(long, value_name = "RES")]
    resources: Option<Text<Inventory>>,
    /// What to keep back from what is detected, as cpus=0.5,mem=1GiB
    #[arg(long, value_name = "RES")]
    system_reserve: Option<Text<Resources>>,
    /// The GPUs for tasks, by number or UUID, as 4,5,6 [default: those in CUDA_VISIBLE_DEVICES, else all]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    gpu_devices: Vec<Text<GpuDevice>>,
    /// An attribute for constraints to test, as rack=a. Can be repeated
    #[arg(long, value_name = "K=V")]
    attribute: Vec<Text<Attribute>>,
    /// How fast its cpus are against those of other agents, for constraints such as cpu-speed>=1.5
    #[arg(long, value_name = "X", default_value_t, allow_negative_numbers = true)]
    cpu_speed: Text<CpuSpeed>,
    /// The name or IP address by which other machines reach its tasks [default: this host's name]
    #[arg(long)]
    host: Option<String>,
    #[command(flatten)]
    #[serde(skip)]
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
    containers: ContainerFlags,
    #[command(flatten)]
    lending: LendingFlags,
}

#[derive(Debug, clap::Args, Deserialize)]
#[command(next_help_heading = "Isolation")]
struct IsolationFlags {
    /// How to confine tasks [default: cgroup if the agent has one to itself, else processes]
    #[arg(long, value_name = "HOW", ignore_case = true, value_parser = EnumValueParser::<Way>::new().map(Text))]
    isolation: Option<Text<Way>>,
    /// A delegated cgroup to put the tasks in, as a folder under /sys/fs/cgroup [default: the agent's own]
    #[arg(long, value_name = "DIR")]
    #[serde(deserialize_with = "configuration::path")]
    cgroup: Option<PathBuf>,
    /// Hold every task to its cpus, even while others are idle. It needs cgroups
    #[arg(long)]
    cap_cpus: bool,
    /// The most processes and threads of one task, with cgroups
    #[arg(long, value_name = "N", default_value_t = Text(PidCap(Confinement::default().max_pids)))]
    max_pids: Text<PidCap>,
    /// How much to keep of each of a task's two output streams. The oldest is dropped [default: 128MiB]
    #[arg(long, value_name = "SIZE")]
    max_output: Option<Text<OutputCap>>,
    /// How long the sandbox and output of a task that has ended stay [default: 7d]
    #[arg(long, value_name = "DUR")]
    keep_sandboxes: Option<Text<KeepTime>>,
    /// With less free, the oldest of those go sooner [default: 5% of the disk, up to 10GiB]
    #[arg(long, value_name = "SIZE")]
    min_free_disk: Option<Text<DiskSize>>,
    /// How long a step of a task's start may hang, as on a file server that does not answer [default: 5m]
    #[arg(long, value_name = "DUR")]
    start_timeout: Option<Text<StartTime>>,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Way {
    Cgroup,
    Processes,
}

impl FromStr for Way {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        clap::ValueEnum::from_str(text, true)
            .map_err(|_| Invalid::text(text, "is no isolation: use cgroup or processes"))
    }
}

#[derive(Debug, clap::Args, Deserialize)]
#[command(next_help_heading = "Lending")]
struct LendingFlags {
    /// How long a new task counts as fully used, before what it leaves idle is lent [default: 2m]
    #[arg(long, value_name = "DUR")]
    lend_warmup: Option<Text<Span>>,
    /// Lend idle memory too. If its owner needs it back faster than borrowers go, the kernel kills them
    #[arg(long)]
    lend_memory: bool,
    /// Lend nothing
    #[arg(long)]
    no_lending: bool,
}

#[derive(Debug, Clone)]
struct Attribute((String, String));

impl FromStr for Attribute {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        key_value(text).map(Self)
    }
}

#[derive(Debug, Clone)]
struct PidCap(u32);

impl FromStr for PidCap {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let cap = text.parse().ok().filter(|cap| (1..=MOST_PIDS).contains(cap));
        cap.map(Self).ok_or_else(|| {
            Invalid::text(text, format_args!("is no number of processes: use 1 to {MOST_PIDS}"))
        })
    }
}

impl fmt::Display for PidCap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Debug, Clone)]
struct OutputCap(u64);

impl FromStr for OutputCap {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let cap = Some(Kind::DISK.parse_amount(text)?).filter(|&cap| cap >= LEAST_OUTPUT);
        cap.map(Self).ok_or_else(|| Invalid::text(text, "is too little: use 4KiB or more"))
    }
}

#[derive(Debug, Clone)]
struct KeepTime(Duration);

impl FromStr for KeepTime {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let time = Some(parse_duration(text)?).filter(|time| time.as_secs() > 0);
        time.map(Self).ok_or_else(|| {
            Invalid::text(text, "is too short for output to be fetched: use 1s or more")
        })
    }
}

#[derive(Debug, Clone, Copy)]
struct StartTime(Duration);

impl FromStr for StartTime {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let time = Some(parse_duration(text)?).filter(|time| time.as_secs() > 0);
        time.map(Self)
            .ok_or_else(|| Invalid::text(text, "is too short for a start: use 1s or more"))
    }
}

/// The agent checks it.
#[derive(Debug, Clone)]
struct GpuDevice(String);

impl FromStr for GpuDevice {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Ok(Self(text.trim().into()))
    }
}

impl Options for Start {
    fn check(&self) -> Result<(), Mismatch> {
        let no_lending = ("no-lending", self.lending.no_lending);
        check_apart(no_lending, ("lend-warmup", self.lending.lend_warmup.is_some()))?;
        check_apart(no_lending, ("lend-memory", self.lending.lend_memory))
    }
}

impl IsolationFlags {
    fn resolve(self) -> (Confinement, Retention) {
        let isolation = self.isolation.map(|Text(way)| match way {
            Way::Cgroup => Isolation::Cgroup,
            Way::Processes => Isolation::Processes,
        });
        let Text(PidCap(max_pids)) = self.max_pids;
        let max_output =
            self.max_output.map_or(Confinement::default().max_output, |Text(OutputCap(cap))| cap);
        let keep_for =
            self.keep_sandboxes.map_or(Retention::default().keep_for, |Text(KeepTime(time))| time);
        let min_free = self.min_free_disk.map(|Text(DiskSize(size))| size);
        (
            Confinement { isolation, cap_cpus: self.cap_cpus, max_pids, max_output },
            Retention { keep_for, min_free },
        )
    }
}

impl LendingFlags {
    fn resolve(self) -> Option<LendingConfig> {
        let usual = LendingConfig::default();
        let warmup = self.lend_warmup.map_or(usual.warmup, |Text(Span(warmup))| warmup);
        (!self.no_lending).then_some(LendingConfig { warmup, memory: self.lend_memory, ..usual })
    }
}

pub(super) async fn serve(start: Start, target: &Target) -> Result<()> {
    start.logging.start();
    let Text(name) = start.name.map_or_else(|| offerd_agent::host_name().parse(), Ok)?;
    let work_dir = match start.work_dir {
        Some(folder) => folder,
        None => default_data_dir("--work-dir")?.join("agents").join(name.as_str()),
    };
    let access = target.agent_access(offerd_agent::kept_access(&work_dir, &name))?;
    let mut config = offerd_agent::Config::new(access, name, work_dir, vec!["keeper".into()]);
    config.resources = start.resources.unwrap_or_default().0;
    config.system_reserve = start.system_reserve.unwrap_or_default().0;
    config.attributes =
        Attributes::new(start.attribute.into_iter().map(|Text(Attribute(pair))| pair))?;
    config.cpu_speed = start.cpu_speed.0;
    config.tethered = start.tethered;
    let bare = |host: String| host.trim_start_matches('[').trim_end_matches(']').to_owned();
    config.host = start.host.map_or(config.host, bare);
    let devices = start.gpu_devices.into_iter().map(|Text(GpuDevice(name))| name);
    config.gpu_devices = Some(Vec::from_iter(devices)).filter(|devices| !devices.is_empty());
    config.start_timeout =
        start.isolation.start_timeout.as_ref().map_or(config.start_timeout, |Text(time)| time.0);
    config.cgroup.clone_from(&start.isolation.cgroup);
    (config.confinement, config.retention) = start.isolation.resolve();
    config.containers = start.containers.resolve();
    config.lending = start.lending.resolve();
    let stop = StopSignals::catch()?.or_tether(start.tethered || start.until_eof);
    Ok(offerd_agent::run(config, stop).await?)
}
