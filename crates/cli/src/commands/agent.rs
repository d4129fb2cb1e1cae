use anyhow::{Result, bail};
use offerd_client::{
    AgentName, AgentState, AgentView, Client, CpuSpeed, HostLoad, Invalid, Kind, LendingState,
    Resources, RoleChange, RoleName,
};

use super::agent_drain::{Chosen, Drain, drain, remove, resume};
use super::agent_start::{Start, serve};
use super::role_changes::Options;
use crate::render::{Column, Format, ago, amount, beside, percent, resources, usage};
use crate::target::Target;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Run an agent until SIGTERM or Ctrl-C
    ///
    /// Its tasks run on when it stops, and the next agent in its work folder adopts them. Several
    /// agents can share a machine, each with its own name.
    Start(Box<Start>),
    /// List the agents
    List(Format),
    /// Show one agent
    Show {
        name: AgentName,
        #[command(flatten)]
        format: Format,
    },
    /// Give agents no new tasks, now or from a date, as for maintenance. That lasts through restarts
    Drain(Drain),
    /// Give tasks again to agents that are draining or set aside, or call off a planned drain
    Resume(Chosen),
    /// Forget an agent that is gone for good, or stop one that is drained
    ///
    /// Its tasks are reported lost. If it comes back with a valid join token, it is a new agent and they are killed.
    Remove { name: AgentName },
    /// Guarantee a role resources on this agent. Others use them while the role does not
    Reserve {
        name: AgentName,
        /// The role. This replaces its reservation on the agent
        #[arg(long)]
        role: RoleName,
        /// What to reserve, as cpus=4,gpus=1 [default: all the agent's cpus and memory, and so all of it]
        #[arg(long, value_name = "RES")]
        resources: Option<Resources>,
        #[command(flatten)]
        options: Options,
    },
    /// End a role's reservation on this agent. Its tasks run on
    Unreserve {
        name: AgentName,
        /// The role [default: the only one that has a reservation there]
        #[arg(long)]
        role: Option<RoleName>,
        #[command(flatten)]
        options: Options,
    },
}

const COLUMNS: &[Column<AgentView>] = &[
    ("NAME", |agent| agent.name.to_string()),
    ("STATE", state),
    ("TASKS", |agent| agent.tasks.to_string()),
    ("CPUS USED / ALLOCATED / TOTAL", |agent| {
        beside([&agent.used.into(), &agent.allocated, &agent.capacity], &Kind::CPUS)
    }),
    ("MEM USED / ALLOCATED / TOTAL", |agent| {
        beside([&agent.used.into(), &agent.allocated, &agent.capacity], &Kind::MEM)
    }),
    ("GPUS ALLOCATED / TOTAL", |agent| {
        if agent.capacity.names(&Kind::GPUS) {
            beside([&agent.allocated, &agent.capacity], &Kind::GPUS)
        } else {
            String::new()
        }
    }),
    ("CPUS BORROWED / LENT", |agent| match agent.lending.state {
        LendingState::Off | LendingState::Lending
            if agent.borrowed.is_zero() && agent.lending.lendable.is_zero() =>
        {
            String::new()
        }
        LendingState::Off | LendingState::Lending => {
            beside([&agent.borrowed, &agent.lending.lendable], &Kind::CPUS)
        }
        stopped => format!("{} / {stopped}", amount(&agent.borrowed, &Kind::CPUS)),
    }),
    ("VERSION", version),
    ("DRAIN", drain_plan),
    ("FAULT", |agent| agent.fault.clone().unwrap_or_default()),
    ("ATTRIBUTES", attributes),
];

const FIELDS: &[Column<AgentView>] = &[
    ("Name", |agent| agent.name.to_string()),
    ("State", state),
    ("Set aside", |agent| match (&agent.fault, agent.retry_at) {
        (Some(fault), Some(at)) => {
            format!("{fault}. It is tried again at {at}, or on `offerd agent resume`")
        }
        (Some(fault), None) => format!("{fault}. It returns by itself once that is mended"),
        (None, _) => String::new(),
    }),
    ("Host", |agent| agent.host.clone()),
    ("Drain", drain_plan),
    ("Drain deadline", |agent| agent.drain_deadline.map(|at| at.to_string()).unwrap_or_default()),
    ("Version", version),
    ("Isolation", |agent| match agent.isolation_reason.as_str() {
        "" => agent.isolation.to_string(),
        why => format!("{}, since {why}", agent.isolation),
    }),
    ("Containers", |agent| match (agent.containers, agent.containers_reason.as_str()) {
        (_, "") => String::new(),
        (true, how) => format!("yes, {how}"),
        (false, why) => format!("no: {why}"),
    }),
    ("Attributes", attributes),
    ("Last heard", |agent| format!("{} ago", ago(agent.last_heard))),
    ("Tasks", |agent| agent.tasks.to_string()),
    ("Capacity", |agent| resources(&agent.capacity)),
    ("Ports", |agent| agent.ports.to_string()),
    ("Busy ports", |agent| match agent.busy_ports.count() {
        0 => String::new(),
        _ => format!("{}, which other programs hold", agent.busy_ports),
    }),
    ("Volumes", |agent| match agent.volume_disk {
        0 => String::new(),
        bytes => format!("{} of its disk", Kind::DISK.format_rounded(bytes)),
    }),
    ("Reserved", |agent| {
        agent
            .reservations
            .iter()
            .map(|(role, kept)| format!("{kept:#} for {role}"))
            .collect::<Vec<_>>()
            .join(", ")
    }),
    ("Allocated", |agent| resources(&agent.allocated)),
    ("On offer", |agent| resources(&agent.offered)),
    ("Lending", |agent| match agent.lending.state {
        LendingState::Lending if agent.lending.lendable.is_zero() => {
            "on, with nothing to spare now".into()
        }
        LendingState::Lending => resources(&agent.lending.lendable),
        LendingState::Off => "off".into(),
        stopped => format!("stopped: {}", stopped.description()),
    }),
    ("Borrowed", |agent| resources(&agent.borrowed)),
    ("Used by tasks", |agent| usage(agent.used)),
    ("Used by host", |agent| usage(agent.host_used)),
    ("Host's cpus", |agent| {
        let HostLoad { idle, iowait, steal, .. } = agent.host_load;
        let [busy, idle, iowait, steal] =
            [agent.host_used.cpus, idle, iowait, steal].map(|cpus| Kind::CPUS.format_rounded(cpus));
        format!("{busy} busy, {idle} idle, {iowait} iowait, {steal} steal")
    }),
    ("Host's pressure", |agent| {
        let Some(pressure) = agent.host_load.pressure else { return String::new() };
        let [cpu, mem, io] =
            [pressure.cpu, pressure.mem, pressure.io].map(|part| percent(part as f64 / 1000.0));
        format!("cpu {cpu}, memory {mem}, io {io}")
    }),
];

