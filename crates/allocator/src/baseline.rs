//! Simpler policies, for the simulator to compare offerd's with. No daemon uses them.

use std::time::Duration;

use offerd_model::Time;

/// The default is offerd's own policy.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Baseline {
    /// No baseline.
    #[default]
    None,
    /// No demand takes anything back.
    NoRevocation,
    /// As Mesos did: nothing is taken back or held, and at each interval all that is free on an
    /// agent is offered to the one framework that is first in the DRF order.
    FixedInterval(Duration),
    /// `balance` never passes up an agent.
    NoDelay,
    /// Each task goes on the first agent that has room.
    FirstFit,
    /// Each task goes on the agent that has the least room, of all that have enough.
    BestFit,
    /// Agents lend nothing.
    NoLending,
    /// Agents lend whenever cpus look free, whatever their tasks wait for.
    NoGuard,
}

impl Baseline {
    /// The first time after `at` at which offers are made, if that is not at once.
    pub(crate) fn next_round(self, at: Time) -> Time {
        let Self::FixedInterval(interval) = self else { return at };
        Time::from_micros(
            (at.as_micros() + 1).next_multiple_of((interval.as_micros() as u64).max(1)),
        )
    }

    pub(crate) fn delays(self) -> bool {
        matches!(self, Self::None | Self::NoLending | Self::NoGuard)
    }

    pub(crate) fn revokes(self) -> bool {
        !matches!(self, Self::NoRevocation | Self::FixedInterval(_))
    }

    pub(crate) fn offers_whole_agents(self) -> bool {
        matches!(self, Self::FixedInterval(_))
    }
}
