//! The order in which the grants of one framework, or of one guarantee, are taken back.
//!
//! Keeping every list sorted would be the dearest part of launching and ending a task, and few lists are
//! ever read. So a list is sorted lazily, on first read. After that it is kept sorted until the updates
//! have cost as much as a fresh sort.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use slotmap::SecondaryMap;

use crate::primitives::{GrantKey, GuaranteeKey, MemberKey, Stage, ensure};
use crate::state::{Change, Grants, Posting, State, VictimKey};

/// A longer list always stays sorted, because sorting it on a read would hold up allocation.
const LONGEST_UNSORTED: usize = 10_000;
/// The updates for each grant in a list, after which the list is left unsorted until it is next read.
const UPDATES_PER_SORT: usize = 4;

/// A grant that is charged to a guarantee is in that guarantee's list, and any other in its member's.
/// A stopping task is in none.
#[derive(Debug, Clone, Default)]
pub(crate) struct VictimOrder {
    members: SecondaryMap<MemberKey, List>,
    guarantees: SecondaryMap<GuaranteeKey, List>,
    /// Each grant's place in its list.
    places: SecondaryMap<GrantKey, u32>,
    /// The owners of lists that have grown too long to stay unsorted.
    overgrown: Vec<Owner>,
}

#[derive(Debug, Clone, Copy)]
enum Owner {
    Member(MemberKey),
    Guarantee(GuaranteeKey),
}

#[derive(Debug, Clone, Default)]
struct List {
    grants: Vec<GrantKey>,
    sorted: OnceLock<BTreeSet<VictimKey>>,
    /// Since it was sorted.
    updates: usize,
}

impl List {
    fn in_order<'a>(
        &'a self,
        grants: &Grants,
    ) -> impl DoubleEndedIterator<Item = GrantKey> + use<'a> {
        self.sorted.get_or_init(|| self.sort(grants)).iter().map(|victim| victim.key())
    }

    fn sort(&self, grants: &Grants) -> BTreeSet<VictimKey> {
        self.grants.iter().map(|&key| grants[key].victim_key(key)).collect()
    }

    fn is_long(&self) -> bool {
        self.grants.len() > LONGEST_UNSORTED
    }

    /// The sorted order, if it is still worth updating.
    fn order_to_update(&mut self) -> Option<&mut BTreeSet<VictimKey>> {
        self.sorted.get()?;
        self.updates = if self.is_long() { 0 } else { self.updates + 1 };
        if self.updates > UPDATES_PER_SORT * self.grants.len() {
            (self.sorted, self.updates) = Default::default();
        }
        self.sorted.get_mut()
    }
}

