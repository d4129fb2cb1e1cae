//! Which ports and GPUs of an agent are taken. The allocator only counts them.

use std::collections::BTreeSet;

use offerd_model::TaskRecord;
use offerd_model::agent::AgentSpec;
use offerd_resources::{Kind, Resources, UNIT};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Devices {
    ports: BTreeSet<u16>,
    gpus: BTreeSet<u32>,
}

impl Devices {
    /// Free ports and GPUs for a task. The search for ports starts at a place that `turn` picks, so
    /// that a port is not handed out again while its last user's connections linger.
    pub(crate) fn choose(
        &self,
        agent: &AgentSpec,
        task: &Resources,
        turn: u64,
    ) -> (Vec<u16>, Vec<u32>) {
        let count = |resources: &Resources, kind| (resources.get(&kind) / UNIT) as usize;
        let start = turn.checked_rem(agent.ports.count()).unwrap_or(0) as usize;
        let ports = agent.ports.iter().skip(start).chain(agent.ports.iter().take(start));
        let gpus = 0..count(&agent.capacity, Kind::GPUS) as u32;
        (
            ports
                .filter(|port| !self.ports.contains(port))
                .take(count(task, Kind::PORTS))
                .collect(),
            gpus.filter(|gpu| !self.gpus.contains(gpu)).take(count(task, Kind::GPUS)).collect(),
        )
    }

    pub(crate) fn take(&mut self, task: &TaskRecord) {
        self.ports.extend(&task.ports);
        self.gpus.extend(&task.gpus);
    }

    pub(crate) fn release(&mut self, task: &TaskRecord) {
        task.ports.iter().for_each(|port| _ = self.ports.remove(port));
        task.gpus.iter().for_each(|gpu| _ = self.gpus.remove(gpu));
    }
}
