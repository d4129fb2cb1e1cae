//! Demands as frameworks state them.
//!
//! A count is of launches in all, and every launch counts, even one that is refused. So the master
//! and the framework always agree on what is left, whatever is in flight between them.

use offerd_allocator::DemandKey;
use offerd_model::{
    Capabilities, Classes, DemandId, FrameworkId, Invalid, Placement, RoleName, Time, limits,
};
use offerd_resources::Resources;

use crate::history::Spell;
use crate::{Cluster, needs};

#[derive(Debug, Clone)]
pub(crate) struct Demand {
    pub(crate) key: DemandKey,
    pub(crate) role: RoleName,
    pub(crate) shape: Resources,
    pub(crate) classes: Classes,
    pub(crate) placement: Placement,
    pub(crate) needs: Capabilities,
    counted: bool,
    pub(crate) names_ports: bool,
    /// Whether its framework has been told that it is ruled out.
    pub(crate) told_ruled_out: bool,
    pub(crate) launched: u64,
    /// Those of them that were refused, and that the allocator has not been told of.
    uncounted: u64,
    pub(crate) spell: Spell,
}

impl Cluster {
    pub(crate) fn set_demand(
        &mut self,
        id: FrameworkId,
        stated: offerd_model::Demand,
        now: Time,
    ) -> Result<(), Invalid> {
        stated.validate()?;
        let (role, shape) = (stated.role.clone().unwrap_or_default(), stated.shape.without_zeros());
        let (counted, classes) = (stated.count.is_some(), stated.classes);
        let framework = &self.frameworks[&id];
        let (framework_key, old) = (framework.key, framework.demands.get(&stated.id));
        let (launched, uncounted) = old.map_or((0, 0), |old| (old.launched, old.uncounted));
        let wanted = stated.count.map(|count| count.saturating_sub(launched));
        match old {
            Some(old)
                if (&old.role, &old.shape, old.counted, old.classes, &old.placement)
                    == (&role, &shape, counted, classes, &stated.placement)
                    && (old.names_ports, old.needs) == (stated.names_ports, stated.needs) =>
            {
                self.allocator.restate_demand(
                    old.key,
                    wanted.map(|wanted| wanted.saturating_add(uncounted)),
                    now,
                );
                let key = old.key;
                self.unchecked.insert(key);
                self.note_wanting(key, now);
                return Ok(());
            }
            Some(_) => self.withdraw_demand(id, &stated.id, now),
            None if framework.demands.len() >= limits::DEMANDS => {
                let most = limits::DEMANDS;
                return Err(Invalid::new(format!(
                    "a framework can have {most} demands: withdraw one first"
                )));
            }
            None => {}
        }
        let key = self.allocator.add_demand(
            framework_key,
            &needs::with_constraints(&stated),
            wanted,
            now,
        );
        self.unchecked.insert(key);
        self.demand_owners.insert(key, (id, stated.id.clone()));
        self.framework_mut(id).demands.insert(
            stated.id,
            Demand {
                key,
                role,
                shape,
                classes,
                placement: stated.placement,
                needs: stated.needs,
                counted,
                names_ports: stated.names_ports,
                told_ruled_out: false,
                launched,
                uncounted: 0,
                spell: Spell::default(),
            },
        );
        self.note_wanting(key, now);
        Ok(())
    }

    /// A refused launch counts, but not at the cost of an offer that is out. The framework may be
    /// accepting that one already, and be refused in turn, which would cost it the next, for ever.
    pub(crate) fn note_refused_launch(&mut self, id: FrameworkId, demand: &DemandId) {
        if let Some(demand) = self.framework_mut(id).demands.get_mut(demand) {
            (demand.launched, demand.uncounted) = (demand.launched + 1, demand.uncounted + 1);
            let key = demand.key;
            self.refusals.insert(key);
        }
    }

    /// Before each round, so that nothing more is offered for such launches.
    pub(crate) fn count_refused_launches(&mut self) {
        self.refusals.retain(|&key| {
            let Some((id, name)) = self.demand_owners.get(&key) else { return false };
            let demand =
                self.frameworks.get_mut(id).and_then(|framework| framework.demands.get_mut(name));
            let uncounted = &mut demand.expect("a demand's owner has it").uncounted;
            let counted = self.allocator.unmet(key).unwrap_or(u64::MAX).min(*uncounted);
            (0..counted).for_each(|_| self.allocator.count_refused_launch(key));
            *uncounted -= counted;
            *uncounted > 0
        });
    }

    pub(crate) fn withdraw_demand(&mut self, id: FrameworkId, demand: &DemandId, now: Time) {
        if let Some(key) = self.frameworks[&id].demands.get(demand).map(|demand| demand.key) {
            self.record_wait(key, None, now);
        }
        if let Some(demand) = self.framework_mut(id).demands.remove(demand) {
            self.allocator.withdraw_demand(demand.key, now);
            self.demand_owners.remove(&demand.key);
            self.carry_out_decisions(now);
        }
    }
}
