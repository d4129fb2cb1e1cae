//! Finds the roles and demands that a question is about, and explains each.

use offerd_allocator::{Allocator, DemandKey, FairShares, FrameworkKey};
use offerd_model::credential::Reach;
use offerd_model::explanation::{
    DemandExplanation, DemandExplanationParts, Explanation, ExplanationParts,
};
use offerd_model::{FrameworkId, Invalid, RoleName, Time, limits};

use super::text::ExplanationText;
use crate::demands::Demands;
use crate::error::Error;
use crate::needs;
use crate::ownership::Ownership;
use crate::policy::Policy;

/// What an operator asks about.
pub(crate) enum Subject {
    /// A role, with its descendants.
    Role(RoleName),
    Framework(FrameworkId, FrameworkKey),
}

/// `text` is a role, else a framework's id, else the name of exactly one framework that `reach` can see.
pub(crate) fn find_subject(
    text: &str,
    reach: &Reach,
    ownership: Ownership<'_>,
) -> Result<Subject, Error> {
    if let Some(role) = text.parse().ok().filter(|role| ownership.allocator.role(role).is_some()) {
        return Ok(Subject::Role(role));
    }
    let subject = text.trim();
    let named_id = subject.parse().ok();
    let mut found = ownership.frameworks.list(None).filter(|&(&id, framework)| {
        !framework.is_removed()
            && (Some(id) == named_id || framework.name() == subject)
            && ownership.is_seen_by(id, reach)
    });
    match (found.next(), found.next()) {
        (Some((&id, framework)), None) => Ok(Subject::Framework(id, framework.key())),
        (Some(_), Some(_)) => Err(Error::Conflict(
            Invalid::text(
                subject,
                "names several frameworks: use an id from `offerd framework list`",
            )
            .to_string(),
        )),
        (None, _) => Err(Error::NotFound(
            Invalid::text(
                subject,
                "is no role or framework: `offerd role list` and `offerd framework list` show \
                     those there are",
            )
            .to_string(),
        )),
    }
}

pub(crate) struct Explainer<'a> {
    pub(crate) allocator: &'a Allocator,
    pub(crate) demands: &'a Demands,
    pub(crate) policy: &'a Policy,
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
                let waiting = demands.filter(|&demand| self.allocator.unmet(demand) != Some(0));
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
            self.allocator.explain_role(name, fair_shares.get(name).copied().unwrap_or(0.0))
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
        let unmet_needs = needs::count_incapable(demand.needs, &mut diagnosis.agents);
        let text = ExplanationText {
            diagnosis: &diagnosis,
            unmet_needs,
            demand,
            policy: self.policy,
            now: self.now,
        };
        let explanation = DemandExplanationParts {
            framework: self.demands[key].framework(),
            demand: self.demands[key].id().clone(),
            role: demand.role.clone(),
            shape: demand.shape.clone(),
            placement: demand.placement.clone(),
            waiting: self.allocator.unmet(key),
            summary: text.summary(),
            advice: text.advice(),
            wait: diagnosis.wait,
            until: diagnosis.until,
            agents: diagnosis.agents,
        };
        explanation.into()
    }
}
