//! Pausing a task, and resuming it.
//!
//! A paused task keeps its grant, without the cpus. It asks for those through a *resumption*: a demand for just
//! the cpus, pinned to its agent. That waits in line, makes claims and gathers room like any other demand. Its
//! offer never reaches the framework, and resumes the task instead.

use std::collections::BTreeMap;
use std::sync::Arc;

use offerd_model::{Class, Classes, Demand, TaskId};

use super::{Change, Grant, Grounds, State};
use crate::primitives::{Amounts, CPUS, DemandKey, GrantKey, Stage};

/// What pauses and resumes as one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum PauseUnit {
    Task(GrantKey),
    Gang(TaskId),
}

impl PauseUnit {
    pub(crate) fn of(key: GrantKey, grant: &Grant) -> Self {
        grant.tags.gang.map_or(Self::Task(key), Self::Gang)
    }
}

impl State {
    /// The tasks of a unit that are paused, and are not stopping.
    pub(crate) fn paused_in(&self, unit: PauseUnit) -> impl Iterator<Item = GrantKey> + Clone {
        let (task, gang) = match unit {
            PauseUnit::Task(task) => (Some(task), None),
            PauseUnit::Gang(gang) => (None, Some(gang)),
        };
        let all =
            task.into_iter().chain(gang.into_iter().flat_map(|gang| self.grants.of_gang(gang)));
        all.filter(|&key| {
            self.grants
                .get(key)
                .is_some_and(|task| task.is_paused() && task.stage == Stage::Running)
        })
    }

    /// The tasks that a resumption is for.
    pub(crate) fn resumed_by(&self, key: DemandKey) -> impl Iterator<Item = GrantKey> + Clone {
        let task = self.demands[key].resumes;
        let unit = task.and_then(|task| Some(PauseUnit::of(task, self.grants.get(task)?)));
        unit.into_iter().flat_map(|unit| self.paused_in(unit))
    }

    /// Pauses a running task, with the rest of its gang.
    pub(crate) fn pause(&mut self, key: GrantKey, grounds: &Grounds) {
        self.note_loss(key);
        let unit = PauseUnit::of(key, &self.grants[key]);
        let running = self.with_gang(key).filter(|&task| !self.grants[task].is_paused());
        for task in running.collect::<Vec<_>>() {
            self.outbox.pause(task, grounds.clone(), &self.grants);
            self.set_paused(task, true);
        }
        self.record(Change::PauseChanged(unit));
    }

    /// Takes a task's cpus off the books, or puts them back. Nobody is told.
    pub(crate) fn set_paused(&mut self, key: GrantKey, is_paused: bool) {
        let (now, is_real) = (self.now, !self.is_in_trial);
        self.amend(key, |task| {
            let (mut run, mut amounts) = (task.run(), *task.amounts);
            std::mem::swap(&mut run.paused_cpus, &mut amounts[CPUS]);
            if is_real {
                run.pauses.set(is_paused, now);
            }
            task.set_run(run);
            (task.kinds, task.amounts) = (amounts.kinds(), Arc::new(amounts));
        });
    }

    /// Adds the resumption of a unit that has paused tasks.
    pub(crate) fn add_resumption(&mut self, unit: PauseUnit) {
        let (mut pins, mut cpus) = (BTreeMap::<_, u64>::new(), Amounts::ZERO);
        for task in self.paused_in(unit).map(|task| &self.grants[task]) {
            *pins.entry(task.agent).or_default() += 1;
            cpus[CPUS] = cpus[CPUS].max(task.run().paused_cpus);
        }
        let key = self.paused_in(unit).next().expect("the unit has a paused task");
        let (task, count) = (&self.grants[key], pins.values().sum());
        let id = "resumption".parse().expect("it is a word");
        let mut stated = Demand::counted(id, self.kinds.resources(&cpus), count);
        stated.placement.gang = task.tags.gang.map(|_| count as u32);
        (stated.priority, stated.preemption) = (task.priority, task.run().preemption);
        stated.classes = Classes::REVOCABLE;
        if task.takes_guarantee {
            stated.classes = stated.classes.with(Class::Guaranteed);
        }
        self.add_pinned_demand(key, &stated, &Vec::from_iter(pins));
    }

    /// Resumes the tasks of a resumption, on its offers if it has any.
    pub(crate) fn resume(&mut self, key: DemandKey) {
        let (mut min_run, mut from_hold, mut gives_way_at) = Default::default();
        while let Some((_, offer)) = self.demands[key].offers.first() {
            let offer = self.close_offer(offer, None);
            (min_run, from_hold) = (offer.min_run.max(min_run), offer.from_hold | from_hold);
            gives_way_at = offer.run().gives_way_at.or(gives_way_at);
        }
        self.set_wanted(key, Some(0));
        let now = self.now;
        for key in self.resumed_by(key).collect::<Vec<_>>() {
            self.set_paused(key, false);
            let task = &mut self.grants[key];
            (task.min_run, task.from_hold) = (min_run, from_hold);
            task.set_run(super::Run { resumed_at: Some(now), gives_way_at, ..task.run() });
            let unit = PauseUnit::of(key, task);
            self.outbox.resume(key);
            self.record(Change::PauseChanged(unit));
        }
    }
}
