//! Whether a whole gang fits, worked out without booking anything.
//!
//! The feasibility index says where *one* more task may go. The tasks of a gang also count against the
//! gang's own caps, and may have to be together, so the first agent with room can be the wrong one to start on.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::books::Books;
use crate::primitives::{AgentKey, ShapeKey};
use crate::state::Domain;

/// An agent for each task, or else the most tasks that did fit.
pub(crate) type GangFit = Result<Vec<AgentKey>, u64>;

/// Whether the tasks that are in the cluster now count against a gang's caps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum OtherTasks {
    Counted,
    Ignored,
}

/// One way of placing a gang. There is one for each domain in which the gang could be together.
#[derive(Default)]
struct Attempt {
    agents: Vec<AgentKey>,
    /// The tasks placed so far, by cap and domain.
    counts: FxHashMap<(usize, Domain), u64>,
}

/// Fits `tasks` into `rooms`, which are agents with a number of slots each. Earlier agents are used first.
pub(crate) fn fit(
    books: &Books,
    shape: ShapeKey,
    tasks: u64,
    rooms: impl Iterator<Item = (AgentKey, u64)>,
    others: OtherTasks,
) -> GangFit {
    if tasks == 0 {
        return Ok(Vec::new());
    }
    let (constraints, domains) = (&books.shape(shape).constraints, books.domains());
    let mut attempts = FxHashMap::<_, Attempt>::default();
    for (agent, slots) in rooms {
        let attempt = attempts.entry(constraints.binding_domains(agent, domains)).or_default();
        let caps = constraints.checks.iter().enumerate().filter(|(_, check)| check.caps());
        let caps = caps
            .filter_map(|(index, cap)| Some((index, cap, domains.of(agent, &cap.rule.attribute)?)));

        let mut taken = slots.min(tasks - attempt.agents.len() as u64);
        if !constraints.pins.is_empty() {
            let placed = attempt.agents.iter().filter(|&&other| other == agent).count();
            taken = taken.min(constraints.pinned_on(agent) - placed as u64);
        }
        for (index, cap, domain) in caps.clone() {
            let there = match others {
                OtherTasks::Counted => {
                    books.labels()[cap.label].within(&cap.rule.attribute, domain).all as u64
                }
                OtherTasks::Ignored => 0,
            };
            let placed = attempt.counts.get(&(index, domain)).unwrap_or(&0);
            taken = taken.min(u64::from(cap.below.unwrap_or(0)).saturating_sub(there + placed));
        }
        for (index, _, domain) in caps {
            *attempt.counts.entry((index, domain)).or_default() += taken;
        }
        attempt.agents.extend(std::iter::repeat_n(agent, taken as usize));
        if attempt.agents.len() as u64 == tasks {
            return Ok(std::mem::take(&mut attempt.agents));
        }
    }
    Err(attempts.values().map(|attempt| attempt.agents.len() as u64).max().unwrap_or(0))
}

/// Fits `tasks` into the room that is free on `agents` now.
pub(crate) fn in_free_room(
    books: &Books,
    shape: ShapeKey,
    tasks: u64,
    agents: impl Iterator<Item = AgentKey>,
) -> GangFit {
    let rooms = agents
        .filter(|&agent| books.fit(shape).now.contains(agent))
        .map(|agent| (agent, books.slots_on(books.shape(shape), agent)));
    fit(books, shape, tasks, rooms, OtherTasks::Counted)
}

/// Whether a task, or a whole gang, would fit if nothing else ran.
pub(crate) fn could_ever_fit(books: &Books, key: ShapeKey) -> bool {
    let (shape, capable) = (books.shape(key), &books.fit(key).capable);
    let Some(size) = shape.constraints.gang else { return !capable.is_empty() };
    let rooms = capable
        .iter()
        .map(|agent| (agent, shape.slots_in_whole_devices(&books.agent(agent).most())));
    fit(books, key, size.into(), rooms, OtherTasks::Ignored).is_ok()
}

/// Sorts the allowed ones of `agents` into groups, in each of which a whole gang could be. There is one group
/// unless the gang must be together. Then each is of one domain, with up to `most` more of its agents added.
pub(crate) fn candidate_groups(
    books: &Books,
    shape: ShapeKey,
    agents: impl Iterator<Item = AgentKey>,
    most: usize,
) -> Vec<Vec<AgentKey>> {
    let (constraints, allowed) = (&books.shape(shape).constraints, &books.fit(shape).allowed);
    let domains_of = |agent| constraints.binding_domains(agent, books.domains());
    let (mut places, mut groups) = (BTreeMap::new(), Vec::<Vec<AgentKey>>::new());
    let mut seen = FxHashSet::default();
    for agent in agents.filter(|&agent| allowed.contains(agent) && seen.insert(agent)) {
        let place = *places.entry(domains_of(agent)).or_insert(groups.len());
        groups.resize(groups.len().max(place + 1), Vec::new());
        groups[place].push(agent);
    }
    for (domains, place) in places {
        let members = domains.iter().map(|&domain| books.domains().members(domain));
        let smallest = members.min_by_key(|members| members.len()).unwrap_or_default();
        groups[place].extend(smallest.iter().copied().take(most).filter(|&agent| {
            allowed.contains(agent) && domains_of(agent) == domains && seen.insert(agent)
        }));
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::books::fixture::{demand, parse};

    /// Fits a gang of four on three agents of three cpus, of which the first is in one rack and the others in another.
    fn fit_with(constraints: &[&str]) -> Result<Vec<usize>, u64> {
        let mut books = Books::default();
        let agents = ["a", "b", "b"].map(|rack| books.add_agent("cpus=3", rack));
        let mut gang = demand("r", "cpus=1", 4).in_gangs_of(4);
        gang.placement.constraints = constraints.iter().map(|text| parse(text)).collect();
        let gang = books.add_demand(&gang);
        let fit = in_free_room(&books, books.demand(gang).shape, 4, agents.into_iter());
        fit.map(|agents| agents.into_iter().map(AgentKey::index).collect())
    }

    #[test]
    fn a_gang_counts_against_its_own_caps_and_skips_a_rack_that_is_too_small() {
        assert_eq!(fit_with(&[]), Ok(vec![0, 0, 0, 1]));
        assert_eq!(fit_with(&["same rack"]), Ok(vec![1, 1, 1, 2]));
        assert_eq!(fit_with(&["same rack", "max 2 per agent"]), Ok(vec![1, 1, 2, 2]));
        assert_eq!(fit_with(&["max 1 per rack"]), Err(2));
    }
}
