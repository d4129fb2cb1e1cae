//! Holds: room on one agent, kept for one task of one demand while it is being made.

use offerd_model::Time;

use crate::books::{Books, Grant, Stage};
use crate::{AgentKey, Allocator, DemandKey, GrantKey, GuaranteeKey};

impl Allocator {
    pub(crate) fn add_hold(
        &mut self,
        key: DemandKey,
        agent: AgentKey,
        guarantee: Option<GuaranteeKey>,
        now: Time,
    ) -> GrantKey {
        let demand = &self.demands[key];
        let mut grant = Grant::new(
            Stage::Hold,
            agent,
            demand.member,
            key,
            self.shapes[demand.shape].amounts.clone(),
            now,
        );
        grant.guarantee = guarantee;
        let hold = self.add_grant(grant);
        self.demands[key].holds.insert((now, hold));
        self.agents[agent].holds.push(hold);
        hold
    }

    /// Turns each hold for which there is now room into an offer, the oldest first.
    pub(crate) fn fill_holds(&mut self, agent: AgentKey, now: Time) {
        while let Some(hold) = self.fillable_hold(agent) {
            let Grant { demand, amounts, guarantee, min_run, .. } = self.grants[hold].clone();
            self.remove_hold(hold);
            let offer = self.draft_offer(demand, agent, amounts, guarantee, now);
            self.grants[offer].from_hold = true;
            if !min_run.is_zero() {
                self.grants[offer].min_run = min_run;
                self.take_turn(demand);
            }
            self.settle(demand);
        }
    }

    pub(crate) fn remove_hold(&mut self, key: GrantKey) {
        let hold = self.remove_grant(key);
        self.demands[hold.demand].holds.remove(&(hold.since, key));
        self.agents[hold.agent].holds.retain(|&other| other != key);
        if self.demands[hold.demand].gathering.hold == Some(key) {
            self.stop_gathering(hold.demand);
        }
    }

    fn fillable_hold(&mut self, key: AgentKey) -> Option<GrantKey> {
        let agent = Some(&self.agents[key]).filter(|agent| !agent.holds.is_empty())?;
        let vacant = agent.vacant();
        // Room that victims have left is for their claimants, so a gathering hold comes last.
        let beside_others = |hold: GrantKey| {
            vacant.contains(&agent.books[Stage::Hold]) || self.grants[hold].min_run.is_zero()
        };
        let roomy = agent
            .holds
            .iter()
            .copied()
            .filter(|&hold| vacant.contains(&self.grants[hold].amounts) && beside_others(hold));
        for hold in roomy.collect::<Vec<_>>() {
            let demand = self.grants[hold].demand;
            match self.limit_short_for(demand, Books::occupied) {
                Some(role) => self.wait_on_limit(role, demand),
                None => return Some(hold),
            }
        }
        None
    }
}
