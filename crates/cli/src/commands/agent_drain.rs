use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use offerd_client::{
    AgentName, AgentState, AgentView, Client, Constraint, DrainPlan, ErrorKind, Invalid, Time,
    parse_duration, parse_future,
};

use crate::render::{count_of, remark, say};

const LOOK_EVERY: Duration = Duration::from_millis(250);

/// Agents by name, by their attributes, or by both.
#[derive(Debug, clap::Args)]
pub(crate) struct Chosen {
    #[arg(value_name = "NAME", required_unless_present = "rules")]
    names: Vec<AgentName>,
    /// The agents that meet this, as rack=a or rack=a,b. With names, only those of them that do. Can be repeated
    #[arg(long = "where", value_name = "K=V", value_parser = rule)]
    rules: Vec<Constraint>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Drain {
    #[command(flatten)]
    agents: Chosen,
    /// Begin then: so long from now, as 3d, or at a time in UTC, as 2026-03-01 18:00. Until then the agents take the
    /// tasks that will end in time, and what is left then is revoked
    #[arg(long, value_name = "TIME", value_parser = future)]
    at: Option<Time>,
    /// So long after it begins, revoke the tasks that are left, even guaranteed ones [default: 0 with --at, else let
    /// them finish]
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    deadline: Option<Duration>,
    /// So long after it begins, put the agents back in service [default: not until `agent resume`]
    #[arg(long = "for", value_name = "DUR", value_parser = parse_duration)]
    lasts: Option<Duration>,
    /// Why, for listings, events and the tasks that are revoked
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Return only when it has begun, and the agents have no tasks
    #[arg(long)]
    wait: bool,
}

fn future(text: &str) -> Result<Time, Invalid> {
    parse_future(text, SystemTime::now().into())
}

fn rule(text: &str) -> Result<Constraint, Invalid> {
    Some(text.parse::<Constraint>()?)
        .filter(|constraint| !constraint.rule().counts_tasks())
        .ok_or_else(|| {
            Invalid::text(text, "is about tasks: name an attribute and its value, as rack=a")
        })
}

impl Chosen {
    async fn names(mut self, client: &Client) -> Result<Vec<AgentName>> {
        self.names.sort();
        self.names.dedup();
        if self.rules.is_empty() {
            return Ok(self.names);
        }
        let mut agents = client.agents().await?.all().await?;
        if let Some(name) =
            self.names.iter().find(|&name| agents.iter().all(|agent| agent.name != *name))
        {
            bail!("there is no agent {name}: `offerd agent list` shows those there are");
        }
        agents.retain(|agent| self.names.is_empty() || self.names.contains(&agent.name));
        agents.retain(|agent| self.rules.iter().all(|rule| meets(agent, rule)));
        if agents.is_empty() {
            let rules: Vec<_> = self.rules.iter().map(|rule| format!("`{rule}`")).collect();
            bail!(
                "no such agent meets {}: `offerd agent list` shows the attributes",
                rules.join(" and ")
            );
        }
        Ok(agents.into_iter().map(|agent| agent.name).collect())
    }
}

fn meets(agent: &AgentView, constraint: &Constraint) -> bool {
    let (rule, speed) = (constraint.rule(), agent.cpu_speed.to_string());
    let own = [("agent", agent.name.as_str()), ("cpu-speed", &speed)];
    let fact =
        agent.attributes.iter().chain(own).find(|&(name, _)| name == rule.attribute.as_str());
    rule.admits(fact.map(|(_, value)| value))
}

pub(super) async fn drain(args: Drain, client: &Client) -> Result<()> {
    let (names, mut plan) = (args.agents.names(client).await?, DrainPlan::default());
    (plan.at, plan.lasts, plan.reason) = (args.at, args.lasts, args.reason.unwrap_or_default());
    plan.deadline = args.deadline.or(args.at.map(|_| Duration::ZERO));
    match &names[..] {
        // A master of release 0.2 has only this call.
        [name] if plan.at.is_none() && plan.lasts.is_none() && plan.reason.is_empty() => {
            report(&client.drain_agent(name, plan.deadline).await?)?;
        }
        _ => {
            client.drain_agents(&names, &plan).await?;
            let agents = client.agents().await?.all().await?;
            agents
                .iter()
                .filter(|agent| names.binary_search(&agent.name).is_ok())
                .try_for_each(report)?;
        }
    }
    for name in names.iter().take_while(|_| args.wait) {
        until_empty(name, client).await?;
    }
    Ok(())
}

fn report(agent: &AgentView) -> Result<()> {
    let (name, tasks) = (&agent.name, count_of(agent.tasks, "task"));
    let end = agent.drain_until.map_or("it is resumed".into(), |until| until.to_string());
    let back = agent
        .drain_until
        .map(|until| format!(". It is back in service at {until}"))
        .unwrap_or_default();
    match (agent.drain_at.filter(|_| !agent.draining), agent.drain_deadline) {
        (Some(at), _) => {
            say!(
                "Agent {name} is to be drained at {at}. Until then it takes the tasks that will end in time{back}"
            )
        }
        _ if agent.state == AgentState::Unreachable => {
            say!("Agent {name} is unreachable, and gets no new tasks when it returns{back}")
        }
        _ if agent.tasks == 0 => {
            say!("Agent {name} is drained: it has no tasks, and gets none until {end}")
        }
        (_, Some(at)) => {
            say!("Agent {name} is draining, with {tasks}. What is left at {at} is revoked{back}")
        }
        (_, None) => say!("Agent {name} is draining, with {tasks} left to finish{back}"),
    }?;
    if agent.volume_disk > 0 {
        remark!(
            "The volumes of {name} stay on it, and tasks that need them wait until {end}: see `offerd volume list`"
        );
    }
    Ok(())
}

/// Waits until the agent is draining and has no tasks. It must be connected, or the master's count may be out of
/// date.
async fn until_empty(name: &AgentName, client: &Client) -> Result<()> {
    let mut has_waited = false;
    loop {
        match client.agent(name).await {
            Ok(agent) if !agent.draining && agent.drain_at.is_some() => {}
            Ok(agent) if !agent.draining => bail!("agent {name} has been resumed: drain it again"),
            Ok(agent) if agent.connected && agent.tasks == 0 && !has_waited => return Ok(()),
            Ok(agent) if agent.connected && agent.tasks == 0 => {
                return Ok(say!("Agent {name} is drained")?);
            }
            Ok(agent) if agent.state == AgentState::Unreachable && !agent.awaited => {
                bail!(
                    "agent {name} is unreachable, so its tasks may be running: bring it back, or give them up with `offerd agent remove {name}`"
                )
            }
            Err(error) if error.kind() != ErrorKind::Unavailable => return Err(error.into()),
            _ => {}
        }
        has_waited = true;
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

pub(super) async fn resume(agents: Chosen, client: &Client) -> Result<()> {
    for name in agents.names(client).await? {
        match client.resume_agent(&name).await?.connected {
            true => say!("Agent {name} takes tasks"),
            false => say!("Agent {name} takes tasks once it is connected"),
        }?;
    }
    Ok(())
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
