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
    due: BTreeSet<(Time, LaunchId)>,
    overdue: BTreeSet<LaunchId>,
    /// Until their real ends are heard.
    given_up: BTreeSet<LaunchId>,
}

#[derive(Debug)]
struct Absence {
    task: TaskUpdate,
    due_at: Time,
    has_had_last_call: bool,
}

impl Absences {
    /// Takes in any update. Returns false if it is of an attempt that has been given up.
    pub(crate) fn note(&mut self, task: &TaskUpdate, due_at: Time) -> bool {
        let (launch, state) = (task.launch, task.status.state);
        if self.given_up.contains(&launch) {
            state.is_terminal().then(|| self.given_up.remove(&launch));
            return false;
        }
        if state != TaskState::Unknown {
            self.remove(launch);
        } else if let Entry::Vacant(entry) = self.absent.entry(launch) {
            entry.insert(Absence { task: task.clone(), due_at, has_had_last_call: false });
            self.due.insert((due_at, launch));
        }
        true
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.due.first().map(|&(at, _)| at)
    }

    pub(crate) fn advance(&mut self, now: Time) {
        let due = self.due.extract_if(..=(now, LaunchId(u64::MAX)), |_| true);
        self.overdue.extend(due.map(|(_, launch)| launch));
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
                absence.due_at = now + LAST_CALL;
                self.due.insert((absence.due_at, *launch));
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
        self.due.remove(&(absence.due_at, launch));
        self.overdue.remove(&launch);
        Some(absence.task)
    }
}