fn state(agent: &AgentView) -> String {
    let is_unreachable = agent.state == AgentState::Unreachable;
    let notes = [
        (agent.awaited, " (awaited)"),
        (is_unreachable && agent.draining, " (draining)"),
        (!is_unreachable && !agent.connected, " (disconnected)"),
    ];
    notes
        .iter()
        .filter(|(holds, _)| *holds)
        .fold(agent.state.to_string(), |state, (_, note)| state + note)
}

/// For example `from 2026-03-01T18:00:00.000Z until 2026-03-01T20:00:00.000Z (new kernel)`.
fn drain_plan(agent: &AgentView) -> String {
    let parts = [
        agent.drain_at.map(|at| format!("from {at}")),
        agent.drain_until.map(|until| format!("until {until}")),
        agent.drain_reason.as_ref().map(|reason| format!("({reason})")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

fn version(agent: &AgentView) -> String {
    match agent.keeper_version.as_str() {
        keeper if keeper.is_empty() || keeper == agent.version => agent.version.clone(),
        keeper => format!("{} (keeper {keeper})", agent.version),
    }
}

fn attributes(agent: &AgentView) -> String {
    let speed =
        (agent.cpu_speed != CpuSpeed::default()).then(|| format!("cpu-speed={}", agent.cpu_speed));
    let stated = agent.attributes.iter().map(|(key, value)| format!("{key}={value}"));
    stated.chain(speed).collect::<Vec<_>>().join(",")
}

pub(crate) async fn execute(command: Command, target: &Target) -> Result<()> {
    match command {
        Command::Start(start) => serve(*start, target).await,
        Command::List(format) => {
            format
                .list(
                    target.connect().await?.agents().await?,
                    COLUMNS,
                    "No agents. Start one with `offerd agent start`.",
                )
                .await
        }
        Command::Show { name, format } => {
            format.show(&target.connect().await?.agent(&name).await?, FIELDS)
        }
        Command::Drain(args) => drain(args, &target.connect().await?).await,
        Command::Resume(agents) => resume(agents, &target.connect().await?).await,
        Command::Remove { name } => remove(&name, &target.connect().await?).await,
        Command::Reserve { name, role, resources, options } => {
            let client = target.connect().await?;
            let kept = match resources {
                Some(kept) if kept.is_zero() => {
                    return Err(Invalid::new(
                        "--resources names nothing to reserve: use `offerd agent unreserve`",
                    )
                    .into());
                }
                Some(kept) => kept,
                None => {
                    let capacity = client.agent(&name).await?.capacity;
                    [Kind::CPUS, Kind::MEM]
                        .into_iter()
                        .map(|kind| (kind.clone(), capacity.get(&kind)))
                        .collect()
                }
            };
            reserve(&client, name, &role, kept, options).await
        }
        Command::Unreserve { name, role, options } => {
            let client = target.connect().await?;
            let role = match role {
                Some(role) => role,
                None => only_reserver(client.agent(&name).await?)?,
            };
            reserve(&client, name, &role, Resources::default(), options).await
        }
    }
}

async fn reserve(
    client: &Client,
    agent: AgentName,
    role: &RoleName,
    kept: Resources,
    options: Options,
) -> Result<()> {
    let mut change = RoleChange::default();
    change.reservations.insert(agent, kept);
    options.report_set(&client.set_role(role, &change, options.into()).await?)
}

fn only_reserver(mut agent: AgentView) -> Result<RoleName> {
    match agent.reservations.pop_first() {
        Some((role, _)) if agent.reservations.is_empty() => Ok(role),
        Some(_) => bail!("several roles have reservations on {}: name one with --role", agent.name),
        None => bail!(
            "no role has a reservation on {}: `offerd role export` shows those there are",
            agent.name
        ),
    }
}
