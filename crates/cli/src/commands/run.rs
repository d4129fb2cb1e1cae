use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::unistd::{User, geteuid};
use offerd_client::{
    Class, Classes, Client, Invalid, Items, Kind, Lends, Preemption, Resources, RoleName, TaskSpec,
    parse_duration,
};
use offerd_jobs::{Attachments, Controls, Job, Progress};
use offerd_model::limits::TEXT_FILE_BYTES;
use tokio::sync::{mpsc, watch};

use super::job_end::conclude;
use super::run_display::Display;
use super::task_output::NOTICES;
use super::{amount_of, run_files, run_steps, run_submit, run_sweep};
use crate::input::{in_file, read_text};
use crate::keyboard;
use crate::render::{remark, say};
use crate::signals::StopSignals;
use crate::target::Target;

const DEFAULT_SHAPE: &str = "cpus=1,mem=1GiB";
const DEFAULT_SHAPE_IN_A_GANG: &str = "cpus=1,mem=1GiB,ports=1";

#[derive(Debug, clap::Args)]
#[command(
    after_help = "A task whose room another is owed may be paused, and later goes on. One that is revoked runs again, and \
    is no failure. The exit status is 0 if every task \
    succeeded and no output is missing. Otherwise it is that of the task if there is just one, and else 1. Ctrl-C kills the tasks."
)]
pub(crate) struct Args {
    /// The role to charge [default: the credential's first, else default]
    #[arg(long)]
    role: Option<RoleName>,
    /// A name for listings [default: the program's]
    #[arg(long)]
    name: Option<String>,
    /// Among your jobs in one role, the highest priority starts first, and takes room from the lower ones
    #[arg(long, value_name = "P", default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    #[command(flatten)]
    shape: Shape,
    /// Take only what the role is guaranteed, so that no task is ever revoked
    #[arg(long)]
    guaranteed: bool,
    /// Take only revocable resources, and leave the role's guarantee to its other jobs
    #[arg(long, conflicts_with = "guaranteed")]
    revocable: bool,
    /// When nothing else is free, also run on cpus that other tasks leave idle. Such a task gets only
    /// the CPU time that nobody else wants, and is evicted and run again when its cpus are needed
    #[arg(long, conflicts_with = "guaranteed")]
    borrow: bool,
    /// What a task will use, as cpus=0.5. The rest can be lent at once, with no warm-up
    #[arg(long, value_name = "RES")]
    expected_use: Option<Resources>,
    /// Lend nothing of what a task leaves idle
    #[arg(long, conflicts_with = "expected_use")]
    no_lend: bool,
    /// Hold each task to its cpus even while others are idle, on agents that have cgroups
    #[arg(long)]
    cap_cpus: bool,
    /// The time from SIGTERM to SIGKILL when a task is stopped
    #[arg(long, value_name = "DUR", value_parser = parse_duration, default_value = "10s")]
    grace: Duration,
    /// Stop a task that runs for longer, not counting pauses. It has then failed. A task with a timeout is left to
    /// finish, and can start early in room that is idle until a known time
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Stopping a task loses nothing, so revoke it whenever another is owed its room
    #[arg(long)]
    restartable: bool,
    /// Never freeze a task to give its cpus to another, as when it must keep answering over the network
    #[arg(long)]
    no_pause: bool,
    /// How many more times to try a task that fails
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,
    /// Run a task elsewhere when its agent has been unreachable for so long, or `never`. It may then
    /// run twice [default: four times agent-timeout]
    #[arg(long, value_name = "DUR", value_parser = patience)]
    give_up_after: Option<Duration>,
    /// Set a variable, or with a bare name pass on yours. Can be repeated
    #[arg(long, value_name = "K=V", value_parser = variable)]
    env: Vec<(String, String)>,
    /// Set the variables of a file with lines such as NAME="value". --env overrides them. Can be repeated
    #[arg(long, value_name = "FILE")]
    env_file: Vec<PathBuf>,
    /// The Unix user to run as [default: the credential's first, or for an operator you]
    #[arg(long)]
    user: Option<String>,
    /// The folder on the agent, or in the container, to start in. In a container a relative one is in the sandbox [default: a new sandbox folder, or the image's own]
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    #[command(flatten)]
    files: run_files::Flags,
    /// Hand the job to the cluster, print its id and return. See `offerd job`
    #[arg(short, long)]
    detach: bool,
    #[command(flatten)]
    keyboard: keyboard::Flags,
    /// Keep no standard output or standard error
    #[arg(long)]
    discard_output: bool,
    /// The program and its arguments. No shell reads them
    #[arg(required_unless_present = "image", trailing_var_arg = true)]
    command: Vec<String>,
    #[command(flatten)]
    sweep: run_sweep::Flags,
    #[command(flatten)]
    steps: run_steps::Flags,
    #[command(flatten)]
    container: super::run_container::Flags,
    #[command(flatten)]
    placement: super::run_placement::Flags,
}

