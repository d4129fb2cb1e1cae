//! Which ports of an agent are taken, by tasks and by offers that list theirs. The allocator only counts them.

use std::collections::BTreeSet;

use offerd_model::Invalid;
use offerd_resources::{Kind, Ports, Resources, UNIT};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct TakenPorts(BTreeSet<u16>);

fn count(resources: &Resources) -> usize {
    (resources.get(&Kind::PORTS) / UNIT) as usize
}

impl TakenPorts {
    /// Free ports for a task or an offer. The search starts at a place that `turn` picks, so that a
    /// port is not handed out again while its last user's connections linger.
    pub(crate) fn choose(&self, all: &Ports, wanted: &Resources, turn: u64) -> Vec<u16> {
        let start = turn.checked_rem(all.count()).unwrap_or(0) as usize;
        let ports = all.iter().skip(start).chain(all.iter().take(start));
        ports.filter(|port| !self.0.contains(port)).take(count(wanted)).collect()
    }

    pub(crate) fn take(&mut self, ports: impl IntoIterator<Item = u16>) {
        self.0.extend(ports);
    }

    pub(crate) fn release(&mut self, ports: impl IntoIterator<Item = u16>) {
        ports.into_iter().for_each(|port| _ = self.0.remove(&port));
    }
}

/// Checks the ports that the launches of one accept name, beside their resources.
pub(crate) fn check_named<'a>(
    launches: impl Iterator<Item = (&'a [u16], &'a Resources)> + Clone,
    offered: impl Iterator<Item = u16>,
) -> Result<(), Invalid> {
    if launches.clone().all(|(named, _)| named.is_empty()) {
        return Ok(());
    }
    let mut offered = BTreeSet::from_iter(offered);
    for (named, resources) in launches {
        if named.len() != count(resources) {
            return Err(Invalid::new(format!(
                "a launch has {} ports and names {}: have each name all its own, or none name any",
                count(resources),
                named.len()
            )));
        }
        if let Some(port) = named.iter().find(|port| !offered.remove(port)) {
            return Err(Invalid::new(format!(
                "port {port} is named twice, or is not one that the offers list"
            )));
        }
    }
    Ok(())
}
