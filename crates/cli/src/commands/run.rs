use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use nix::unistd::{User, geteuid};
use offerd_client::{
    Class, Classes, Client, ErrorKind, Files, Invalid, JobId, JobView, Kind, Lends, Preemption,
    Resources, RoleName, Status, TaskSpec, parse_duration,
};
use offerd_jobs::{Controls, Job, Progress};
use tokio::sync::{mpsc, watch};

use super::amount_of;
use super::run_display::Display;
use crate::render::{count_of, remark, say};
use crate::signals::StopSignals;
use crate::target::Target;

const DEFAULT_SHAPE: &str = "cpus=1,mem=1GiB";
const DEFAULT_SHAPE_IN_A_GANG: &str = "cpus=1,mem=1GiB,ports=1";
/// How many pieces of output can be queued for printing.
const NOTICES: usize = 64;
/// How often, and for how long, to ask why a job that was just submitted cannot start.
const EXPLAIN_EVERY: Duration = Duration::from_millis(20);
const EXPLAIN_WITHIN: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
#[command(
    after_help = "A task whose room another is owed may be paused, and later goes on. One that is revoked runs again, and \
    is no failure. The exit status is 0 if every task \
    succeeded and no output is missing. Otherwise it is that of the task if there is just one, and else 1. Ctrl-C kills the tasks."
)]
pub(crate) struct Args {
    /// How many times to run it. Each task has its number, from 0, in OFFERD_TASK_INDEX
    #[arg(short = 'n', long, default_value_t = 1, value_parser = count, allow_negative_numbers = true)]
    count: u64,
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
    /// The Unix user to run as [default: the credential's first, or for an operator you]
    #[arg(long)]
    user: Option<String>,
    /// The folder on the agent, or in the container, to start in. In a container a relative one is in the sandbox [default: a new sandbox folder, or the image's own]
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// Copy a file or folder into each sandbox, under its last name. Can be repeated, up to 16 MiB compressed
    #[arg(long, value_name = "PATH")]
    file: Vec<PathBuf>,
    /// Hand the job to the cluster, print its id and return. See `offerd job`
    #[arg(short, long)]
    detach: bool,
    /// Keep no standard output or standard error
    #[arg(long)]
    discard_output: bool,
    /// The program and its arguments. No shell reads them
    #[arg(required_unless_present = "image", trailing_var_arg = true)]
    command: Vec<String>,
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

fn count(text: &str) -> Result<u64, Invalid> {
    text.trim()
        .parse()
        .ok()
        .filter(|&count| count > 0)
        .ok_or_else(|| Invalid::text(text, "is not a count: use a whole number from 1"))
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

    fn into_job(self) -> Result<Job> {
        let program = self.command.first().map_or(self.container.image_name(), String::as_str);
        let program = Path::new(program).file_name().unwrap_or_default().to_string_lossy();
        let name = self
            .name
            .unwrap_or_else(|| program.chars().filter(|c| !c.is_control()).take(60).collect());
        let mut task = TaskSpec::new(self.command).named(name);
        (task.priority, task.grace, task.timeout) = (self.priority, self.grace, self.timeout);
        task.preemption = match (self.restartable, self.no_pause) {
            (true, _) => Preemption::Restart,
            (false, true) => Preemption::Wait,
            (false, false) => Preemption::Pause,
        };
        self.container.apply(&mut task);
        task.env = self.env.into_iter().collect();
        task.user_is_default = self.user.is_none();
        task.user = self.user.or_else(|| Some(User::from_uid(geteuid()).ok()??.name));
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
        let mut job = Job::new(task, self.shape.resolve(defaults)?, self.count);
        job.placement = self.placement.resolve(self.count);
        (job.role, job.retries, job.give_up_after) = (self.role, self.retries, self.give_up_after);
        job.classes = match (self.guaranteed, self.revocable) {
            (true, _) => Classes::GUARANTEED,
            (_, true) => Classes::REVOCABLE,
            _ => Classes::default(),
        };
        if self.borrow {
            job.classes = job.classes.with(Class::Borrowed);
        }
        Ok(job)
    }
}

pub(crate) async fn execute(args: Args, target: &Target) -> Result<ExitCode> {
    args.check_dashes()?;
    let (paths, detach) = (args.file.clone(), args.detach);
    let job = args.into_job()?;
    let files = (!paths.is_empty()).then(|| Files::pack(paths)).transpose()?;
    if detach {
        return submit(job, files, target).await.map(|()| ExitCode::SUCCESS);
    }
    let (client, count, is_gang) =
        (target.connect().await?, job.count, job.placement.gang.is_some());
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
    let outcome = tokio::select! {
        outcome = offerd_jobs::run_with_files(&client, job, files.as_ref(), Controls { notices, progress, interrupts }) => outcome,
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
    let progress = outcome?;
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

async fn submit(mut job: Job, files: Option<Files>, target: &Target) -> Result<()> {
    let client = target.connect().await?;
    if let Some(files) = files {
        client.upload_for(&files, None, job.role.as_ref()).await?;
        job.task.files = Some(files.id().clone());
    }
    let JobView { id, is_ruled_out, .. } =
        client.submit_job(&job).await.map_err(|error| match error.kind() {
            ErrorKind::Unavailable => {
                anyhow!("{error}. `offerd job list` shows whether the job was taken")
            }
            _ => error.into(),
        })?;
    say!("{id}")?;
    if is_ruled_out {
        warn_of_endless_wait(&client, id).await;
    }
    if io::stdout().is_terminal() {
        remark!("Follow it with `offerd job show {id}`, `job logs -f {id}` or `job wait {id}`");
    }
    Ok(())
}

/// A job can be explained only once it has stated its demand, which is a moment after it was taken.
async fn warn_of_endless_wait(client: &Client, id: JobId) {
    let explain = async {
        loop {
            match client.explain(&id.to_string()).await.map(|mut why| why.demands.pop()) {
                Ok(Some(why)) => return format!("{}. {}", why.summary, why.advice.join(" ")),
                _ => tokio::time::sleep(EXPLAIN_EVERY).await,
            }
        }
    };
    let why = tokio::time::timeout(EXPLAIN_WITHIN, explain).await;
    let why = why.unwrap_or_else(|_| format!("`offerd explain {id}` says why"));
    remark!(
        "offerd: warning: job {id} is queued, but cannot start as things stand: {}",
        why.trim()
    );
}

/// The exit status of a job that has ended.
pub(super) fn conclude(
    last_failure: Option<&Status>,
    failed: u64,
    count: u64,
    is_gang: bool,
) -> u8 {
    match last_failure {
        None => 0,
        Some(status) if count == 1 => status
            .exit_code
            .filter(|&code| code != 0)
            .or(status.signal.map(|signal| 128 + signal))
            .unwrap_or(1) as u8,
        Some(_) if is_gang => {
            remark!("offerd: the gang failed");
            1
        }
        Some(_) => {
            remark!("offerd: {} of {} failed", failed, count_of(count, "task"));
            1
        }
    }
}
