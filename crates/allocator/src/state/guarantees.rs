//! The guarantees and reservations that the policy states, and how much of each is in use.

use std::ops::{Index, IndexMut};

use offerd_model::AgentName;
use offerd_resources::Resources;
use slotmap::SlotMap;

use super::{Change, Roles};
use crate::primitives::{AgentKey, Amounts, GuaranteeKey, KindSet, PLACES, RoleKey};

/// A guarantee, or a reservation, which is a guarantee that holds on one agent only.
#[derive(Debug, Clone, Default)]
pub(crate) struct Guarantee {
    pub(crate) role: RoleKey,
    pub(crate) stated: Resources,
    /// The agent that a reservation names.
    pub(crate) reserved_on: Option<AgentName>,
    pub(crate) coverage: Coverage,
    /// The sum of the grants that are charged to it.
    pub(crate) used: Amounts,
}

/// What a guarantee comes to in today's cluster. `quota/guarantees.rs` computes it.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Coverage {
    /// A reservation's agent, once that has registered. Until then the size is zero.
    pub(crate) agent: Option<AgentKey>,
    pub(crate) size: Amounts,
    /// The kinds of which the policy states more than zero.
    pub(crate) named: KindSet,
}

impl Guarantee {
    pub(crate) fn unused(&self) -> Amounts {
        self.coverage.size.saturating_sub(&self.used)
    }

    /// Whether a task fits in `room` of this guarantee. The task must ask for a kind that the guarantee
    /// names: a guarantee of memory does nothing for tasks that want only cpus.
    pub(crate) fn covers(&self, room: &Amounts, task: &Amounts) -> bool {
        self.coverage.named.iter().any(|kind| task[kind] > 0) && room.contains(task)
    }

    /// [`Guarantee::covers`] for all that is unused.
    pub(crate) fn has_room_for(&self, task: &Amounts) -> bool {
        let Coverage { size, named, .. } = &self.coverage;
        let fits = |kind: usize| task[kind] <= size[kind].saturating_sub(self.used[kind]);
        named.iter().any(|kind| task[kind] > 0) && (0..PLACES).all(fits)
    }

    pub(crate) fn holds_on(&self, agent: AgentKey) -> bool {
        self.reserved_on.is_none() || self.coverage.agent == Some(agent)
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Guarantees(SlotMap<GuaranteeKey, Guarantee>);

impl Guarantees {
    pub(crate) fn get(&self, key: GuaranteeKey) -> Option<&Guarantee> {
        self.0.get(key)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (GuaranteeKey, &Guarantee)> {
        self.0.iter()
    }

    /// The nearest guarantee of an ancestor, out of which a role's own guarantee is carved.
    pub(crate) fn above(&self, role: RoleKey, roles: &Roles) -> Option<GuaranteeKey> {
        roles.guarantees_of(roles[role].parent?).find(|&key| self.0[key].reserved_on.is_none())
    }

    /// Brings a role's guarantees up to date with its policy.
    pub(super) fn restate(&mut self, role: RoleKey, roles: &mut Roles, changes: &mut Vec<Change>) {
        let policy = roles[role].policy.clone();
        let reservations = policy.reservations.into_iter().map(|(agent, kept)| (Some(agent), kept));
        let stated =
            reservations.chain([(None, policy.guarantee)]).filter(|(_, stated)| !stated.is_zero());

        let mut old = std::mem::take(&mut roles[role].guarantees);
        let mut any_restated = false;
        for (reserved_on, stated) in stated {
            let key = match old.iter().position(|&key| self.0[key].reserved_on == reserved_on) {
                Some(place) => old.remove(place),
                None => {
                    let key =
                        self.0.insert(Guarantee { role, reserved_on, ..Guarantee::default() });
                    changes.push(Change::GuaranteeAdded(key));
                    key
                }
            };
            if self.0[key].stated != stated {
                self.0[key].stated = stated;
                changes.push(Change::GuaranteeRestated(key));
                any_restated = true;
            }
            roles[role].guarantees.push(key);
        }
        changes.extend(old.into_iter().map(Change::GuaranteeRetired));
        if any_restated && let Some(above) = self.above(role, roles) {
            changes.push(Change::GuaranteeRestated(above));
        }
    }

    pub(super) fn remove(&mut self, key: GuaranteeKey) {
        self.0.remove(key);
    }
}

impl Index<GuaranteeKey> for Guarantees {
    type Output = Guarantee;

    fn index(&self, key: GuaranteeKey) -> &Guarantee {
        &self.0[key]
    }
}

impl IndexMut<GuaranteeKey> for Guarantees {
    fn index_mut(&mut self, key: GuaranteeKey) -> &mut Guarantee {
        &mut self.0[key]
    }
}
