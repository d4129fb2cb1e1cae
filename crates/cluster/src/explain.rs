//! Answers "why am I waiting?", for operators and for frameworks. `wording.rs` has the sentences.

use offerd_allocator::{DemandKey, FairShareInputs, FairShares};
use offerd_model::credential::Reach;
use offerd_model::explanation::{
    DemandExplanation, DemandExplanationParts, Explanation, ExplanationParts, Wait,
};
use offerd_model::framework::Event;
use offerd_model::{DemandId, FrameworkId, Invalid, RoleName, Time, limits};

use crate::frameworks::Presence;
use crate::wording::Wording;
use crate::{Cluster, Error, needs};

impl Cluster {
    /// `subject` is a role, else a framework's id, else the name of just one framework.
    pub fn explain(&mut self, subject: &str, now: Time) -> Result<Explanation, Error> {
        self.advance(now);
        self.explain_to(&Reach::default(), subject, &self.fair_share_inputs().settle(), now)
    }

    /// As [`Cluster::explain`], with only the demands that are within `reach`.
    pub fn explain_to(
        &mut self,
        reach: &Reach,
        subject: &str,
        fair: &FairShares,
        now: Time,
    ) -> Result<Explanation, Error> {
        if let Some(why) = &self.suspended {
            return Err(Error::Unavailable(why.clone()));
        }
        self.advance(now);
        let (mut roles, mut waiting): (Vec<RoleName>, Vec<_>) = match subject
            .parse()
            .ok()
            .filter(|role| self.allocator.role(role).is_some())
        {
            Some(role) => (
                self.allocator.family_names(&role).cloned().collect(),
                self.allocator.waiting_in(&role),
            ),
            None => {
                let framework = &self.frameworks[&self.find_framework(subject.trim(), reach)?];
                let demands = framework.demands.values().map(|demand| demand.key);
                let waiting =
                    demands.filter(|&demand| self.allocator.unmet(demand) != Some(0)).collect();
                (
                    self.allocator.framework_roles(framework.key).into_iter().cloned().collect(),
                    waiting,
                )
            }
        };
        waiting.retain(|key| {
            let (framework, id) = &self.demand_owners[key];
            reach.covers(&self.frameworks[framework].demands[id].role)
        });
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
                .map(|&demand| self.explain_demand(demand, now))
                .collect(),
            waiting_demands: waiting.len() as u64,
        };
        Ok(explanation.into())
    }

    /// What fair shares are worked out from.
    pub fn fair_share_inputs(&self) -> FairShareInputs {
        self.allocator.fair_share_inputs()
    }

    /// The dominant share of the tasks of each role's own frameworks.
    pub fn allocated_shares(&self) -> std::collections::BTreeMap<RoleName, f64> {
        self.allocator.allocated_shares()
    }

    /// The answer comes after the next round, and questions asked until then get one between them.
    pub(crate) fn ask_why(&mut self, id: FrameworkId, demand: &DemandId) {
        self.unexplained.extend(self.frameworks[&id].demands.get(demand).map(|demand| demand.key));
    }

    /// Answers what frameworks have asked, and tells them unasked of demands that have no prospect.
    pub(crate) fn tell_why(&mut self, now: Time) {
        if std::mem::take(&mut self.prospects_changed) {
            self.unchecked.extend(self.demand_owners.keys());
        }
        for key in std::mem::take(&mut self.unchecked) {
            let Some((framework, id)) = self.demand_owners.get(&key).cloned() else { continue };
            let ruled_out =
                self.allocator.unmet(key) != Some(0) && self.allocator.is_ruled_out(key);
            let Some(demand) = self.framework_mut(framework).demands.get_mut(&id) else { continue };
            if !std::mem::replace(&mut demand.told_ruled_out, ruled_out) && ruled_out {
                self.unexplained.insert(key);
            }
        }
        for key in std::mem::take(&mut self.unexplained) {
            if let Some(&(framework, _)) = self.demand_owners.get(&key) {
                let why = self.explain_demand(key, now);
                self.record_wait(
                    key,
                    (why.wait != Wait::Nothing).then(|| (why.wait, why.summary.clone())),
                    now,
                );
                self.tell(framework, Event::Waiting(why.into()));
            }
        }
    }

    fn explain_demand(&self, key: DemandKey, now: Time) -> DemandExplanation {
        let (framework, id) = &self.demand_owners[&key];
        let (demand, mut diagnosis) =
            (&self.frameworks[framework].demands[id], self.allocator.diagnose(key, now));
        let unmet_needs = needs::count_incapable(demand.needs, &mut diagnosis.agents);
        let wording =
            Wording { diagnosis: &diagnosis, unmet_needs, demand, policy: &self.policy, now };
        let explanation = DemandExplanationParts {
            framework: *framework,
            demand: id.clone(),
            role: demand.role.clone(),
            shape: demand.shape.clone(),
            placement: demand.placement.clone(),
            waiting: self.allocator.unmet(key),
            summary: wording.summary(),
            advice: wording.advice(),
            wait: diagnosis.wait,
            until: diagnosis.until,
            agents: diagnosis.agents,
        };
        explanation.into()
    }

    fn find_framework(&self, subject: &str, reach: &Reach) -> Result<FrameworkId, Error> {
        let id = subject.parse().ok();
        let listed =
            self.frameworks.iter().filter(|(_, framework)| framework.presence != Presence::Removed);
        let mut found = listed
            .filter(|&(&other, framework)| Some(other) == id || framework.name == subject)
            .map(|(&id, _)| id)
            .filter(|&id| self.is_seen_by(id, reach));
        match (found.next(), found.next()) {
            (Some(id), None) => Ok(id),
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
}
