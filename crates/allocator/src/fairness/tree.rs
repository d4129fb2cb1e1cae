//! The input of the fluid filling: a tree of weights, with what each node wants, is given and may have.
//!
//! Figures are in *columns*. A column is a kind of resource, as a fraction of the cluster's total, or a pool of
//! slots (see `pools.rs`). The tree is compact and can be compared, so a filling is skipped if nothing has changed.

use offerd_resources::MAX_KINDS;

use crate::primitives::KindSet;

/// The most that past use divides a weight by, so that no role is starved for it.
const GREATEST_DISCOUNT: f64 = 4.0;

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Tree {
    pub(super) columns: usize,
    /// The columns that count toward a share.
    pub(super) counted: KindSet,
    /// Every node comes after its parent.
    pub(super) nodes: Vec<TreeNode>,
    pub(super) limits: Vec<Entry>,
    /// What nodes have from the start, whatever their weights. It counts toward their shares.
    pub(super) given: Vec<Entry>,
    /// What leaves want on top of that. Each grows along a straight line.
    pub(super) wanted: Vec<Entry>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct TreeNode {
    pub(super) parent: usize,
    pub(super) weight: f64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Entry {
    pub(super) node: usize,
    pub(super) column: usize,
    pub(super) figure: f64,
}

impl Tree {
    pub(super) const ROOT: usize = 0;
    pub(super) const MOST_POOLS: usize = 8;
    pub(super) const MOST_COLUMNS: usize = MAX_KINDS + Self::MOST_POOLS;

    pub(super) fn new(columns: usize, counted: KindSet) -> Self {
        let root = TreeNode { parent: Self::ROOT, weight: 1.0 };
        Self { columns, counted, nodes: vec![root], ..Self::default() }
    }

    pub(super) fn add_node(&mut self, parent: usize, weight: f64) -> usize {
        self.nodes.push(TreeNode { parent, weight });
        self.nodes.len() - 1
    }

    /// A node, and each node above it.
    pub(super) fn lineage(&self, node: usize) -> impl Iterator<Item = usize> {
        let parent = |&node: &usize| (node != Self::ROOT).then(|| self.nodes[node].parent);
        std::iter::successors(Some(node), parent)
    }

    /// Lowers the weights of nodes by their past use, each a share from 0 to 1.
    ///
    /// A weight is divided by 1 + use / due, where a node's due is what the weights alone give it among the nodes
    /// that are active now. Siblings that have had their due are all lowered alike, so that weights hold in the
    /// long run.
    pub(super) fn discount(&mut self, past_use: &[(usize, f64)]) {
        if past_use.is_empty() {
            return;
        }
        let mut is_active = vec![false; self.nodes.len()];
        for entry in self.wanted.iter().chain(&self.given) {
            for node in self.lineage(entry.node) {
                is_active[node] = true;
            }
        }
        let active = || self.nodes.iter().enumerate().skip(1).filter(|&(node, _)| is_active[node]);
        let (mut weights, mut due) = (vec![0.0; self.nodes.len()], vec![1.0; self.nodes.len()]);
        for (_, node) in active() {
            weights[node.parent] += node.weight;
        }
        for (index, node) in active() {
            due[index] = due[node.parent] * node.weight / weights[node.parent];
        }
        for &(node, used) in past_use {
            self.nodes[node].weight /= (1.0 + used / due[node]).min(GREATEST_DISCOUNT);
        }
    }
}
