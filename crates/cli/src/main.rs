//! The `offerd` binary: the daemons, and the commands of operators and users.

mod commands;
mod configuration;
mod env_file;
mod failure;
mod input;
mod keyboard;
mod local_cluster;
mod logging;
mod render;
mod signals;
mod target;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::commands::{
    access, agent, bench, config, cron, dashboard, demand, demo, dev, events, explain, framework,
    job, master, mesos_gateway, offer, role, run, sbatch, secret, service, sim, status, task, top,
    usage, volume,
};
use crate::configuration::Layers;
use crate::target::Target;

/// Shares a Linux cluster fairly between frameworks.
///
/// To see it work, run `offerd demo`. To try it yourself, run `offerd dev`, and then
/// `offerd run -- echo hello` in another terminal.
#[derive(Debug, Parser)]
#[command(name = "offerd", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: Target,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Watch two roles share a private cluster, for a few seconds
    Demo,
    /// Run a master and agents on this machine until Ctrl-C
    Dev(dev::Args),
    /// Run a command on the cluster, once or many times
    Run(Box<run::Args>),
    /// Submit a batch script that was written for Slurm
    Sbatch(sbatch::Args),
    /// Show the leader, and what the cluster has, has allocated and uses
    Status(render::Format),
    /// Watch the cluster in this terminal
    Top,
    /// Serve web pages of the jobs and the cluster, for you or for everyone
    Dashboard(Box<dashboard::Args>),
    /// List who changed what, and why each task was revoked
    Events(events::Args),
    /// Say why a role, a job or a framework has what it has, and what would change that
    Explain(explain::Args),
    /// Rank frameworks by the allocation that they leave idle, or sum up what roles have used
    Usage(usage::Args),
    /// See, wait for, kill and retry the jobs of `run --detach`, and fetch their outputs
    #[command(subcommand)]
    Job(job::Command),
    /// Keep healthy copies of a server running, and update them without downtime
    #[command(subcommand)]
    Service(service::Command),
    /// Run a job at set times
    #[command(subcommand)]
    Cron(cron::Command),
    /// List the tasks that wait and that more machines would let start, for an autoscaler
    Demand(render::Format),
    /// Set and see what each tenant is owed
    #[command(subcommand)]
    Role(role::Command),
    /// See, stop, read and reach into tasks
    #[command(subcommand)]
    Task(task::Command),
    /// Give a role's tasks passwords and keys, and logins for registries
    #[command(subcommand)]
    Secret(secret::Command),
    /// Keep a role's files on an agent from one task to the next
    #[command(subcommand)]
    Volume(volume::Command),
    /// Run an agent, or see and drain the agents
    #[command(subcommand)]
    Agent(Box<agent::Command>),
    /// Run a master, or back up and restore what it stores
    #[command(subcommand)]
    Master(Box<master::Command>),
    /// See and tear down frameworks
    #[command(subcommand)]
    Framework(framework::Command),
    /// See and take back open offers
    #[command(subcommand)]
    Offer(offer::Command),
    /// See and change the cluster's settings
    #[command(subcommand)]
    Config(config::Command),
    /// Make and revoke the credentials of teams and agents
    #[command(subcommand)]
    Access(access::Command),
    /// Serve the scheduler API of Mesos, for frameworks that were written for it
    MesosGateway(Box<mesos_gateway::Args>),
    /// Try a policy on a simulated cluster, from a scenario or a trace
    Sim(Box<sim::Args>),
    /// Measure offerd on this machine, on a private cluster
    #[command(subcommand)]
    Bench(bench::Command),
    /// Print the script that completes offerd's commands in a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Write a man page for each command into a folder
    #[command(hide = true)]
    Man { folder: std::path::PathBuf },
    /// The parent of an agent's tasks. The agent starts it
    #[command(hide = true)]
    Keeper,
}

fn main() -> ExitCode {
    if let Some(code) = offerd_agent::run_container_init_if_meant() {
        return code;
    }
    let mut grammar = Cli::command();
    let matches = match grammar.try_get_matches_from_mut(std::env::args_os()) {
        Ok(matches) => matches,
        Err(usage) => return failure::report_usage(&usage),
    };
    let options = read_options(&grammar, &matches);
    let is_of_options = options.is_err();
    options.and_then(execute).unwrap_or_else(|error| match error.downcast_ref() {
        Some(usage) => failure::report_usage(usage),
        None if configuration::has_sysexits(&matches) => {
            failure::report_with_sysexits(&error, is_of_options)
        }
        None => failure::report(&error),
    })
}

