//! Agents.

use offerd_client::{AgentState, AgentView, CpuSpeed, HostLoad, Kind, LendingState};

use crate::{Column, ago, amount, beside, percent, resources, usage};

/// The columns of a list.
pub const COLUMNS: &[Column<AgentView>] = &[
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

/// The fields of one.
pub const FIELDS: &[Column<AgentView>] = &[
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

/// Such as `active`, or `unreachable (draining)`.
pub fn state(agent: &AgentView) -> String {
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

/// Such as `rack=a,cpu-speed=1.5`.
pub fn attributes(agent: &AgentView) -> String {
    let speed =
        (agent.cpu_speed != CpuSpeed::default()).then(|| format!("cpu-speed={}", agent.cpu_speed));
    let stated = agent.attributes.iter().map(|(key, value)| format!("{key}={value}"));
    stated.chain(speed).collect::<Vec<_>>().join(",")
}