impl VictimOrder {
    /// A member's grants that are not guaranteed. The first to be taken back is first.
    pub(crate) fn of_member<'a>(
        &'a self,
        member: MemberKey,
        grants: &Grants,
    ) -> impl DoubleEndedIterator<Item = GrantKey> + use<'a> {
        self.members[member].in_order(grants)
    }

    /// The grants that are charged to a guarantee. The first to lose its place there is first.
    pub(crate) fn of_guarantee<'a>(
        &'a self,
        guarantee: GuaranteeKey,
        grants: &Grants,
    ) -> impl Iterator<Item = GrantKey> + use<'a> {
        self.guarantees[guarantee].in_order(grants)
    }

    /// Whether a member has any grant that could be taken back.
    pub(crate) fn has_any(&self, member: MemberKey) -> bool {
        !self.members[member].grants.is_empty()
    }

    /// Builds the order from nothing.
    pub(super) fn of(state: &State) -> Self {
        let mut order = Self {
            members: state.members().iter().map(|(key, _)| (key, List::default())).collect(),
            guarantees: state.guarantees().iter().map(|(key, _)| (key, List::default())).collect(),
            ..Self::default()
        };
        for (key, grant) in state.grants().iter() {
            order.add(owner(grant.member, grant.guarantee), grant.victim_key(key));
        }
        order.sort_long_lists(state.grants());
        order
    }

    #[inline]
    pub(super) fn observe(&mut self, change: &Change) {
        match *change {
            Change::Booked(Posting { grant, member, guarantee, .. }) => {
                self.add(owner(member, guarantee), grant);
            }
            Change::Released(Posting { grant, member, guarantee, .. }) => {
                self.remove(owner(member, guarantee), grant);
            }
            Change::MemberAdded { member, .. } => {
                drop(self.members.insert(member, List::default()))
            }
            Change::MemberRemoved(member) => drop(self.members.remove(member)),
            Change::GuaranteeAdded(key) => drop(self.guarantees.insert(key, List::default())),
            Change::GuaranteeRemoved(key) => drop(self.guarantees.remove(key)),
            _ => {}
        }
    }

    /// Sorting reads the grants, so it waits until all changes to them have been observed.
    pub(super) fn sort_long_lists(&mut self, grants: &Grants) {
        while let Some(owner) = self.overgrown.pop() {
            let list = match owner {
                Owner::Member(key) => self.members.get(key),
                Owner::Guarantee(key) => self.guarantees.get(key),
            };
            if let Some(list) = list {
                list.sorted.get_or_init(|| list.sort(grants));
            }
        }
    }

    pub(super) fn audit(&self, state: &State) -> Result<(), String> {
        let mut listed = 0;
        for list in self.members.values().chain(self.guarantees.values()) {
            let is_right = (0..).zip(&list.grants).all(|(place, &key)| self.places[key] == place)
                && list.sorted.get().is_none_or(|sorted| *sorted == list.sort(state.grants()));
            ensure!(is_right, "a list of victims is off");
            listed += list.grants.len();
        }
        let staying = state.grants().iter().filter(|(_, grant)| grant.stage != Stage::Stopping);
        ensure!(
            listed == staying.count(),
            "the lists of victims miss a grant, or have one too many"
        );
        Ok(())
    }

    fn add(&mut self, owner: Owner, grant: VictimKey) {
        if grant.stage() == Stage::Stopping {
            return;
        }
        let list = match owner {
            Owner::Member(key) => &mut self.members[key],
            Owner::Guarantee(key) => &mut self.guarantees[key],
        };
        self.places.insert(grant.key(), list.grants.len() as u32);
        list.grants.push(grant.key());
        if let Some(sorted) = list.order_to_update() {
            sorted.insert(grant);
        } else if list.is_long() {
            self.overgrown.push(owner);
        }
    }

    fn remove(&mut self, owner: Owner, grant: VictimKey) {
        if grant.stage() == Stage::Stopping {
            return;
        }
        let list = match owner {
            Owner::Member(key) => &mut self.members[key],
            Owner::Guarantee(key) => &mut self.guarantees[key],
        };
        let place = self.places.remove(grant.key()).expect("the grant was added");
        list.grants.swap_remove(place as usize);
        if let Some(&moved) = list.grants.get(place as usize) {
            self.places[moved] = place;
        }
        if let Some(sorted) = list.order_to_update() {
            sorted.remove(&grant);
        }
    }
}

fn owner(member: MemberKey, guarantee: Option<GuaranteeKey>) -> Owner {
    guarantee.map_or(Owner::Member(member), Owner::Guarantee)
}

#[cfg(test)]
mod tests {
    use crate::books::Books;
    use crate::books::fixture::demand;

    #[test]
    fn offers_go_first_and_then_the_lowest_priority_and_the_newest() {
        let (mut books, agents) = Books::with_agents(1, "cpus=8");
        let key = books.add_demand(&demand("a", "cpus=1", 8));
        let order = |books: &Books| books.victims_of(books.demand(key).member).collect::<Vec<_>>();
        let [low, old, high] = [-1, 0, 1].map(|priority| books.start(key, agents[0], priority));
        assert_eq!(order(&books), [low, old, high]);

        // The list is sorted now, so these are updates of it.
        let (new, offer) = (books.start(key, agents[0], 0), books.offer(key, agents[0]));
        books.change(|state| state.stop_task(low));
        assert_eq!(order(&books), [offer, new, old, high]);
    }
}
