//! Sets aside an agent that keeps failing to start tasks.
//!
//! Such an agent always has free room, so without this rule it would be given one task after another, and fail
//! them all. Only failures that the agent blames on its own machine count, and any task that starts there clears
//! them. When it is back in service, one more failure sets it aside again, for twice as long.
//!
//! An agent that has found a fault by itself says so in its reports, and is set aside until it says otherwise.

use std::time::Duration;

use offerd_model::{Reason, Status, TaskState, Time, doubled};

const FAULTS_IN_A_ROW: u32 = 3;
const FIRST_PERIOD: Duration = Duration::from_secs(10);
const LONGEST_PERIOD: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct SetAside {
    /// The message of the agent's last failure.
    pub(crate) why: String,
    pub(crate) until: Time,
}

/// Counts the launches in a row that one agent has failed to start.
#[derive(Debug, Clone, Default)]
pub(super) struct FaultStreak {
    faults: u32,
    set_aside: Option<SetAside>,
}

impl FaultStreak {
    pub(super) fn set_aside(&self) -> Option<&SetAside> {
        self.set_aside.as_ref()
    }

    /// Takes in the first status of a launch. Returns `Some` if that sets the agent aside.
    pub(super) fn note(&mut self, status: &Status, now: Time) -> Option<&SetAside> {
        if self.set_aside.is_some() {
            // The task was launched before the agent was set aside, so it says nothing new.
            return None;
        }
        match status.reason {
            // The agent has refused a port that another program holds, which will not be chosen again.
            _ if status.state == TaskState::NeverStarted => {}
            Some(Reason::AgentFault) => {
                self.faults += 1;
                let repeats = self.faults.checked_sub(FAULTS_IN_A_ROW)?;
                let until = now + doubled(FIRST_PERIOD, repeats, LONGEST_PERIOD);
                self.set_aside = Some(SetAside { why: status.message.clone(), until });
            }
            None if status.state == TaskState::Running => self.faults = 0,
            _ => {}
        }
        self.set_aside.as_ref()
    }

    /// Gives the agent another chance. Its streak goes on.
    pub(super) fn end_set_aside(&mut self) -> Option<SetAside> {
        self.set_aside.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns for how many seconds the agent is set aside.
    fn fail(streak: &mut FaultStreak, reason: Reason) -> Option<u64> {
        let now = Time::default();
        let status = Status::new(TaskState::Lost, now).because(reason, "no disk");
        streak.note(&status, now).map(|set_aside| (set_aside.until - now).as_secs())
    }

    #[test]
    fn the_period_doubles_until_a_task_starts() {
        let mut streak = FaultStreak::default();
        assert_eq!(
            [(); 4].map(|()| fail(&mut streak, Reason::AgentFault)),
            [None, None, Some(10), None]
        );
        streak.end_set_aside();
        assert_eq!(fail(&mut streak, Reason::Other), None, "the task's own failure does not count");
        assert_eq!(fail(&mut streak, Reason::AgentFault), Some(20));
        streak.end_set_aside();
        streak.note(&Status::new(TaskState::Running, Time::default()), Time::default());
        assert_eq!([(); 3].map(|()| fail(&mut streak, Reason::AgentFault)), [None, None, Some(10)]);
    }
}
