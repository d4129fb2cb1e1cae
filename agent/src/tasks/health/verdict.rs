//! What a run of probes says of a task, and when to probe next. It does no I/O and reads no clock.

use std::time::Duration;

use offerd_model::{HealthCheck, TaskHealth, doubled, format_duration};

/// Until a task first passes, the pause between probes doubles from the first of these to the second. An update waits
/// for each new copy, so it should not have to wait for a whole interval too.
const FIRST_PAUSES: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(1)];

/// Nearly every task fails its first probes, so the reason is reported only once the task is this old.
const QUIET_FOR: Duration = Duration::from_secs(2);

/// A task's health, with the reason if it is not healthy.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Verdict {
    pub(super) health: TaskHealth,
    pub(super) why: String,
}

impl Verdict {
    pub(super) const NONE_YET: Self = Self { health: TaskHealth::Pending, why: String::new() };
}

#[derive(Debug)]
pub(super) struct Judge {
    check: HealthCheck,
    verdict: Verdict,
    failures: u32,
}

impl Judge {
    pub(super) fn new(check: HealthCheck) -> Self {
        Self { check, verdict: Verdict::NONE_YET, failures: 0 }
    }

    /// Takes in a probe of a task that has run for `age`. Returns the verdict if it has changed.
    pub(super) fn note(&mut self, outcome: Result<(), String>, age: Duration) -> Option<Verdict> {
        self.failures = if outcome.is_ok() { 0 } else { self.failures.saturating_add(1) };
        let is_final = self.failures >= self.check.failures && !self.may_be_starting(age);
        let (health, why) = match (outcome, self.verdict.health) {
            (Ok(()), _) => (TaskHealth::Healthy, String::new()),
            (Err(why), TaskHealth::Pending) if is_final => {
                let time = format_duration(self.check.start_within);
                (TaskHealth::Unhealthy, format!("it was not healthy within {time}: {why}"))
            }
            (Err(why), TaskHealth::Pending) if age >= QUIET_FOR => {
                (TaskHealth::Pending, format!("it is not healthy yet: {why}"))
            }
            (Err(why), TaskHealth::Healthy) if is_final => {
                (TaskHealth::Unhealthy, format!("it has become unhealthy: {why}"))
            }
            (Err(_), _) => return None,
        };
        let new = Verdict { health, why };
        (std::mem::replace(&mut self.verdict, new.clone()) != new).then_some(new)
    }

    /// The agent could not make a probe. That leaves a verdict as it is, but a task must not go without one for ever.
    pub(super) fn note_agent_fault(&mut self, why: &str, age: Duration) -> Option<Verdict> {
        if self.verdict.health != TaskHealth::Pending {
            return None;
        }
        self.note(Err(format!("its agent cannot probe it: {why}")), age)
    }

    /// How long to wait before the next probe.
    pub(super) fn pause(&self, age: Duration) -> Duration {
        if !self.may_be_starting(age) {
            return self.check.interval;
        }
        let [first, longest] = FIRST_PAUSES;
        doubled(first, self.failures, longest.min(self.check.interval))
            .min(self.check.start_within - age)
    }

    fn may_be_starting(&self, age: Duration) -> bool {
        self.verdict.health == TaskHealth::Pending && age < self.check.start_within
    }
}

#[cfg(test)]
mod tests {
    use offerd_model::Probe;

    use super::*;

    /// Probes a task from `age` on, as its agent would. Returns each change of health, with the second in which it came.
    fn changes(mut age: Duration, passes: impl Fn(u64) -> bool) -> Vec<(u64, TaskHealth)> {
        let (mut judge, mut changes) = (Judge::new(HealthCheck::new(Probe::Tcp)), Vec::new());
        while age < Duration::from_secs(300) {
            let outcome = if passes(age.as_secs()) { Ok(()) } else { Err("no".into()) };
            changes.extend(judge.note(outcome, age).map(|verdict| (age.as_secs(), verdict.health)));
            age += judge.pause(age);
        }
        changes
    }

    #[test]
    fn a_slow_start_is_noticed_within_a_second_and_one_that_never_comes_at_its_deadline() {
        use TaskHealth::{Healthy, Pending, Unhealthy};
        assert_eq!(changes(Duration::ZERO, |second| second >= 41), [(2, Pending), (41, Healthy)]);
        assert_eq!(changes(Duration::ZERO, |_| false), [(2, Pending), (60, Unhealthy)]);
    }

    #[test]
    fn only_three_failures_in_a_row_make_a_task_unhealthy_and_one_success_undoes_that() {
        use TaskHealth::{Healthy, Unhealthy};
        let passes = |second| !(10..20).contains(&second) && !(30..100).contains(&second);
        assert_eq!(
            changes(Duration::ZERO, passes),
            [(0, Healthy), (40, Unhealthy), (100, Healthy)]
        );
    }

    #[test]
    fn an_agent_that_cannot_probe_fails_only_a_task_that_has_no_verdict() {
        let (mut new, late) = (Judge::new(HealthCheck::new(Probe::Tcp)), Duration::from_secs(60));
        let mut healthy = Judge::new(HealthCheck::new(Probe::Tcp));
        healthy.note(Ok(()), late);
        for _ in 0..3 {
            new.note_agent_fault("its disk is full", late);
            healthy.note_agent_fault("its disk is full", late);
        }
        assert_eq!(
            [new.verdict.health, healthy.verdict.health],
            [TaskHealth::Unhealthy, TaskHealth::Healthy]
        );
    }

    #[test]
    fn an_old_task_that_a_new_agent_adopts_may_fail_as_often_as_before() {
        use TaskHealth::{Healthy, Pending};
        let changes = changes(Duration::from_secs(200), |second| second >= 210);
        assert_eq!(changes, [(200, Pending), (210, Healthy)]);
    }
}
