//! Plays a copy of the allocator forward, with frameworks that take all that they are offered and
//! want revoked tasks again, and with no task ending by itself.

use std::time::Duration;

use offerd_model::{TaskId, Term, Time};
use rustc_hash::FxHashSet;

use crate::{Allocator, Decision, GrantKey, NewTask};

/// Long enough for any `min-run` in common use to pass.
const HORIZON: Duration = Duration::from_secs(24 * 3600);
/// Rounds and launches together. It bounds the time and memory that a rehearsal takes.
const WORK: usize = 2_000_000;

impl Allocator {
    /// Runs until the cluster is at rest. Returns the tasks, running at `start`, that were revoked,
    /// each with the time until then.
    pub fn rehearse(&mut self, start: Time) -> Vec<(GrantKey, Duration)> {
        let (mut now, mut work, mut revoked, mut launched) =
            (start, 0, Vec::new(), FxHashSet::default());
        let leaving =
            self.grants.iter().filter(|(_, grant)| grant.stage == crate::books::Stage::Leaving);
        leaving
            .map(|(task, _)| task)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|task| self.end_task(task));
        while work < WORK {
            self.allocate(now);
            let mut acted = false;
            for decision in self.take_decisions() {
                if let Decision::Revoke { task, .. } = decision {
                    revoked.extend((!launched.remove(&task)).then_some((task, now - start)));
                    self.end_and_want_again(task, now);
                    acted = true;
                }
            }
            while let Some(&(_, offer)) = self.offers.first().filter(|_| work < WORK) {
                let tasks = if self.demands[self.grants[offer].demand].gang.is_some() {
                    self.launch_whole(offer, work, now)
                } else {
                    self.launch_all(offer, WORK - work, now)
                };
                (work, acted) = (work + tasks.len(), true);
                launched.extend(tasks);
            }
            work += 1;
            match self.next_deadline().filter(|&next| next <= start + HORIZON) {
                _ if acted => {}
                Some(next) => now = now.max(next),
                None => break,
            }
        }
        revoked
    }

    fn end_and_want_again(&mut self, task: GrantKey, now: Time) {
        let demand = self.grants[task].demand;
        self.end_task(task);
        if let Some(wanted) = self.demands.get(demand).and_then(|demand| demand.wanted) {
            self.restate_demand(demand, Some(wanted.saturating_add(1)), now);
        }
    }

    /// No master has term 0, so `serial` alone tells this gang from all others.
    fn launch_whole(&mut self, offer: GrantKey, serial: usize, now: Time) -> Vec<GrantKey> {
        let (offers, size): (Vec<_>, _) =
            (self.unit(offer).collect(), self.demands[self.grants[offer].demand].size());
        self.launch_gang(&offers, &vec![0; size as usize], TaskId::new(Term(0), serial as u64), now)
    }

    fn launch_all(&mut self, offer: GrantKey, most: usize, now: Time) -> Vec<GrantKey> {
        let demand = self.grants[offer].demand;
        let shape = self.shapes[self.demands[demand].shape].resources.clone();
        let slots = self.kinds.resources(&self.grants[offer].amounts).count_of(&shape);
        let tasks =
            vec![NewTask { demand, resources: &shape, priority: 0 }; most.min(slots as usize)];
        self.answer(&[offer], &tasks, Duration::ZERO, now).unwrap_or_else(|_| {
            self.rescind(offer, now);
            Vec::new()
        })
    }
}
