//! A framework's roles: the demand in each, and which offers each may be shown.
//!
//! Mesos can rule agents out in ways that a demand cannot state, such as by a regular expression. It is
//! not enough to decline their offers, since the master might revoke tasks there to make those offers. So
//! the gateway tests each agent itself, and names those that fail in a constraint of the demand.

use std::collections::{BTreeMap, BTreeSet};

use offerd_client::{
    AgentName, AgentView, Attributes, Demand, DemandId, Invalid, Kind, Offer, Resources,
};
use offerd_model::limits::{CONSTRAINT_BYTES, DEMANDS};

use crate::calls::{OfferFilters, Subscribe};
use crate::constraints::Constraints;
use crate::resources::sum_scalars;

/// The role of a framework that has none.
const NO_ROLE: &str = "*";

#[derive(Debug)]
pub(crate) struct Roles {
    roles: Vec<Role>,
    /// Whether each agent has GPUs. An offer cannot say, since they may all be in use. This is `None` for a
    /// framework with `GPU_RESOURCES`, the only kind that Mesos offers such agents to.
    has_gpus: Option<BTreeMap<AgentName, bool>>,
}

#[derive(Debug)]
struct Role {
    name: String,
    demand: Demand,
    suppressed: bool,
    constraints: Option<Constraints>,
    /// An offer must hold one of these, if there are any.
    minimums: Vec<Resources>,
    excluded: BTreeSet<AgentName>,
}

/// What to do with an offer.
#[derive(Debug)]
pub(crate) enum Verdict {
    /// Show it, under the framework's own name for its role.
    Show(String),
    Suppressed,
    TooSmall,
    Excluded,
}

impl Roles {
    /// Takes the roles, and all that is said of them, out of a subscription.
    pub(crate) fn take_from(subscribe: &mut Subscribe, shape: &Resources) -> Result<Self, Invalid> {
        let Subscribe { framework_info: info, suppressed_roles, offer_constraints } = subscribe;
        let mut names = BTreeSet::from_iter(info.roles.iter().chain(&info.role).cloned());
        names.remove("");
        if names.is_empty() && !info.can("MULTI_ROLE") {
            names.insert(NO_ROLE.into());
        }
        if names.len() > DEMANDS {
            return Err(Invalid::new(format!("a framework can have {DEMANDS} roles: name fewer")));
        }
        let constraints = &mut offer_constraints.role_constraints;
        let mut mentioned =
            suppressed_roles.iter().chain(constraints.keys()).chain(info.offer_filters.keys());
        if let Some(other) = mentioned.find(|name| !names.contains(*name)) {
            let problem = "is suppressed, constrained or filtered, but is not among the framework's roles: add it";
            return Err(Invalid::text(other, problem));
        }
        let mut roles = Vec::new();
        for (number, name) in names.into_iter().enumerate() {
            let minimums = info.offer_filters.get(&name).map_or(Ok(Vec::new()), read_minimums)?;
            let id = format!("role-{number}").parse()?;
            let mut demand = Demand::open_ended(id, raised(shape, &minimums)).naming_ports();
            demand.role = (name != NO_ROLE).then(|| name.parse()).transpose()?;
            demand.validate()?;
            roles.push(Role {
                suppressed: suppressed_roles.contains(&name),
                constraints: constraints.remove(&name),
                excluded: BTreeSet::new(),
                name,
                demand,
                minimums,
            });
        }
        Ok(Self { roles, has_gpus: (!info.can("GPU_RESOURCES")).then(BTreeMap::new) })
    }

    /// The demands of the roles that are not suppressed.
    pub(crate) fn wanted(&self) -> impl Iterator<Item = &Demand> {
        self.roles.iter().filter(|role| !role.suppressed).map(|role| &role.demand)
    }

    pub(crate) fn suppressed(&self) -> impl Iterator<Item = &DemandId> {
        self.roles.iter().filter(|role| role.suppressed).map(|role| &role.demand.id)
    }

    /// An empty list means all.
    pub(crate) fn suppress(&mut self, names: &[String], suppressed: bool) {
        for role in &mut self.roles {
            if names.is_empty() || names.contains(&role.name) {
                role.suppressed = suppressed;
            }
        }
    }

    /// Whether any agent could be ruled out.
    pub(crate) fn is_choosy(&self) -> bool {
        self.has_gpus.is_some() || self.roles.iter().any(|role| role.constraints.is_some())
    }

    pub(crate) fn has_exclusions(&self) -> bool {
        self.roles.iter().any(|role| !role.excluded.is_empty())
    }

