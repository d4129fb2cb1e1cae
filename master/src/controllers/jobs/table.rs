//! The jobs in the leader's memory, indexed so that a round looks only at those that need it.

use std::collections::{BTreeMap, BTreeSet};

use offerd_jobs::Job;
use offerd_jobs::detached::Detached;
use offerd_model::{ClockOffset, JobId, RoleName, Term, Time};
use tonic::Status;

use super::quotas::{JobTally, role_of};
use crate::controllers::agenda::Agenda;

#[derive(Default)]
pub(super) struct JobTable {
    rows: BTreeMap<JobId, Detached>,
    agenda: Agenda<JobId>,
    /// The jobs that have ended, in the order in which they did.
    ended: BTreeSet<(Time, JobId)>,
    tallies: Tallies,
    /// Each job that others depend on, with each of those that is under way.
    dependents: BTreeSet<(JobId, JobId)>,
    clock_offset: ClockOffset,
}

struct Tallies {
    under_way: JobTally,
    ended: JobTally,
}

impl Default for Tallies {
    fn default() -> Self {
        Self { under_way: JobTally::of_jobs_under_way(), ended: JobTally::default() }
    }
}

impl Tallies {
    fn of(&mut self, ended_at: Option<Time>) -> &mut JobTally {
        if ended_at.is_some() { &mut self.ended } else { &mut self.under_way }
    }
}

impl JobTable {
    pub(super) fn insert(&mut self, id: JobId, mut job: Detached) {
        job.set_id(id);
        note_dependencies(&mut self.dependents, id, job.job(), job.ended_at().is_none());
        move_entry(&mut self.ended, id, None, job.ended_at());
        self.tallies.of(job.ended_at()).add(job.job());
        self.rows.insert(id, job);
        self.agenda.wake(id);
    }

    pub(super) fn clock_offset(&self) -> ClockOffset {
        self.clock_offset
    }

    /// A job hears of this when it is next changed.
    pub(super) fn set_clock_offset(&mut self, offset: ClockOffset) {
        self.clock_offset = offset;
    }

    pub(super) fn get(&self, id: JobId) -> Option<&Detached> {
        self.rows.get(&id)
    }

    /// Changes a job, and wakes it. This is the only way to change one, so the indexes cannot go stale.
    pub(super) fn update<T>(&mut self, id: JobId, change: impl FnOnce(&mut Detached) -> T) -> T {
        let job = self.rows.get_mut(&id).expect("the job is in the table");
        job.set_clock_offset(self.clock_offset);
        let ended_before = job.ended_at();
        let result = change(job);
        move_entry(&mut self.ended, id, ended_before, job.ended_at());
        if ended_before.is_some() != job.ended_at().is_some() {
            self.tallies.of(ended_before).remove(job.job());
            self.tallies.of(job.ended_at()).add(job.job());
            note_dependencies(&mut self.dependents, id, job.job(), job.ended_at().is_none());
            for dependent in dependents_of(&self.dependents, id) {
                self.agenda.wake(dependent);
            }
        }
        self.agenda.wake(id);
        result
    }

    pub(super) fn remove(&mut self, id: JobId) -> Detached {
        let job = self.rows.remove(&id).expect("the job is in the table");
        move_entry(&mut self.ended, id, job.ended_at(), None);
        self.tallies.of(job.ended_at()).remove(job.job());
        note_dependencies(&mut self.dependents, id, job.job(), false);
        self.agenda.sleep(&id, None);
        job
    }

    /// Tells a job of the ends of those that it waits for.
    pub(super) fn tell_of_dependencies(&mut self, id: JobId, now: Time) {
        for other in Vec::from_iter(self.rows[&id].waits_for()) {
            let job = self.get(other);
            if job.is_none_or(|job| job.ended_at().is_some()) {
                let state = job.map(|job| job.view(other).state);
                self.update(id, |job| job.hear_of_end(other, state, now));
            }
        }
    }

    pub(super) fn agenda(&mut self) -> &mut Agenda<JobId> {
        &mut self.agenda
    }

    pub(super) fn jobs(&self) -> impl Iterator<Item = &Detached> {
        self.rows.values()
    }

    /// How many jobs have not ended.
    pub(super) fn under_way(&self) -> usize {
        self.rows.len() - self.ended.len()
    }

    /// Fails unless the quotas of `role` have room for one more job under way.
    pub(super) fn check_room(&self, job: &Job, role: &RoleName) -> Result<(), Status> {
        self.tallies.under_way.check_room(job, role)
    }

