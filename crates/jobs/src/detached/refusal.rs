//! A stored job that this master would not accept if it were submitted now.
//!
//! The release that took the job may have had looser rules. Such a job always loads. The tasks that it
//! has under way run to their ends, but it starts no more, since the cluster would refuse them. If that
//! leaves any task undone, the job ends as failed, and its last failure names the rule.

use offerd_client::{Invalid, Reason, Status, TaskState, Time};

use super::Detached;

#[derive(Debug)]
pub(super) struct Refusal {
    why: Invalid,
    at: Time,
}

impl Refusal {
    pub(super) fn status(&self) -> Status {
        let message = format!("the master no longer accepts this job: {}", self.why);
        Status::new(TaskState::Failed, self.at).because(Reason::InvalidLaunch, message)
    }
}

impl Detached {
    /// The rule that the job breaks, if it has been refused.
    pub fn refusal(&self) -> Option<&Invalid> {
        self.refusal.as_ref().map(|refusal| &refusal.why)
    }

    /// From now on the job starts no task. If it was refused before, the first reason stays.
    pub fn refuse(&mut self, why: Invalid, now: Time) {
        if self.refusal.is_none() {
            self.refusal = Some(Refusal { why, at: now });
            self.scheduler.refuse(&mut self.session);
        }
    }

    /// The cluster has rejected the job's subscription, or has closed its stream over one of its calls.
    ///
    /// The first time, the job goes on without its demand. If the cluster rejects even that, the job
    /// cannot follow its tasks. It then ends at once, and the teardown of its framework kills them.
    pub fn hear_rejection(&mut self, why: Invalid, now: Time) {
        if self.ended_at.is_some() {
            return;
        }
        if self.refusal.is_some() {
            self.end(now);
        } else {
            self.refuse(why, now);
            self.is_changed = true;
        }
    }

    /// The refusal as the job's last failure, if it keeps any task from running.
    pub(super) fn refusal_as_failure(&self) -> Option<Status> {
        let batch = &self.scheduler.batch;
        let is_in_the_way =
            self.ended_at.is_none() && !batch.is_stopping() && batch.unlaunched() > 0;
        self.refusal.as_ref().filter(|_| is_in_the_way).map(Refusal::status)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use offerd_client::{JobState, TaskSpec, Term};
    use offerd_model::framework::{Call, Event};

    use super::*;
    use crate::Job;
    use crate::saved::{Block, Saved, Summary};

    const NOW: Time = Time::from_micros(1);

    /// A job of `count` tasks, of which the first is under way.
    fn loaded(count: u64) -> Detached {
        let summary = Summary { fresh: 1, ..Summary::default() };
        let block = Block { launched: vec![(0, 7, 1, "n1".into())], ..Block::default() };
        let job = Job::new(TaskSpec::new(["true"]), "cpus=1".parse().unwrap(), count);
        Detached::load(
            job,
            Saved { summary, blocks: [(0, block)].into(), ..Saved::default() },
            0,
            NOW,
        )
        .unwrap()
    }

    /// Whether the job states a demand on a new stream.
    fn demands_on_subscribing(job: &mut Detached) -> bool {
        let framework = "f1-1".parse().unwrap();
        job.hear(Event::Subscribed { framework, term: Term(2), incarnation: 1 }, NOW);
        job.hear(Event::Synced, NOW);
        job.advance(Duration::from_secs(60), 1, NOW);
        job.take_calls(NOW).iter().any(|call| matches!(call, Call::SetDemand(_)))
    }

    #[test]
    fn a_job_that_the_cluster_rejects_drops_its_demand_and_ends_if_it_is_rejected_again() {
        let (mut job, id) = (loaded(u64::MAX), "j1-1".parse().unwrap());
        assert!(demands_on_subscribing(&mut job));

        job.hear_rejection(Invalid::new("a new rule"), NOW);
        assert!(!demands_on_subscribing(&mut job));
        assert_eq!(job.view(id).state, JobState::Running);

        job.hear_rejection(Invalid::new("another"), NOW);
        let view = job.view(id);
        assert_eq!((view.state, view.running, view.failed), (JobState::Failed, 0, u64::MAX));
        assert!(view.last_failure.unwrap().message.ends_with("this job: a new rule"));
        assert_eq!(job.changes().unwrap().blocks.len(), 1);
        assert_eq!(job.retry(&Default::default(), 0, NOW), Err(Invalid::new("a new rule")));
    }

    #[test]
    fn a_job_that_has_launched_all_its_tasks_still_states_its_demand_to_a_new_master() {
        assert!(demands_on_subscribing(&mut loaded(1)));
    }

    #[test]
    fn a_refusal_is_no_failure_of_a_job_that_has_launched_all_its_tasks() {
        let mut job = loaded(1);
        job.refuse(Invalid::new("a new rule"), NOW);
        assert_eq!(job.view("j1-1".parse().unwrap()).last_failure, None);
    }
}
