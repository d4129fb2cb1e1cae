//! One round of allocation: offer free room, to guarantees and then in DRF order, until no waiting demand fits anywhere.
//!
//! A round has two passes. In the first, a framework gets nothing from an agent that it declined,
//! so the others have their pick whatever their rank. In the second it gets what they left, and
//! that agent starts going round afresh. A pause after declining would not be enough on its own:
//! a few slow decliners of low rank could hand an agent round among themselves for ever.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use offerd_model::Time;

use rustc_hash::FxHashMap;

use crate::amounts::{Amounts, GPUS};
use crate::books::{Grant, Stage};
use crate::drf::{Head, Place};
use crate::gpus::{self, Portion};
use crate::rank::Rank;
use crate::sizing::Contention;
use crate::{AgentKey, Allocator, Decision, DemandKey, GrantKey, GuaranteeKey, ShapeKey};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pass {
    OthersFirst,
    Leftovers,
}

/// The offers that have been booked and not yet announced: one for each demand, agent and class.
#[derive(Debug, Clone, Default)]
pub(crate) struct Drafts {
    by_place: FxHashMap<(DemandKey, AgentKey, Option<GuaranteeKey>), GrantKey>,
    in_order: Vec<GrantKey>,
}

impl Drafts {
    /// Forgets an offer that is being taken back, and says whether it was still a draft.
    pub(crate) fn discard(&mut self, key: GrantKey, offer: &Grant) -> bool {
        let place = (offer.demand, offer.agent, offer.guarantee);
        self.by_place.get(&place) == Some(&key) && self.by_place.remove(&place).is_some()
    }
}

impl Allocator {
    pub(crate) fn offer_free_room(&mut self, now: Time) {
        self.run_round(now);
        self.update_ranking();
    }

    fn run_round(&mut self, now: Time) {
        self.catch_up_for_offers(now);
        self.next_round = self
            .shapes
            .any_awake()
            .then(|| self.next_round.unwrap_or(self.baseline.next_round(now)));
        if self.baseline.offers_whole_agents() && self.next_round.is_some_and(|at| at > now) {
            return;
        }
        self.next_round = None;
        while self.shapes.any_awake() {
            let entitled = std::mem::take(&mut self.shapes.awake_entitled);
            entitled.iter().for_each(|&shape| self.serve_entitled(shape, Pass::OthersFirst, now));
            for demand in self.run_pass(Pass::OthersFirst, now) {
                if self.demands[demand].place == Place::Deferred {
                    self.move_demand(demand, Place::Queued);
                }
            }
            entitled.iter().for_each(|&shape| self.serve_entitled(shape, Pass::Leftovers, now));
            self.run_pass(Pass::Leftovers, now);
        }
    }

    /// Brings the guarantees, the holds, the shapes' agents and the DRF order up to date with the books.
    pub(crate) fn catch_up(&mut self, now: Time) {
        self.catch_up_for_offers(now);
        self.update_ranking();
    }

    /// All but the ranking, which no offer goes by.
    pub(crate) fn catch_up_for_offers(&mut self, now: Time) {
        loop {
            self.tend_guarantees();
            self.wake_loosened_limits();
            if self.share_out_a_count() {
                continue;
            }
            let Some(agent) = self.agents.pop_touched() else { break };
            self.fill_holds(agent, now);
            self.refit(agent);
        }
        self.refit_stale();
        self.reorder();
    }

    /// Returns the demands that it deferred to the next pass.
    fn run_pass(&mut self, pass: Pass, now: Time) -> Vec<DemandKey> {
        let mut deferred = Vec::new();
        let mut heads = BinaryHeap::new();
        let mut contention = Contention::default();
        loop {
            for shape in self.shapes.take_awake() {
                if let Some(head) = self.servable_head(shape) {
                    contention.demands +=
                        if self.shapes[shape].borrows() { 0 } else { self.shapes[shape].queued };
                    heads.push(Reverse((head, shape)));
                }
            }
            let Some(Reverse((filed, shape))) = heads.pop() else { return deferred };
            // Serving a role moves it back in the order of each of its shapes. The heap learns of
            // that here, and only for the shapes that reach its top.
            let Some(head) = self.servable_head(shape) else { continue };
            let demand = head.entry.demand;
            if let Some(role) = self.limit_in_the_way(demand) {
                self.move_demand(demand, Place::Limited);
                self.wait_on_limit(role, demand);
            } else if head == filed {
                let rival = heads.peek().map(|Reverse((other, _))| other.position.rank);
                match (self.serve_in_turn(demand, rival, &mut contention, pass, now), pass) {
                    (true, _) => {}
                    (false, Pass::OthersFirst) => {
                        self.move_demand(demand, Place::Deferred);
                        deferred.push(demand);
                    }
                    (false, Pass::Leftovers) => self.move_demand(demand, Place::Parked),
                }
            }
            heads.extend(self.servable_head(shape).map(|head| Reverse((head, shape))));
        }
    }

