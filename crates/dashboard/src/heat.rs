//! The data for the heat maps. It is only a name and five values for each agent, so 10,000 take 300
//! KiB.

use offerd_client::{AgentState, AgentView, Client, Error, Kind, LendingState, Resources};
use serde_json::{Value, json};

/// As JSON: for each agent its name, its state, and the percent that is allocated, used, stranded and under pressure.
pub(crate) async fn read(client: &Client) -> Result<String, Error> {
    let (mut agents, mut cells) = (client.agents().await?, Vec::new());
    while let Some(page) = agents.next_page().await? {
        cells.extend(page.iter().map(cell));
    }
    Ok(Value::from(cells).to_string())
}

fn cell(agent: &AgentView) -> Value {
    // As in a dominant share, the largest fraction counts. Ports and disk are left out, as they are
    // rarely short.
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
    let stalled = agent
        .host_load
        .pressure
        .map_or(0, |pressure| pressure.cpu.max(pressure.mem).max(pressure.io) / 10);
    let has_stopped_lending =
        !matches!(agent.lending.state, LendingState::Off | LendingState::Lending);
    let state = match agent.state {
        AgentState::Active if has_stopped_lending => agent.lending.state.as_str(),
        state => state.as_str(),
    };
    json!([
        agent.name,
        state,
        dominant(&agent.allocated),
        dominant(&agent.used.into()),
        dominant(&agent.stranded),
        stalled
    ])
}
