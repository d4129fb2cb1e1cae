//! Scenario files. `docs/simulator.md` describes them for users.

mod notes;
mod usage;

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_model::files::{RoleTables, Span, Text, error_at, line_at, parse_toml};
use offerd_model::{
    Attributes, Class, Classes, Constraint, CpuSpeed, Demand, Invalid, Label, Placement,
    Preemption, RoleName, SettingKey, Settings, Strategy, TaskSpec, limits,
};
use offerd_resources::Resources;
use serde::Deserialize;
use toml::Spanned;

use self::usage::{CpusUsed, LendingTable, Rate};
use crate::experiment::{Experiment, MAX_AGENTS, MAX_RUNNING, Step};
use crate::work::spread;
use crate::{Machine, Work};

const DEFAULT_SEED: u64 = 1;
const DEFAULT_PREFER_FOR: Duration = Duration::from_secs(3);
pub(crate) const DEFAULT_ANSWER: Duration = Duration::from_millis(1);
/// The least time that an answer or a task takes. If both took none, the clock would never move.
const SHORTEST: Duration = Duration::from_micros(100);

type SettingsTable = BTreeMap<Text<SettingKey>, Spanned<Text<String>>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Scenario {
    seed: Option<u64>,
    duration: Spanned<Text<Span>>,
    #[serde(default)]
    settings: SettingsTable,
    #[serde(default)]
    roles: RoleTables,
    lending: Option<LendingTable>,
    agents: Vec<Spanned<AgentsTable>>,
    frameworks: Vec<Spanned<FrameworksTable>>,
    #[serde(default)]
    changes: Vec<ChangeTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct AgentsTable {
    #[serde(default = "one")]
    count: u64,
    resources: Text<Resources>,
    #[serde(default)]
    attributes: BTreeMap<String, Text<String>>,
    #[serde(default)]
    cpu_speed: Text<CpuSpeed>,
    disk_speed: Option<Text<Rate>>,
    #[serde(default)]
    arrives: Text<Span>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct FrameworksTable {
    #[serde(default)]
    role: Text<RoleName>,
    #[serde(default = "one")]
    count: u64,
    #[serde(default)]
    arrives: Text<Span>,
    leaves: Option<Text<Span>>,
    answers_in: Option<Text<Span>>,
    shape: Text<Resources>,
    tasks: Option<u32>,
    every: Option<Text<Span>>,
    duration: Option<Text<Span>>,
    #[serde(default)]
    jitter: f64,
    #[serde(default)]
    open_ended: bool,
    class: Option<OnlyClass>,
    #[serde(default)]
    priority: i32,
    person: Option<String>,
    timeout: Option<Text<Span>>,
    restartable: Option<bool>,
    #[serde(default)]
    no_pause: bool,
    grace: Option<Text<Span>>,
    #[serde(default)]
    stop_time: Text<Span>,
    #[serde(default)]
    placement: Text<Strategy>,
    #[serde(default)]
    constraints: Vec<Text<Constraint>>,
    #[serde(default)]
    prefer: Vec<Text<Constraint>>,
    prefer_for: Option<Text<Span>>,
    #[serde(default)]
    labels: Vec<Text<Label>>,
    gang: Option<u32>,
    #[serde(default)]
    borrow: bool,
    uses: Option<CpusUsed>,
    uses_mem: Option<f64>,
    #[serde(default)]
    noise: f64,
    disk_rate: Option<Text<Rate>>,
    lend: Option<bool>,
    expected_use: Option<Text<Resources>>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum OnlyClass {
    Guaranteed,
    Revocable,
    Borrowed,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ChangeTable {
    at: Text<Span>,
    #[serde(default)]
    settings: SettingsTable,
    #[serde(default)]
    roles: RoleTables,
}

fn one() -> u64 {
    1
}

fn time(Text(Span(duration)): Text<Span>) -> Duration {
    duration
}

/// Reads a scenario. `seed` replaces the file's own.
pub fn parse_scenario(text: &str, seed: Option<u64>) -> Result<Experiment, Invalid> {
    let scenario: Scenario = parse_toml(text)?;
    let end = time(*scenario.duration.get_ref());
    if end < Duration::from_secs(1) {
        return Err(error_at(
            text,
            scenario.duration.span().start,
            "the duration must be 1s or more",
        ));
    }
    let mut experiment = Experiment::new(seed.or(scenario.seed).unwrap_or(DEFAULT_SEED), Some(end));
    experiment.lending = scenario.lending_config();
    let mut agents = 0_u64;
    for table in &scenario.agents {
        let (at, table) = (table.span().start, table.get_ref());
        agents = agents.saturating_add(table.count);
        let machine = check_agents(agents, &table.resources.0)
            .and_then(|()| table.machine())
            .map_err(|error| error_at(text, at, error))?;
        experiment.add(time(table.arrives), Step::Agents(table.count, machine.into()))?;
    }
    experiment.notes = notes::about(&scenario, text, end);
    let first =
        ChangeTable { at: Text::default(), settings: scenario.settings, roles: scenario.roles };
    for change in [first].into_iter().chain(scenario.changes) {
        change.add_to(&mut experiment, text)?;
    }
    let mut random = fastrand::Rng::with_seed(experiment.seed);
    for table in &scenario.frameworks {
        let added = table
            .get_ref()
            .check(&scenario.agents)
            .and_then(|()| table.get_ref().add_to(&mut experiment, end, &mut random));
        added.map_err(|error| error_at(text, table.span().start, error))?;
    }
    Ok(experiment.in_order())
}

pub(crate) fn check_agents(count: u64, resources: &Resources) -> Result<(), Invalid> {
    if !(1..=MAX_AGENTS).contains(&count) {
        return Err(Invalid::new(format!("a simulation can have from 1 to {MAX_AGENTS} agents")));
    }
    if resources.is_zero() {
        return Err(Invalid::new("the agents have no resources: write cpus=8,mem=32GiB"));
    }
    crate::agent::spec(0, resources.clone().into()).validate()
}

impl AgentsTable {
    fn machine(&self) -> Result<Machine, Invalid> {
        let attributes = Attributes::new(
            self.attributes.iter().map(|(name, Text(value))| (name.clone(), value.clone())),
        )?;
        Ok(Machine {
            capacity: self.resources.0.clone(),
            attributes,
            cpu_speed: self.cpu_speed.0,
            disk_speed: self.disk_speed.map(|Text(Rate(speed))| speed),
        })
    }
}

impl ChangeTable {
    fn add_to(self, experiment: &mut Experiment, text: &str) -> Result<(), Invalid> {
        for (Text(key), value) in self.settings {
            let (at, Text(value)) = (value.span().start, value.into_inner());
            if key == SettingKey::AgentTimeout {
                return Err(error_at(
                    text,
                    at,
                    "simulated agents never fall silent: leave out agent-timeout",
                ));
            }
            Settings::default().set(key, &value).map_err(|error| error_at(text, at, error))?;
            experiment.add(time(self.at), Step::Setting(key, value.into(), line_at(text, at)))?;
        }
        let roles = self.roles.changes().into_iter();
        roles
            .map(|(name, change)| Step::Role(name, change.into()))
            .try_for_each(|step| experiment.add(time(self.at), step))
    }
}

impl FrameworksTable {
    fn check(&self, agents: &[Spanned<AgentsTable>]) -> Result<(), Invalid> {
        let mut demand = Demand::counted("0".parse()?, self.shape.0.clone(), 1);
        (demand.count, demand.placement) = ((!self.open_ended).then_some(1), self.placement());
        demand.classes = self.classes();
        demand.validate()?;
        self.lends().validate()?;
        let most = self
            .tasks
            .filter(|_| self.every.is_none())
            .map_or(u64::MAX, |tasks| self.count.saturating_mul(tasks.into()));
        let slots = agents
            .iter()
            .map(Spanned::get_ref)
            .map(|agents| (agents.count, agents.resources.0.count_of(&self.shape.0).min(most)));
        let running = slots
            .clone()
            .fold(0_u64, |sum, (agents, each)| sum.saturating_add(agents.saturating_mul(each)));
        let problem = if !(0.0..=1.0).contains(&self.jitter) {
            "jitter must be from 0 to 1"
        } else if self.tasks.zip(self.gang).is_some_and(|(tasks, gang)| tasks % gang != 0) {
            "`tasks` must be a multiple of `gang`"
        } else if self.every.is_some() && self.tasks.is_none() {
            "`every` repeats a number of tasks: add `tasks`"
        } else if [self.answers_in, self.every]
            .into_iter()
            .flatten()
            .any(|span| time(span) < SHORTEST)
        {
            "`answers-in` and `every` must be 100us or more"
        } else if self.leaves.is_some_and(|leaves| time(leaves) <= time(self.arrives)) {
            "the framework leaves before it arrives: both are times from the start"
        } else if running.min(most) > MAX_RUNNING
            || slots.clone().any(|(_, each)| each > limits::AGENT_TASKS as u64)
        {
            &format!(
                "a simulation can run {MAX_RUNNING} tasks of a shape at once, and {} on an agent: use a larger shape",
                limits::AGENT_TASKS
            )
        } else {
            return Ok(());
        };
        Err(Invalid::new(problem))
    }

    fn placement(&self) -> Placement {
        let mut placement = Placement::default();
        let wait = self.prefer_for.map_or(DEFAULT_PREFER_FOR, time);
        let preferred =
            self.prefer.iter().map(|Text(constraint)| constraint.clone().preferred_for(wait));
        placement.constraints = self
            .constraints
            .iter()
            .map(|Text(constraint)| constraint.clone())
            .chain(preferred)
            .collect();
        placement.labels = self.labels.iter().map(|Text(label)| label.clone()).collect();
        (placement.strategy, placement.gang) = (self.placement.0.clone(), self.gang);
        placement
    }

    fn borrows(&self) -> bool {
        self.classes().contains(Class::Borrowed)
    }

    fn classes(&self) -> Classes {
        let classes = match self.class {
            Some(OnlyClass::Guaranteed) => Classes::GUARANTEED,
            Some(OnlyClass::Revocable) => Classes::REVOCABLE,
            Some(OnlyClass::Borrowed) => Classes::BORROWED,
            None => Classes::default(),
        };
        if self.borrow { classes.with(Class::Borrowed) } else { classes }
    }

    fn work(&self) -> Result<Work, Invalid> {
        Ok(Work {
            uses: self.uses()?.into(),
            lends: self.lends(),
            placement: self.placement(),
            shape: self.shape.0.clone(),
            tasks: self.tasks.map(u64::from),
            open_ended: self.open_ended,
            duration: self.duration.map(time),
            jitter: self.jitter,
            classes: self.classes(),
            priority: self.priority,
            grace: self.grace.map_or(TaskSpec::DEFAULT_GRACE, time),
            stop_time: time(self.stop_time),
            timeout: self.timeout.map(time).filter(|timeout| !timeout.is_zero()),
            preemption: match (self.restartable.unwrap_or(self.person.is_none()), self.no_pause) {
                (true, _) => Preemption::Restart,
                (false, true) => Preemption::Wait,
                (false, false) => Preemption::Pause,
            },
        })
    }

    fn add_to(
        &self,
        experiment: &mut Experiment,
        end: Duration,
        random: &mut fastrand::Rng,
    ) -> Result<(), Invalid> {
        let (arrives, leaves) = (time(self.arrives), self.leaves.map(time));
        for _ in 0..self.count {
            let framework = experiment.add_framework(
                arrives,
                &self.role.0,
                self.person.as_deref(),
                self.answers_in.map_or(DEFAULT_ANSWER, time),
            )?;
            let work = experiment.add_work(arrives, framework, self.work()?)?;
            let later = |&at: &Duration| Some(at + spread(time(self.every?), self.jitter, random));
            for at in std::iter::successors(Some(arrives), later)
                .skip(1)
                .take_while(|&at| at < leaves.unwrap_or(end).min(end))
            {
                experiment.add(at, Step::Submit { work, tasks: self.tasks.unwrap_or(0).into() })?;
            }
            leaves.map_or(Ok(()), |at| experiment.add(at, Step::Leave(framework)))?;
        }
        Ok(())
    }
}
