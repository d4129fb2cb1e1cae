//! Shares out a cluster whose resources can be divided at will, down a tree.
//!
//! Each node feeds the children whose share is lowest for their weight, and shares ignore the resources that have
//! run out (H-DRF: Bhattacharya et al., SoCC 2013). Without that, a parent whose one child holds much of an
//! exhausted resource would never be fed, and its other children would starve.
//!
//! Feeding in small steps would leave an error that differs from one run to the next, and tasks would be revoked
//! for the difference. But between events everything grows in a straight line, so this goes from event to event.
//! An event touches only the nodes above it: each parent keeps the sum of its children's flows and a heap of their
//! next events, and brings a child up to date when that child's event comes. So the work is O(n log n) for each
//! resource that runs out.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::tree::{Entry, Tree};
use crate::primitives::KindSet;

/// Figures that differ by less than this fraction are equal.
const TOLERANCE: f64 = 1e-9;
/// The columns that most trees have at most. A narrow filling is several times quicker.
const NARROW: usize = 8;

/// What each node of a tree is given, by node and then by column.
pub(super) fn fill(tree: &Tree) -> Vec<f64> {
    if tree.columns <= NARROW {
        Fluid::<NARROW>::of(tree).fill(tree.columns)
    } else {
        Fluid::<{ Tree::MOST_COLUMNS }>::of(tree).fill(tree.columns)
    }
}

fn reaches(figure: f64, mark: f64) -> bool {
    figure >= mark * (1.0 - TOLERANCE)
}

fn largest(figures: &[f64], columns: KindSet) -> f64 {
    columns.iter().map(|column| figures[column]).fold(0.0, f64::max)
}

#[derive(Debug)]
struct Fluid<const W: usize> {
    nodes: Vec<Node<W>>,
    /// The columns that count toward a share and have not run out.
    live: KindSet,
}

/// A node is fed in *units* of its own. For a leaf, one unit is all that it wants.
#[derive(Debug)]
struct Node<const W: usize> {
    weight: f64,
    limit: [f64; W],
    has: [f64; W],
    /// What it gains for each unit, until its next event.
    flow: [f64; W],
    /// The units until that event, which is at it or beneath it. Zero once it cannot grow.
    room: f64,
    share: f64,
    /// The growth of its share for each unit. It is zero while other columns catch up with the dominant one.
    slope: f64,
    /// The units that it gets for each tick of its group's clock, and the reading at which it was last fed.
    rate: f64,
    fed_at: f64,
    /// For a leaf, the units that it still wants.
    left: f64,
    children: Option<Box<Children<W>>>,
}

#[derive(Debug, Default)]
struct Children<const W: usize> {
    all: Vec<usize>,
    /// Its clock is share divided by weight. A child that is ahead of the clock waits in it, at a rate of zero.
    rising: Group<W>,
    /// A child that can grow without its share rising stays the lowest, so these are fed alone.
    level: Group<W>,
}

/// Children that are fed together.
#[derive(Debug)]
struct Group<const W: usize> {
    clock: f64,
    flow: [f64; W],
    /// How many children add to each column. Subtracting their flows again would not leave exactly zero.
    users: [u32; W],
    /// Each child, under the bits of the reading at which its next event comes.
    events: BinaryHeap<Reverse<(u64, usize)>>,
}

impl<const W: usize> Default for Group<W> {
    fn default() -> Self {
        Self { clock: 0.0, flow: [0.0; W], users: [0; W], events: BinaryHeap::new() }
    }
}

impl<const W: usize> Group<W> {
    fn add(&mut self, index: usize, child: &mut Node<W>, rate: f64, event: f64) {
        (child.rate, child.fed_at) = (rate, self.clock);
        self.events.push(Reverse((event.to_bits(), index)));
        for column in (0..W).filter(|&column| rate * child.flow[column] > 0.0) {
            self.users[column] += 1;
            self.flow[column] += rate * child.flow[column];
        }
    }

    fn subtract(&mut self, child: &Node<W>) {
        for column in (0..W).filter(|&column| child.rate * child.flow[column] > 0.0) {
            self.users[column] -= 1;
            let rest = (self.flow[column] - child.rate * child.flow[column]).max(0.0);
            self.flow[column] = if self.users[column] > 0 { rest } else { 0.0 };
        }
    }

    fn next_event(&self) -> Option<(f64, usize)> {
        self.events.peek().map(|&Reverse((at, child))| (f64::from_bits(at), child))
    }
}

impl<const W: usize> Children<W> {
    fn fed_now(&mut self) -> &mut Group<W> {
        if self.level.events.is_empty() { &mut self.rising } else { &mut self.level }
    }

