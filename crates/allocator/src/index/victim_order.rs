//! The order in which the grants of one framework, or of one guarantee, are taken back.
//!
//! Keeping every list sorted would be the dearest part of launching and ending a task, and few lists are
//! ever read. So a list is sorted lazily, on first read. After that it is kept sorted until the updates
//! have cost as much as a fresh sort.
//!
//! Removal from an unsorted list is lazy too. Finding the grant would cost several cache misses, so its key
//! stays until such leftovers outnumber the grants, and then all are swept out at once.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use slotmap::SecondaryMap;

use crate::primitives::{GrantKey, GuaranteeKey, MemberKey, Stage, ensure};
use crate::state::{Change, Grant, Grants, Posting, State, VictimKey};

/// A longer list always stays sorted, because sorting it on a read would hold up allocation.
const LONGEST_UNSORTED: usize = 10_000;
/// The updates for each grant in a list, after which the list is left unsorted until it is next read.
const UPDATES_PER_SORT: usize = 4;
/// A list is not swept for fewer leftovers than this.
const FEWEST_TO_SWEEP: usize = 16;

/// A grant that is charged to a guarantee is in that guarantee's list, and any other in its member's.
/// A stopping task is in none.
#[derive(Debug, Clone, Default)]
pub(crate) struct VictimOrder {
    members: SecondaryMap<MemberKey, List>,
    guarantees: SecondaryMap<GuaranteeKey, List>,
    /// The owners of lists that must be swept, or have grown too long to stay unsorted.
    untidy: Vec<Owner>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Owner {
    Member(MemberKey),
    Guarantee(GuaranteeKey),
}

impl Owner {
    fn new(stage: Stage, member: MemberKey, guarantee: Option<GuaranteeKey>) -> Option<Self> {
        (stage != Stage::Stopping).then(|| guarantee.map_or(Self::Member(member), Self::Guarantee))
    }

    fn of(grant: &Grant) -> Option<Self> {
        Self::new(grant.stage, grant.member, grant.guarantee)
    }

    /// The grant with this key, if it is still in this owner's list.
    fn holds(self, key: GrantKey, grants: &Grants) -> Option<&Grant> {
        grants.get(key).filter(|grant| Self::of(grant) == Some(self))
    }
}

#[derive(Debug, Clone, Default)]
struct List {
    /// The number of its grants.
    len: usize,
    /// While it is not sorted: the keys of its grants, among leftovers and repeats.
    unsorted: Vec<GrantKey>,
    sorted: OnceLock<BTreeSet<VictimKey>>,
    /// Since it was sorted.
    updates: usize,
}

impl List {
    fn in_order(&self, owner: Owner, grants: &Grants) -> &BTreeSet<VictimKey> {
        self.sorted.get_or_init(|| {
            let victim = |&key: &GrantKey| Some(owner.holds(key, grants)?.victim_key(key));
            self.unsorted.iter().filter_map(victim).collect()
        })
    }

    fn add(&mut self, grant: VictimKey) {
        self.len += 1;
        if let Some(sorted) = self.order_to_update() {
            sorted.insert(grant);
        } else {
            self.unsorted.push(grant.key());
        }
    }

    fn remove(&mut self, grant: VictimKey) {
        self.len -= 1;
        if let Some(sorted) = self.order_to_update() {
            sorted.remove(&grant);
        } else if self.unsorted.last() == Some(&grant.key()) {
            self.unsorted.pop();
        }
    }

    fn is_long(&self) -> bool {
        self.len > LONGEST_UNSORTED
    }

    fn is_untidy(&self) -> bool {
        self.sorted.get().is_none()
            && (self.is_long() || self.unsorted.len() > 2 * self.len + FEWEST_TO_SWEEP)
    }

    fn tidy(&mut self, owner: Owner, grants: &Grants) {
        if self.is_long() {
            self.in_order(owner, grants);
        } else {
            self.unsorted.retain(|&key| owner.holds(key, grants).is_some());
            // A grant that left the list and came back is in it twice.
            if self.unsorted.len() > self.len {
                self.unsorted.sort_unstable();
                self.unsorted.dedup();
            }
        }
    }

