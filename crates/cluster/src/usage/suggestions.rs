//! Suggests shapes that would fit what a framework's tasks have really used.
//!
//! Too few cpus only slow a task, but too little memory kills it. So the suggested cpus cover the average use
//! of nine tasks in ten, and the suggested memory covers the highest peak of any task.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use offerd_model::usage_views::{Suggestion, SuggestionParts};
use offerd_model::{Consumed, DemandId, Time, limits};
use offerd_resources::{Kind, Resources, UNIT};

use crate::tasks::Task;

const CPU_HEADROOM_PERCENT: u64 = 10;
const MEM_HEADROOM_PERCENT: u64 = 25;
const CPU_STEP: u64 = UNIT / 10;
const MEM_STEP: u64 = 16 << 20;

/// What one task had and used.
#[derive(Debug, Clone)]
struct Footprint {
    demand: DemandId,
    shape: Resources,
    cpus: u64,
    mem: u64,
}

impl Footprint {
    /// `None` if it has not been measured.
    fn of(task: &Task, until: Time) -> Option<Self> {
        let (Consumed { cpu_time, peak_mem, .. }, record) = (task.consumed(), task.record());
        let age = (until - record.launched_at).max(Duration::from_millis(1));
        (peak_mem > 0).then(|| Self {
            demand: record.demand.clone(),
            shape: record.allocated.clone(),
            cpus: (cpu_time.as_micros() * u128::from(UNIT) / age.as_micros()) as u64,
            mem: peak_mem,
        })
    }
}

/// The footprints of the framework's tasks that ended most recently, oldest first.
#[derive(Debug, Clone, Default)]
pub(super) struct Footprints(VecDeque<Footprint>);

impl Footprints {
    pub(super) fn note(&mut self, ended: &Task, now: Time) {
        self.0.extend(Footprint::of(ended, now));
        if self.0.len() > limits::SUGGESTION_TASKS {
            self.0.pop_front();
        }
    }

    /// One suggestion for each demand, from these footprints and from the oldest of the framework's `tasks`.
    pub(super) fn suggestions<'a>(
        &self,
        tasks: impl Iterator<Item = &'a Task>,
        now: Time,
    ) -> Vec<Suggestion> {
        let oldest = tasks.take(limits::SUGGESTION_TASKS);
        let running =
            oldest.filter(|task| task.is_live()).filter_map(|task| Footprint::of(task, now));
        let mut by_demand = BTreeMap::<_, Vec<_>>::new();
        for footprint in self.0.iter().cloned().chain(running) {
            by_demand.entry(footprint.demand.clone()).or_default().push(footprint);
        }
        by_demand.into_values().filter_map(|tasks| suggest(&tasks)).collect()
    }
}

fn suggest(tasks: &[Footprint]) -> Option<Suggestion> {
    let Footprint { demand, shape, .. } = tasks.last()?.clone();
    let mut cpus: Vec<_> = tasks.iter().map(|task| task.cpus).collect();
    cpus.sort_unstable();
    let padded = |amount: u64, percent, step: u64| {
        (amount.saturating_mul(100 + percent) / 100).max(1).next_multiple_of(step)
    };
    let cpus = padded(cpus[cpus.len() - 1 - cpus.len() / 10], CPU_HEADROOM_PERCENT, CPU_STEP);
    let mem = padded(tasks.iter().map(|task| task.mem).max()?, MEM_HEADROOM_PERCENT, MEM_STEP);
    // A task that keeps all its cpus busy is not told to ask for more just to have headroom.
    let had = shape.get(&Kind::CPUS);
    let cpus = if (had..=padded(had, CPU_HEADROOM_PERCENT, CPU_STEP)).contains(&cpus) && had > 0 {
        had
    } else {
        cpus
    };
    let suggested = shape.with(Kind::CPUS, cpus).with(Kind::MEM, mem);
    Some(SuggestionParts { demand, tasks: tasks.len() as u64, shape, suggested }.into())
}
