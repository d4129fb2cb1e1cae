//! What one task has used over its life, in a few bytes.
//!
//! A master may have a million tasks, and one may run for months. So the record has a fixed number of steps, which
//! double in length whenever they run out, and each figure is rounded to two bytes.

use std::time::Duration;

use offerd_model::usage_views::{UsageHistory, UsageHistoryParts, UsageStepParts};
use offerd_model::{Usage, limits};

/// A report stands for the time since the one before, unless its agent has been silent for longer than this.
pub(super) const LONGEST_SILENCE: Duration = limits::USAGE_EVERY.saturating_mul(2);

#[derive(Debug, Clone, Default)]
pub(super) struct UsageRecord {
    /// The steps that are over, from the task's launch. The default step has had no measurement.
    steps: Vec<Step>,
    /// The step after those. It is kept here, so that most reports touch no other memory.
    open: OpenStep,
    /// The figures of the last report.
    last: Option<Step>,
    /// A step lasts a second, doubled this often.
    doublings: u8,
    /// How many seconds of the task's life the steps cover.
    covered: u32,
}

#[derive(Debug, Clone, Copy, Default)]
struct OpenStep {
    /// Rounding this at each report would lose the small ones.
    mean_cpus: f32,
    mem: Rounded,
    measured_seconds: u32,
}

impl OpenStep {
    fn add(&mut self, used: Step, seconds: u32) {
        self.measured_seconds = self.measured_seconds.saturating_add(seconds);
        let weight = seconds as f32 / self.measured_seconds as f32;
        self.mean_cpus += (used.cpus.get() - self.mean_cpus) * weight;
        self.mem = self.mem.max(used.mem);
    }

    fn rounded(self) -> Step {
        Step { cpus: Rounded::new(self.mean_cpus), mem: self.mem }
    }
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
    /// Takes in a report on a task of this age. `is_adopted` is whether an earlier master launched it, and so had the
    /// reports before the first one here.
    pub(super) fn note(&mut self, used: Usage, age: Duration, is_adopted: bool) {
        let used =
            Step { cpus: Rounded::new(used.cpus as f32), mem: Rounded::new(used.mem as f32) };
        if self.last.replace(used).is_none() && (is_adopted || age > LONGEST_SILENCE) {
            self.leave_gap(age);
        }
        if seconds(age) < self.covered {
            self.open.add(used, 1);
        }
        self.cover(Some(used), seconds(age).saturating_add(1));
    }

    /// The last report held until this age. An agent leaves a task out of its reports while its figures stay the same.
    pub(super) fn carry_on(&mut self, age: Duration) {
        if self.last.is_some() {
            self.cover(self.last, seconds(age).saturating_add(1));
        }
    }

    /// Nothing is known of the time from the last report until this age.
    pub(super) fn leave_gap(&mut self, age: Duration) {
        self.cover(None, seconds(age));
    }

    fn cover(&mut self, used: Option<Step>, until: u32) {
        while self.covered < until {
            let step_end = (self.steps.len() as u64 + 1) << self.doublings;
            let seconds = (step_end.min(until.into()) as u32) - self.covered;
            if seconds == 0 {
                self.close_step();
            } else if let Some(used) = used {
                self.open.add(used, seconds);
            }
            self.covered += seconds;
        }
    }

    fn close_step(&mut self) {
        self.steps.push(std::mem::take(&mut self.open).rounded());
        if self.steps.len() == limits::USAGE_STEPS {
            self.steps = self.steps.chunks(2).map(Step::merge).collect();
            self.doublings += 1;
        }
    }

    /// `None` until there is enough for a line.
    pub(super) fn history(&self) -> Option<Box<UsageHistory>> {
        let steps = || self.steps.iter().copied().chain([self.open.rounded()]);
        steps().filter(|step| step.is_measured()).nth(1)?;
        let figures = |step: Step| {
            let [cpus, mem] = [step.cpus, step.mem].map(|figure| figure.get().round() as u64);
            (cpus > 0 || mem > 0).then(|| UsageStepParts { cpus, mem }.into())
        };
        Some(Box::new(
            UsageHistoryParts { step: self.step(), steps: steps().map(figures).collect() }.into(),
        ))
    }

    fn step(&self) -> Duration {
        Duration::from_secs(1 << self.doublings)
    }
}

fn seconds(age: Duration) -> u32 {
    age.as_secs().try_into().unwrap_or(u32::MAX)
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
            record.note(used, Duration::from_secs(age), false);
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
    fn a_mean_weighs_each_report_by_the_time_that_it_covers() {
        let (step, steps) = history_of([(0, 4000, 64), (1000, 0, 64)]);
        assert_eq!((step, steps[0]), (16, Some((250, 64))));
    }

    #[test]
    fn a_first_report_covers_the_time_since_the_launch_unless_it_is_late_or_the_task_is_adopted() {
        for (age, is_adopted, gap) in [(5, false, 0), (5, true, 5), (30, false, 30)] {
            let (mut record, mut used) = (UsageRecord::default(), Usage::default());
            used.mem = 64;
            record.note(used, Duration::from_secs(age), is_adopted);
            record.carry_on(Duration::from_secs(40));
            let measured =
                Vec::from_iter(record.history().unwrap().steps.iter().map(Option::is_some));
            assert_eq!(measured, [vec![false; gap], vec![true; 41 - gap]].concat());
        }
    }

    #[test]
    fn absurd_figures_and_ages_stay_within_bounds() {
        let (_, steps) = history_of([(0, u64::MAX, u64::MAX), (1 << 40, 1, 1), (3, 1, 1)]);
        // The first step lasts 2^26 seconds, and the task was that busy for one of them.
        assert_eq!((steps.len(), steps[0]), (limits::USAGE_STEPS, Some((1 << 38, u64::MAX))));
    }
}