#[derive(Debug, clap::Args)]
struct Shape {
    /// Cpus for each task, as 2, 0.5 or 500m [default: 1]
    #[arg(long, value_name = "N", value_parser = amount_of(Kind::CPUS), allow_negative_numbers = true)]
    cpus: Option<u64>,
    /// Memory for each task, as 512MiB [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = amount_of(Kind::MEM), allow_hyphen_values = true)]
    mem: Option<u64>,
    /// GPUs for each task, as 2, or 0.5 for half of one device. It sees them in CUDA_VISIBLE_DEVICES
    #[arg(long, value_name = "N", value_parser = amount_of(Kind::GPUS), allow_negative_numbers = true)]
    gpus: Option<u64>,
    /// How many ports each task needs. It sees them in OFFERD_PORTS
    #[arg(long, value_name = "N", value_parser = amount_of(Kind::PORTS), allow_negative_numbers = true)]
    ports: Option<u64>,
    /// Any resources for each task, as disk=10GiB,licences=1
    #[arg(long, value_name = "RES")]
    resources: Option<Resources>,
}

fn patience(text: &str) -> Result<Duration, Invalid> {
    if text.trim().eq_ignore_ascii_case("never") { Ok(Duration::MAX) } else { parse_duration(text) }
}

fn variable(text: &str) -> Result<(String, String), Invalid> {
    super::key_value(text).or_else(|_| match std::env::var(text) {
        Ok(value) => Ok((text.into(), value)),
        Err(_) => Err(Invalid::text(text, "is neither KEY=VALUE nor a variable of yours")),
    })
}

impl Shape {
    fn resolve(self, defaults: &str) -> Result<Resources, Invalid> {
        let listed = self.resources.unwrap_or_default();
        let flags = [
            (Kind::CPUS, self.cpus),
            (Kind::MEM, self.mem),
            (Kind::GPUS, self.gpus),
            (Kind::PORTS, self.ports),
        ];
        let flags: Resources =
            flags.into_iter().filter_map(|(kind, amount)| Some((kind, amount?))).collect();
        if let Some((kind, _)) = flags.iter().find(|(kind, _)| listed.names(kind)) {
            return Err(Invalid::new(format!(
                "both --{kind} and --resources name {kind}: keep one"
            )));
        }
        Ok(defaults.parse::<Resources>()?.overridden_by(&listed).overridden_by(&flags))
    }
}

impl Args {
    pub(super) fn name_unless_named(&mut self, name: &str) {
        self.name.get_or_insert_with(|| name.into());
    }

    /// The `--` may be left out, so in `--spread rack -- COMMAND` the command would be `rack`.
    fn check_dashes(&self) -> Result<(), Invalid> {
        let in_command = self.command.iter().filter(|word| *word == "--").count();
        if in_command > 0 && in_command == std::env::args_os().filter(|word| word == "--").count() {
            return Err(Invalid::text(
                &self.command[0],
                "is before the `--`, and no flag takes it: join it to its flag, as in --spread=rack, or put `--` first if it is the program",
            ));
        }
        Ok(())
    }

    fn into_job(self, steps: &run_steps::Flags) -> Result<(Job, Option<Items>)> {
        let program = self.command.first().map_or(self.container.image_name(), String::as_str);
        let program = Path::new(program).file_name().unwrap_or_default().to_string_lossy();
        let name = self
            .name
            .unwrap_or_else(|| program.chars().filter(|c| !c.is_control()).take(60).collect());
        let mut task = TaskSpec::new(self.command).named(name);
        (task.priority, task.grace, task.timeout) = (self.priority, self.grace, self.timeout);
        steps.apply(&mut task)?;
        task.preemption = match (
            self.restartable || task.keep.checkpoint.is_some(),
            self.no_pause || self.keyboard.tty,
        ) {
            (true, _) => Preemption::Restart,
            (false, true) => Preemption::Wait,
            (false, false) => Preemption::Pause,
        };
        self.container.apply(&mut task);
        task.has_input = self.keyboard.interactive;
        if let Some((size, term)) = self.keyboard.terminal() {
            task.terminal = Some(size);
            task.env.insert("TERM".into(), term);
        }
        for path in &self.env_file {
            let variables = crate::env_file::parse(&read_text(path, TEXT_FILE_BYTES)?);
            for variable in variables.map_err(|error| in_file(path, &error))? {
                if variable.is_ambiguous {
                    remark!(
                        "offerd: warning: {path:?}: the $ in {:?} is not expanded. Write the value out, or put it in single quotes if the $ is meant",
                        variable.name
                    );
                }
                task.env.insert(variable.name, variable.value);
            }
        }
        task.env.extend(self.env);
        set_user(&mut task, self.user);
        if let Some(cwd) = self.cwd {
            let base = if task.image.is_some() { TaskSpec::CONTAINER_SANDBOX } else { "" };
            task.cwd = Some(
                std::path::absolute(PathBuf::from(base).join(cwd))?
                    .to_str()
                    .context("--cwd is not UTF-8: use another folder")?
                    .into(),
            );
        }
        (task.discard_output, task.cap_cpus) = (self.discard_output, self.cap_cpus);
        task.lends = if self.no_lend {
            Lends::Never
        } else {
            self.expected_use.map_or(Lends::AfterWarmup, Lends::Beyond)
        };
        let defaults = if self.placement.gang { DEFAULT_SHAPE_IN_A_GANG } else { DEFAULT_SHAPE };
        let mut job = Job::new(task, self.shape.resolve(defaults)?, 1);
        let items = self.sweep.apply(&mut job)?;
        job.placement = self.placement.resolve(job.count);
        (job.role, job.retries, job.give_up_after) = (self.role, self.retries, self.give_up_after);
        job.classes = match (self.guaranteed, self.revocable) {
            (true, _) => Classes::GUARANTEED,
            (_, true) => Classes::REVOCABLE,
            _ => Classes::default(),
        };
        if self.borrow {
            job.classes = job.classes.with(Class::Borrowed);
        }
        Ok((job, items))
    }
}