    /// An ended job that should be forgotten: one that ended before `oldest`, or else, while there are too many,
    /// the oldest of the role that has the most. One that a job under way depends on stays.
    pub(super) fn next_to_forget(&self, oldest: Time) -> Option<JobId> {
        let is_needed = |id| dependents_of(&self.dependents, id).next().is_some();
        let mut ended = self.ended.iter().copied().filter(|&(_, id)| !is_needed(id)).peekable();
        let &(ended_at, first) = ended.peek()?;
        if ended_at < oldest {
            return Some(first);
        }
        let role = self.tallies.ended.role_in_excess()?;
        ended.map(|(_, id)| id).find(|id| role_of(self.rows[id].job()).is_within(role))
    }
}

fn note_dependencies(
    dependents: &mut BTreeSet<(JobId, JobId)>,
    id: JobId,
    job: &Job,
    is_under_way: bool,
) {
    for (other, _) in job.dependencies() {
        if is_under_way {
            dependents.insert((other, id));
        } else {
            dependents.remove(&(other, id));
        }
    }
}

fn dependents_of(dependents: &BTreeSet<(JobId, JobId)>, id: JobId) -> impl Iterator<Item = JobId> {
    let from = dependents.range((id, JobId::new(Term(0), 0))..);
    from.take_while(move |&&(other, _)| other == id).map(|&(_, dependent)| dependent)
}

fn move_entry(
    index: &mut BTreeSet<(Time, JobId)>,
    id: JobId,
    from: Option<Time>,
    to: Option<Time>,
) {
    if let Some(from) = from {
        index.remove(&(from, id));
    }
    if let Some(to) = to {
        index.insert((to, id));
    }
}

#[cfg(test)]
mod tests {
    use offerd_model::{TaskSpec, limits};

    use super::*;

    const NOW: Time = Time::from_micros(1);

    fn job(role: &str, word_bytes: usize) -> Job {
        let task = TaskSpec::new(["true".into(), "x".repeat(word_bytes)]);
        let mut job = Job::new(task, "cpus=1".parse().unwrap(), 1);
        (job.role, job.submitted_by) = (Some(role.parse().unwrap()), Some("team".into()));
        job
    }

    /// Adds jobs in new roles beneath `team` until it is refused. Returns how many, and the refusal.
    fn fill(table: &mut JobTable, team: &str, word_bytes: usize) -> (usize, String) {
        let before = table.under_way();
        loop {
            let serial = table.rows.len() as u64 + 1;
            let job = job(&format!("{team}/{serial}"), word_bytes);
            if let Err(refusal) = table.check_room(&job, &team.parse().unwrap()) {
                return (table.under_way() - before, refusal.message().into());
            }
            table.insert(JobId::new(Term(1), serial), Detached::new(job, 0, NOW).unwrap());
        }
    }

    #[test]
    fn a_team_with_many_jobs_leaves_room_for_others() {
        let mut table = JobTable::default();
        let (jobs, refusal) = fill(&mut table, "loud", 1);
        assert!(jobs == 10_000 && refusal.starts_with("role loud has 10000 jobs"), "{refusal}");
        table.check_room(&job("quiet", 1), &"quiet".parse().unwrap()).unwrap();
    }

    #[test]
    fn the_ended_jobs_of_release_0_2_are_kept_however_long_their_commands_are() {
        let mut table = JobTable::default();
        for id in (0..1000).map(|serial| JobId::new(Term(1), serial)) {
            let mut job = job("old", 100_000);
            job.submitted_by = None;
            table.insert(id, Detached::new(job, 0, NOW).unwrap());
            table.update(id, |job| job.lose_framework(NOW));
        }
        assert_eq!(table.next_to_forget(NOW), None);
    }

    #[test]
    fn long_commands_count_by_their_bytes_and_push_out_only_their_own_teams_ended_jobs() {
        let (mut table, quiet) = (JobTable::default(), JobId::new(Term(1), 0));
        table.insert(quiet, Detached::new(job("quiet", 1), 0, NOW).unwrap());
        let (jobs, refusal) = fill(&mut table, "loud", 100_000);
        assert!(
            jobs <= limits::JOB_BYTES / 200_000 && refusal.contains("MiB of commands"),
            "{refusal}"
        );

        for id in table.agenda().awake() {
            table.update(id, |job| job.lose_framework(NOW));
        }
        while let Some(id) = table.next_to_forget(NOW) {
            table.remove(id);
        }
        assert!(table.get(quiet).is_some());
        assert_eq!(table.jobs().count(), 1 + limits::ENDED_JOB_BYTES / 100_052);
        table.check_room(&job("loud", 100_000), &"loud".parse().unwrap()).unwrap();
    }
}
