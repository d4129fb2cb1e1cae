//! Between a detached job and what the store holds of it.

use offerd_client::{Invalid, LaunchId, Term, Time};
use offerd_model::framework::Reconcile;

use super::Detached;
use crate::Job;
use crate::batch::Setbacks;
use crate::saved::{BLOCK, Block, Changes, Saved, Summary};
use crate::scheduler::kill_all;

impl Detached {
    /// Goes on from where an earlier master left it. The master is asked after each stored launch.
    pub fn load(
        job: Job,
        Saved { summary, blocks }: Saved,
        first_launch: u64,
        now: Time,
    ) -> Result<Self, Invalid> {
        let mut this = Self::new(job, first_launch, now)?;
        (this.submitted_at, this.ended_at) =
            (Time::from_micros(summary.submitted_at), summary.ended_at.map(Time::from_micros));
        this.frameworks =
            summary.frameworks.iter().map(|id| id.parse()).collect::<Result<_, _>>()?;
        this.subscription.resume = this.frameworks.last().copied().filter(|_| summary.subscribed);
        this.teardown_at = this.ended_at.map(|_| now);
        this.is_changed = false;

        let (job, batch) = (&this.scheduler.job, &mut this.scheduler.batch);
        (batch.fresh, batch.spoilt) =
            (summary.fresh.min(job.count), summary.spoilt.map(|(end, again)| (end.into(), again)));
        (batch.progress.succeeded, batch.progress.failed) = (summary.succeeded, summary.failed);
        (batch.progress.revoked, batch.progress.last_failure) =
            (summary.revoked, summary.last_failure.map(Into::into));
        for block in blocks.into_values() {
            block.again.into_iter().for_each(|run| batch.again.add(run));
            block.failed.into_iter().for_each(|run| batch.failed.add(run));
            batch.setbacks.extend(
                block
                    .setbacks
                    .into_iter()
                    .map(|(index, failures, losses)| (index, Setbacks { failures, losses })),
            );
            for (index, launch, term, agent) in block.launched {
                let (demand, name) = (job.demand().id, job.task.name.clone());
                let question = Reconcile {
                    launch: LaunchId(launch),
                    term: Term(term),
                    agent: agent.parse()?,
                    task: None,
                    demand,
                    name,
                    index,
                };
                this.session.ledger.inherit(question.clone());
                this.session.launched.insert(index, question);
            }
        }
        batch.progress.running = this.session.launched.len() as u64;
        if summary.killed {
            this.scheduler.stop(&mut this.session, None, now);
        } else if this.scheduler.batch.spoilt.is_some() {
            kill_all(&mut this.session, None);
        }
        Ok(this)
    }

    /// What is to be stored, all or none, before [`Detached::note_stored`].
    pub fn changes(&self) -> Option<Changes> {
        let blocks = self.session.changed.iter().map(|&number| {
            (number, Some(self.block(number)).filter(|block| *block != Block::default()))
        });
        self.is_unstored().then(|| Changes { summary: self.summary(), blocks: blocks.collect() })
    }

    /// Every block that the store may have.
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
        let (batch, range) =
            (&self.scheduler.batch, number * BLOCK..(number * BLOCK).saturating_add(BLOCK));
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