/// With no `user`, the task runs as the credential's first, or for an operator as whoever runs this.
pub(super) fn set_user(task: &mut TaskSpec, user: Option<String>) {
    task.user_is_default = user.is_none();
    task.user = user.or_else(|| Some(User::from_uid(geteuid()).ok()??.name));
}

/// The job that the flags describe, with what must be sent along, and a connection to the cluster.
pub(super) async fn prepare(mut args: Args, target: &Target) -> Result<(Job, Attachments, Client)> {
    args.check_dashes()?;
    let (files, steps, detach) =
        (std::mem::take(&mut args.files), std::mem::take(&mut args.steps), args.detach);
    super::sbatch::warn_of_directives(&args.command, &files.file);
    let keyboard = args.keyboard;
    let (mut job, items) = args.into_job(&steps)?;
    let is_several = job.count > 1 || items.is_some();
    if keyboard.is_any() && (detach || is_several || job.retries > 0 || !steps.is_empty()) {
        return Err(Invalid::new(
            "-i and -t are for one task that runs once, here and now: leave out -d, -n, --each, --retries and the flags for results and order. `offerd task exec -it` reaches a task of any job",
        ).into());
    }
    let mut attachments = Attachments::default();
    (attachments.files, attachments.items) = (files.pack(target).await?, items);
    let client = target.connect().await?;
    steps.link(&mut job, &client).await?;
    Ok((job, attachments, client))
}

pub(crate) async fn execute(args: Args, target: &Target) -> Result<ExitCode> {
    let (detach, keyboard) = (args.detach, args.keyboard);
    let (job, attachments, client) = prepare(args, target).await?;
    if !detach && !job.must_be_detached() {
        return run_here(job, attachments, keyboard, &client).await;
    }
    let signals = (!detach).then(StopSignals::catch).transpose()?;
    let job = run_submit::submit(job, attachments, &client).await?;
    if let Some(signals) = signals {
        return run_submit::follow(&client, job, signals).await;
    }
    let id = job.id;
    say!("{id}")?;
    if job.is_ruled_out {
        run_submit::warn_of_endless_wait(&client, id).await;
    }
    if io::stdout().is_terminal() {
        remark!("Follow it with `offerd job show {id}`, `job logs -f {id}` or `job wait {id}`");
    }
    Ok(ExitCode::SUCCESS)
}

/// Runs the job as a framework in this process.
async fn run_here(
    job: Job,
    attachments: Attachments,
    keyboard: keyboard::Flags,
    client: &Client,
) -> Result<ExitCode> {
    let (count, is_gang) = (job.count, job.placement.gang.is_some());
    let mut signals = StopSignals::catch()?;

    let (notices, heard) = mpsc::channel(NOTICES);
    let (progress, watched) = watch::channel(Progress::default());
    let (interrupt, interrupts) = mpsc::channel(2);
    let display = Display::new(count, is_gang);
    let printing = display.print(heard);
    let mut stopped_by = None;
    let relay_signals = async {
        loop {
            stopped_by = Some(signals.next().await);
            _ = interrupt.try_send(());
        }
    };
    let (mut input_failure, started) = (None, watched.clone());
    let pass_input = async {
        let Err(error) = super::run_input::pass_on(client, keyboard, started).await;
        input_failure = Some(error);
        _ = interrupt.try_send(());
        std::future::pending().await
    };
    let outcome = tokio::select! {
        never = pass_input => never,
        outcome = offerd_jobs::run_with(client, job, attachments, Controls { notices, progress, interrupts }) => outcome,
        never = relay_signals => never,
        never = display.follow(watched.clone()) => match never {},
        never = display.remark_on_pauses(watched) => match never {},
    };
    let printed = tokio::select! {
        printed = printing => printed?,
        // Whoever reads the output may have stalled, and printing with it. A signal must still end
        // the run.
        signal = signals.next() => return Ok((128 + signal as u8).into()),
    };
    display.finish();
    let progress = input_failure.map_or(outcome.map_err(Into::into), Err)?;
    printed?;
    let status = match stopped_by {
        Some(signal) => 128 + signal as u8,
        None => match conclude(progress.last_failure.as_ref(), progress.failed, count, is_gang) {
            // Each loss has been reported as it was found.
            0 if progress.incomplete_outputs > 0 => 1,
            status => status,
        },
    };
    Ok(status.into())
}
