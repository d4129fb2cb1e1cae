//! What one task has used over its life, in a few bytes.
//!
//! A master may have a million tasks, and one may run for months. So the record has a fixed number of steps, which
//! double in length whenever they run out, and each figure is rounded to two bytes.

use std::time::Duration;

use offerd_model::usage_views::{UsageHistory, UsageHistoryParts, UsageStepParts};
use offerd_model::{Usage, limits};

const FIRST_STEP: Duration = Duration::from_secs(1);
/// A report stands for the time since the one before, unless its agent has been silent for longer than this.
const LONGEST_SILENCE: Duration = limits::USAGE_EVERY.saturating_mul(2);

#[derive(Debug, Clone, Default)]
pub(super) struct UsageRecord {
    /// From the task's launch. The default step has had no measurement.
    steps: Vec<Step>,
    doublings: u8,
    /// The task's age at the last report, in seconds.
    reported_at: u32,
    /// The exact mean of the last step's cpus, and how many reports it is of. Rounding at each report would lose the
    /// small ones.
    mean_cpus: f32,
    reports: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Step {
    cpus: Rounded,
    mem: Rounded,
}

/// The exponent and the first eight binary digits of an `f32`. The order of these is that of their numbers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Rounded(u16);

impl Rounded {
    fn new(number: f32) -> Self {
        Self(((number.to_bits() + (1 << 14)) >> 15) as u16)
    }

    fn get(self) -> f32 {
        f32::from_bits(u32::from(self.0) << 15)
    }
}

impl Step {
    fn is_measured(self) -> bool {
        self != Self::default()
    }

    /// One step in place of these. Memory keeps its peak, since that is what a task must ask for.
    fn merge(steps: &[Self]) -> Self {
        let measured = steps.iter().filter(|step| step.is_measured()).count().max(1);
        let cpus: f32 = steps.iter().map(|step| step.cpus.get()).sum();
        let mem = steps.iter().map(|step| step.mem).max().unwrap_or_default();
        Self { cpus: Rounded::new(cpus / measured as f32), mem }
    }
}

impl UsageRecord {
    /// Takes in a report on a task of this age.
    pub(super) fn note(&mut self, used: Usage, age: Duration) {
        let index_of = |record: &Self| (age.as_secs() / record.step().as_secs()) as usize;
        while index_of(self) >= limits::USAGE_STEPS {
            self.steps = self.steps.chunks(2).map(Step::merge).collect();
            self.doublings += 1;
            self.mean_cpus = self.steps.last().map_or(0.0, |last| last.cpus.get());
        }
        let silence = age.saturating_sub(Duration::from_secs(self.reported_at.into()));
        self.reported_at = age.as_secs() as u32;
        let (cpus, mem) = (used.cpus as f32, Rounded::new(used.mem as f32));
        let index = index_of(self);
        if index >= self.steps.len() {
            let measured = Step { cpus: Rounded::new(cpus), mem };
            self.steps
                .resize(index, if silence <= LONGEST_SILENCE { measured } else { Step::default() });
            self.steps.push(measured);
            (self.mean_cpus, self.reports) = (cpus, 1);
        } else if let Some(last) = self.steps.last_mut() {
            self.reports += 1;
            self.mean_cpus += (cpus - self.mean_cpus) / self.reports as f32;
            *last = Step { cpus: Rounded::new(self.mean_cpus), mem: last.mem.max(mem) };
        }
    }

    /// `None` until there is enough for a line.
    pub(super) fn history(&self) -> Option<Box<UsageHistory>> {
        self.steps.iter().filter(|step| step.is_measured()).nth(1)?;
        let figures = |step: &Step| {
            let [cpus, mem] = [step.cpus, step.mem].map(|figure| figure.get().round() as u64);
            (cpus > 0 || mem > 0).then(|| UsageStepParts { cpus, mem }.into())
        };
        let steps = self.steps.iter().map(figures).collect();
        Some(Box::new(UsageHistoryParts { step: self.step(), steps }.into()))
    }

    fn step(&self) -> Duration {
        Duration::from_secs(FIRST_STEP.as_secs() << self.doublings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each report is an age in seconds, cpus and memory.
    fn history_of(
        reports: impl IntoIterator<Item = (u64, u64, u64)>,
    ) -> (u64, Vec<Option<(u64, u64)>>) {
        let mut record = UsageRecord::default();
        for (age, cpus, mem) in reports {
            let mut used = Usage::default();
            (used.cpus, used.mem) = (cpus, mem);
            record.note(used, Duration::from_secs(age));
        }
        let UsageHistory { step, steps, .. } = *record.history().unwrap();
        (step.as_secs(), steps.iter().map(|step| step.map(|step| (step.cpus, step.mem))).collect())
    }

    #[test]
    fn a_long_life_keeps_its_mean_cpus_and_a_brief_peak_of_memory() {
        let day = (0..86_400).map(|age| {
            let cpus = if age < 40_960 { 2000 * (age % 2) } else { 4000 };
            (age, cpus, if age == 5000 { 1 << 33 } else { 1 << 20 })
        });
        let (step, steps) = history_of(day);
        assert_eq!((step, steps.len()), (2048, 43));
        for (index, step) in steps.into_iter().enumerate() {
            let ((cpus, mem), right) = (step.unwrap(), if index < 20 { 1000 } else { 4000 });
            assert!(cpus.abs_diff(right) <= right / 100, "{cpus} in step {index}");
            assert_eq!(mem, if index == 2 { 1 << 33 } else { 1 << 20 });
        }
    }

    #[test]
    fn a_report_covers_the_time_since_the_last_but_not_a_long_silence() {
        let (_, steps) = history_of([(2, 100, 64), (30, 200, 64), (32, 300, 64)]);
        let cpus = Vec::from_iter(steps.iter().map(|step| step.map_or(0, |(cpus, _)| cpus)));
        assert_eq!(cpus, [&[100; 3][..], &[0; 27], &[200, 300, 300]].concat());
    }

    #[test]
    fn absurd_figures_and_ages_stay_within_bounds() {
        let (_, steps) = history_of([(0, u64::MAX, u64::MAX), (1 << 40, 1, 1), (3, 1, 1)]);
        assert!(steps.len() <= limits::USAGE_STEPS && steps[0] == Some((u64::MAX, u64::MAX)));
    }
}
