//! When to give up on an attempt whose agent is unreachable.
//!
//! The attempt may well be running, so giving up risks running the task twice. The job puts that off
//! for as long as it gains nothing by it:
//!
//! 1. It waits out its patience. The attempt is then *overdue*, and the job asks for room to replace it.
//! 2. When room is first offered, it waits once more, for `FINAL_WAIT`.
//! 3. When room is offered after that, it gives the attempt up and launches another.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use offerd_client::{LaunchId, TaskState, TaskUpdate, Time};

/// The first room to be offered may be on an agent that was cut off too, and has just returned. Then
/// the attempt's own agent is probably about to return as well.
const FINAL_WAIT: Duration = Duration::from_secs(10);

/// A job's attempts whose agents are unreachable.
#[derive(Debug, Default)]
pub(crate) struct UnreachableAttempts {
    attempts: BTreeMap<LaunchId, Attempt>,
    /// The attempts in their first wait and those in their final wait, by when the wait began.
    waiting: [BTreeSet<(Time, LaunchId)>; 2],
    overdue: BTreeSet<LaunchId>,
    /// The attempts that were given up. They stay here until their real ends are reported.
    given_up: BTreeSet<LaunchId>,
}

#[derive(Debug)]
struct Attempt {
    task: TaskUpdate,
    /// When its present wait began.
    since: Time,
    has_begun_final_wait: bool,
}

impl UnreachableAttempts {
    /// Records any update. Returns false if it is about an attempt that has been given up.
    pub(crate) fn note(&mut self, task: &TaskUpdate, now: Time) -> bool {
        let (launch, state) = (task.launch, task.status.state);
        if self.given_up.contains(&launch) {
            if state.is_terminal() {
                self.given_up.remove(&launch);
            }
            return false;
        }
        if state != TaskState::Unknown {
            self.remove(launch);
        } else if let Entry::Vacant(entry) = self.attempts.entry(launch) {
            entry.insert(Attempt { task: task.clone(), since: now, has_begun_final_wait: false });
            self.waiting[0].insert((now, launch));
        }
        true
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.attempts.is_empty()
    }

    pub(crate) fn next_deadline(&self, patience: Duration) -> Option<Time> {
        self.waiting
            .iter()
            .zip([patience, FINAL_WAIT])
            .filter_map(|(waiting, wait)| Some(waiting.first()?.0 + wait))
            .min()
    }

    /// Marks as overdue each attempt whose wait is over.
    pub(crate) fn advance(&mut self, patience: Duration, now: Time) {
        for (waiting, wait) in self.waiting.iter_mut().zip([patience, FINAL_WAIT]) {
            while waiting.first().is_some_and(|&(since, _)| since + wait <= now) {
                self.overdue.extend(waiting.pop_first().map(|(_, launch)| launch));
            }
        }
    }

    pub(crate) fn overdue(&self) -> u64 {
        self.overdue.len() as u64
    }

    /// Room has been offered. Each overdue attempt begins its final wait, unless it has had that.
    pub(crate) fn note_room(&mut self, now: Time) {
        self.overdue.retain(|launch| {
            let attempt = self.attempts.get_mut(launch).expect("an overdue attempt is listed");
            let stays = std::mem::replace(&mut attempt.has_begun_final_wait, true);
            if !stays {
                attempt.since = now;
                self.waiting[1].insert((now, *launch));
            }
            stays
        });
    }

    /// Gives up one overdue attempt, if there is any, and returns its last update.
    pub(crate) fn give_up(&mut self) -> Option<TaskUpdate> {
        let launch = *self.overdue.first()?;
        self.given_up.insert(launch);
        self.remove(launch)
    }

    fn remove(&mut self, launch: LaunchId) -> Option<TaskUpdate> {
        let attempt = self.attempts.remove(&launch)?;
        self.waiting[usize::from(attempt.has_begun_final_wait)].remove(&(attempt.since, launch));
        self.overdue.remove(&launch);
        Some(attempt.task)
    }
}
