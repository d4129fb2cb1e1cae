//! Turns the books into a tree for the fluid filling, and its result into fair shares.

use std::collections::BTreeMap;

use offerd_model::RoleName;
use offerd_resources::UNIT;
use rustc_hash::FxHashMap;
use slotmap::SecondaryMap;

use super::fluid;
use super::pools::{Pool, Slots};
use super::tree::{Entry, Tree};
use super::wants::{Count, Survey, Wants};
use super::what_if::Supposed;
use crate::books::Books;
use crate::primitives::{Amounts, DemandKey, KindSet, LENT_CPUS, PLACES, RoleKey, ShapeKey};
use crate::state::FairShare;

/// All that the fair shares of one supply depend on. Roles share the agents' capacity, and their borrowers share
/// what the agents lend.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Filling {
    tree: Tree,
    /// The kind of each of the first columns, and the amount that a figure of 1 stands for.
    kinds: Vec<(usize, f64)>,
    places: Vec<Place>,
}

/// Where a role's own frameworks are in the tree, or else its whole branch.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Place {
    role: RoleKey,
    own: Option<usize>,
    branch: usize,
}

/// What a filling is built from, besides the books.
pub(super) struct Sources<'a> {
    pub(super) supposed: &'a Supposed,
    pub(super) past_use: &'a BTreeMap<RoleName, f64>,
    pub(super) is_content: &'a mut dyn FnMut(DemandKey) -> bool,
    pub(super) slots: &'a mut Slots,
    /// It grows by the agents that are looked at, and by the like for demands.
    pub(super) work: usize,
}

/// Tasks that grow together, as one leaf or as what a node is given.
enum Tasks {
    Guaranteed(Box<Amounts>),
    Others(Box<Amounts>),
    Counted(Count),
}

impl Filling {
    pub(super) fn of_capacity(books: &Books, sources: &mut Sources<'_>) -> Self {
        let (mut supply, mut stuck) = (books.scale().total, Amounts::ZERO);
        for agent in books.agents().offline().iter().map(|key| books.agent(key)) {
            let held = agent.account.allocated().least(&agent.capacity);
            (supply, stuck) = (supply - &agent.capacity + &held, stuck + &held);
        }
        sources.work += books.agents().offline().len();
        let counted = sources.supposed.counted.unwrap_or(books.scale().counted);
        let mut filling = Self::new(&books.scale().total, &supply, counted);
        let tasks = filling.add_roles(books, sources, false);

        let (mut counts, mut others) = (FxHashMap::<ShapeKey, Count>::default(), Amounts::ZERO);
        for (_, tasks) in &tasks {
            match *tasks {
                Tasks::Guaranteed(ref sum) | Tasks::Others(ref sum) => others += sum,
                Tasks::Counted(Count { shape, held, all }) => {
                    let sum = counts.entry(shape).or_insert(Count { shape, held: 0, all: 0 });
                    (sum.held, sum.all) = (sum.held + held, sum.all.saturating_add(all));
                }
            }
        }
        let (counts, sums) = (counts.into_values().collect(), [&others, &supply, &stuck]);
        let pools = sources.slots.tight_pools(books, counts, sums, &mut sources.work);
        filling.add_tasks(books, tasks, &pools, &supply);
        filling.discount(books, sources.past_use);
        filling
    }

    pub(super) fn of_lent(books: &Books, sources: &mut Sources<'_>) -> Self {
        if !books.roles().any_borrows() {
            return Self::default();
        }
        let lent = books.agents().lendable().all_lent().only([LENT_CPUS].into_iter().collect());
        let mut filling = Self::new(&lent, &lent, books.scale().measured(true));
        let tasks = filling.add_roles(books, sources, true);
        filling.add_tasks(books, tasks, &[], &lent);
        filling
    }

    pub(super) fn nodes(&self) -> usize {
        self.tree.nodes.len()
    }

    /// Fills the tree, and adds the result to the fair shares of its roles.
    pub(super) fn add_to(&self, fair: &mut SecondaryMap<RoleKey, FairShare>) {
        if self.places.is_empty() {
            return;
        }
        let figures = fluid::fill(&self.tree);
        for &Place { role, own, branch } in &self.places {
            let fair = fair.entry(role).expect("the role is live").or_default();
            for (column, &(kind, whole)) in self.kinds.iter().enumerate() {
                let amount = |node: usize| figures[node * self.tree.columns + column] * whole;
                (fair.own[kind], fair.branch[kind]) = (own.map_or(0.0, amount), amount(branch));
            }
        }
    }

    fn new(total: &Amounts, supply: &Amounts, measured: KindSet) -> Self {
        let kinds: Vec<_> = total.kinds().iter().map(|kind| (kind, total[kind] as f64)).collect();
        let counted = (0..kinds.len()).filter(|&column| measured.contains(kinds[column].0));
        let mut filling =
            Self { tree: Tree::new(kinds.len(), counted.collect()), kinds, places: Vec::new() };
        filling.add_limit(Tree::ROOT, supply);
        filling
    }

