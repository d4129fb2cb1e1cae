use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use offerd_client::{Invalid, Preemption, Resources, parse_duration, parse_roles};
use offerd_sim::report::{ROLE_COLUMNS, RUN_COLUMNS, Report, Run, rough_time};
use offerd_sim::{Baseline, Experiment, Replay, RolesFrom, parse_scenario, parse_swf};

use crate::input::{in_file, open_unzipped, parse_file};
use crate::render::{self, Format, percent, remark, say};

/// How many roles the table of shares over time has.
const ROLES_OVER_TIME: usize = 5;
const BAR_STEPS: u64 = 1000;

#[derive(Debug, clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    arg_required_else_help = true
)]
pub(crate) struct Args {
    #[command(subcommand)]
    trace: Option<Trace>,
    /// A scenario in TOML. There are some to copy in examples/scenarios
    #[arg(required = true)]
    scenario: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

#[derive(Debug, clap::Subcommand)]
enum Trace {
    /// Replay a trace in the Standard Workload Format, whose jobs behave as those of `offerd run`
    Swf {
        /// The trace, plain or gzipped
        file: PathBuf,
        /// How many agents to replay it on
        #[arg(long, value_name = "N")]
        agents: u64,
        /// What each agent has, as cpus=8
        #[arg(long, value_name = "RES")]
        resources: Resources,
        /// The field that gives a job's role, which is then user-N or group-N
        #[arg(long, value_enum, default_value = "group", ignore_case = true)]
        roles: Roles,
        /// Also run with EASY backfilling, on the cpus of all agents as one pool
        #[arg(long)]
        easy: bool,
        /// Never pause a job, as if each were run with --no-pause
        #[arg(long)]
        no_pause: bool,
        /// Roles as for `offerd role apply`
        #[arg(long, value_name = "FILE")]
        policy: Option<PathBuf>,
        #[command(flatten)]
        options: Options,
    },
    /// Pack the pods of a GPU trace in the openb format, beside first fit and best fit
    Openb(super::sim_openb::Args),
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Roles {
    User,
    Group,
}

#[derive(Debug, clap::Args)]
struct Options {
    /// The same seed gives the same result [default: the scenario's, else 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Also run with nothing ever taken back
    #[arg(long)]
    no_revocation: bool,
    /// Also run with `balance` never passing up an agent
    #[arg(long)]
    no_delay: bool,
    /// Also run with each task on the first agent that has room
    #[arg(long)]
    first_fit: bool,
    /// Also run with each task on the agent that has the least room
    #[arg(long)]
    best_fit: bool,
    /// Also run with agents that lend nothing
    #[arg(long)]
    no_lending: bool,
    /// Also run with agents that lend whenever cpus look free, whatever their tasks wait for
    #[arg(long)]
    no_guard: bool,
    /// Also run as Mesos did: whole agents offered at this interval, and no revocation. Can be repeated
    #[arg(long, value_name = "DUR", value_parser = interval)]
    fixed_interval: Vec<Duration>,
    /// Also write a page with plots
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

fn interval(text: &str) -> Result<Duration, Invalid> {
    Some(parse_duration(text)?)
        .filter(|&every| every >= Duration::from_millis(1))
        .ok_or_else(|| Invalid::text(text, "is too short: use 1ms or more"))
}

pub(crate) fn execute(args: Args) -> Result<()> {
    match args.trace {
        Some(Trace::Swf { file, agents, resources, roles, easy, no_pause, policy, options }) => {
            let roles_from = match roles {
                Roles::User => RolesFrom::User,
                Roles::Group => RolesFrom::Group,
            };
            let preemption = if no_pause { Preemption::Wait } else { Preemption::Pause };
            let roles =
                policy.map(|path| parse_file(&path, parse_roles)).transpose()?.unwrap_or_default();
            let replay = Replay {
                agents,
                resources,
                roles_from,
                preemption,
                roles,
                seed: options.seed.unwrap_or(1),
            };
            replay.validate()?;
            let experiment = parse_swf(open_unzipped(&file)?, &replay)
                .map_err(|error| in_file(&file, &error))?;
            run_and_report(&experiment, &file, &options, easy)
        }
        Some(Trace::Openb(args)) => super::sim_openb::execute(args),
        None => {
            let file = args.scenario.expect("clap requires it without a subcommand");
            run_and_report(
                &parse_file(&file, |text| parse_scenario(text, args.options.seed))?,
                &file,
                &args.options,
                false,
            )
        }
    }
}

fn run_and_report(
    experiment: &Experiment,
    file: &Path,
    options: &Options,
    easy: bool,
) -> Result<()> {
    let is_input = |page: &Path| {
        fs::canonicalize(page)
            .is_ok_and(|page| fs::canonicalize(file).is_ok_and(|file| file == page))
    };
    if options.html.as_deref().is_some_and(is_input) {
        bail!("the page would overwrite {file:?}: give --html another name");
    }
    let mut runs =
        run_all(experiment, &options.baselines()).map_err(|error| in_file(file, &error))?;
    runs.extend(easy.then(|| experiment.run_easy()));
    let report = Report { seed: experiment.seed, notes: experiment.notes.clone(), runs };
    // The page is written even if nobody reads the table, and the table even if the page cannot be.
    let printed = if options.format.json { render::json(&report) } else { print(&report) };
    if let Some(path) = &options.html {
        let page =
            offerd_sim::page(&file.file_name().unwrap_or_default().to_string_lossy(), &report);
        fs::write(path, page)
            .map_err(|error| anyhow!("cannot write {path:?} ({error}): check the path"))?;
        remark!("Wrote {}", path.display());
    }
    printed
}

impl Options {
    fn baselines(&self) -> Vec<Baseline> {
        let intervals = self.fixed_interval.iter().map(|&every| Baseline::FixedInterval(every));
        [Baseline::None]
            .into_iter()
            .chain(self.no_revocation.then_some(Baseline::NoRevocation))
            .chain(intervals)
            .chain(self.no_delay.then_some(Baseline::NoDelay))
            .chain(self.first_fit.then_some(Baseline::FirstFit))
            .chain(self.best_fit.then_some(Baseline::BestFit))
            .chain(self.no_lending.then_some(Baseline::NoLending))
            .chain(self.no_guard.then_some(Baseline::NoGuard))
            .collect()
    }
}

/// Calls `run` for each baseline, on a thread of its own.
pub(super) fn side_by_side<T: Send>(
    baselines: &[Baseline],
    run: impl Fn(Baseline) -> Result<T, Invalid> + Sync,
) -> Result<Vec<T>, Invalid> {
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            baselines.iter().map(|baseline| scope.spawn(|| run(*baseline))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

/// Runs the experiment under each baseline. On a terminal, each run has a progress bar.
fn run_all(experiment: &Experiment, baselines: &[Baseline]) -> Result<Vec<Run>, Invalid> {
    let bars = MultiProgress::new();
    let style = ProgressStyle::with_template("{bar:30} {percent}% {elapsed}")
        .expect("the template is valid");
    side_by_side(baselines, |baseline| {
        let bar = bars.add(ProgressBar::new(BAR_STEPS).with_style(style.clone()));
        let run =
            experiment.run(baseline, |done| bar.set_position((done * BAR_STEPS as f64) as u64));
        bar.finish_and_clear();
        run
    })
}

fn print(report: &Report) -> Result<()> {
    for run in report.runs.iter().filter(|run| !run.roles.is_empty()) {
        say!("Policy: {}\n", run.policy)?;
        render::table(&run.roles, ROLE_COLUMNS)?;
        say!()?;
        print_over_time(run, &report.runs[0])?;
        say!()?;
    }
    say!("Simulated, with seed {}.", report.seed)?;
    report.notes.iter().try_for_each(|note| say!("{note}"))?;
    say!()?;
    render::table(&report.runs, RUN_COLUMNS)
}

fn print_over_time(run: &Run, first: &Run) -> Result<()> {
    let roles: Vec<_> =
        first.largest_roles().into_iter().take(ROLES_OVER_TIME).map(|role| &role.name).collect();
    let measured =
        run.measured.into_iter().flat_map(|_| ["CPUS USED", "BORROWERS"].map(String::from));
    let headings = roles.iter().map(|role| format!("{role} / FAIR")).chain(measured);
    let rows = run.overview.iter().map(|at| {
        let shares = roles.iter().map(|&role| {
            format!("{} / {}", percent(at.roles[role].share), percent(at.roles[role].fair_share))
        });
        let measured = at
            .measured
            .into_iter()
            .flat_map(|at| [percent(at.cpus_used), format!("{:.0}", at.borrowers)]);
        [rough_time(at.to)].into_iter().chain(shares).chain(measured).collect()
    });
    render::grid(
        [["UNTIL".to_owned()].into_iter().chain(headings).collect()].into_iter().chain(rows),
    )?;
    if run.roles.len() > roles.len() {
        say!(
            "These are the {} largest of {} roles. --json has them all.",
            roles.len(),
            run.roles.len()
        )?;
    }
    Ok(())
}