    /// The sorted order, if there is one and it is still worth updating.
    fn order_to_update(&mut self) -> Option<&mut BTreeSet<VictimKey>> {
        self.sorted.get()?;
        self.unsorted = Vec::new();
        self.updates = if self.is_long() { 0 } else { self.updates + 1 };
        if self.updates > UPDATES_PER_SORT * self.len {
            self.unsorted = self.sorted.take()?.into_iter().map(VictimKey::key).collect();
            self.updates = 0;
        }
        self.sorted.get_mut()
    }
}

impl VictimOrder {
    /// A member's grants that are not guaranteed. The first to be taken back is first.
    pub(crate) fn of_member<'a>(
        &'a self,
        key: MemberKey,
        grants: &Grants,
    ) -> impl DoubleEndedIterator<Item = GrantKey> + use<'a> {
        self.members[key].in_order(Owner::Member(key), grants).iter().map(|victim| victim.key())
    }

    /// The grants that are charged to a guarantee. The first to lose its place there is first.
    pub(crate) fn of_guarantee<'a>(
        &'a self,
        key: GuaranteeKey,
        grants: &Grants,
    ) -> impl Iterator<Item = GrantKey> + use<'a> {
        self.guarantees[key]
            .in_order(Owner::Guarantee(key), grants)
            .iter()
            .map(|victim| victim.key())
    }

    /// Whether a member has any grant that could be taken back.
    pub(crate) fn has_any(&self, member: MemberKey) -> bool {
        self.members[member].len > 0
    }

    /// Builds the order from nothing.
    pub(super) fn of(state: &State) -> Self {
        let mut order = Self {
            members: state.members().iter().map(|(key, _)| (key, List::default())).collect(),
            guarantees: state.guarantees().iter().map(|(key, _)| (key, List::default())).collect(),
            untidy: Vec::new(),
        };
        for (key, grant) in state.grants().iter() {
            order.update(Owner::of(grant), |list| list.add(grant.victim_key(key)));
        }
        order.tidy(state.grants());
        order
    }

    #[inline(always)]
    pub(super) fn observe(&mut self, change: &Change) {
        match *change {
            Change::Booked(Posting { grant, member, guarantee, .. }) => {
                self.update(Owner::new(grant.stage(), member, guarantee), |list| list.add(grant));
            }
            Change::Released(Posting { grant, member, guarantee, .. }) => {
                self.update(Owner::new(grant.stage(), member, guarantee), |list| {
                    list.remove(grant)
                });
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

    /// Sweeping and sorting read the grants, so they wait until all changes to those have been observed.
    pub(super) fn tidy(&mut self, grants: &Grants) {
        while let Some(owner) = self.untidy.pop() {
            if let Some(list) = self.list(owner).filter(|list| list.is_untidy()) {
                list.tidy(owner, grants);
            }
        }
    }

    pub(super) fn audit(&self, state: &State) -> Result<(), String> {
        let members = self.members.iter().map(|(key, list)| (Owner::Member(key), list));
        let guarantees = self.guarantees.iter().map(|(key, list)| (Owner::Guarantee(key), list));
        let (grants, mut listed) = (state.grants(), 0);
        for (owner, list) in members.chain(guarantees) {
            // A clone is sorted, so that auditing does not change which lists are.
            let list = list.clone();
            let sorted = list.in_order(owner, grants);
            let is_current = |victim: &VictimKey| {
                let grant = owner.holds(victim.key(), grants);
                grant.is_some_and(|grant| grant.victim_key(victim.key()) == *victim)
            };
            ensure!(
                sorted.len() == list.len && sorted.iter().all(is_current),
                "a list of victims is off"
            );
            listed += list.len;
        }
        let staying = grants.iter().filter_map(|(_, grant)| Owner::of(grant));
        ensure!(listed == staying.count(), "the lists of victims miss a grant");
        Ok(())
    }

    fn list(&mut self, owner: Owner) -> Option<&mut List> {
        match owner {
            Owner::Member(key) => self.members.get_mut(key),
            Owner::Guarantee(key) => self.guarantees.get_mut(key),
        }
    }

    fn update(&mut self, owner: Option<Owner>, change: impl FnOnce(&mut List)) {
        let Some(owner) = owner else { return };
        let list = self.list(owner).expect("the owner was added");
        change(list);
        if list.is_untidy() {
            self.untidy.push(owner);
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::books::Books;
    use crate::books::fixture::demand;

    #[test]
    fn a_list_that_is_never_read_does_not_grow_with_the_tasks_that_have_ended() {
        let (mut books, agents) = Books::with_agents(1, "cpus=8");
        let key = books.add_demand(&demand("a", "cpus=1", 1000));
        let mut task = books.start(key, agents[0], 0);
        for _ in 0..200 {
            let ended = std::mem::replace(&mut task, books.start(key, agents[0], 0));
            books.change(|state| state.end_task(ended));
        }
        let member = books.demand(key).member;
        assert!(books.victims().members[member].unsorted.len() < 2 * super::FEWEST_TO_SWEEP);
        assert_eq!(books.victims_of(member).collect::<Vec<_>>(), [task]);
    }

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
