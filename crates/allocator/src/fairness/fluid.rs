//! Shares out a cluster whose resources can be divided at will, down a tree of roles.
//!
//! Each node feeds its children of lowest rank, and ranks ignore the resources that have run out
//! (H-DRF: Bhattacharya et al., SoCC 2013). Without that, a parent whose one child holds much of an
//! exhausted resource would never be fed, and its other children would starve.
//!
//! Feeding in small steps would leave an error that differs from one run to the next, and tasks
//! would be revoked for the difference. But between events everything grows in a straight line, so
//! this goes from event to event. Every figure is a fraction of the cluster's total, in floating
//! point, and nothing is booked by it.

use crate::primitives::{KindSet, PLACES, Vector};

/// Figures that differ by less than this fraction are equal.
const TOLERANCE: f64 = 1e-9;

#[derive(Debug, Clone)]
struct Node {
    parent: usize,
    children: Vec<usize>,
    weight: f64,
    limit: Vector,
    /// For a leaf, all that it wants. It grows along this line.
    demand: Option<Vector>,
    has: Vector,
    part_of_top: f64,
    growing: bool,
    step: Step,
}

/// How a node grows until the next event, for each unit that it is fed.
#[derive(Debug, Clone, Default)]
struct Step {
    flow: Vector,
    share: f64,
    /// The growth of its share. It is zero while other kinds catch up with the dominant one.
    slope: f64,
    /// The units until the next event at or beneath it.
    room: f64,
    /// The units that it is fed for each of its parent's.
    rate: f64,
}

/// Node 0 is the cluster. Every node comes after its parent.
#[derive(Debug, Clone)]
pub(super) struct Fluid {
    nodes: Vec<Node>,
    /// The kinds that the cluster has.
    kinds: KindSet,
    /// Those that count toward a share and have not run out.
    live: KindSet,
}

fn reaches(figure: f64, mark: f64) -> bool {
    figure >= mark * (1.0 - TOLERANCE)
}

pub(super) fn share(has: &Vector, kinds: KindSet) -> f64 {
    kinds.iter().map(|kind| has[kind]).fold(0.0, f64::max)
}

impl Fluid {
    pub(super) const ROOT: usize = 0;

    pub(super) fn new(kinds: KindSet, counted: KindSet) -> Self {
        let mut fluid = Self { nodes: Vec::new(), kinds, live: counted };
        fluid.add_node(Self::ROOT, 1.0, [1.0; PLACES]);
        fluid
    }

    pub(super) fn add_node(&mut self, parent: usize, weight: f64, limit: Vector) -> usize {
        let index = self.nodes.len();
        if let Some(parent) = self.nodes.get_mut(parent) {
            parent.children.push(index);
        }
        let (has, step) = ([0.0; PLACES], Step::default());
        self.nodes.push(Node {
            parent,
            children: Vec::new(),
            weight,
            limit,
            demand: None,
            has,
            part_of_top: 0.0,
            growing: false,
            step,
        });
        index
    }

    /// Makes a node with no children a leaf, which starts with the fraction `given` of its demand.
    pub(super) fn set_demand(&mut self, leaf: usize, demand: Vector, given: f64) {
        self.nodes[leaf].demand = Some(demand);
        for node in self.lineage(leaf).collect::<Vec<_>>() {
            self.nodes[node].growing = true;
            for kind in self.kinds.iter() {
                self.nodes[node].has[kind] += demand[kind] * given;
            }
        }
    }

    /// Feeds until nothing can grow, and returns the number of nodes that it looked at.
    pub(super) fn fill(&mut self) -> usize {
        let mut growing: Vec<usize> =
            (0..self.nodes.len()).filter(|&node| self.nodes[node].growing).collect();
        let mut work = 0;
        // Far more events than there can be, in case rounding keeps one from being passed.
        for _ in 0..=self.nodes.len() * PLACES * PLACES {
            self.stop_what_cannot_grow(&mut growing);
            if growing.is_empty() {
                break;
            }
            for &node in growing.iter().rev() {
                self.plan_step(node);
            }
            self.take_step(&growing);
            work += growing.len();
        }
        work
    }

    /// What a node has been given.
    pub(super) fn has(&self, node: usize) -> &Vector {
        &self.nodes[node].has
    }

    /// A leaf's share divided by that of its top-level ancestor, at the moment when the leaf stopped growing.
    pub(super) fn part_of_top(&self, leaf: usize) -> f64 {
        self.nodes[leaf].part_of_top
    }

