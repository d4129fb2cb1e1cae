//! The stops that wait out a task's shutdown delay before they go to the keeper.
//!
//! They are lost with the agent. The master orders each again when the next agent registers, with the time that is left.

use std::collections::BTreeMap;
use std::time::SystemTime;

use offerd_model::agent::Stop;
use offerd_model::{Status, TaskId, TaskRecord, TaskState, Time};
use tokio::time::{Instant, sleep_until};

#[derive(Debug, Default)]
pub(super) struct DelayedStops(BTreeMap<TaskId, Delayed>);

#[derive(Debug)]
struct Delayed {
    stop: Stop,
    terminate_at: Instant,
    kill_at: Instant,
}

impl DelayedStops {
    /// Holds the stop of a running task, if there is time beyond the task's own grace. Returns its status meanwhile.
    pub(super) fn begin(&mut self, record: &TaskRecord, stop: &Stop) -> Option<Status> {
        let delay = stop.grace.saturating_sub(record.grace).min(record.shutdown_delay);
        if delay.is_zero() || record.pauses.is_paused() {
            return None;
        }
        let (now, date) = (Instant::now(), Time::from(SystemTime::now()));
        let (terminate_at, kill_at) = (now + delay, now + stop.grace);
        self.0.insert(stop.task, Delayed { stop: stop.clone(), terminate_at, kill_at });
        let mut status = Status::new(TaskState::Stopping, date).because(stop.reason, "");
        status.kill_at = Some(date + stop.grace);
        Some(status)
    }

    /// Returns whether a stop of this task is held. A second one can only bring that forward.
    pub(super) fn hasten(&mut self, record: &TaskRecord, stop: &Stop) -> bool {
        let Some(held) = self.0.get_mut(&stop.task) else { return false };
        let now = Instant::now();
        held.kill_at = held.kill_at.min(now + stop.grace);
        held.terminate_at = held.terminate_at.min(now + stop.grace.saturating_sub(record.grace));
        true
    }

    /// Takes in what the keeper says of a task. Returns whether to ignore it, since the keeper has yet to hear of the stop.
    pub(super) fn hides(&mut self, id: TaskId, status: &Status) -> bool {
        if status.state != TaskState::Running {
            self.0.remove(&id);
        }
        self.0.contains_key(&id)
    }

    pub(super) fn cancel_all(&mut self) {
        self.0.clear();
    }

    /// Waits until a stop is due. It is safe to cancel.
    pub(super) async fn next(&mut self) -> Option<Stop> {
        let (&id, first) = self.0.iter().min_by_key(|(_, held)| held.terminate_at)?;
        sleep_until(first.terminate_at).await;
        let Delayed { stop, terminate_at, kill_at } = self.0.remove(&id)?;
        Some(Stop { grace: kill_at.saturating_duration_since(terminate_at), ..stop })
    }
}
