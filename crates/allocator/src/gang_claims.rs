//! Making room for a gang: for all of it, or for none.
//!
//! Each victim lowers its role's rank, and each task of the gang counts toward its caps, so the
//! plans for different agents depend on each other. They are tried out on the books, one task at a
//! time by the rule of `victims.rs`, and then undone.

use std::collections::BTreeMap;

use offerd_model::Time;
use rustc_hash::FxHashSet;

use crate::books::Stage;
use crate::search::{Budget, Found, STRETCH, Scan};
use crate::victims::Plan;
use crate::{AgentKey, Allocator, DemandKey, GuaranteeKey};

impl Allocator {
    pub(crate) fn search_for_gang(
        &mut self,
        key: DemandKey,
        by_rank: bool,
        scan: &mut Scan,
        budget: &mut Budget,
        now: Time,
    ) -> Found {
        let shape = &self.shapes[self.demands[key].shape];
        if scan.is_over(self.claims.version, shape.allowed.len()) {
            return Found::Nothing;
        }
        let claimant = self.claimant(key, by_rank);
        let (guarantees, by_rank) = (claimant.guarantees.clone(), claimant.by_rank);
        let most = STRETCH + self.demands[key].size() as usize;
        let onward: Vec<_> = shape.allowed.cycle(scan.next, &[]).take(most).collect();
        let members = self.likely_members(&claimant, budget);
        if members.is_empty() && guarantees.is_empty() && !self.may_evict(&claimant) {
            return scan.give_up();
        }
        let likely = self.likely_grants(&members).map(|grant| grant.agent).take(most);
        let roomy = shape.fits.iter().take(most).chain(shape.fits_soon.iter().take(most));
        let parties = self.parties(key, roomy.chain(likely).chain(onward.iter().copied()), most);

        let terms = guarantees.into_iter().map(Some).chain(by_rank.then_some(None));
        for guarantee in terms {
            let reserved = guarantee
                .and_then(|guarantee| self.guarantees[guarantee].agent)
                .map(|agent| vec![vec![agent]]);
            for agents in reserved.as_ref().unwrap_or(&parties) {
                if let Some(plans) = self.try_gang(key, guarantee, agents, budget, now) {
                    return Found::Room(plans);
                }
            }
        }
        scan.pass_over(&onward);
        scan.outcome(self.shapes[self.demands[key].shape].allowed.len())
    }

    /// The lists of agents on which the whole gang could be. There is one unless it must be
    /// together. Then each is of one domain, with the rest of that domain added.
    pub(crate) fn parties(
        &self,
        key: DemandKey,
        agents: impl Iterator<Item = AgentKey>,
        most: usize,
    ) -> Vec<Vec<AgentKey>> {
        let shape = &self.shapes[self.demands[key].shape];
        let (mut places, mut parties) = (BTreeMap::new(), Vec::<Vec<AgentKey>>::new());
        let mut seen = FxHashSet::default();
        for agent in agents.filter(|&agent| shape.allowed.contains(agent) && seen.insert(agent)) {
            let place = *places.entry(self.binding_domains(shape, agent)).or_insert(parties.len());
            parties.resize(parties.len().max(place + 1), Vec::new());
            parties[place].push(agent);
        }
        for (domains, place) in places {
            let smallest = domains
                .iter()
                .map(|&domain| self.domains.members(domain))
                .min_by_key(|members| members.len());
            let rest = smallest.into_iter().flatten().copied().take(most);
            parties[place].extend(rest.filter(|&agent| {
                shape.allowed.contains(agent)
                    && self.binding_domains(shape, agent) == domains
                    && seen.insert(agent)
            }));
        }
        parties
    }

    /// A plan for each task, all charged to `guarantee`, or with `None` all by rank.
    fn try_gang(
        &mut self,
        key: DemandKey,
        guarantee: Option<GuaranteeKey>,
        agents: &[AgentKey],
        budget: &mut Budget,
        now: Time,
    ) -> Option<Vec<Plan>> {
        let (size, version, nesting_stale) =
            (self.demands[key].size() as usize, self.claims.version, self.nesting.stale);
        let (mut plans, mut gone) = (Vec::new(), Vec::new());
        // Room that is free or on its way is used up before anything is taken.
        for (&agent, takes) in [false, true]
            .into_iter()
            .flat_map(|takes| agents.iter().map(move |agent| (agent, takes)))
        {
            while plans.len() < size {
                let mut claimant = self.claimant(key, guarantee.is_none());
                claimant.guarantees = guarantee.into_iter().collect();
                let plan = self.try_agent(&claimant, agent, budget, now);
                let Some(plan) = plan.filter(|plan| takes || plan.victims.is_empty()) else {
                    break;
                };
                for victim in
                    plan.victims.iter().flat_map(|&victim| self.unit(victim)).collect::<Vec<_>>()
                {
                    gone.push((victim, self.restage(victim, Stage::Leaving)));
                }
                self.add_hold(key, agent, guarantee, plan.gpus.clone(), now);
                plans.push(plan);
            }
        }
        self.remove_holds_of(key);
        gone.into_iter().rev().for_each(|(victim, stage)| _ = self.restage(victim, stage));
        // Nothing has changed, so no other claim needs another look.
        (self.claims.version, self.nesting.stale) = (version, nesting_stale);
        (plans.len() == size).then_some(plans)
    }
}
