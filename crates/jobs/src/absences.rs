//! When to give up on an attempt whose agent is unreachable.
//!
//! It may well be running, so giving up risks running the task twice. That is put off for as long as it
//! gains nothing: an attempt that is *overdue* is given up only when there is room for another.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use offerd_client::{LaunchId, TaskState, TaskUpdate, Time};

/// The first room to turn up may be on an agent that was cut off too, with the others just behind it.
const LAST_CALL: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(crate) struct Absences {
    absent: BTreeMap<LaunchId, Absence>,
    /// Those that are not overdue: by when they went, and then by when they had their last call.
    waiting: [BTreeSet<(Time, LaunchId)>; 2],
    overdue: BTreeSet<LaunchId>,
    /// Until their real ends are heard.
    given_up: BTreeSet<LaunchId>,
}

#[derive(Debug)]
struct Absence {
    task: TaskUpdate,
    since: Time,
    has_had_last_call: bool,
}

impl Absences {
    /// Takes in any update. Returns false if it is of an attempt that has been given up.
    pub(crate) fn note(&mut self, task: &TaskUpdate, now: Time) -> bool {
        let (launch, state) = (task.launch, task.status.state);
        if self.given_up.contains(&launch) {
            state.is_terminal().then(|| self.given_up.remove(&launch));
            return false;
        }
        if state != TaskState::Unknown {
            self.remove(launch);
        } else if let Entry::Vacant(entry) = self.absent.entry(launch) {
            entry.insert(Absence { task: task.clone(), since: now, has_had_last_call: false });
            self.waiting[0].insert((now, launch));
        }
        true
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.absent.is_empty()
    }

    pub(crate) fn next_deadline(&self, patience: Duration) -> Option<Time> {
        self.waiting
            .iter()
            .zip([patience, LAST_CALL])
            .filter_map(|(waiting, wait)| Some(waiting.first()?.0 + wait))
            .min()
    }

    pub(crate) fn advance(&mut self, patience: Duration, now: Time) {
        for (waiting, wait) in self.waiting.iter_mut().zip([patience, LAST_CALL]) {
            while waiting.first().is_some_and(|&(since, _)| since + wait <= now) {
                self.overdue.extend(waiting.pop_first().map(|(_, launch)| launch));
            }
        }
    }

    pub(crate) fn overdue(&self) -> u64 {
        self.overdue.len() as u64
    }

    /// There is room. Those that have not had their last call get it, and are overdue again after it.
    pub(crate) fn call(&mut self, now: Time) {
        self.overdue.retain(|launch| {
            let absence = self.absent.get_mut(launch).expect("what is overdue is absent");
            let stays = std::mem::replace(&mut absence.has_had_last_call, true);
            if !stays {
                absence.since = now;
                self.waiting[1].insert((now, *launch));
            }
            stays
        });
    }

    /// Gives up one that is overdue.
    pub(crate) fn give_up(&mut self) -> Option<TaskUpdate> {
        let launch = *self.overdue.first()?;
        self.given_up.insert(launch);
        self.remove(launch)
    }

    fn remove(&mut self, launch: LaunchId) -> Option<TaskUpdate> {
        let absence = self.absent.remove(&launch)?;
        self.waiting[usize::from(absence.has_had_last_call)].remove(&(absence.since, launch));
        self.overdue.remove(&launch);
        Some(absence.task)
    }
}
