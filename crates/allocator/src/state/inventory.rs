//! Changes to what there is to share, and to the policy for sharing it: agents, settings and roles.

use std::collections::BTreeMap;
use std::sync::Arc;

use offerd_model::{AgentName, AttributeName, RoleName, RolePolicy, Settings};
use offerd_resources::{Kind, Resources};

use super::{Absence, CapacityError, Change, Coverage, State};
use crate::primitives::{AgentKey, Amounts, GuaranteeKey, LENT};

/// No total passes this, so the sum of a few totals and a shape cannot overflow.
const MAX_TOTAL: u64 = 1 << 62;

impl State {
    pub(crate) fn configure(&mut self, settings: Settings) {
        self.settings = settings;
        self.rescale();
        self.record(Change::PolicyChanged);
    }

    /// Converts resources that an agent reports, and learns any new kinds in them. It refuses them if
    /// they would overflow a total that already has `others`.
    pub(crate) fn admit(
        &mut self,
        reported: &Resources,
        others: Amounts,
    ) -> Result<Amounts, CapacityError> {
        let kinds = self.kinds.including(reported).map_err(CapacityError::TooManyKinds)?;
        let amounts = kinds.amounts(reported).expect("its kinds were just included");
        if others.saturating_add(&amounts).largest() > MAX_TOTAL {
            return Err(CapacityError::TooMuch);
        }
        if kinds.len() > self.kinds.len() {
            self.kinds = kinds;
            self.shapes.resolve(&self.kinds, &mut self.changes);
            self.roles.resolve_limits(&self.kinds, &mut self.changes);
        }
        Ok(amounts)
    }

    pub(crate) fn add_agent(&mut self, name: &AgentName, capacity: Amounts) -> AgentKey {
        let key = self.agents.add(name);
        self.record(Change::AgentAdded);
        self.set_capacity(key, capacity);
        key
    }

    pub(crate) fn set_capacity(&mut self, key: AgentKey, capacity: Amounts) {
        assert!(!self.agents[key].online, "offers on the agent might no longer fit");
        let old = self.agents.replace_capacity(key, capacity);
        if old != capacity {
            self.scale.total = self.scale.total - &old + &capacity;
            self.rescale();
            self.record(Change::CapacityChanged(key));
        }
    }

    pub(crate) fn describe_agent(&mut self, key: AgentKey, facts: BTreeMap<AttributeName, String>) {
        assert!(!self.agents[key].online, "offers on the agent might no longer be allowed");
        if Arc::make_mut(&mut self.domains).describe(key, facts) {
            self.record(Change::AttributesChanged(key));
            if !self.agents[key].grants.is_empty() {
                self.labels.count_domains_again(&self.domains, &mut self.changes);
            }
        }
    }

    pub(crate) fn set_online(&mut self, key: AgentKey, online: bool) {
        self.agents.set_online(key, online);
        self.record(Change::OnlineChanged(key));
    }

    pub(crate) fn set_absence(&mut self, key: AgentKey, absence: Absence) {
        self.agents[key].absence = absence;
    }

    /// Returns whether that changed anything. An offline agent lends nothing.
    pub(crate) fn set_lendable(&mut self, key: AgentKey, lendable: &Resources) -> bool {
        let agent = &self.agents[key];
        let mut capacity = agent.capacity.unlent();
        if agent.online {
            for (lent, kind) in LENT {
                capacity[lent] = lendable.get(&self.kinds.name(kind)).min(capacity[kind]);
            }
        }
        let is_new = capacity != agent.capacity;
        if is_new {
            self.agents.replace_capacity(key, capacity);
            self.record(Change::LendableChanged(key));
        }
        is_new
    }

    /// Sets a role's policy, or with `None` puts it back to the default.
    pub(crate) fn set_role(&mut self, name: &RoleName, policy: Option<RolePolicy>) {
        let key = self.roles.set_policy(name, policy, &self.kinds, &mut self.changes);
        self.guarantees.restate(key, &mut self.roles, &mut self.changes);
        self.record(Change::PolicyChanged);
        self.roles.remove_if_idle(key, &mut self.changes);
    }

    pub(crate) fn size_guarantee(&mut self, key: GuaranteeKey, coverage: Coverage) {
        self.guarantees[key].coverage = coverage;
        self.record(Change::GuaranteeSized(key));
    }

    /// Removes a retired guarantee, to which nothing is charged any more.
    pub(crate) fn remove_guarantee(&mut self, key: GuaranteeKey) {
        self.guarantees.remove(key);
        self.record(Change::GuaranteeRemoved(key));
    }

    /// Works out again which kinds count toward a share, and what each is worth to placement.
    fn rescale(&mut self) {
        let total = &self.scale.total;
        let fair = self.kinds.matching(|kind| match &self.settings.fair_resources {
            Some(listed) => listed.contains(kind),
            None => *kind != Kind::PORTS,
        });
        let valued = self.kinds.matching(|kind| *kind != Kind::PORTS).and(total.kinds());
        self.scale.counted = fair.and(total.kinds());
        self.scale.worth = std::array::from_fn(|kind| {
            if valued.contains(kind) { (total[kind] as f64).recip() } else { 0.0 }
        });
        self.record(Change::Rescaled);
    }
}
