//! Holds: room on one agent, kept for one task of one demand while it is being made.

use offerd_model::Time;

use crate::amounts::GPUS;
use crate::books::{Books, Grant, Stage};
use crate::gpus::{self, Portion};
use crate::{AgentKey, Allocator, DemandKey, GrantKey, GuaranteeKey};

impl Allocator {
    pub(crate) fn add_hold(
        &mut self,
        key: DemandKey,
        agent: AgentKey,
        guarantee: Option<GuaranteeKey>,
        gpus: Vec<Portion>,
        now: Time,
    ) -> GrantKey {
        let demand = &self.demands[key];
        let amounts = self.shapes[demand.shape].amounts.clone();
        let mut grant =
            Grant::new(Stage::Hold, agent, demand.member, key, amounts, demand.tags.clone(), now);
        (grant.guarantee, grant.gpus) = (guarantee, gpus);
        let hold = self.add_grant(grant);
        self.demands[key].holds.insert((now, hold));
        self.agents[agent].holds.push(hold);
        hold
    }

    /// Turns each hold for which there is now room into an offer, the oldest first.
    pub(crate) fn fill_holds(&mut self, agent: AgentKey, now: Time) {
        let mut gangs = Vec::new();
        for hold in self.agents[agent].holds.clone() {
            // An offer for one hold can make its demand give up another.
            let Some(&Grant { demand, .. }) = self.grants.get(hold) else { continue };
            if gangs.contains(&demand) {
                continue;
            }
            gangs.extend(self.demands[demand].gang.map(|_| demand));
            if self.unit(hold).any(|hold| self.is_spoilt(hold)) {
                // Its own victims, started anew, can be what spoilt it.
                self.bar_loser(hold, now);
                self.end_hold(hold);
            } else {
                self.fill_hold(hold, now);
            }
        }
    }

    /// Whether tasks have come or gone, so that a must no longer holds where the room is kept.
    pub(crate) fn is_spoilt(&self, key: GrantKey) -> bool {
        let hold = &self.grants[key];
        let checks = &self.shapes[self.demands[hold.demand].loosest()].terms.checks;
        checks.iter().any(|check| {
            !self
                .domains
                .of(hold.agent, &check.rule.attribute)
                .is_some_and(|domain| check.still_passes(domain, &self.labels))
        })
    }

    /// Makes an offer of a hold that has just been removed. The caller must settle its demand.
    pub(crate) fn offer_hold(&mut self, hold: Grant, now: Time) {
        let offer =
            self.draft_offer(hold.demand, hold.agent, hold.amounts, hold.gpus, hold.guarantee, now);
        let offer = &mut self.grants[offer];
        (offer.from_hold, offer.min_run) = (true, offer.min_run.max(hold.min_run));
    }

    /// Removes a hold, and if it is a gang's, the others.
    pub(crate) fn end_hold(&mut self, key: GrantKey) {
        self.unit(key).collect::<Vec<_>>().into_iter().for_each(|hold| self.remove_hold(hold));
    }

    pub(crate) fn remove_holds_of(&mut self, key: DemandKey) {
        while let Some((_, hold)) = self.demands[key].holds.last() {
            self.remove_hold(hold);
        }
    }

    pub(crate) fn remove_hold(&mut self, key: GrantKey) {
        let hold = self.remove_grant(key);
        self.demands[hold.demand].holds.remove((hold.since, key));
        self.agents[hold.agent].holds.retain(|&other| other != key);
        if self.demands[hold.demand].gathering.hold == Some(key) {
            self.stop_gathering(hold.demand);
        }
    }

    fn fill_hold(&mut self, key: GrantKey, now: Time) {
        let &Grant { demand, min_run, .. } = &self.grants[key];
        let filled = match self.demands[demand].gang {
            Some(_) => self
                .filled_holds(demand)
                .into_iter()
                .map(|hold| self.grants[hold].clone())
                .collect(),
            None => Vec::from_iter(
                self.devices_to_fill(key).map(|gpus| self.grants[key].with_gpus(gpus)),
            ),
        };
        if (filled.len() as u64) < self.demands[demand].size() {
            return;
        }
        if let Some(role) = self.limit_short_for(demand, Books::occupied) {
            return self.wait_on_limit(role, demand);
        }
        self.end_hold(key);
        filled.into_iter().for_each(|hold| self.offer_hold(hold, now));
        if !min_run.is_zero() {
            self.take_turn(demand);
        }
        self.settle(demand);
    }

    /// If there is room for a hold now: the devices that were planned, or others that are free sooner.
    fn devices_to_fill(&self, key: GrantKey) -> Option<Vec<Portion>> {
        let hold = &self.grants[key];
        let (agent, gathers) = (&self.agents[hold.agent], !hold.min_run.is_zero());
        // Room that victims have left is for their claimants, so a gathering hold comes last.
        if !agent.vacant().contains(&if gathers {
            agent.books.at(Stage::Hold)
        } else {
            *hold.amounts
        }) {
            return None;
        }
        let devices = agent.gpus.devices();
        if !gathers && hold.gpus.iter().all(|on| on.amount <= devices[on.device].vacant()) {
            return Some(hold.gpus.clone());
        }
        let beside_others = devices.iter().enumerate().map(|(index, device)| {
            device
                .vacant()
                .saturating_sub(device.at(Stage::Hold) - gpus::amount_on(&hold.gpus, index))
        });
        gpus::choose(beside_others, hold.amounts[GPUS])
    }
}