    /// Says whether the demand took an offer. The rest is for [`Allocator::size_offer`].
    fn serve_in_turn(
        &mut self,
        key: DemandKey,
        rival: Option<Rank>,
        contention: &mut Contention,
        pass: Pass,
        now: Time,
    ) -> bool {
        if self.demands[key].gang.is_some() {
            return self.serve_gang(key, None, pass, now);
        }
        let agent = self.choose_agent(key, pass);
        let Some(agent) =
            agent.filter(|&agent| pass == Pass::Leftovers || !self.passes_up(key, agent, now))
        else {
            return false;
        };
        self.serve(key, agent, self.size_offer(key, agent, rival, contention), None, pass, now);
        true
    }

    fn servable_head(&self, shape: ShapeKey) -> Option<Head> {
        if self.shapes[shape].fits.is_empty() { None } else { self.head(shape) }
    }

    pub(crate) fn serve(
        &mut self,
        demand: DemandKey,
        agent: AgentKey,
        amounts: Arc<Amounts>,
        guarantee: Option<GuaranteeKey>,
        pass: Pass,
        now: Time,
    ) {
        if pass == Pass::Leftovers {
            self.forget_who_passed(agent);
        }
        self.note_placement(demand, agent);
        self.demands[demand].passing_since = None;
        self.draft_in_free_room(demand, agent, amounts, guarantee, now);
        self.take_turn(demand);
        self.settle(demand);
        self.catch_up_for_offers(now);
    }

    pub(crate) fn free_devices(&self, agent: AgentKey, amounts: &Amounts) -> Vec<Portion> {
        gpus::choose(self.agents[agent].gpus.free(), amounts[GPUS])
            .expect("the agent was chosen for its room")
    }

    pub(crate) fn draft_in_free_room(
        &mut self,
        key: DemandKey,
        agent: AgentKey,
        amounts: Arc<Amounts>,
        guarantee: Option<GuaranteeKey>,
        now: Time,
    ) {
        let gpus = self.free_devices(agent, &amounts);
        self.draft_offer(key, agent, amounts, gpus, guarantee, now);
    }

    /// Books an offer, or adds to the one that this demand already has here in this round.
    pub(crate) fn draft_offer(
        &mut self,
        key: DemandKey,
        agent: AgentKey,
        amounts: Arc<Amounts>,
        gpus: Vec<Portion>,
        guarantee: Option<GuaranteeKey>,
        now: Time,
    ) -> GrantKey {
        let demand = &mut self.demands[key];
        demand.offered += 1;
        self.mix.sight(&mut self.shapes[demand.loosest()]);
        if let Some(&offer) = self.drafts.by_place.get(&(key, agent, guarantee)) {
            self.grow_offer(offer, &amounts, gpus);
            return offer;
        }
        let mut grant =
            Grant::new(Stage::Offer, agent, demand.member, key, amounts, demand.tags.clone(), now);
        (grant.guarantee, grant.gpus) = (guarantee, gpus);
        let offer = self.add_grant(grant);
        self.offers.insert((now, offer));
        self.demands[key].offers.insert((now, offer));
        self.drafts.by_place.insert((key, agent, guarantee), offer);
        self.drafts.in_order.push(offer);
        offer
    }

    pub(crate) fn announce_offers(&mut self) {
        for offer in self.drafts.in_order.drain(..) {
            let Some(grant @ &Grant { demand, agent, ref amounts, guarantee, .. }) =
                self.grants.get(offer)
            else {
                continue;
            };
            // Removed one by one: clearing the map would cost as much as the largest round ever.
            self.drafts.by_place.remove(&(demand, agent, guarantee));
            let shape = &self.shapes[self.demands[demand].shape];
            let resources = if Arc::ptr_eq(amounts, &shape.amounts) {
                shape.resources.clone()
            } else {
                self.kinds.resources(amounts)
            };
            self.decisions.push(Decision::Offer {
                offer,
                demand: self.demands[demand].lead,
                agent,
                resources,
                class: grant.class(),
            });
        }
    }
}
