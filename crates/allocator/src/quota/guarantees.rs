//! Guarantees and reservations: how large each is, and which demands may use it.
//!
//! A guarantee covers its role and the roles beneath it. A child's own guarantee is carved out of its
//! parent's. A reservation is a guarantee that holds on one agent, and it comes on top.
//!
//! Nothing is set aside. A grant that is *charged* to a guarantee has class `guaranteed`. The part of a
//! guarantee to which nothing is charged is there for anyone to use, until the role claims it.

use offerd_resources::Resources;
use slotmap::SecondaryMap;

use crate::books::{Action, Books, Plan};
use crate::primitives::{
    AgentKey, Amounts, DemandKey, GuaranteeKey, Kinds, Stage, largest_fraction,
};
use crate::state::{Change, Coverage, Guarantee, Status};

/// Knows when the sizes of the guarantees are out of date.
#[derive(Debug, Clone, Default)]
pub(super) struct Sizes {
    is_stale: bool,
}

impl Sizes {
    #[inline(always)]
    pub(super) fn observe(&mut self, change: &Change) {
        if let Change::CapacityChanged(_)
        | Change::GuaranteeRestated(_)
        | Change::GuaranteeRetired(_) = change
        {
            self.is_stale = true;
        }
    }

    pub(super) fn plan(&mut self, books: &Books) -> Plan {
        if !std::mem::take(&mut self.is_stale) {
            return Plan::new();
        }
        let mut coverages = SecondaryMap::new();
        let mut carved = Vec::new();
        for (key, guarantee) in books.guarantees().iter() {
            let coverage = uncarved(books, guarantee);
            if guarantee.reserved_on.is_none()
                && let Some(above) = books.guarantees().above(guarantee.role, books.roles())
            {
                carved.push((above, coverage.size));
            }
            coverages.insert(key, coverage);
        }
        for (key, part) in carved {
            coverages[key].size = coverages[key].size.saturating_sub(&part);
        }
        vec![Action::SizeGuarantees(coverages.into_iter().collect())]
    }
}

/// What a guarantee comes to before its children's are carved out of it.
fn uncarved(books: &Books, Guarantee { stated, reserved_on, .. }: &Guarantee) -> Coverage {
    let agent = reserved_on.as_ref().and_then(|name| books.agents().by_name(name));
    let size = match (reserved_on, agent) {
        (None, _) => filled_in(stated, &books.scale().total, books.kinds()),
        (Some(_), Some(agent)) => filled_in(stated, &books.agent(agent).capacity, books.kinds()),
        (Some(_), None) => Amounts::ZERO,
    };
    Coverage { agent, size, named: books.kinds().known_amounts(stated).0.kinds() }
}

/// What is stated, with the same fraction of `whole` of each kind that is not named. A guarantee of a
/// quarter of the cpus so comes with a quarter of the memory.
fn filled_in(stated: &Resources, whole: &Amounts, kinds: &Kinds) -> Amounts {
    let (mut size, named) = kinds.known_amounts(stated);
    let (part, of) = largest_fraction(named.and(whole.kinds()), &size, whole);
    for kind in whole.kinds().without(named).iter() {
        size[kind] = (u128::from(whole[kind]) * part.min(of) / of) as u64;
    }
    size
}

/// The guarantees that have room for one more task of a demand, or for one more gang.
pub(crate) fn usable(books: &Books, key: DemandKey) -> impl Iterator<Item = GuaranteeKey> {
    let demand = books.demand(key);
    let candidates = books.roles().guarantees_of(demand.role);
    // A resumption asks only for cpus, but the whole of its tasks would be charged.
    let charged = move || match demand.resumes {
        Some(_) => {
            books.resumed_by(key).fold(Amounts::ZERO, |sum, task| sum + &books.grant(task).whole())
        }
        None => books.serving(key),
    };
    candidates.take_while(|_| demand.takes_guarantee()).filter(move |&usable| {
        books.guarantee(usable).has_room_for(&charged())
            && !(demand.takes_revocable() && is_spoken_for(books, usable))
    })
}

pub(crate) fn any_usable(books: &Books, key: DemandKey) -> bool {
    usable(books, key).next().is_some()
}

/// Whether a demand that takes only guaranteed resources could use a guarantee now. Such a demand has
/// nowhere else to go, so it comes before those that also take revocable resources.
pub(crate) fn is_spoken_for(books: &Books, key: GuaranteeKey) -> bool {
    let guarantee = books.guarantee(key);
    books.queue().guarantee_only(guarantee.role).any(|demand| {
        let capable = &books.fit(books.demand(demand).loosest()).capable;
        guarantee.has_room_for(&books.serving(demand))
            && guarantee.coverage.agent.map_or(!capable.is_empty(), |agent| capable.contains(agent))
    })
}

/// Puts a waiting demand among those that are served ahead of the DRF order, if a guarantee has room for it.
/// It then has no more need of a gathering hold.
pub(crate) fn entitle(books: &Books, key: DemandKey, plan: &mut Plan) {
    let demand = books.demand(key);
    if !matches!(demand.status, Status::Idle | Status::Behind) && any_usable(books, key) {
        plan.extend(books.gathering_of(key).map(|_| Action::EndGathering(key)));
        plan.push(Action::Entitle(key));
    }
}

/// What guaranteed grants take up on an agent.
pub(crate) fn charged_on(books: &Books, agent: AgentKey) -> Amounts {
    if books.guarantees().is_empty() {
        return Amounts::ZERO;
    }
    books
        .grants_on(agent)
        .filter(|grant| grant.guarantee.is_some() && grant.stage != Stage::Stopping)
        .fold(Amounts::ZERO, |sum, grant| sum + &grant.amounts)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::books::fixture::parse;

    #[test]
    fn a_child_is_carved_out_of_its_parent_and_unnamed_kinds_come_in_proportion() {
        let (mut books, _) = Books::with_agents(2, "cpus=8,mem=32GiB");
        books.set_policy("lab", |policy| policy.guarantee = parse("cpus=8"));
        books.set_policy("lab/a", |policy| policy.guarantee = parse("cpus=2"));
        let mut sizes = Sizes::default();
        books.replay(|change, _| sizes.observe(change));
        books.carry_out(sizes.plan(&books));

        let size =
            |(_, guarantee): (_, &Guarantee)| books.kinds().resources(&guarantee.coverage.size);
        let expected: [Resources; 2] = ["cpus=6,mem=24GiB", "cpus=2,mem=8GiB"].map(parse);
        assert_eq!(books.guarantees().iter().map(size).collect::<Vec<_>>(), expected);
        books.replay(|change, _| sizes.observe(change));
        assert!(sizes.plan(&books).is_empty(), "nothing has changed");
    }
}