    /// A waiting child whose turn has come joins first, since it may be one of those that are fed alone.
    fn with_next_event(&mut self) -> &mut Group<W> {
        let is_due = self.rising.next_event().is_some_and(|(at, _)| reaches(self.rising.clock, at));
        if is_due { &mut self.rising } else { self.fed_now() }
    }

    fn admit(&mut self, index: usize, child: &mut Node<W>) {
        if child.room == 0.0 {
            return;
        }
        let rank = child.share / child.weight;
        if !reaches(self.rising.clock, rank) {
            return self.rising.add(index, child, 0.0, rank);
        }
        let (group, growth) = match child.slope {
            0.0 => (&mut self.level, child.flow.into_iter().fold(0.0, f64::max)),
            slope => (&mut self.rising, slope),
        };
        let rate = child.weight / growth;
        group.add(index, child, rate, group.clock + child.room / rate);
    }
}

impl<const W: usize> Node<W> {
    fn feed(&mut self, units: f64) {
        for column in 0..W {
            self.has[column] += units * self.flow[column];
        }
        match &mut self.children {
            Some(children) => children.fed_now().clock += units,
            None => self.left -= units,
        }
    }

    fn at_limit(&self) -> KindSet {
        (0..W).filter(|&column| reaches(self.has[column], self.limit[column])).collect()
    }

    fn needs_any(&self, columns: KindSet) -> bool {
        columns.iter().any(|column| self.flow[column] > 0.0)
    }

    /// Sets its share and slope, and its room, which is `room` unless an event of its own comes first.
    fn look_ahead(&mut self, mut room: f64, live: KindSet) {
        self.share = largest(&self.has, live);
        let dominant = live.iter().filter(|&column| reaches(self.has[column], self.share));
        self.slope = largest(&self.flow, dominant.collect());
        for column in (0..W).filter(|&column| self.flow[column] > 0.0) {
            room = room.min((self.limit[column] - self.has[column]) / self.flow[column]);
        }
        for column in live.iter().filter(|&column| self.flow[column] > self.slope) {
            room = room.min((self.share - self.has[column]) / (self.flow[column] - self.slope));
        }
        self.room = room.max(0.0);
    }
}

impl<const W: usize> Fluid<W> {
    fn of(tree: &Tree) -> Self {
        let mut nodes: Vec<Node<W>> = Vec::with_capacity(tree.nodes.len());
        for (index, node) in tree.nodes.iter().enumerate() {
            if index != Tree::ROOT {
                nodes[node.parent].children.get_or_insert_default().all.push(index);
            }
            nodes.push(Node {
                weight: node.weight,
                limit: [f64::INFINITY; W],
                has: [0.0; W],
                flow: [0.0; W],
                room: 0.0,
                share: 0.0,
                slope: 0.0,
                rate: 0.0,
                fed_at: 0.0,
                left: 0.0,
                children: None,
            });
        }
        for &Entry { node, column, figure } in &tree.limits {
            nodes[node].limit[column] = figure;
        }
        for &Entry { node, column, figure } in &tree.wanted {
            (nodes[node].flow[column], nodes[node].left) = (figure, 1.0);
        }
        for &Entry { node, column, figure } in &tree.given {
            for above in tree.lineage(node) {
                nodes[above].has[column] += figure;
            }
        }
        Self { nodes, live: tree.counted }
    }

    fn fill(mut self, columns: usize) -> Vec<f64> {
        self.restart(Tree::ROOT, KindSet::default());
        while self.nodes[Tree::ROOT].room > 0.0 {
            self.pass_event(Tree::ROOT);
        }
        self.nodes.iter().flat_map(|node| node.has[..columns].iter().copied()).collect()
    }

    /// Feeds a node up to its next event, and plans how it grows from there.
    fn pass_event(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        node.feed(node.room);
        let at_limit = node.at_limit();
        if node.needs_any(at_limit) {
            self.restart(index, at_limit);
        } else {
            self.plan(index);
        }
    }

    /// Brings all nodes of a branch up to date and plans them afresh, without the leaves that need a column in
    /// `exhausted` or one that is at a limit.
    fn restart(&mut self, index: usize, exhausted: KindSet) {
        let node = &mut self.nodes[index];
        let exhausted = exhausted.or(node.at_limit());
        if index == Tree::ROOT {
            self.live = self.live.without(exhausted);
        }
        if let Some(mut children) = node.children.take() {
            for group in [&mut children.rising, &mut children.level].map(std::mem::take) {
                for Reverse((_, child)) in group.events {
                    let child = &mut self.nodes[child];
                    child.feed(child.rate * (group.clock - child.fed_at));
                }
            }
            for place in 0..children.all.len() {
                let child = children.all[place];
                self.restart(child, exhausted);
                children.admit(child, &mut self.nodes[child]);
            }
            self.nodes[index].children = Some(children);
        } else if node.needs_any(exhausted) {
            node.left = 0.0;
        }
        self.plan(index);
    }

