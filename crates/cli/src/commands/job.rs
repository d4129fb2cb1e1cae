use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use globset::Glob;
use offerd_client::{Client, Invalid, JobChanges, JobState, JobView, Kind, parse_duration};
use offerd_text::job::COLUMNS;

use super::job_watch::Watcher;
use super::{amount_of, job_end, job_fetch, job_logs, job_show, one_of, run_files};
use crate::render::{Format, count_of, remark, say, size};
use crate::target::Target;

#[derive(Debug, clap::Subcommand)]
#[command(after_help = "A JOB is an id, or a name for your own latest job of that name.")]
pub(crate) enum Command {
    /// List the jobs, with those that have ended
    List(List),
    /// Show how far a job has come, what it has used, and what has slowed it
    Show {
        job: String,
        #[command(flatten)]
        format: Format,
    },
    /// Print one word: waiting, running, stopping, finished, failed or killed
    Status { job: String },
    /// Print the output of a job's tasks, in order of index
    Logs(job_logs::Args),
    /// Wait until a job ends, name its failures, and exit as `offerd run` would have. Ctrl-C leaves it running
    Wait { job: String },
    /// Write the outputs of each task that has succeeded to DIR/INDEX/. Run it again to go on
    Fetch { job: String, dir: PathBuf },
    /// Stop jobs, and give their tasks their grace. A second kill ends them at once
    Kill {
        #[arg(required = true, value_name = "JOB")]
        jobs: Vec<String>,
    },
    /// Run again the tasks that did not succeed, even while others run. The job keeps its id
    ///
    /// What the flags change holds for every task that starts from now on. Files replace those of the same names.
    Retry(Retry),
    /// Delete the outputs and checkpoints of a job that has ended
    Clean { job: String },
    /// Show where outputs are kept, and how much each role keeps
    Storage(Format),
}

#[derive(Debug, clap::Args)]
pub(crate) struct List {
    /// Only those that your credential has submitted
    #[arg(long)]
    mine: bool,
    /// Only those in this state. Can be repeated
    #[arg(long, value_name = "S", value_delimiter = ',', value_parser = one_of(&JobState::ALL[1..]))]
    state: Vec<JobState>,
    /// Only those whose name matches, as 'fit-*'
    #[arg(long, value_name = "GLOB")]
    name: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Retry {
    job: String,
    #[command(flatten)]
    files: run_files::Flags,
    /// Memory for each task, as 4GiB
    #[arg(long, value_name = "SIZE", value_parser = amount_of(Kind::MEM), allow_hyphen_values = true)]
    mem: Option<u64>,
    /// Stop a task that runs for longer
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    timeout: Option<Duration>,
}

pub(crate) async fn execute(command: Command, target: &Target) -> Result<ExitCode> {
    let client = target.connect().await?;
    match command {
        Command::List(args) => list(&client, args).await?,
        Command::Show { job, format } => {
            job_show::show(&client, client.find_job(&job).await?, format).await?
        }
        Command::Status { job } => say!("{}", client.find_job(&job).await?.state)?,
        Command::Logs(args) => return job_logs::print(&client, args).await,
        Command::Wait { job } => return wait(&client, &client.find_job(&job).await?).await,
        Command::Fetch { job, dir } => {
            job_fetch::fetch(&client, &client.find_job(&job).await?, &dir).await?
        }
        Command::Kill { jobs } => return kill_all(&client, &jobs).await,
        Command::Retry(args) => retry(&client, args, target).await?,
        Command::Clean { job } => {
            let id = client.find_job(&job).await?.id;
            say!("Deleted {} of job {id}", size(client.delete_outputs(id).await?))?;
        }
        Command::Storage(format) => job_fetch::show_storage(&client, format).await?,
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn wait(client: &Client, job: &JobView) -> Result<ExitCode> {
    let job = Watcher::new(client, job.id, false).until_ended().await?;
    Ok(job_end::report(client, &job).await.into())
}

async fn list(client: &Client, List { mine, state, name, format }: List) -> Result<()> {
    let is_filtered = mine || !state.is_empty() || name.is_some();
    let glob = |text: String| {
        Glob::new(&text)
            .map_err(|error| Invalid::text(&text, format!("is not a pattern: {}", error.kind())))
    };
    let name = name.map(glob).transpose()?.map(|glob| glob.compile_matcher());
    let person = if mine { Some(client.credential().await?.name) } else { None };
    let jobs = client.jobs().await?.only(move |job| {
        (person.is_none() || job.submitted_by == person)
            && (state.is_empty() || state.contains(&job.state))
            && name.as_ref().is_none_or(|name| name.is_match(&job.name))
    });
    let if_empty = if is_filtered {
        "No such jobs."
    } else {
        "No jobs. Submit one with `offerd run --detach`."
    };
    format.list(jobs, COLUMNS, if_empty).await
}

/// One that cannot be killed does not spare the others.
async fn kill_all(client: &Client, jobs: &[String]) -> Result<ExitCode> {
    let mut status = ExitCode::SUCCESS;
    for name in jobs {
        match async { client.kill_job(client.find_job(name).await?.id).await }.await {
            Ok(job) if job.ended_at.is_some() => say!("Killed job {}", job.id)?,
            Ok(job) => say!(
                "Job {} is stopping, with {} under way",
                job.id,
                count_of(job.running, "task")
            )?,
            Err(error) => status = crate::failure::report(&error.into()),
        }
    }
    Ok(status)
}

async fn retry(client: &Client, args: Retry, target: &Target) -> Result<()> {
    let (before, mut changes) = (client.find_job(&args.job).await?, JobChanges::default());
    (changes.resources, changes.timeout) =
        (args.mem.map(|mem| (Kind::MEM, mem)).into_iter().collect(), args.timeout);
    if let Some(files) = args.files.pack(target).await? {
        client.upload_for(&files, None, Some(&before.role)).await?;
        changes.files = Some(files.id().clone());
        args.files.warn_of_lost_folders();
    }
    let job = client.retry_job_with(before.id, &changes).await?;
    match if before.ended_at.is_some() {
        job.count.saturating_sub(job.succeeded)
    } else {
        before.failed
    } {
        0 => remark!("Changed job {} for the tasks that it has yet to start", job.id),
        again => remark!("Running {} of job {} again", count_of(again, "task"), job.id),
    }
    Ok(say!("{}", job.id)?)
}
