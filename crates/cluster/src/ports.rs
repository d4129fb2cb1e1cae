//! Which ports of an agent are taken. The allocator only counts them.

use std::collections::BTreeSet;

use offerd_model::TaskRecord;
use offerd_resources::{Kind, Ports, Resources, UNIT};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct TakenPorts(BTreeSet<u16>);

impl TakenPorts {
    /// Free ports for a task. The search starts at a place that `turn` picks, so that a port is not
    /// handed out again while its last user's connections linger.
    pub(crate) fn choose(&self, all: &Ports, task: &Resources, turn: u64) -> Vec<u16> {
        let start = turn.checked_rem(all.count()).unwrap_or(0) as usize;
        let ports = all.iter().skip(start).chain(all.iter().take(start));
        ports
            .filter(|port| !self.0.contains(port))
            .take((task.get(&Kind::PORTS) / UNIT) as usize)
            .collect()
    }

    pub(crate) fn take(&mut self, task: &TaskRecord) {
        self.0.extend(&task.ports);
    }

    pub(crate) fn release(&mut self, task: &TaskRecord) {
        task.ports.iter().for_each(|port| _ = self.0.remove(port));
    }
}
