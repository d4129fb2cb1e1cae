//! All the agents, for their list and for the heat maps.

use std::time::SystemTime;

use axum::body::Bytes;
use offerd_client::{AgentState, AgentView, Client, Error, Kind, LendingState, Resources, Time};
use serde_json::{Value, json};

#[derive(Debug)]
pub(crate) struct Fleet {
    /// By name.
    pub(crate) agents: Vec<AgentView>,
    pub(crate) read_at: Time,
    /// JSON: for each agent its name, its state, and the percent that is allocated, used, stranded and under
    /// pressure. For 10,000 agents that is 300 KiB.
    pub(crate) heat: Bytes,
}

impl Fleet {
    pub(super) async fn read(client: &Client) -> Result<Self, Error> {
        let read_at = SystemTime::now().into();
        let agents = client.agents().await?.all().await?;
        let heat = Value::from_iter(agents.iter().map(square)).to_string().into();
        Ok(Self { agents, read_at, heat })
    }
}

/// An agent's state in one word. The master calls one that has just died active until `agent-timeout` has passed.
pub(crate) fn condition(agent: &AgentView) -> &'static str {
    if agent.connected || agent.state == AgentState::Unreachable {
        agent.state.as_str()
    } else {
        "disconnected"
    }
}

/// The part of the time for which its machine stalls on the resource that is worst, if its kernel tells.
pub(crate) fn pressure(agent: &AgentView) -> Option<f64> {
    agent.host_load.pressure.map(|each| each.cpu.max(each.mem).max(each.io) as f64 / 1000.0)
}

fn square(agent: &AgentView) -> Value {
    // As in a dominant share, the largest fraction counts. Ports and disk are left out, as they are rarely short.
    let dominant = |part: &Resources| {
        let kinds = agent
            .capacity
            .iter()
            .filter(|&(kind, all)| all > 0 && ![Kind::PORTS, Kind::DISK].contains(kind));
        kinds
            .map(|(kind, all)| (100.0 * part.get(kind) as f64 / all as f64).round() as u64)
            .max()
            .unwrap_or(0)
    };
    let has_stopped_lending =
        !matches!(agent.lending.state, LendingState::Off | LendingState::Lending);
    let state = match condition(agent) {
        "active" if has_stopped_lending => agent.lending.state.as_str(),
        state => state,
    };
    let stalled = (pressure(agent).unwrap_or(0.0) * 100.0) as u64;
    json!([
        agent.name,
        state,
        dominant(&agent.allocated),
        dominant(&agent.used.into()),
        dominant(&agent.stranded),
        stalled
    ])
}
