//! Moving tasks into a guarantee that has room, and out of one that has been lowered.

use std::collections::BTreeMap;

use offerd_model::{Class, RescindReason};

use crate::amounts::Amounts;
use crate::books::Stage;
use crate::{Allocator, Decision, GrantKey, Grounds, GuaranteeKey};

/// How many of each framework's tasks may prove too large before the search for one to promote ends.
const MISFITS: usize = 64;

#[derive(Debug, Clone, Default)]
pub(crate) struct Promotions {
    /// Tasks that their agents have just reported.
    pub(crate) adopted: Vec<GrantKey>,
    /// The tasks whose class may have changed, each with the class that its framework knows.
    known_classes: BTreeMap<GrantKey, Class>,
}

impl Allocator {
    /// Charges tasks that were guaranteed before, even if that puts another out. The cluster may be
    /// only partly back, so the kinds that a guarantee does not name are not held against it.
    pub(crate) fn charge_adopted(&mut self) {
        for task in std::mem::take(&mut self.promotions.adopted) {
            let Some(grant) = self.grants.get(task).filter(|grant| grant.is_promotable()) else {
                continue;
            };
            let there = self
                .guarantees_of(self.members[grant.member].role)
                .filter(|&key| self.guarantees[key].holds_on(grant.agent));
            let there: Vec<_> = there.collect();
            self.guarantees.loosened.extend(&there);
            let has_room = |&key: &GuaranteeKey| {
                let guarantee = &self.guarantees[key];
                guarantee.named.iter().all(|kind| grant.amounts[kind] <= guarantee.unused()[kind])
            };
            let chosen = there.iter().copied().find(has_room).or(there.first().copied());
            if let Some(key) = chosen
                .filter(|_| self.promotions.known_classes.get(&task) == Some(&Class::Guaranteed))
            {
                self.guarantees[key].trim =
                    self.guarantees[key].trim.or(self.guarantees[key].named);
                self.charge(task, Some(key));
            }
        }
    }

    pub(crate) fn note_adopted(&mut self, task: GrantKey, class: Class) {
        self.promotions.adopted.push(task);
        if class == Class::Guaranteed {
            self.promotions.known_classes.insert(task, class);
        }
    }

    /// Gives the room in each loosened guarantee to running tasks, and what is left to demands.
    pub(crate) fn tend_guarantees(&mut self) {
        while let Some(key) = self.guarantees.loosened.pop_first() {
            if !self.guarantees.all.contains_key(key) {
                continue;
            }
            self.trim(key);
            if !self.guarantees[key].unused().kinds().and(self.guarantees[key].named).is_empty() {
                self.promote_into(key);
                let demands = self
                    .family(self.guarantees[key].role)
                    .into_iter()
                    .flat_map(|role| self.own_demands(role));
                demands.collect::<Vec<_>>().into_iter().for_each(|demand| self.entitle(demand));
            }
        }
    }

    /// The highest priority first, and then the oldest.
    fn promote_into(&mut self, key: GuaranteeKey) {
        while !self.is_spoken_for(key) {
            let guarantee = &self.guarantees[key];
            let (unused, family) = (guarantee.unused(), self.family(guarantee.role));
            let fits = |&task: &GrantKey| {
                // Part of a gang in a guarantee would shield all of it.
                let mut unit = self
                    .unit(task)
                    .map(|task| &self.grants[task])
                    .filter(|task| task.guarantee.is_none());
                self.grants[task].is_promotable()
                    && unit
                        .try_fold(Amounts::ZERO, |sum, task| {
                            Some(sum + &task.amounts).filter(|sum| {
                                guarantee.holds_on(task.agent) && guarantee.covers(&unused, sum)
                            })
                        })
                        .is_some()
            };
            let order = |&task: &GrantKey| self.grants[task].victim_order(task);
            let best = match guarantee.agent {
                Some(agent) => {
                    let own = |&task: &GrantKey| {
                        family.contains(&self.members[self.grants[task].member].role)
                    };
                    self.agents[agent]
                        .grants
                        .iter()
                        .copied()
                        .filter(fits)
                        .filter(own)
                        .max_by_key(order)
                }
                None => {
                    let members = family.iter().flat_map(|&role| &self.roles[role].members);
                    let last_to_go = members.map(|&(_, member)| {
                        self.members[member].victims.in_order(&self.grants).rev().take(MISFITS)
                    });
                    last_to_go.filter_map(|mut tasks| tasks.find(fits)).max_by_key(order)
                }
            };
            let Some(task) = best else { return };
            self.reclass_unit(task, Some(key));
        }
    }

    /// Holds and offers go first, then the lowest priority and the newest.
    fn trim(&mut self, key: GuaranteeKey) {
        let kinds = std::mem::take(&mut self.guarantees[key].trim);
        loop {
            let guarantee = &self.guarantees[key];
            let excess = guarantee.used.saturating_sub(&guarantee.size).kinds().and(kinds);
            if excess.is_empty() {
                return;
            }
            let helps =
                |&grant: &GrantKey| !self.grants[grant].amounts.kinds().and(excess).is_empty();
            let Some(grant) = guarantee.grants.in_order(&self.grants).find(helps) else { return };
            self.release(grant, key);
        }
    }

    pub(crate) fn release_all(&mut self, key: GuaranteeKey) {
        while let Some(grant) = { self.guarantees[key].grants.in_order(&self.grants).next() } {
            self.release(grant, key);
        }
    }

    fn release(&mut self, grant: GrantKey, from: GuaranteeKey) {
        let role = self.members[self.grants[grant].member].role;
        if self.grants[grant].stage != Stage::Running {
            let grounds = Grounds::Guarantee(self.roles[role].name.clone());
            return self.take_back(grant, RescindReason::Policy, grounds);
        }
        self.reclass_unit(grant, None);
        self.suspect_limits_over(role);
        // Another may have room for it.
        let others: Vec<_> = self.guarantees_of(role).filter(|&other| other != from).collect();
        self.guarantees.loosened.extend(others);
    }

    /// Moves a task and the rest of its gang into a guarantee, or out of any.
    pub(crate) fn reclass_unit(&mut self, task: GrantKey, guarantee: Option<GuaranteeKey>) {
        let moving = self
            .unit(task)
            .filter(|&task| self.grants[task].guarantee.is_some() != guarantee.is_some());
        for task in moving.collect::<Vec<_>>() {
            self.promotions.known_classes.entry(task).or_insert(self.grants[task].class());
            self.charge(task, guarantee);
        }
    }

    /// A task that has only moved from one guarantee to another is not announced.
    pub(crate) fn announce_classes(&mut self) {
        while let Some((&task, _)) = self.promotions.known_classes.first_key_value() {
            self.announce_class(task);
        }
    }

    pub(crate) fn announce_class(&mut self, task: GrantKey) {
        let Some(known) = self.promotions.known_classes.remove(&task) else { return };
        let grant = self
            .grants
            .get(task)
            .filter(|grant| grant.is_promotable() || grant.guarantee.is_some());
        let class = grant.map(|grant| grant.class()).filter(|&class| class != known);
        self.decisions.extend(class.map(|class| Decision::Reclass { task, class }));
    }
}
