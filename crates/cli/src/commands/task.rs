use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use offerd_client::{
    AgentName, Client, ErrorKind, FrameworkId, OutputPosition, RoleName, TaskFilter, TaskId,
    TaskState, TaskView, Time, parse_duration,
};
use offerd_text::task::{COLUMNS, FIELDS};

use super::task_reach;
use crate::render::{Format, dropped_output, remark, say};
use crate::target::Target;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List the tasks that are under way
    List(List),
    /// Show one task
    Show {
        id: TaskId,
        #[command(flatten)]
        format: Format,
    },
    /// End a task for good, with SIGTERM and then SIGKILL
    Kill(Stop),
    /// Take a task's resources back. Its framework will most likely run it again
    Revoke(Stop),
    /// Print a task's standard output, and its standard error on standard error
    Logs {
        id: TaskId,
        /// Keep printing until the task ends
        #[arg(short, long)]
        follow: bool,
        /// The agent that it ran on, for a task that is no longer in the history
        #[arg(long)]
        agent: Option<AgentName>,
    },
    /// Run a command in a task of yours: as its user, with its variables, in its cgroup and its container
    Exec(task_reach::Exec),
    /// Copy a file or folder from a task of yours. Its sandbox can be reached after its end too
    Cp(task_reach::Copy),
    /// Reach a port of a task of yours from this machine's loopback, until Ctrl-C
    Forward(task_reach::Forward),
}

#[derive(Debug, clap::Args)]
pub(crate) struct List {
    /// Also list the tasks that have lately ended
    #[arg(short, long)]
    all: bool,
    /// Also list those that have ended since then: so long ago, as 12h, or a time in UTC, as 2026-03-01 18:00
    #[arg(long, value_name = "WHEN", value_parser = super::since)]
    since: Option<Time>,
    /// Only those of the job with this id or name, with those that have ended
    #[arg(long)]
    job: Option<String>,
    /// Only those that your credential has submitted
    #[arg(long)]
    mine: bool,
    /// Only those in this state. Can be repeated
    #[arg(long, value_name = "S", value_delimiter = ',', value_parser = super::one_of(TaskState::ALL))]
    state: Vec<TaskState>,
    /// Only those of this role
    #[arg(long)]
    role: Option<RoleName>,
    /// Only those on this agent
    #[arg(long)]
    agent: Option<AgentName>,
    /// Only those of this framework
    #[arg(long, value_name = "ID")]
    framework: Option<FrameworkId>,
    #[command(flatten)]
    format: Format,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Stop {
    id: TaskId,
    /// The time from SIGTERM to SIGKILL [default: the task's own]
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    grace: Option<Duration>,
}

pub(crate) async fn execute(command: Command, target: &Target) -> Result<ExitCode> {
    let client = target.connect().await?;
    match command {
        Command::List(args) => list(&client, args).await,
        Command::Show { id, format } => format.show(&client.task(id).await?, FIELDS),
        Command::Kill(Stop { id, grace }) => report_stop(&client.kill_task(id, grace).await?),
        Command::Revoke(Stop { id, grace }) => report_stop(&client.revoke_task(id, grace).await?),
        Command::Logs { id, follow, agent } => logs(&client, id, agent, follow).await,
        Command::Exec(args) => return task_reach::exec(&client, args).await,
        Command::Cp(args) => task_reach::copy(&client, args).await,
        Command::Forward(args) => task_reach::forward(&client, args).await,
    }
    .map(|()| ExitCode::SUCCESS)
}

async fn list(client: &Client, args: List) -> Result<()> {
    let mut filter = TaskFilter::default();
    (filter.role, filter.agent, filter.framework, filter.since) =
        (args.role, args.agent, args.framework, args.since);
    filter.include_ended = args.all || args.state.iter().any(|state| state.is_terminal());
    if let Some(job) = args.job {
        filter.job = Some(client.find_job(&job).await?.id);
    }
    if args.mine {
        filter.submitted_by = Some(client.credential().await?.name);
    }
    let if_empty = if filter.include_ended || filter.since.is_some() || filter.job.is_some() {
        "No tasks."
    } else {
        "No tasks under way. --all also lists those that have lately ended."
    };
    let (tasks, states) =
        (client.tasks(&filter).await?.on_gap(super::usage_since::note_gap), args.state);
    let tasks = tasks.only(move |task| states.is_empty() || states.contains(&task.status.state));
    args.format.list(tasks, COLUMNS, if_empty).await
}

async fn logs(client: &Client, id: TaskId, agent: Option<AgentName>, follow: bool) -> Result<()> {
    const OUTAGE: Duration = Duration::from_secs(60);
    const RETRY_EVERY: Duration = Duration::from_millis(500);
    // The history knows the agent of a task that the master has forgotten.
    let agent = match agent {
        None => client.task(id).await.ok().map(|task| task.record.agent.clone()),
        agent => agent,
    };
    let wait = if follow { Duration::from_secs(10) } else { Duration::ZERO };
    let (mut position, mut last_read) = (OutputPosition::default(), None::<Instant>);
    let has_ended = loop {
        let chunk = match client.read_output(id, agent.as_ref(), position, wait).await {
            // The master or the agent may be restarting.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::Unavailable | ErrorKind::Conflict | ErrorKind::NotFound
                ) && last_read.is_some_and(|at| at.elapsed() < OUTAGE) =>
            {
                tokio::time::sleep(RETRY_EVERY).await;
                continue;
            }
            chunk => chunk?,
        };
        last_read = Some(Instant::now());
        if chunk.skipped > 0 {
            remark!("offerd: {}", dropped_output(&format!("task {id}"), chunk.skipped));
        }
        crate::render::show_output(&chunk.stdout, &chunk.stderr)?;
        position = chunk.next;
        if chunk.end || (chunk.caught_up && !follow) {
            break chunk.end;
        }
    };
    // Only the task's record says how much it printed. A task that ended after the last read may have printed more.
    let status = client.task(id).await.ok().map(|task| task.status);
    let status = status.filter(|status| has_ended || !status.state.is_terminal());
    match status.and_then(|status| status.missing_output(position)) {
        Some(why) => bail!("some output of task {id} is missing: {why}"),
        None => Ok(()),
    }
}

fn report_stop(task: &TaskView) -> Result<()> {
    let (id, agent) = (task.record.id, &task.record.agent);
    Ok(match task.status.state {
        TaskState::Unknown => {
            say!("Agent {agent} is unreachable. Task {id} is stopped when it returns")
        }
        _ => say!("Task {id} is {}", task.status),
    }?)
}
