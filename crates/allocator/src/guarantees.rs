//! Guarantees and reservations: how large each is, and which tasks it covers.
//!
//! A guarantee covers its role and the roles beneath it. A child's own guarantee is carved out of
//! its parent's. A reservation is a guarantee that holds on one agent, and comes on top.
//!
//! Nothing is set aside. A grant that is *charged* to a guarantee has class `guaranteed`, and what
//! is not charged is there for anyone to use until the role claims it.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

use offerd_model::AgentName;
use offerd_resources::Resources;
use slotmap::SlotMap;

use crate::amounts::{Amounts, KindSet};
use crate::lineup::Lineup;
use crate::{AgentKey, Allocator, DemandKey, GuaranteeKey, RoleKey};

#[derive(Debug, Clone, Default)]
pub(crate) struct Guarantee {
    pub(crate) role: RoleKey,
    stated: Resources,
    /// For a reservation. Its size is nothing until that agent has registered.
    agent_name: Option<AgentName>,
    pub(crate) agent: Option<AgentKey>,
    pub(crate) size: Amounts,
    /// The kinds of which it states more than nothing.
    pub(crate) named: KindSet,
    pub(crate) used: Amounts,
    pub(crate) grants: Lineup,
    /// The kinds in which it is to be brought back within its size.
    pub(crate) trim: KindSet,
}

impl Guarantee {
    pub(crate) fn unused(&self) -> Amounts {
        self.size.saturating_sub(&self.used)
    }

    /// Whether a task fits in `room` of this guarantee. It must ask for a kind that is named: a
    /// guarantee of memory is no guarantee for tasks that want only cpus.
    pub(crate) fn covers(&self, room: &Amounts, task: &Amounts) -> bool {
        self.named.iter().any(|kind| task[kind] > 0) && room.contains(task)
    }

    pub(crate) fn holds_on(&self, agent: AgentKey) -> bool {
        self.agent_name.is_none() || self.agent == Some(agent)
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Guarantees {
    pub(crate) all: SlotMap<GuaranteeKey, Guarantee>,
    /// The policy or the agents have changed since the sizes were worked out.
    pub(crate) resize: bool,
    /// Those that may have room which they did not have.
    pub(crate) loosened: BTreeSet<GuaranteeKey>,
}

impl Index<GuaranteeKey> for Guarantees {
    type Output = Guarantee;

    fn index(&self, key: GuaranteeKey) -> &Guarantee {
        &self.all[key]
    }
}

impl IndexMut<GuaranteeKey> for Guarantees {
    fn index_mut(&mut self, key: GuaranteeKey) -> &mut Guarantee {
        &mut self.all[key]
    }
}

impl Allocator {
    /// Brings a role's guarantees up to date with its policy.
    pub(crate) fn restate_guarantees(&mut self, role: RoleKey) {
        let policy = self.roles[role].policy.clone();
        let reservations = policy.reservations.into_iter().map(|(agent, kept)| (Some(agent), kept));
        let stated =
            reservations.chain([(None, policy.guarantee)]).filter(|(_, stated)| !stated.is_zero());

        let mut old = std::mem::take(&mut self.roles[role].guarantees);
        let mut changed = false;
        for (agent_name, stated) in stated {
            let kept = old
                .iter()
                .position(|&key| self.guarantees[key].agent_name == agent_name)
                .map(|at| old.remove(at));
            let key = kept.unwrap_or_else(|| {
                self.guarantees.all.insert(Guarantee { role, agent_name, ..Guarantee::default() })
            });
            if self.guarantees[key].stated != stated {
                (self.guarantees[key].stated, self.guarantees[key].trim, changed) =
                    (stated, KindSet::ALL, true);
            }
            self.roles[role].guarantees.push(key);
        }
        for &key in &old {
            self.release_all(key);
            self.guarantees.all.remove(key);
        }
        if changed && let Some(above) = self.guarantee_above(role) {
            self.guarantees[above].trim = KindSet::ALL;
        }
        self.guarantees.resize |= changed || !old.is_empty();
    }

    pub(crate) fn resize_guarantees(&mut self) {
        if !std::mem::take(&mut self.guarantees.resize) {
            return;
        }
        let mut carved = Vec::new();
        for key in self.guarantees.all.keys().collect::<Vec<_>>() {
            let guarantee = &self.guarantees[key];
            let agent = guarantee.agent_name.as_ref().and_then(|name| self.agents.by_name(name));
            let size = match (&guarantee.agent_name, agent) {
                (None, _) => self.coverage(&guarantee.stated, &self.scale.total),
                (Some(_), Some(agent)) => {
                    self.coverage(&guarantee.stated, &self.agents[agent].capacity)
                }
                (Some(_), None) => Amounts::ZERO,
            };
            if guarantee.agent_name.is_none() {
                carved.extend(self.guarantee_above(guarantee.role).map(|above| (above, size)));
            }
            let named = self.kinds.known_amounts(&guarantee.stated).0.kinds();
            let guarantee = &mut self.guarantees[key];
            (guarantee.agent, guarantee.size, guarantee.named) = (agent, size, named);
            self.guarantees.loosened.insert(key);
        }
        for (key, part) in carved {
            self.guarantees[key].size = self.guarantees[key].size.saturating_sub(&part);
        }
    }

    /// What is stated, and of every other kind the same fraction of `whole` as its dominant one.
    fn coverage(&self, stated: &Resources, whole: &Amounts) -> Amounts {
        let (mut size, named) = self.kinds.known_amounts(stated);
        let (part, of) = crate::rank::largest_fraction(named.and(whole.kinds()), &size, whole);
        for kind in whole.kinds().iter().filter(|&kind| !named.contains(kind)) {
            size[kind] = (u128::from(whole[kind]) * part.min(of) / of) as u64;
        }
        size
    }

    fn guarantee_above(&self, role: RoleKey) -> Option<GuaranteeKey> {
        let above = self.lineage(role).skip(1).flat_map(|role| &self.roles[role].guarantees);
        above.copied().find(|&key| self.guarantees[key].agent_name.is_none())
    }

    /// The guarantees that a role's tasks can be charged to, its own reservations first.
    pub(crate) fn guarantees_of(&self, role: RoleKey) -> impl Iterator<Item = GuaranteeKey> {
        self.lineage(role).flat_map(|role| self.roles[role].guarantees.iter().copied())
    }

    /// The guarantees that have room for one more task of a demand, or one more gang.
    pub(crate) fn usable_guarantees(&self, key: DemandKey) -> impl Iterator<Item = GuaranteeKey> {
        let demand = &self.demands[key];

        self.guarantees_of(demand.role).take_while(|_| demand.takes_guarantee()).filter(
            move |&usable| {
                let guarantee = &self.guarantees[usable];
                guarantee.covers(&guarantee.unused(), &self.serving(key))
                    && !(demand.takes_revocable() && self.is_spoken_for(usable))
            },
        )
    }

    /// Whether a demand that takes nothing else could use a guarantee now. It then has the first call.
    pub(crate) fn is_spoken_for(&self, key: GuaranteeKey) -> bool {
        let guarantee = &self.guarantees[key];
        self.roles[guarantee.role].insisting.iter().any(|&demand| {
            let shape = &self.shapes[self.demands[demand].loosest()];
            guarantee.covers(&guarantee.unused(), &self.serving(demand))
                && guarantee
                    .agent
                    .map_or(!shape.capable.is_empty(), |agent| shape.capable.contains(agent))
        })
    }
}
