//! Preferences, as a ladder of shapes.
//!
//! The first rung has every constraint as a must. Each next one leaves out the preferences with the
//! shortest wait, and the last has only the musts. A demand starts on the first rung when it begins
//! to wait, and goes down as the waits end. It does not go back up while it is still waiting, or a
//! long job would wait anew for every task.

use std::collections::BTreeSet;
use std::time::Duration;

use offerd_model::{Constraint, Time};

use crate::borrowing::Loan;
use crate::drf::Place;
use crate::labels::Tags;
use crate::terms::Terms;
use crate::timers::Timer;
use crate::{Allocator, DemandKey, LabelKey, ShapeKey};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Rung {
    pub(crate) shape: ShapeKey,
    /// How long after it began to wait the demand leaves this rung. `None` for the last.
    pub(crate) wait: Option<Duration>,
}

impl Allocator {
    /// Its shapes are acquired, and the labels that they name are added to `acquired`.
    pub(crate) fn build_ladder(
        &mut self,
        stated: &offerd_model::Demand,
        loan: Loan,
        tags: &Tags,
        acquired: &mut Vec<LabelKey>,
    ) -> Vec<Rung> {
        let constraints = &stated.placement.constraints;
        let waits: BTreeSet<_> = constraints.iter().filter_map(Constraint::wait).collect();
        let rung = |wait: Option<Duration>| {
            let held = constraints
                .iter()
                .filter(|each| each.wait().is_none_or(|own| wait.is_some_and(|wait| own >= wait)));
            let terms = Terms::new(
                held.map(Constraint::rule),
                &stated.placement,
                tags,
                &mut self.labels,
                acquired,
            );
            Rung { shape: self.acquire_shape(&stated.shape, Terms { loan, ..terms }), wait }
        };
        waits.into_iter().map(Some).chain([None]).map(rung).collect()
    }

    /// Puts a demand that is in no queue on the rung for this moment. A preference that no agent
    /// could ever meet is not waited for.
    pub(crate) fn choose_rung(&mut self, key: DemandKey) {
        let demand = &mut self.demands[key];
        let holds = |rung: &Rung| {
            rung.wait.is_none_or(|wait| {
                self.now < demand.waiting_since + wait
                    && !self.shapes[rung.shape].capable.is_empty()
            })
        };
        demand.rung = demand.ladder.iter().position(holds).expect("the last rung has no wait");
        demand.shape = demand.ladder[demand.rung].shape;
        demand.claim.scan = Default::default();
        self.timers.extend(demand.relaxes_at().map(|at| (at, Timer::Relax(key))));
    }

    pub(crate) fn relax(&mut self, key: DemandKey) {
        self.move_demand(key, Place::Idle);
        self.disentitle(key);
        self.choose_rung(key);
        self.line_up(key);
    }

    /// For a demand that no longer waits.
    pub(crate) fn stop_relaxing(&mut self, key: DemandKey) {
        if let Some(at) = self.demands[key].relaxes_at() {
            self.timers.remove(&(at, Timer::Relax(key)));
        }
    }
}

impl crate::demands::Demand {
    pub(crate) fn relaxes_at(&self) -> Option<Time> {
        self.ladder[self.rung].wait.map(|wait| self.waiting_since + wait)
    }

    /// Its shape with the musts alone.
    pub(crate) fn loosest(&self) -> ShapeKey {
        if self.rung + 1 == self.ladder.len() {
            self.shape
        } else {
            self.ladder[self.ladder.len() - 1].shape
        }
    }
}
