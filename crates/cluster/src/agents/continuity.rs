//! Compares an agent's registration with its last one, to tell what became of a task that it does not list.

use offerd_model::agent::AgentSpec;
use offerd_model::{Reason, Status, TaskState, Time};

/// How much an agent that registers still knows of the launches that were sent to its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Continuity {
    /// Its keeper has run throughout, so it lists every launch that reached it.
    Unbroken,
    /// Its keeper has been replaced, and the records of its tasks are gone.
    KeeperRestarted,
    Rebooted,
    /// It is new, or has another work folder than the agent that the launches were sent to.
    NewAgent,
}

impl Continuity {
    pub(super) fn between(old: &AgentSpec, new: &AgentSpec) -> Self {
        match (old.instance == new.instance, old.memory == new.memory) {
            (true, true) => Self::Unbroken,
            // It has the same keeper, though the file with its instance number was lost.
            (false, true) if new.memory != 0 => Self::Unbroken,
            (false, _) => Self::NewAgent,
            _ if old.boot != new.boot && old.boot != 0 && new.boot != 0 => Self::Rebooted,
            _ => Self::KeeperRestarted,
        }
    }

    /// The end of a task that the master has on this agent, and that the agent does not list.
    pub(crate) fn end_of_missing_task(self, has_run: bool, now: Time) -> Status {
        let lost = |why| Status::new(TaskState::Lost, now).because(Reason::AgentForgot, why);
        match self {
            Self::Unbroken if !has_run => Status::new(TaskState::NeverStarted, now).because(
                Reason::NotDelivered,
                "the agent's connection broke before the launch arrived",
            ),
            Self::Rebooted => lost("its machine was rebooted"),
            Self::Unbroken | Self::KeeperRestarted | Self::NewAgent => {
                lost("the agent came back without it")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_agent_with_the_same_keeper_proves_that_a_launch_never_arrived() {
        let spec = |(instance, memory, boot)| AgentSpec {
            instance,
            memory,
            boot,
            ..AgentSpec::new("a".parse().unwrap(), "cpus=1".parse().unwrap())
        };
        for (new, expected, end) in [
            ((1, 1, 1), Continuity::Unbroken, TaskState::NeverStarted),
            ((2, 1, 1), Continuity::Unbroken, TaskState::NeverStarted),
            ((1, 2, 1), Continuity::KeeperRestarted, TaskState::Lost),
            ((1, 2, 0), Continuity::KeeperRestarted, TaskState::Lost),
            ((1, 2, 2), Continuity::Rebooted, TaskState::Lost),
            ((2, 2, 1), Continuity::NewAgent, TaskState::Lost),
        ] {
            let continuity = Continuity::between(&spec((1, 1, 1)), &spec(new));
            let state = |has_run| continuity.end_of_missing_task(has_run, Time::default()).state;
            assert_eq!(
                (continuity, state(false), state(true)),
                (expected, end, TaskState::Lost),
                "{new:?}"
            );
        }
    }
}
