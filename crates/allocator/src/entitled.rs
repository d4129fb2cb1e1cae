//! Serving the demands that are within a guarantee, ahead of the DRF order.
//!
//! Each shape lists its *entitled* demands, so those that fit nowhere cost nothing. A demand is put
//! on the list when it starts to wait or a guarantee gains room, and taken off when it is reached
//! and proves to have none. The entitled take turns, as a rule a task at a time.

use std::ops::Bound;

use offerd_model::Time;

use crate::drf::Place;
use crate::round::Pass;
use crate::{AgentKey, Allocator, DemandKey, GuaranteeKey, ShapeKey};

impl Allocator {
    pub(crate) fn entitle(&mut self, key: DemandKey) {
        if self.demands[key].place == Place::Idle || self.usable_guarantees(key).next().is_none() {
            return;
        }
        if let Some(hold) = self.demands[key].gathering.hold {
            self.end_hold(hold);
        }
        let demand = &mut self.demands[key];
        let turn = *demand.entitled.get_or_insert(demand.turn);
        self.shapes[demand.shape].entitled.insert((turn, key));
        self.shapes.wake(demand.shape);
    }

    pub(crate) fn disentitle(&mut self, key: DemandKey) {
        let demand = &mut self.demands[key];
        if let Some(turn) = demand.entitled.take() {
            self.shapes[demand.shape].entitled.remove(&(turn, key));
        }
    }

    pub(crate) fn serve_entitled(&mut self, shape: ShapeKey, pass: Pass, now: Time) {
        let mut after = Bound::Unbounded;
        while !self.shapes[shape].fits.is_empty()
            && let Some(&(turn, key)) =
                self.shapes[shape].entitled.range((after, Bound::Unbounded)).next()
        {
            after = Bound::Excluded((turn, key));
            if self.usable_guarantees(key).next().is_none() {
                self.disentitle(key);
            } else if let Some(role) = self.limit_in_the_way(key) {
                self.wait_on_limit(role, key);
            } else if self.demands[key].gang.is_some() {
                let guarantees: Vec<_> = self.usable_guarantees(key).collect();
                _ = guarantees
                    .into_iter()
                    .any(|guarantee| self.serve_gang(key, Some(guarantee), pass, now));
            } else if let Some((agent, guarantee)) = self.choose_guaranteed(key, pass) {
                self.disentitle(key);
                self.serve(
                    key,
                    agent,
                    self.size_guaranteed_offer(key, agent, guarantee),
                    Some(guarantee),
                    pass,
                    now,
                );
                self.entitle(key);
                self.catch_up_for_offers(now);
            }
        }
    }

    fn choose_guaranteed(
        &mut self,
        key: DemandKey,
        pass: Pass,
    ) -> Option<(AgentKey, GuaranteeKey)> {
        for guarantee in self.usable_guarantees(key).collect::<Vec<_>>() {
            let agent = match self.guarantees[guarantee].agent {
                Some(agent) => Some(agent).filter(|&agent| self.would_take(key, agent, pass)),
                None => self.choose_agent(key, pass),
            };
            if let Some(agent) = agent {
                return Some((agent, guarantee));
            }
        }
        None
    }
}
