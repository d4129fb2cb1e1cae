//! A script for a [`World`], which can be run under one policy after another.

use std::collections::BTreeSet;
use std::time::Duration;

use offerd_cluster::{Baseline, Error};
use offerd_model::{DemandId, Invalid, RoleChange, RoleName, SettingKey, limits};
use offerd_resources::Kind;

use crate::easy;
use crate::report::Run;
use crate::scenario::DEFAULT_ANSWER;
use crate::swf::TraceJob;
use crate::timeline::Timeline;
use crate::{Answer, FrameworkIndex, LendingConfig, Machine, Work, World};

/// The shares are looked at about this often in a run of the expected length.
const SAMPLES: u32 = 5000;

/// The most agents in one experiment.
pub(crate) const MAX_AGENTS: u64 = 100_000;
/// The most roles that have work. The timeline has a figure for each at each point.
pub(crate) const MAX_ROLES: usize = 1000;
/// The most submissions in one experiment. All of them are held in memory.
pub(crate) const MAX_STEPS: usize = 10_000_000;
/// The most tasks that could run at once. Each takes about a kilobyte.
pub(crate) const MAX_RUNNING: u64 = 2_000_000;

/// Frameworks and works are numbered from zero, in the order in which their steps were added.
#[derive(Debug, Clone)]
pub(crate) enum Step {
    Agents(u64, Box<Machine>),
    Role(RoleName, Box<RoleChange>),
    /// The last field is its line in the scenario, for the error if the cluster refuses it.
    Setting(SettingKey, Box<str>, usize),
    /// With a person, it is a job of theirs.
    Framework {
        number: usize,
        role: RoleName,
        person: Option<Box<str>>,
        answers_in: Duration,
    },
    /// A job of a trace.
    Job(Box<TraceJob>),
    Work {
        number: usize,
        framework: usize,
        work: Box<Work>,
    },
    Submit {
        work: usize,
        tasks: u64,
    },
    Leave(usize),
}

/// What happens to a cluster, and when.
#[derive(Debug, Clone, Default)]
pub struct Experiment {
    /// The seed of all that is random in it.
    pub seed: u64,
    /// What the reader should know, such as that jobs were left out.
    pub notes: Vec<String>,
    /// `None` runs until nothing is left to happen.
    pub(crate) duration: Option<Duration>,
    pub(crate) roles: BTreeSet<RoleName>,
    /// `None` if agents do not measure.
    pub(crate) lending: Option<LendingConfig>,
    steps: Vec<(Duration, Step)>,
    frameworks: usize,
    works: usize,
}

/// The world's names for the frameworks and works that have arrived.
struct Arrived {
    frameworks: Vec<Option<FrameworkIndex>>,
    works: Vec<Option<(FrameworkIndex, DemandId)>>,
}

impl Experiment {
    pub(crate) fn new(seed: u64, duration: Option<Duration>) -> Self {
        Self { seed, duration, ..Self::default() }
    }

    pub(crate) fn add(&mut self, at: Duration, step: Step) -> Result<(), Invalid> {
        if self.steps.len() == MAX_STEPS {
            return Err(Invalid::new(format!(
                "a simulation can have {MAX_STEPS} submissions: simulate a shorter time"
            )));
        }
        self.steps.push((at, step));
        Ok(())
    }

    pub(crate) fn add_framework(
        &mut self,
        at: Duration,
        role: &RoleName,
        person: Option<&str>,
        answers_in: Duration,
    ) -> Result<usize, Invalid> {
        self.add_role(role)?;
        let (number, role, person) = (self.frameworks, role.clone(), person.map(Box::from));
        self.add(at, Step::Framework { number, role, person, answers_in })?;
        self.frameworks += 1;
        Ok(number)
    }

    pub(crate) fn add_job(&mut self, job: TraceJob) -> Result<(), Invalid> {
        self.add_role(&job.role)?;
        self.add(job.submitted, Step::Job(job.into()))
    }

    fn add_role(&mut self, role: &RoleName) -> Result<(), Invalid> {
        self.roles.insert(role.clone());
        if self.roles.len() > MAX_ROLES || self.frameworks == limits::FRAMEWORKS {
            return Err(Invalid::new(format!(
                "a simulation can have {} frameworks in {MAX_ROLES} roles: use fewer",
                limits::FRAMEWORKS
            )));
        }
        Ok(())
    }

