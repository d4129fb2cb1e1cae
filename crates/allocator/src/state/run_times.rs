//! How long tasks will run: by their timeouts, or else guessed from the last runs of their job or their person.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::{Grant, State};
use crate::primitives::{DemandKey, GrantKey, MemberKey, Stage};

/// No guess is shorter, so that few doublings reach any age.
const SHORTEST_GUESS: Duration = Duration::from_secs(1);

/// How long something will take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Estimate {
    pub(crate) length: Duration,
    /// Whether it comes from a timeout, and so is the most that it can take.
    pub(crate) is_stated: bool,
}

/// The lengths of the last two runs. Their mean predicts the next about as well as any longer history.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct LastRuns(Option<[Duration; 2]>);

impl LastRuns {
    fn note(&mut self, length: Duration) {
        self.0 = Some([self.0.map_or(length, |[_, last]| last), length]);
    }

    fn guess(self) -> Option<Duration> {
        self.0.map(|[earlier, last]| ((earlier + last) / 2).max(SHORTEST_GUESS))
    }
}

/// The last runs of each person's jobs, and of all jobs. They outlive the jobs. Each demand keeps its own.
#[derive(Debug, Clone, Default)]
pub(super) struct RunTimes {
    people: FxHashMap<Arc<str>, LastRuns>,
    all_jobs: LastRuns,
}

impl State {
    /// How long a demand's next task will run. `None` if there is nothing to go by.
    pub(crate) fn run_time_of(&self, key: DemandKey) -> Option<Estimate> {
        let demand = &self.demands[key];
        if let Some(task) = demand.resumes {
            return self.time_left(self.grants.get(task)?);
        }
        self.estimate(demand.timeout, key, demand.member, Duration::ZERO)
    }

    /// How much longer a grant will keep its room, once it runs.
    pub(crate) fn time_left(&self, grant: &Grant) -> Option<Estimate> {
        match grant.stage {
            Stage::Hold | Stage::Offer => self.run_time_of(grant.demand),
            Stage::Running => {
                let ran = grant.run_time(self.now);
                self.estimate(grant.run().timeout, grant.demand, grant.member, ran)
            }
            Stage::Stopping => Some(Estimate { length: Duration::ZERO, is_stated: true }),
        }
    }

    /// A guess is doubled each time that a task outlives it.
    fn estimate(
        &self,
        timeout: Option<Duration>,
        demand: DemandKey,
        member: MemberKey,
        ran: Duration,
    ) -> Option<Estimate> {
        if let Some(timeout) = timeout {
            return Some(Estimate { length: timeout.saturating_sub(ran), is_stated: true });
        }
        let of_person = || {
            let runs = self.run_times.people.get(self.members[member].person()?);
            runs.unwrap_or(&self.run_times.all_jobs).guess()
        };
        let of_demand = self.demands.get(demand).and_then(|demand| demand.last_runs.guess());
        let mut guess = of_demand.or_else(of_person)?;
        while guess <= ran {
            guess *= 2;
        }
        Some(Estimate { length: guess - ran, is_stated: false })
    }

    /// Notes that a task has ended by itself.
    pub(super) fn note_run(&mut self, demand: DemandKey, member: MemberKey, length: Duration) {
        if let Some(demand) = self.demands.get_mut(demand) {
            demand.last_runs.note(length);
        }
        if let Some(person) = self.members[member].person() {
            self.run_times.people.entry(person.clone()).or_default().note(length);
            self.run_times.all_jobs.note(length);
        }
    }

    /// Notes that a task is revoked. If it has outlived the guess for its demand, its next attempt gets the doubled one.
    pub(super) fn note_cut_short(&mut self, task: GrantKey) {
        let grant = &self.grants[task];
        let ran = grant.run_time(self.now);
        let whole =
            self.estimate(None, grant.demand, grant.member, ran).map(|left| ran + left.length);
        if let Some(demand) = self.demands.get_mut(grant.demand)
            && let Some(whole) = whole
        {
            demand.last_runs = LastRuns(Some([whole; 2]));
        }
    }
}
