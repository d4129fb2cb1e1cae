//! Converts a detached job to and from what the store holds of it.

use offerd_client::{IndexSet, Invalid, LaunchId, Term, Time};
use offerd_model::framework::Reconcile;

use super::Detached;
use crate::Job;
use crate::batch::Setbacks;
use crate::saved::{BLOCK, Block, BlockAttempts, Changes, Saved, Summary};
use crate::scheduler::{Scheduler, admit, kill_all};

impl Detached {
    /// Goes on from where an earlier master left the job. Once it has subscribed, it asks the cluster what
    /// became of each stored launch.
    ///
    /// This fails only if `saved` is garbled. A job that breaks a rule of this release is loaded, and then
    /// refused: see [`Detached::refuse`].
    pub fn load(job: Job, saved: Saved, first_launch: u64, now: Time) -> Result<Self, Invalid> {
        let Summary {
            submitted_at,
            ended_at,
            frameworks,
            subscribed,
            killed,
            fresh,
            succeeded,
            failed,
            revoked,
            last_failure,
            spoilt,
        } = saved.summary;
        let mut this = Self::around(Scheduler::unchecked(job, now), first_launch, now);
        this.submitted_at = Time::from_micros(submitted_at);
        this.ended_at = ended_at.map(Time::from_micros);
        this.frameworks = frameworks.iter().map(|id| id.parse()).collect::<Result<_, _>>()?;
        this.subscription.resume = this.frameworks.last().copied().filter(|_| subscribed);
        // The last master may have stopped before it tore the framework of an ended job down.
        this.teardown_at = this.ended_at.map(|_| now);
        this.is_changed = false;
        for block in saved.blocks.into_values() {
            this.load_block(block)?;
        }

        this.attempt_blocks = saved.attempts.keys().copied().collect();
        let (job, batch) = (&this.scheduler.job, &mut this.scheduler.batch);
        for (run, attempt) in saved.attempts.into_values().flatten() {
            batch.attempts.set(run, attempt);
        }
        batch.fresh = fresh.min(job.indices.as_ref().map_or(job.count, IndexSet::end));
        batch.spoilt = spoilt.map(|(end, again)| (end.into(), again));
        batch.progress.running = this.session.launched.len() as u64;
        batch.progress.succeeded = succeeded;
        batch.progress.failed = failed;
        batch.progress.revoked = revoked;
        batch.progress.last_failure = last_failure.map(Into::into);

        // A job that has launched a task in its present run has been through its wait.
        if !this.session.launched.is_empty() {
            this.waits_for.clear();
        }
        this.update_hold();
        if killed {
            this.scheduler.stop(&mut this.session, None, now);
        } else if this.scheduler.batch.spoilt.is_some() {
            kill_all(&mut this.session, None);
        }
        if let Err(why) = admit(this.job()) {
            this.refuse(why, now);
        }
        Ok(this)
    }

    fn load_block(&mut self, block: Block) -> Result<(), Invalid> {
        let Block { launched, again, failed, setbacks } = block;
        let (job, batch) = (&self.scheduler.job, &mut self.scheduler.batch);
        for run in again {
            batch.again.add(run);
        }
        for run in failed {
            batch.failed.add(run);
        }
        for (index, failures, losses) in setbacks {
            batch.setbacks.insert(index, Setbacks { failures, losses });
        }
        for (index, launch, term, agent) in launched {
            let question = Reconcile {
                launch: LaunchId(launch),
                term: Term(term),
                agent: agent.parse()?,
                task: None,
                demand: job.demand().id,
                name: job.task.name.clone(),
                index,
            };
            self.session.ledger.inherit(question.clone());
            self.session.launched.insert(index, question);
        }
        Ok(())
    }

    /// What differs from the store. The caller stores it in one write, and then calls [`Detached::note_stored`].
    pub fn changes(&self) -> Option<Changes> {
        let blocks = self.session.changed.iter().map(|&number| {
            (number, Some(self.block(number)).filter(|block| *block != Block::default()))
        });
        let spec = self.is_spec_changed.then(|| self.job().clone());
        self.is_unstored().then(|| Changes {
            spec,
            summary: self.summary(),
            blocks: blocks.collect(),
            attempts: self.changed_attempts().collect(),
        })
    }

    pub(super) fn changed_attempts(&self) -> impl Iterator<Item = (u64, BlockAttempts)> {
        let of_block =
            |&number| (number, self.scheduler.batch.attempts.within(&indices_of(number)));
        let changed = self.session.changed.iter().map(of_block);
        changed.filter(|(number, runs)| !runs.is_empty() || self.attempt_blocks.contains(number))
    }

    /// The number of every block whose attempts the store may have.
    pub fn attempt_block_numbers(&self) -> impl Iterator<Item = u64> {
        self.attempt_blocks.union(&self.session.changed).copied()
    }

    /// The number of every block that the store may have of this job.
    pub fn block_numbers(&self) -> std::collections::BTreeSet<u64> {
        let batch = &self.scheduler.batch;
        let runs = batch
            .again
            .runs()
            .chain(batch.failed.runs())
            .flat_map(|run| run.start / BLOCK..=(run.end - 1) / BLOCK);
        let single =
            self.session.launched.keys().chain(batch.setbacks.keys()).map(|index| index / BLOCK);
        runs.chain(single).chain(self.session.changed.iter().copied()).collect()
    }

    fn summary(&self) -> Summary {
        let batch = &self.scheduler.batch;
        Summary {
            submitted_at: self.submitted_at.as_micros(),
            ended_at: self.ended_at.map(Time::as_micros),
            frameworks: self.frameworks.iter().map(ToString::to_string).collect(),
            subscribed: self.subscription.resume.is_some(),
            killed: batch.is_stopping(),
            fresh: batch.fresh,
            succeeded: batch.progress.succeeded,
            failed: batch.progress.failed,
            revoked: batch.progress.revoked,
            last_failure: batch.progress.last_failure.as_ref().map(Into::into),
            spoilt: batch.spoilt.as_ref().map(|(status, again)| (status.into(), *again)),
        }
    }

    fn block(&self, number: u64) -> Block {
        let (batch, range) = (&self.scheduler.batch, indices_of(number));
        let launched = self.session.launched.range(range.clone());
        Block {
            launched: launched
                .map(|(&index, launch)| {
                    (index, launch.launch.0, launch.term.0, launch.agent.to_string())
                })
                .collect(),
            again: batch.again.within(&range),
            failed: batch.failed.within(&range),
            setbacks: batch
                .setbacks
                .range(range)
                .map(|(&index, each)| (index, each.failures, each.losses))
                .collect(),
        }
    }
}

fn indices_of(block: u64) -> std::ops::Range<u64> {
    block * BLOCK..(block * BLOCK).saturating_add(BLOCK)
}