    fn lineage(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node), |&node| {
            (node != Self::ROOT).then(|| self.nodes[node].parent)
        })
    }

    fn stop_what_cannot_grow(&mut self, growing: &mut Vec<usize>) {
        for &index in growing.iter().rev() {
            let node = &self.nodes[index];
            let Some(demand) = &node.demand else {
                self.nodes[index].growing =
                    node.children.iter().any(|&child| self.nodes[child].growing);
                continue;
            };
            let mut wanted = self.kinds.iter().filter(|&kind| demand[kind] > 0.0).peekable();
            let capped = |kind: usize| {
                self.lineage(index).any(|above| {
                    reaches(self.nodes[above].has[kind], self.nodes[above].limit[kind])
                })
            };
            if wanted.peek().is_none()
                || wanted.any(|kind| reaches(node.has[kind], demand[kind]) || capped(kind))
            {
                let top = self
                    .lineage(index)
                    .find(|&above| self.nodes[above].parent == Self::ROOT)
                    .unwrap_or(index);
                let (own, whole) =
                    (share(&node.has, self.live), share(&self.nodes[top].has, self.live));
                self.nodes[index].part_of_top = if whole > 0.0 { own / whole } else { 1.0 };
                self.nodes[index].growing = false;
            }
        }
        growing.retain(|&node| self.nodes[node].growing);
        self.live = self
            .live
            .iter()
            .filter(|&kind| !reaches(self.nodes[Self::ROOT].has[kind], 1.0))
            .collect();
    }

    fn plan_step(&mut self, index: usize) {
        let (flow, mut room) = match self.nodes[index].demand {
            Some(demand) => (
                demand,
                1.0 - share(&self.nodes[index].has, self.kinds) / share(&demand, self.kinds),
            ),
            None => self.feed_children(index),
        };
        let node = &self.nodes[index];
        let share = share(&node.has, self.live);
        let dominant = self.live.iter().filter(|&kind| reaches(node.has[kind], share));
        let slope = dominant.map(|kind| flow[kind]).fold(0.0, f64::max);
        for kind in self.kinds.iter().filter(|&kind| flow[kind] > 0.0) {
            room = room.min((node.limit[kind] - node.has[kind]) / flow[kind]);
        }
        for kind in self.live.iter().filter(|&kind| flow[kind] > slope) {
            room = room.min((share - node.has[kind]) / (flow[kind] - slope));
        }
        self.nodes[index].step = Step { flow, share, slope, room, rate: 0.0 };
    }

    /// Sets the children's rates. Returns their flow together, and the room until an event.
    fn feed_children(&mut self, index: usize) -> (Vector, f64) {
        let children = std::mem::take(&mut self.nodes[index].children);
        let rank = |node: &Node| node.step.share / node.weight;
        let growing =
            || children.iter().map(|&child| &self.nodes[child]).filter(|child| child.growing);
        let lowest = growing().map(rank).fold(f64::INFINITY, f64::min);
        // A child that can grow without rising in rank stays the lowest, so it is fed alone.
        let level = growing().any(|child| reaches(lowest, rank(child)) && child.step.slope == 0.0);

        let (mut flow, mut room) = ([0.0; PLACES], f64::INFINITY);
        for &child in &children {
            let child = &mut self.nodes[child];
            match (child.growing, reaches(lowest, rank(child))) {
                (true, false) if !level => room = room.min(rank(child) - lowest),
                (true, true) if level == (child.step.slope == 0.0) => {
                    let step = &mut child.step;
                    step.rate = child.weight
                        / if level { share(&step.flow, self.kinds) } else { step.slope };
                    room = room.min(step.room / step.rate);
                    for kind in self.kinds.iter() {
                        flow[kind] += step.rate * step.flow[kind];
                    }
                }
                _ => {}
            }
        }
        self.nodes[index].children = children;
        (flow, room)
    }

    fn take_step(&mut self, growing: &[usize]) {
        for &index in growing {
            // From here on `rate` is the units that the node is fed in this step.
            let fed = match index {
                Self::ROOT => self.nodes[index].step.room,
                _ => self.nodes[self.nodes[index].parent].step.rate * self.nodes[index].step.rate,
            };
            let node = &mut self.nodes[index];
            node.step.rate = fed;
            for kind in self.kinds.iter() {
                node.has[kind] += fed * node.step.flow[kind];
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_tree(random: &mut fastrand::Rng) -> Fluid {
        let kinds = (0..3).collect();
        let mut fluid = Fluid::new(kinds, kinds);
        for _ in 0..random.usize(2..10) {
            let mut limit = [f64::INFINITY; PLACES];
            limit[0] = if random.u8(..5) == 0 { random.f64() } else { f64::INFINITY };
            fluid.add_node(random.usize(..fluid.nodes.len()), 0.5 + 3.0 * random.f64(), limit);
        }
        for leaf in 1..fluid.nodes.len() {
            if fluid.nodes[leaf].children.is_empty() {
                let (size, sure) = (if random.bool() { 0.4 } else { 50.0 }, random.usize(..3));
                let amount = |kind| {
                    if kind == sure || (kind < 3 && random.bool()) {
                        size * (0.1 + random.f64())
                    } else {
                        0.0
                    }
                };
                fluid.set_demand(leaf, std::array::from_fn(amount), 0.0);
            }
        }
        fluid
    }

    /// The definition itself: a small step at a time, to the child of lowest rank.
    fn fill_by_small_steps(fluid: &mut Fluid) {
        let mut growing: Vec<usize> = (0..fluid.nodes.len()).collect();
        loop {
            fluid.stop_what_cannot_grow(&mut growing);
            let rank = |&node: &usize| {
                share(&fluid.nodes[node].has, fluid.live) / fluid.nodes[node].weight
            };
            let lowest_child = |&node: &usize| {
                let children =
                    fluid.nodes[node].children.iter().filter(|&&child| fluid.nodes[child].growing);
                children.min_by(|a, b| rank(a).total_cmp(&rank(b))).copied()
            };
            let path: Vec<usize> = std::iter::successors(Some(Fluid::ROOT), lowest_child).collect();
            let Some(demand) = fluid.nodes[path[path.len() - 1]].demand else { return };
            let part = 2e-4 / share(&demand, fluid.kinds);
            path.iter().for_each(|&node| {
                (0..3).for_each(|kind| fluid.nodes[node].has[kind] += demand[kind] * part)
            });
        }
    }

    #[test]
    fn going_from_event_to_event_agrees_with_small_steps() {
        for seed in 0..60 {
            let mut exact = random_tree(&mut fastrand::Rng::with_seed(seed));
            let mut stepped = exact.clone();
            exact.fill();
            fill_by_small_steps(&mut stepped);
            for (a, b) in exact.nodes.iter().zip(&stepped.nodes) {
                assert!(
                    (0..3).all(|kind| (a.has[kind] - b.has[kind]).abs() < 0.005),
                    "seed {seed}: {:?} {:?}",
                    a.has,
                    b.has
                );
            }
        }
    }
}
