//! What tasks and agents say about lending.

use offerd_resources::{Kind, Resources};

use crate::Invalid;

open_enum! {
    /// What a task says of lending the resources that it leaves idle.
    #[derive(Debug, Clone, Default, PartialEq, Eq)]
    pub enum Lends into LendsCases {
        /// It counts as fully used for its agent's warm-up, and then as it is measured.
        #[default]
        AfterWarmup,
        /// It counts as using at least these cpus or this memory. What is named has no warm-up.
        Beyond(expected: Resources),
        /// Nothing of it is lent.
        Never,
    }
}

impl Lends {
    /// Checks what the master would check.
    pub fn validate(&self) -> Result<(), Invalid> {
        let Self::Beyond(expected) = self else { return Ok(()) };
        match expected.iter().find(|(kind, _)| ![Kind::CPUS, Kind::MEM].contains(kind)) {
            Some((kind, _)) => Err(Invalid::new(format!(
                "the expected use names {kind}, which is never lent: name only cpus and mem"
            ))),
            None => Ok(()),
        }
    }
}

coded_enum! {
    /// Whether an agent lends, and if not, why.
    #[derive(Default)]
    pub enum LendingState {
        /// A state that this release does not know.
        Other = (-1, "other"),
        /// It is set not to lend, or is of a release that cannot.
        #[default]
        Off = (0, "off"),
        /// It lends whatever its tasks leave idle.
        Lending = (1, "lending"),
        /// It has stopped, since its machine is or lately was short of memory.
        MemoryPressure = (2, "memory_pressure"),
        /// It has stopped, since processes wait or lately waited for its disks.
        IoPressure = (3, "io_pressure"),
        /// It has stopped, since the tasks that lend wait or lately waited for a cpu.
        OwnersWaiting = (4, "owners_waiting"),
    }
}

impl LendingState {
    /// In words that can follow a colon.
    pub fn description(self) -> &'static str {
        match self {
            Self::Other => "unknown",
            Self::Off => "off",
            Self::Lending => "on",
            Self::MemoryPressure => "the machine is short of memory",
            Self::IoPressure => "processes are waiting for the disks",
            Self::OwnersWaiting => "the tasks that lend are waiting for a cpu",
        }
    }
}

record! {
    /// What an agent lends.
    #[derive(Default, Eq, serde::Serialize)]
    pub struct Lending from LendingParts {
        /// Whether it does.
        pub state: LendingState,
        /// The most that borrowers may hold now, with what they already do.
        pub lendable: Resources,
    }
}