    /// Runs the jobs of a trace under EASY backfilling, with the cpus of all agents as one pool.
    pub fn run_easy(&self) -> Run {
        let (mut cpus, mut jobs) = (0, Vec::new());
        for (_, step) in &self.steps {
            match step {
                Step::Agents(count, machine) => cpus += count * machine.capacity.get(&Kind::CPUS),
                Step::Job(job) => jobs.push(&**job),
                _ => {}
            }
        }
        easy::run(cpus, &jobs)
    }

    pub(crate) fn add_work(
        &mut self,
        at: Duration,
        framework: usize,
        work: Work,
    ) -> Result<usize, Invalid> {
        self.add(at, Step::Work { number: self.works, framework, work: work.into() })?;
        self.works += 1;
        Ok(self.works - 1)
    }

    /// Steps at one time keep the order in which they were added.
    pub(crate) fn in_order(mut self) -> Self {
        self.steps.sort_by_key(|&(at, _)| at);
        self
    }

    /// Runs the experiment. `progress` is called a few thousand times, with the fraction that is done.
    pub fn run(&self, baseline: Baseline, mut progress: impl FnMut(f64)) -> Result<Run, Invalid> {
        let mut world =
            self.lending.into_iter().fold(World::new(self.seed).under(baseline), World::measuring);
        let mut arrived =
            Arrived { frameworks: vec![None; self.frameworks], works: vec![None; self.works] };
        let expected = self
            .duration
            .or(self.steps.last().map(|&(at, _)| at))
            .unwrap_or_default()
            .max(Duration::from_secs(1));
        let mut timeline = Timeline::new(&self.roles, expected);
        let (mut steps, mut random) =
            (self.steps.iter().peekable(), fastrand::Rng::with_seed(self.seed));
        let mut start = Duration::ZERO;
        while self.duration.map_or(steps.peek().is_some() || !world.is_at_rest(), |end| start < end)
        {
            let span = expected.max(start) / SAMPLES;
            let span = self.duration.map_or(span, |end| span.min(end - start));
            // The sample is taken at a random point of each span. At a fixed point, a periodic workload could
            // always fall between two samples.
            let sample_at = start + span.mul_f64(random.f64());
            while let Some((at, step)) = steps.next_if(|&&(at, _)| at <= sample_at) {
                world.run_to(*at);
                arrived.play(step, &mut world)?;
            }
            world.run_to(sample_at);
            timeline.sample(&world, start, span);
            start += span;
            progress(start.div_duration_f64(expected).min(1.0));
        }
        world.run_to(start);
        Ok(Run::new(baseline, &world, &timeline))
    }
}

impl Arrived {
    fn play(&mut self, step: &Step, world: &mut World) -> Result<(), Invalid> {
        const EARLIER: &str = "what a step names has arrived before it";
        let refused = |error: Error| Invalid::new(error.to_string());
        match step {
            Step::Agents(count, machine) => (0..*count)
                .try_for_each(|_| world.add_agent(Machine::clone(machine)).map(drop))
                .map_err(refused)?,
            Step::Role(name, change) => world.set_role(name, change).map_err(refused)?,
            Step::Setting(key, value, line) => world
                .set(*key, value)
                .map_err(|error| Invalid::new(format!("line {line}: {error}")))?,
            Step::Framework { number, role, person, answers_in } => {
                let (role, answer) = (role.clone(), Answer::Launch(*answers_in));
                let framework = match person {
                    Some(person) => world.add_job(role, person, answer),
                    None => world.add_framework(role, answer),
                };
                self.frameworks[*number] = Some(framework.map_err(refused)?);
            }
            Step::Job(job) => {
                let answer = Answer::Launch(DEFAULT_ANSWER);
                world
                    .run_job(job.role.clone(), &job.person(), answer, job.work())
                    .map_err(refused)?;
            }
            Step::Work { number, framework, work } => {
                let framework = self.frameworks[*framework].expect(EARLIER);
                self.works[*number] =
                    Some((framework, world.add_work(framework, Work::clone(work))));
            }
            Step::Submit { work, tasks } => {
                let (framework, demand) = self.works[*work].as_ref().expect(EARLIER);
                world.submit(*framework, demand, *tasks, None);
            }
            Step::Leave(framework) => {
                world.remove_framework(self.frameworks[*framework].expect(EARLIER))
            }
        }
        Ok(())
    }
}
