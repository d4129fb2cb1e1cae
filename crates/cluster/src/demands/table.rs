//! The table of demands. It keeps the allocator's demands and their counts in step with its own.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;

use offerd_allocator::{Allocator, DemandKey, FrameworkKey};
use offerd_model::explanation::{DemandExplanation, Wait};
use offerd_model::history::{Entry, Happening};
use offerd_model::{DemandId, FrameworkId, Invalid, Time, limits};
use rustc_hash::FxHashMap;

use super::explain_queue::ExplainQueue;
use super::wait::WaitClock;
use super::{Conditions, Demand, Spec};
use crate::needs;
use crate::outbox::Outbox;

#[derive(Debug, Clone, Default)]
pub(crate) struct Demands {
    all: FxHashMap<DemandKey, Demand>,
    by_framework: FxHashMap<FrameworkId, BTreeMap<DemandId, DemandKey>>,
    /// Those with refused launches that the allocator has not been told of.
    with_refusals: BTreeSet<DemandKey>,
    to_explain: ExplainQueue,
    /// Those that have a tag or volumes, and whether the conditions of any may have changed.
    with_prerequisites: BTreeSet<DemandKey>,
    doubts_conditions: bool,
}

impl Index<DemandKey> for Demands {
    type Output = Demand;

    fn index(&self, key: DemandKey) -> &Demand {
        &self.all[&key]
    }
}

/// Stating and withdrawing.
impl Demands {
    pub(crate) fn named(&self, framework: FrameworkId, id: &DemandId) -> Option<&Demand> {
        self.key_of(framework, id).map(|key| &self[key])
    }

    /// In no order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Demand> {
        self.all.values()
    }

    /// A framework's demands, by name.
    pub(crate) fn of_framework(&self, framework: FrameworkId) -> impl Iterator<Item = &Demand> {
        self.by_framework.get(&framework).into_iter().flatten().map(|(_, &key)| &self[key])
    }

    /// If the framework has this demand already, and at most its count differs, sets the count and returns true.
    /// Otherwise the caller withdraws any demand of that name, and adds this one.
    pub(crate) fn restate(
        &mut self,
        framework: FrameworkId,
        (stated, conditions): (&offerd_model::Demand, Conditions),
        allocator: &mut Allocator,
        outbox: &mut Outbox,
        now: Time,
    ) -> bool {
        let spec = Spec::of(stated, conditions);
        let same = self.named(framework, &stated.id).filter(|old| old.spec == spec);
        let Some(&Demand { key, launched, uncounted, .. }) = same else { return false };
        let wanted =
            stated.count.map(|count| count.saturating_sub(launched).saturating_add(uncounted));
        allocator.restate_demand(key, wanted, now);
        self.note_stated(key, stated, allocator, outbox, now);
        true
    }

    /// `launched` is how many launches the demand that this one replaces has had.
    pub(crate) fn add(
        &mut self,
        (framework, framework_key): (FrameworkId, FrameworkKey),
        (stated, conditions): (&offerd_model::Demand, Conditions),
        launched: u64,
        allocator: &mut Allocator,
        outbox: &mut Outbox,
        now: Time,
    ) -> Result<(), Invalid> {
        let names = self.by_framework.entry(framework).or_default();
        if names.len() >= limits::DEMANDS {
            let most = limits::DEMANDS;
            return Err(Invalid::new(format!(
                "a framework can have {most} demands: withdraw one first"
            )));
        }
        let wanted = stated.count.map(|count| count.saturating_sub(launched));
        let mut whole = needs::with_constraints(stated);
        whole.placement.constraints.extend_from_slice(&conditions.constraints);
        let key = allocator.add_demand(framework_key, &whole, wanted, now);
        names.insert(stated.id.clone(), key);
        let demand = Demand {
            key,
            framework,
            id: stated.id.clone(),
            spec: Spec::of(stated, conditions),
            with_prerequisites: None,
            launched,
            uncounted: 0,
            told_ruled_out: false,
            wait: WaitClock::default(),
            expected_start: None,
        };
        self.all.insert(key, demand);
        self.note_stated(key, stated, allocator, outbox, now);
        Ok(())
    }

    /// Returns how many launches the demand has had, or `None` if there is no such demand.
    pub(crate) fn withdraw(
        &mut self,
        framework: FrameworkId,
        id: &DemandId,
        allocator: &mut Allocator,
        outbox: &mut Outbox,
        now: Time,
    ) -> Option<u64> {
        let names = self.by_framework.get_mut(&framework)?;
        let key = names.remove(id)?;
        if names.is_empty() {
            self.by_framework.remove(&framework);
        }
        self.record_wait(key, allocator, outbox, now);
        allocator.withdraw_demand(key, now);
        self.with_prerequisites.remove(&key);
        self.all.remove(&key).map(|demand| demand.launched)
    }

    fn note_stated(
        &mut self,
        key: DemandKey,
        stated: &offerd_model::Demand,
        allocator: &Allocator,
        outbox: &mut Outbox,
        now: Time,
    ) {
        let has_tag = stated.image.as_ref().is_some_and(|image| image.digest().is_none());
        let kept = (has_tag || !stated.volumes.is_empty()).then(|| Box::new(stated.clone()));
        match kept {
            Some(_) => self.with_prerequisites.insert(key),
            None => self.with_prerequisites.remove(&key),
        };
        self.doubts_conditions |= has_tag;
        self.all.get_mut(&key).expect("it has just been stated").with_prerequisites = kept;
        self.to_explain.check(key);
        if !self[key].wait.is_running() || allocator.unmet(key) == Some(0) {
            self.record_wait(key, allocator, outbox, now);
        }
    }

    fn key_of(&self, framework: FrameworkId, id: &DemandId) -> Option<DemandKey> {
        self.by_framework.get(&framework)?.get(id).copied()
    }

    fn named_mut(&mut self, framework: FrameworkId, id: &DemandId) -> Option<&mut Demand> {
        self.all.get_mut(&self.key_of(framework, id)?)
    }
}

