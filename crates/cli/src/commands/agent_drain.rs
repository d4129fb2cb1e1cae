use std::time::Duration;

use anyhow::{Result, bail};
use offerd_client::{AgentName, AgentState, Client, ErrorKind, parse_duration};

use crate::render::{count_of, say};

const LOOK_EVERY: Duration = Duration::from_millis(250);

#[derive(Debug, clap::Args)]
pub(crate) struct Drain {
    name: AgentName,
    /// After so long, revoke the tasks that are left, even guaranteed ones [default: let them finish]
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    deadline: Option<Duration>,
    /// Return only when it has no tasks
    #[arg(long)]
    wait: bool,
}

pub(super) async fn drain(Drain { name, deadline, wait }: Drain, client: &Client) -> Result<()> {
    let agent = client.drain_agent(&name, deadline).await?;
    let tasks = count_of(agent.tasks, "task");
    match agent.drain_deadline {
        _ if agent.state == AgentState::Unreachable => {
            say!("Agent {name} is unreachable, and gets no new tasks when it returns")?
        }
        _ if agent.tasks == 0 => {
            return Ok(say!(
                "Agent {name} is drained: it has no tasks, and gets none until it is resumed"
            )?);
        }
        Some(at) => {
            say!("Agent {name} is draining, with {tasks}. What is left at {at} is revoked")?
        }
        None => say!("Agent {name} is draining, with {tasks} left to finish")?,
    }
    if wait { until_empty(&name, client).await } else { Ok(()) }
}

/// Waits until the agent has no tasks. It must be connected, or the master's count may be out of
/// date.
async fn until_empty(name: &AgentName, client: &Client) -> Result<()> {
    loop {
        match client.agent(name).await {
            Ok(agent) if !agent.draining => bail!("agent {name} has been resumed: drain it again"),
            Ok(agent) if agent.connected && agent.tasks == 0 => {
                return Ok(say!("Agent {name} is drained")?);
            }
            Ok(agent) if agent.state == AgentState::Unreachable && !agent.awaited => {
                bail!(
                    "agent {name} is unreachable, so its tasks may be running: bring it back, or give them up with `offerd agent remove {name}`"
                )
            }
            Err(error) if error.kind() != ErrorKind::Unavailable => return Err(error.into()),
            _ => tokio::time::sleep(LOOK_EVERY).await,
        }
    }
}

pub(super) async fn resume(name: &AgentName, client: &Client) -> Result<()> {
    Ok(match client.resume_agent(name).await?.connected {
        true => say!("Agent {name} takes tasks"),
        false => say!("Agent {name} takes tasks once it is connected"),
    }?)
}

pub(super) async fn remove(name: &AgentName, client: &Client) -> Result<()> {
    let agent = client.agent(name).await?;
    client.remove_agent(name).await?;
    match agent.tasks {
        0 => say!("Removed agent {name}"),
        tasks => say!("Removed agent {name}, and reported {} lost", count_of(tasks, "task")),
    }?;
    for role in agent.reservations.keys() {
        say!(
            "Role {role} keeps its reservation there, until `offerd agent unreserve {name} --role {role}`"
        )?;
    }
    Ok(())
}
