//! Holds: room on one agent, kept for one task of one demand while its victims leave.

use offerd_model::Time;

use crate::books::{Grant, Stage};
use crate::{AgentKey, Allocator, DemandKey, GrantKey};

impl Allocator {
    pub(crate) fn add_hold(&mut self, key: DemandKey, agent: AgentKey, now: Time) {
        let demand = &self.demands[key];
        let amounts = self.shapes[demand.shape].amounts.clone();
        let hold = self.add_grant(Grant::new(Stage::Hold, agent, demand.member, key, amounts, now));
        self.demands[key].holds.insert((now, hold));
        self.agents[agent].holds.push(hold);
    }

    /// Turns each hold for which there is now room into an offer, the oldest first.
    pub(crate) fn fill_holds(&mut self, agent: AgentKey, now: Time) {
        while let Some(hold) = self.fillable_hold(agent) {
            let Grant { demand, amounts, .. } = self.grants[hold].clone();
            self.remove_hold(hold);
            let offer = self.draft_offer(demand, agent, amounts, now);
            self.grants[offer].from_hold = true;
            self.settle(demand);
        }
    }

    pub(crate) fn remove_hold(&mut self, key: GrantKey) {
        let hold = self.remove_grant(key);
        self.demands[hold.demand].holds.remove(&(hold.since, key));
        self.agents[hold.agent].holds.retain(|&other| other != key);
    }

    fn fillable_hold(&self, agent: AgentKey) -> Option<GrantKey> {
        let agent = Some(&self.agents[agent]).filter(|agent| !agent.holds.is_empty())?;
        let vacant = agent.vacant();
        agent.holds.iter().copied().find(|&hold| vacant.contains(&self.grants[hold].amounts))
    }
}
