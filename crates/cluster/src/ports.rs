//! Chooses and checks port numbers. The allocator only counts an agent's ports.
//!
//! A port is taken by a task, or by an open offer that lists its ports. The tables of tasks and of offers
//! each keep their own [`TakenPorts`] for every agent.

use std::collections::BTreeSet;

use offerd_model::Invalid;
use offerd_resources::{Kind, Ports, Resources, UNIT};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct TakenPorts(BTreeSet<u16>);

impl TakenPorts {
    pub(crate) const fn new() -> Self {
        Self(BTreeSet::new())
    }

    pub(crate) fn take(&mut self, ports: impl IntoIterator<Item = u16>) {
        self.0.extend(ports);
    }

    pub(crate) fn release(&mut self, ports: impl IntoIterator<Item = u16>) {
        for port in ports {
            self.0.remove(&port);
        }
    }
}

/// How many ports `resources` has.
pub(crate) fn count(resources: &Resources) -> usize {
    (resources.get(&Kind::PORTS) / UNIT) as usize
}

/// Chooses as many ports as `wanted` has, from those of `all` that are not `taken`.
///
/// Those that are `busy`, since other programs hold them, are not counted in the agent's capacity. They are
/// chosen only if a count is briefly out of date, and the agent then refuses the launch.
///
/// `serial` is that of the task or offer, and decides where the search starts. That way a port is not handed
/// out again at once, while the connections of its last user linger.
pub(crate) fn choose(
    all: &Ports,
    busy: &Ports,
    taken: [&TakenPorts; 2],
    wanted: &Resources,
    serial: u64,
) -> Vec<u16> {
    let start = serial.checked_rem(all.count()).unwrap_or(0) as usize;
    let ports = all.iter().skip(start).chain(all.iter().take(start));
    let ports = ports.filter(|&port| !busy.contains(port)).chain(busy.iter());
    let is_free = |port: &u16| taken.iter().all(|taken| !taken.0.contains(port));
    ports.filter(is_free).take(count(wanted)).collect()
}

/// Checks the ports that the launches of one accept name. Each launch is given as its ports and its resources.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_wraps_around_and_skips_what_tasks_and_offers_have() {
        let (mut by_tasks, mut by_offers) = (TakenPorts::new(), TakenPorts::new());
        by_tasks.take([14]);
        by_offers.take([10]);
        let (all, wanted) = ("[10-14]".parse().unwrap(), "ports=2".parse().unwrap());
        let chosen =
            |busy: &str| choose(&all, &busy.parse().unwrap(), [&by_tasks, &by_offers], &wanted, 8);
        assert_eq!([chosen("[]"), chosen("13"), chosen("12-13")], [[13, 11], [11, 12], [11, 12]]);
    }
}