/// Conditions.
impl Demands {
    /// Something has changed that images or volumes depend on: an agent, a volume, or a task that has one.
    pub(crate) fn doubt_conditions(&mut self) {
        self.doubts_conditions = !self.with_prerequisites.is_empty();
    }

    /// The demands whose conditions are to be worked out again.
    pub(crate) fn take_doubted(&mut self) -> Vec<DemandKey> {
        let is_due = std::mem::take(&mut self.doubts_conditions);
        if is_due { self.with_prerequisites.iter().copied().collect() } else { Vec::new() }
    }
}

/// Counting launches.
impl Demands {
    /// Counts a launch that the allocator has booked, and returns its demand.
    pub(crate) fn count_launch(
        &mut self,
        framework: FrameworkId,
        id: &DemandId,
    ) -> Option<&Demand> {
        let demand = self.named_mut(framework, id)?;
        demand.launched += 1;
        Some(demand)
    }

    /// Counts a launch that was refused. The allocator hears of it in [`Self::pass_on_refusals`].
    pub(crate) fn count_refusal(&mut self, framework: FrameworkId, id: &DemandId) {
        let Some(demand) = self.named_mut(framework, id) else { return };
        demand.launched += 1;
        demand.uncounted += 1;
        let key = demand.key;
        self.with_refusals.insert(key);
    }

    /// Tells the allocator of refused launches. It is called before each round, so nothing is offered for them.
    ///
    /// A refusal lowers only what is still unmet, and waits while the rest is on offer. If it rescinded an open offer
    /// instead, the framework might be accepting that offer already. That launch would be refused in turn and
    /// rescind the next offer, and so on for ever.
    pub(crate) fn pass_on_refusals(&mut self, allocator: &mut Allocator) {
        self.with_refusals.retain(|key| {
            let Some(demand) = self.all.get_mut(key) else { return false };
            let counted = allocator.unmet(*key).unwrap_or(u64::MAX).min(demand.uncounted);
            for _ in 0..counted {
                allocator.count_refused_launch(*key);
            }
            demand.uncounted -= counted;
            demand.uncounted > 0
        });
    }
}

/// Waits, and their explanations.
impl Demands {
    /// A framework asks why its demand waits.
    pub(crate) fn ask_why(&mut self, framework: FrameworkId, id: &DemandId) {
        if let Some(key) = self.key_of(framework, id) {
            self.to_explain.ask(key);
        }
    }

    /// The agents or the policy have changed, so any demand may have become impossible to meet.
    pub(crate) fn note_cluster_changed(&mut self) {
        self.to_explain.check_all();
    }

    /// Takes the demands to explain now: those that were asked about, and those that have just been ruled out.
    pub(crate) fn take_due_explanations(&mut self, allocator: &Allocator) -> BTreeSet<DemandKey> {
        for key in self.to_explain.take_checks(self.all.keys().copied()) {
            let Some(demand) = self.all.get_mut(&key) else { continue };
            // The cap on a volume's writers rules its agent out while one of them is on offer.
            let Conditions { constraints, is_passing } = &demand.spec.conditions;
            let is_passing =
                *is_passing || (!constraints.is_empty() && allocator.has_promises(key));
            let is_ruled_out =
                allocator.unmet(key) != Some(0) && !is_passing && allocator.is_ruled_out(key);
            if is_ruled_out && !demand.told_ruled_out {
                self.to_explain.ask(key);
            }
            demand.told_ruled_out = is_ruled_out;
        }
        let mut due = self.to_explain.take_asked();
        due.retain(|key| self.all.contains_key(key));
        due
    }

    /// Keeps what a framework has been told, for listings and as the cause of its demand's waits in the history.
    pub(crate) fn note_told(&mut self, key: DemandKey, why: &DemandExplanation) {
        if why.wait != Wait::Nothing
            && let Some(demand) = self.all.get_mut(&key)
        {
            demand.wait.set_why((why.wait, why.summary.clone()));
            demand.expected_start = why.expected_start;
        }
    }

    /// Adds a demand's wait so far to the history. Another wait begins if it still wants an offer.
    pub(crate) fn record_wait(
        &mut self,
        key: DemandKey,
        allocator: &Allocator,
        outbox: &mut Outbox,
        now: Time,
    ) {
        if !outbox.keeps_history() {
            return;
        }
        let Some(Demand { framework, spec, wait, .. }) = self.all.get_mut(&key) else { return };
        let is_waiting = allocator.unmet(key).is_some_and(|unmet| unmet > 0);
        if let Some(from) = wait.lap(is_waiting, now) {
            let event = Happening::Wait {
                framework: *framework,
                role: spec.role.clone(),
                why: wait.why().cloned(),
            };
            outbox.add_to_history(Entry { from, until: now, event });
        }
    }
}