/// A daemon also takes options from variables and from its file.
fn read_options(grammar: &clap::Command, matches: &clap::ArgMatches) -> anyhow::Result<Cli> {
    let mut cli = Cli::from_arg_matches(matches)?;
    if let Command::Master(command) = &mut cli.command
        && let master::Command::Start(start) = &mut **command
    {
        let layers = Layers::gather(grammar, matches)?;
        (**start, cli.target) = (layers.read()?, layers.read()?);
    } else if let Command::Agent(command) = &mut cli.command
        && let agent::Command::Start(start) = &mut **command
    {
        let layers = Layers::gather(grammar, matches)?;
        (**start, cli.target) = (layers.read()?, layers.read()?);
    }
    Ok(cli)
}

fn execute(Cli { command, target }: Cli) -> anyhow::Result<ExitCode> {
    let mut runtime = match command {
        Command::Keeper => return Ok(offerd_agent::run_keeper().map(|()| ExitCode::SUCCESS)?),
        Command::Sim(args) => return sim::execute(*args).map(|()| ExitCode::SUCCESS),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "offerd", &mut script);
            return Ok(std::io::stdout().write_all(&script).map(|()| ExitCode::SUCCESS)?);
        }
        Command::Man { folder } => {
            return Ok(
                clap_mangen::generate_to(Cli::command(), folder).map(|()| ExitCode::SUCCESS)?
            );
        }
        Command::Master(_) | Command::Dashboard(_) => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    choose_key_exchanges();
    let runtime = runtime.enable_all().build()?;
    let outcome = runtime.block_on(dispatch(command, &target));
    // A thread may be blocked on standard input, or on a pipe that nobody reads.
    runtime.shutdown_background();
    outcome
}

/// Leaves X25519 and P-256. rustls picks P-384 if both ends have it, and that is then most of what a connection costs.
#[expect(
    deprecated,
    reason = "ring has no post-quantum exchange, but it is the provider that tonic is built with"
)]
fn choose_key_exchanges() {
    let mut provider = rustls::crypto::ring::default_provider();
    provider.kx_groups.retain(|group| group.name() != rustls::NamedGroup::secp384r1);
    _ = provider.install_default();
}

async fn dispatch(command: Command, target: &Target) -> anyhow::Result<ExitCode> {
    match command {
        Command::Run(args) => return run::execute(*args, target).await,
        Command::Sbatch(args) => return sbatch::execute(args, target).await,
        Command::Job(command) => return job::execute(command, target).await,
        Command::Bench(command) => bench::execute(command).await?,
        Command::Demo => demo::execute().await?,
        Command::Dev(args) => dev::execute(args).await?,
        Command::Status(format) => status::execute(format, target).await?,
        Command::Explain(args) => explain::execute(args, target).await?,
        Command::Usage(args) => usage::execute(args, target).await?,
        Command::Service(command) => service::execute(command, target).await?,
        Command::Cron(command) => cron::execute(command, target).await?,
        Command::Demand(format) => demand::execute(format, target).await?,
        Command::Role(command) => role::execute(command, target).await?,
        Command::Task(command) => return task::execute(command, target).await,
        Command::Secret(command) => secret::execute(command, target).await?,
        Command::Volume(command) => volume::execute(command, target).await?,
        Command::Agent(command) => agent::execute(*command, target).await?,
        Command::Master(command) => master::execute(*command, target).await?,
        Command::Framework(command) => framework::execute(command, target).await?,
        Command::Offer(command) => offer::execute(command, target).await?,
        Command::Config(command) => config::execute(command, target).await?,
        Command::MesosGateway(args) => mesos_gateway::execute(*args, target).await?,
        Command::Access(command) => access::execute(command, target).await?,
        Command::Events(args) => events::execute(args, target).await?,
        Command::Top => top::execute(target).await?,
        Command::Dashboard(args) => dashboard::execute(*args, target).await?,
        Command::Keeper | Command::Sim(_) | Command::Completions { .. } | Command::Man { .. } => {
            unreachable!("these run without this runtime")
        }
    }
    Ok(ExitCode::SUCCESS)
}
