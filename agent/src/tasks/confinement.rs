//! How this agent keeps tasks to what they were allocated.

use std::path::{Path, PathBuf};

use offerd_model::agent::Isolation;
use offerd_model::{AgentName, TaskRecord, TaskSpec};
use offerd_resources::Kind;

use crate::cgroup::Hierarchy;
use crate::error::Error;
use crate::keeper::protocol::Limits;

/// What an operator sets for all the tasks of an agent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Confinement {
    /// With `None`, the agent uses cgroups if it has been given one, and otherwise processes.
    pub isolation: Option<Isolation>,
    /// Whether every task is held to its cpus even while others are idle. It needs cgroups.
    pub cap_cpus: bool,
    /// The most processes and threads of one task. It needs cgroups.
    pub max_pids: u32,
    /// The bytes that are kept of each of a task's output streams.
    pub max_output: u64,
}

impl Default for Confinement {
    fn default() -> Self {
        Self { isolation: None, cap_cpus: false, max_pids: 16_384, max_output: 128 << 20 }
    }
}

/// Decides each task's cgroup and limits.
#[derive(Debug, Clone)]
pub(crate) struct Confiner {
    settings: Confinement,
    /// The agent's cgroups, or the reason why it has none.
    cgroups: Result<Hierarchy, String>,
}

impl Confiner {
    pub(crate) fn new(
        settings: Confinement,
        given: Option<&Path>,
        agent: &AgentName,
    ) -> Result<Self, Error> {
        let cgroups = match settings.isolation {
            None | Some(Isolation::Cgroup) => Hierarchy::claim(given, agent),
            Some(_) => Err("it was started with --isolation processes".into()),
        };
        match cgroups {
            Err(why) if settings.isolation == Some(Isolation::Cgroup) || settings.cap_cpus => {
                Err(Error::NoCgroup(why))
            }
            cgroups => Ok(Self { settings, cgroups }),
        }
    }

    pub(super) fn cgroups(&self) -> Option<&Hierarchy> {
        self.cgroups.as_ref().ok()
    }

    /// The isolation that is in force, and why.
    pub(crate) fn isolation(&self) -> (Isolation, String) {
        match &self.cgroups {
            Ok(cgroups) => {
                (Isolation::Cgroup, format!("it has {} to itself", cgroups.base().display()))
            }
            Err(why) => (Isolation::Processes, why.clone()),
        }
    }

    /// The cgroup that a task is to have, if the agent has cgroups.
    pub(super) fn cgroup_for(&self, record: &TaskRecord) -> Option<PathBuf> {
        self.cgroups().map(|cgroups| cgroups.path_for(record))
    }

    pub(super) fn limits(&self, record: &TaskRecord, spec: &TaskSpec) -> Limits {
        Limits {
            cpus: record.allocated.get(&Kind::CPUS),
            cap_cpus: spec.cap_cpus || self.settings.cap_cpus,
            mem: record.allocated.get(&Kind::MEM),
            pids: self.settings.max_pids,
        }
    }

    pub(super) fn max_output(&self) -> u64 {
        self.settings.max_output
    }
}