    /// Whether an offer from this agent can be judged without first calling [`Roles::meet`].
    pub(crate) fn knows(&self, agent: &AgentName) -> bool {
        self.has_gpus.as_ref().is_none_or(|agents| agents.contains_key(agent))
    }

    /// Forgets all agents, and meets these.
    pub(crate) fn survey(&mut self, agents: &[AgentView]) {
        if let Some(known) = &mut self.has_gpus {
            known.clear();
        }
        for role in &mut self.roles {
            role.excluded.clear();
        }
        for agent in agents {
            self.meet(agent);
        }
    }

    pub(crate) fn meet(&mut self, agent: &AgentView) {
        let has_gpus = agent.capacity.get(&Kind::GPUS) > 0;
        if let Some(known) = &mut self.has_gpus {
            known.insert(agent.name.clone(), has_gpus);
        }
        let is_spared = has_gpus && self.has_gpus.is_some();
        for role in &mut self.roles {
            if is_spared || !role.admits(&agent.host, &agent.attributes) {
                role.excluded.insert(agent.name.clone());
            }
        }
    }

    /// The offer's own facts are tested too, since its agent may be new or have restarted with other flags.
    pub(crate) fn judge(&mut self, offer: &Offer) -> Verdict {
        let is_spared = self.has_gpus.is_some() && offer.resources.get(&Kind::GPUS) > 0;
        let role = self.roles.iter_mut().find(|role| role.demand.id == offer.demand);
        let Some(role) = role.filter(|role| !role.suppressed) else { return Verdict::Suppressed };
        if is_spared || !role.admits(&offer.host, &offer.attributes) {
            role.excluded.insert(offer.agent.clone());
        }
        let holds = |minimum| offer.resources.contains(minimum);
        if role.excluded.contains(&offer.agent) {
            Verdict::Excluded
        } else if role.minimums.is_empty() || role.minimums.iter().any(holds) {
            Verdict::Show(role.name.clone())
        } else {
            Verdict::TooSmall
        }
    }

    /// Puts the excluded agents in each demand. Returns the wanted demands that have changed.
    pub(crate) fn update_demands(&mut self) -> Result<Vec<Demand>, Invalid> {
        let mut changed = Vec::new();
        for role in &mut self.roles {
            let constraints = Vec::from_iter(role.exclusion().map(|it| it.parse()).transpose()?);
            if role.demand.placement.constraints != constraints {
                role.demand.placement.constraints = constraints;
                if !role.suppressed {
                    changed.push(role.demand.clone());
                }
            }
        }
        Ok(changed)
    }
}

impl Role {
    fn admits(&self, host: &str, attributes: &Attributes) -> bool {
        self.constraints.as_ref().is_none_or(|constraints| constraints.admit(host, attributes))
    }

    /// A constraint that names as many of the excluded agents as fit. Offers from the rest are declined.
    fn exclusion(&self) -> Option<String> {
        let mut text = format!("agent!={}", self.excluded.first()?);
        for name in self.excluded.iter().skip(1).map(AgentName::as_str) {
            if text.len() + ",".len() + name.len() > CONSTRAINT_BYTES {
                break;
            }
            text.extend([",", name]);
        }
        Some(text)
    }
}

fn read_minimums(filters: &OfferFilters) -> Result<Vec<Resources>, Invalid> {
    let listed = filters.min_allocatable_resources.quantities.iter();
    let read = listed.map(|each| sum_scalars(each.quantities.iter().map(|(k, v)| (&**k, *v))));
    read.collect::<Result<_, _>>().map_err(|why| Invalid::new(format!("in offer_filters: {why}")))
}

/// Raises a shape to what all the minimums have in common.
fn raised(shape: &Resources, minimums: &[Resources]) -> Resources {
    let mut raised = shape.clone();
    for (kind, _) in minimums.iter().take(1).flat_map(Resources::iter) {
        let least = minimums.iter().map(|minimum| minimum.get(kind)).min().unwrap_or(0);
        if least > shape.get(kind) {
            raised = raised.with(kind.clone(), least);
        }
    }
    raised
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_excluded_agents_than_a_constraint_holds_still_give_a_valid_demand() {
        let mut subscribe = serde_json::from_str(r#"{"framework_info": {}}"#).unwrap();
        let mut roles = Roles::take_from(&mut subscribe, &"cpus=1".parse().unwrap()).unwrap();
        roles.roles[0].excluded.extend((0..9999).map(|n| format!("n{n}").parse().unwrap()));
        let [demand] = &roles.update_demands().unwrap()[..] else { panic!() };
        demand.validate().unwrap();
        assert!(demand.placement.constraints[0].to_string().len() > CONSTRAINT_BYTES - 8);
        assert_eq!(roles.update_demands().unwrap(), []);
    }
}
