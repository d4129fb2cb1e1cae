use anyhow::Result;
use offerd_client::{JobState, RoleName, ScheduleName, ScheduleSpec};
use offerd_jobs::schedule::Times;
use offerd_text::schedule::{COLUMNS, next_time};

use super::{run, run_submit};
use crate::render::{Format, remark, say};
use crate::target::Target;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Have the cluster submit a job at set times. It takes the flags of `offerd run`
    #[command(
        after_help = "Each run is a detached job that has the schedule's name, so `offerd job logs NAME` prints the output of the \
            last. Its tasks see their time in OFFERD_SCHEDULED_AT.",
        mut_arg("detach", |flag| flag.hide(true)),
        mut_arg("name", |flag| flag.help("A name for its jobs [default: the schedule's]"))
    )]
    Add(Box<Add>),
    /// List the schedules, each with its next time and its last run
    List(Format),
    /// Remove a schedule. The jobs that it has submitted run on
    Remove {
        name: ScheduleName,
        /// Its role, if several have a schedule of that name
        #[arg(long)]
        role: Option<RoleName>,
    },
}

#[derive(Debug, clap::Args)]
pub(crate) struct Add {
    /// A name for the schedule
    #[arg(value_name = "NAME")]
    schedule: ScheduleName,
    /// Minute, hour, day, month and weekday, in quotes, as '30 2 * * mon-fri'. Also @hourly, @daily, @weekly, @monthly and @yearly. A sixth field, in front, is the second
    #[arg(value_name = "SPEC")]
    times: String,
    /// The time zone of those times, as Europe/Berlin
    #[arg(long, value_name = "TZ", default_value = "UTC")]
    timezone: String,
    /// Submit a run even while the one before is under way. Otherwise that time is skipped
    #[arg(long)]
    overlap: bool,
    /// Skip a time that passed while there was no master. Otherwise the latest such time is run late
    #[arg(long)]
    skip_missed: bool,
    /// Take the place of a schedule that has this name
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    run: run::Args,
}

pub(crate) async fn execute(command: Command, target: &Target) -> Result<()> {
    match command {
        Command::Add(args) => add(*args, target).await,
        Command::List(format) => {
            let schedules = target.connect().await?.schedules().await?;
            format
                .list(schedules, COLUMNS, "There are no schedules. `offerd cron add` makes one.")
                .await
        }
        Command::Remove { name, role } => {
            let removed = target.connect().await?.remove_schedule(&name, role.as_ref()).await?;
            Ok(say!("Removed schedule {name} of role {}", removed.role)?)
        }
    }
}

async fn add(
    Add { schedule, times, timezone, overlap, skip_missed, replace, mut run }: Add,
    target: &Target,
) -> Result<()> {
    // The master's own time zones decide, but a wrong expression should not wait for an upload.
    Times::parse(&times, "UTC")?;
    run.name_unless_named(schedule.as_str());
    let (job, attachments, client) = run::prepare(run, target).await?;
    let mut spec = ScheduleSpec::new(schedule, times, job);
    (spec.timezone, spec.overlap, spec.skip_missed) = (timezone, overlap, skip_missed);
    spec.validate()?;
    run_submit::upload(&mut spec.job, attachments, &client).await?;
    let added = if replace {
        client.replace_schedule(&spec).await?
    } else {
        client.add_schedule(&spec).await?
    };
    let last = added.last_job.filter(|_| {
        !added.overlap && matches!(added.last_state, Some(JobState::Waiting | JobState::Running))
    });
    if let Some(job) = last {
        remark!(
            "offerd: its times are skipped until job {job} has ended. `offerd job kill {job}` ends it"
        );
    }
    if added.is_ruled_out {
        remark!(
            "offerd: warning: as things stand its jobs cannot start, since no agent could take them or their role's limit forbids it"
        );
    }
    Ok(say!("Schedule {} of role {} runs next at {}", added.name, added.role, next_time(&added))?)
}
