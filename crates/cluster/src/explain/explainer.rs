//! Explains the roles and the waiting demands of a subject.

use offerd_allocator::{Allocator, DemandKey, Diagnosis, FairShares, fails_in_rehearsal};
use offerd_model::credential::Reach;
use offerd_model::explanation::{
    Basis, DemandExplanation, DemandExplanationParts, ExpectedStart, ExpectedStartParts,
    Explanation, ExplanationParts,
};
use offerd_model::{RoleName, Time, limits};

use super::UnstoredJobs;
use super::advice::Advice;
use super::subject::Subject;
use super::text::ExplanationText;
use crate::agents::Agents;
use crate::demands::Demands;
use crate::frameworks::Frameworks;
use crate::needs;
use crate::past::Past;
use crate::policy::{Planner, Policy};
use crate::prerequisites::Prerequisites;

pub(crate) struct Explainer<'a> {
    pub(crate) allocator: &'a Allocator,
    pub(crate) agents: &'a Agents,
    pub(crate) planner: Planner<'a>,
    pub(crate) demands: &'a Demands,
    pub(crate) frameworks: &'a Frameworks,
    pub(crate) past: &'a Past,
    pub(crate) policy: &'a Policy,
    pub(crate) unstored: &'a UnstoredJobs,
    pub(crate) prerequisites: Prerequisites<'a>,
    pub(crate) now: Time,
}

impl Explainer<'_> {
    /// Explains a subject's roles, and those of its waiting demands that are within `reach`.
    pub(crate) fn explain(
        &self,
        subject: Subject,
        reach: &Reach,
        fair: &FairShares,
    ) -> Explanation {
        let (mut roles, mut waiting): (Vec<RoleName>, Vec<DemandKey>) = match subject {
            Subject::Role(role) => (
                self.allocator.subtree_names(&role).cloned().collect(),
                self.allocator.waiting_in(&role),
            ),
            Subject::Framework(id, key) => {
                let demands = self.demands.of_framework(id).map(|demand| demand.key());
                // An unstored job waits even if all that it wants is on offer.
                let waiting = demands.filter(|&demand| {
                    self.allocator.unmet(demand) != Some(0) || self.unstored.contains(id)
                });
                (
                    self.allocator.framework_roles(key).into_iter().cloned().collect(),
                    waiting.collect(),
                )
            }
        };
        waiting.retain(|&key| reach.covers(&self.demands[key].spec().role));
        let fair_shares = &fair.own;
        roles.sort();
        if roles.iter().any(|role| fair_shares.contains_key(role)) {
            roles.retain(|role| fair_shares.contains_key(role));
        }
        let role = |name: &RoleName| {
            let mut role =
                self.allocator.explain_role(name, fair_shares.get(name).copied().unwrap_or(0.0))?;
            role.past_use = self.past.use_of(name, self.now);
            Some(role)
        };
        let explanation = ExplanationParts {
            roles: roles.iter().take(limits::EXPLAINED).filter_map(role).collect(),
            demands: waiting
                .iter()
                .take(limits::EXPLAINED)
                .map(|&demand| self.explain_demand(demand))
                .collect(),
            waiting_demands: waiting.len() as u64,
        };
        explanation.into()
    }

    pub(crate) fn explain_demand(&self, key: DemandKey) -> DemandExplanation {
        let (demand, mut diagnosis) =
            (self.demands[key].spec(), self.allocator.diagnose(key, self.now));
        diagnosis
            .remedies
            .retain(|remedy| !fails_in_rehearsal(self.allocator, key, remedy, self.now));
        let unmet_needs = needs::count_incapable(demand.needs, &mut diagnosis.agents);
        diagnosis.expected_start =
            diagnosis.expected_start.or_else(|| self.end_of_drain(&diagnosis));
        let framework = self.demands[key].framework();
        let text = ExplanationText {
            diagnosis: &diagnosis,
            unmet_needs,
            demand,
            is_job: self.frameworks[framework].is_job(),
            policy: self.policy,
            now: self.now,
        };
        let explanation = DemandExplanationParts {
            framework,
            framework_name: self.frameworks[framework].name().into(),
            is_job: text.is_job,
            demand: self.demands[key].id().clone(),
            role: demand.role.clone(),
            shape: demand.shape.clone(),
            placement: demand.placement.clone(),
            waiting: self.allocator.unmet(key),
            summary: text.summary(),
            advice: Advice { text: &text, agents: self.agents, planner: &self.planner }.lines(),
            wait: diagnosis.wait,
            until: diagnosis.until,
            agents: diagnosis.agents,
            expected_start: diagnosis.expected_start,
        };
        let mut explanation = explanation.into();
        if let Some(stated) = self.demands[key].with_prerequisites() {
            self.prerequisites.correct(stated, &mut explanation);
        }
        self.unstored.correct(&mut explanation);
        explanation
    }

    /// If drains are all that keeps a demand off the agents that could run it: the first end of one.
    fn end_of_drain(&self, diagnosis: &Diagnosis) -> Option<ExpectedStart> {
        let agents = diagnosis.drained.iter().map(|&agent| &self.agents[agent].spec().name);
        let at = agents.filter_map(|name| self.policy.drains.get(name)?.until).min()?;
        Some(ExpectedStartParts { at, basis: Basis::Drain, jobs_ahead: 0 }.into())
    }
}
