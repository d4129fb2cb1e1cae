//! How this agent keeps tasks to what they were allocated.

use std::os::unix::ffi::OsStringExt;

use offerd_model::agent::{Isolation, Start};
use offerd_model::{AgentName, Class};
use offerd_resources::Kind;

use crate::Error;
use crate::cgroup::Hierarchy;
use crate::keeper::protocol::{Limits, Spawn};

/// What an operator sets for all the tasks of an agent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Confinement {
    /// `None` is cgroups where the agent has been given one, and else processes.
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

#[derive(Debug, Clone)]
pub(crate) struct Confiner {
    settings: Confinement,
    /// Or why there are none.
    cgroups: Result<Hierarchy, String>,
}

impl Confiner {
    pub(crate) fn new(
        settings: Confinement,
        given: Option<&std::path::Path>,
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

    pub(crate) fn cgroups(&self) -> Option<&Hierarchy> {
        self.cgroups.as_ref().ok()
    }

    /// What is in force, and why.
    pub(crate) fn isolation(&self) -> (Isolation, String) {
        match &self.cgroups {
            Ok(cgroups) => {
                (Isolation::Cgroup, format!("it has {} to itself", cgroups.base().display()))
            }
            Err(why) => (Isolation::Processes, why.clone()),
        }
    }

    /// The fields of a request that confine its task.
    pub(crate) fn terms(&self, Start { record, spec }: &Start) -> Spawn {
        let limits = Limits {
            cpus: record.allocated.get(&Kind::CPUS),
            cap_cpus: spec.cap_cpus || self.settings.cap_cpus,
            mem: record.allocated.get(&Kind::MEM),
            pids: self.settings.max_pids,
        };
        let cgroup = self.cgroups().map(|cgroups| cgroups.path_for(record)).unwrap_or_default();
        Spawn {
            cgroup: cgroup.into_os_string().into_vec(),
            limits: Some(limits),
            yields: record.class == Class::Borrowed,
            max_output: self.settings.max_output,
            signal_first_only: spec.signal_first_only,
            ..Spawn::default()
        }
    }
}