    /// Passes the events of a node's children that are due, and works out its own flow and room.
    fn plan(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        let Some(mut children) = node.children.take() else {
            return node.look_ahead(if node.left > TOLERANCE { node.left } else { 0.0 }, self.live);
        };
        let mut room = 0.0;
        while let group = children.with_next_event()
            && let Some((at, child)) = group.next_event()
        {
            if !reaches(group.clock, at) && group.users != [0; W] {
                room = at - group.clock;
                break;
            }
            group.clock = group.clock.max(at);
            group.events.pop();
            group.subtract(&self.nodes[child]);
            if self.nodes[child].rate > 0.0 {
                self.pass_event(child);
            }
            children.admit(child, &mut self.nodes[child]);
        }
        let node = &mut self.nodes[index];
        node.flow = children.fed_now().flow;
        node.children = Some(children);
        node.look_ahead(room, self.live);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COLUMNS: usize = 3;

    fn random_tree(random: &mut fastrand::Rng) -> Tree {
        let mut tree = Tree::new(COLUMNS, (0..COLUMNS).collect());
        for column in 0..COLUMNS {
            tree.limits.push(Entry { node: Tree::ROOT, column, figure: 1.0 });
        }
        for _ in 0..random.usize(2..14) {
            let node = tree.add_node(random.usize(..tree.nodes.len()), 0.5 + 3.0 * random.f64());
            if random.u8(..5) == 0 {
                tree.limits.push(Entry { node, column: 0, figure: random.f64() });
            }
        }
        for node in 1..tree.nodes.len() {
            if tree.nodes.iter().any(|other| other.parent == node) {
                continue;
            }
            let (size, sure) = (if random.bool() { 0.3 } else { 50.0 }, random.usize(..COLUMNS));
            for column in 0..COLUMNS {
                if column == sure || random.bool() {
                    tree.wanted.push(Entry { node, column, figure: size * (0.1 + random.f64()) });
                }
            }
            if random.u8(..5) == 0 {
                tree.given.push(Entry { node, column: sure, figure: 0.1 * random.f64() });
            }
        }
        tree
    }

    /// The definition itself: a small step at a time, to the child whose share is lowest for its weight.
    fn fill_by_small_steps(tree: &Tree) -> Vec<f64> {
        let Fluid { mut nodes, mut live } = Fluid::<COLUMNS>::of(tree);
        loop {
            live = live.without(nodes[Tree::ROOT].at_limit());
            let mut grows = vec![false; nodes.len()];
            for leaf in (0..nodes.len()).filter(|&leaf| nodes[leaf].left > 0.0) {
                if !tree.lineage(leaf).any(|above| nodes[leaf].needs_any(nodes[above].at_limit())) {
                    tree.lineage(leaf).for_each(|above| grows[above] = true);
                }
            }
            if !grows[Tree::ROOT] {
                return nodes.iter().flat_map(|node| node.has).collect();
            }
            let rank = |node: usize| largest(&nodes[node].has, live) / nodes[node].weight;
            let mut leaf = Tree::ROOT;
            while let Some(children) = &nodes[leaf].children {
                let growing = children.all.iter().copied().filter(|&child| grows[child]);
                leaf = growing.min_by(|&a, &b| rank(a).total_cmp(&rank(b))).unwrap();
            }
            let flow = nodes[leaf].flow;
            let units = 2e-4 / flow.into_iter().fold(0.0, f64::max);
            nodes[leaf].left -= units;
            for above in tree.lineage(leaf) {
                (0..COLUMNS).for_each(|column| nodes[above].has[column] += units * flow[column]);
            }
        }
    }

    #[test]
    fn going_from_event_to_event_agrees_with_small_steps() {
        for seed in 0..100 {
            let tree = random_tree(&mut fastrand::Rng::with_seed(seed));
            let (exact, stepped) = (fill(&tree), fill_by_small_steps(&tree));
            let is_near = exact.iter().zip(&stepped).all(|(a, b)| (a - b).abs() < 0.005);
            assert!(is_near, "seed {seed}: {exact:?} {stepped:?}");
        }
    }
}