    /// Adds a node for each role that is in use, and returns the tasks that go beneath them.
    fn add_roles(
        &mut self,
        books: &Books,
        sources: &mut Sources<'_>,
        borrows: bool,
    ) -> Vec<(usize, Tasks)> {
        let (mut survey, mut wants) =
            (Survey::new(books, sources.is_content, sources.supposed), Wants::default());
        let (mut nodes, mut tasks) = (SecondaryMap::new(), Vec::new());
        for (_, key) in books.roles().named(None) {
            let role = books.role(key);
            let owner = if borrows { role.borrower } else { Some(key) };
            let owner = owner.filter(|&owner| books.role(owner).members > 0);
            if owner.is_none() && role.children.is_empty() {
                continue;
            }
            let parent = role.parent.map_or(Tree::ROOT, |parent| nodes[parent]);
            let weight = sources.supposed.weight_of(key).unwrap_or(role.policy.weight);
            let branch = self.tree.add_node(parent, weight.thousandths() as f64 / UNIT as f64);
            nodes.insert(key, branch);
            if let Some(most) = sources.supposed.limit_of(key).or(role.limit.as_deref()) {
                self.add_limit(branch, most);
            }
            if owner != Some(key) {
                self.places.push(Place { role: key, own: None, branch });
            }
            let Some(owner) = owner else { continue };
            let own =
                if role.children.is_empty() { branch } else { self.tree.add_node(branch, 1.0) };
            self.places.push(Place { role: owner, own: Some(own), branch });

            survey.read(owner, &mut wants);
            sources.work += wants.work;
            if wants.guaranteed != Amounts::ZERO {
                tasks.push((own, Tasks::Guaranteed(wants.guaranteed.into())));
            }
            let others =
                (wants.others != Amounts::ZERO).then(|| Tasks::Others(wants.others.into()));
            // Tasks of different shapes are not tied to one another, so each shape is a leaf of its own.
            let is_alone = wants.counts.len() + usize::from(others.is_some()) == 1;
            for each in wants.counts.iter().copied().map(Tasks::Counted).chain(others) {
                tasks.push((if is_alone { own } else { self.tree.add_node(own, 1.0) }, each));
            }
        }
        tasks
    }

    fn add_limit(&mut self, node: usize, most: &Amounts) {
        for (column, &(kind, whole)) in self.kinds.iter().enumerate() {
            self.tree.limits.push(Entry { node, column, figure: most[kind] as f64 / whole });
        }
    }

    fn add_tasks(
        &mut self,
        books: &Books,
        tasks: Vec<(usize, Tasks)>,
        pools: &[Pool],
        supply: &Amounts,
    ) {
        let Self { tree, kinds, .. } = self;
        for pool in pools {
            tree.limits.push(Entry {
                node: Tree::ROOT,
                column: tree.columns,
                figure: pool.slots as f64,
            });
            tree.columns += 1;
        }
        // For each shape: the most tasks that are worth counting, and the slots that one takes of each pool.
        let mut known = FxHashMap::<ShapeKey, (u64, [u64; Tree::MOST_POOLS])>::default();
        let in_pools =
            |taken: &dyn Fn(&Pool) -> u64| std::array::from_fn(|at| pools.get(at).map_or(0, taken));
        for (node, tasks) in tasks {
            let (each, count, slots) = match &tasks {
                Tasks::Guaranteed(sum) | Tasks::Others(sum) => {
                    (&**sum, 1, in_pools(&|pool| pool.taken_by_others(books, sum)))
                }
                &Tasks::Counted(Count { shape: key, all, .. }) => {
                    let task = &*books.shape(key).amounts;
                    let (most, slots) = *known.entry(key).or_insert_with(|| {
                        let enough = (0..PLACES)
                            .filter(|&kind| task[kind] > 0)
                            .map(|kind| supply[kind] / task[kind] + 1);
                        (enough.max().unwrap_or(0), in_pools(&|pool| pool.taken_by(books, key)))
                    });
                    (task, all.min(most), slots)
                }
            };
            let entries =
                if let Tasks::Guaranteed(_) = tasks { &mut tree.given } else { &mut tree.wanted };
            let fractions = kinds.iter().map(|&(kind, whole)| each[kind] as f64 / whole);
            for (column, figure) in fractions.chain(slots.map(|slots| slots as f64)).enumerate() {
                if figure > 0.0 {
                    entries.push(Entry { node, column, figure: figure * count as f64 });
                }
            }
        }
    }

    /// The past use of a role's own frameworks is what its children's leaves of the role's.
    fn discount(&mut self, books: &Books, past_use: &BTreeMap<RoleName, f64>) {
        let (used, mut nodes) = (|role| past_use.get(&books.role(role).name).copied(), Vec::new());
        for &Place { role, own, branch } in self.places.iter().take_while(|_| !past_use.is_empty())
        {
            let Some(all) = used(role) else { continue };
            nodes.push((branch, all));
            if let Some(own) = own.filter(|&own| own != branch) {
                let children: f64 =
                    books.role(role).children.iter().copied().filter_map(used).sum();
                nodes.push((own, (all - children).max(0.0)));
            }
        }
        self.tree.discount(&nodes);
    }
}
