//! Debts: how far each node has been below its fair share, summed over time.
//!
//! A debt is in seconds of the whole cluster, and is negative for a node that has had more than its share. A fair
//! share is never more than a role holds and wants, so a debt grows only while the role wants more.
//!
//! Between two changes a debt follows a known curve. So it is settled only when the node's figures change, and
//! needs no timer.

use std::collections::VecDeque;
use std::f64::consts::LN_2;

use offerd_model::Time;
use slotmap::SecondaryMap;

use crate::primitives::RoleKey;
use crate::state::{Change, Node, State, Status};

/// The time in which a debt fades to half, in seconds. Fading errs by about a task's length over this, so it must
/// be much longer than most tasks.
const HALF_LIFE: f64 = 24.0 * 3600.0;

/// A lag of less than this many seconds, either way, is the ordinary coming and going of tasks.
const SLIGHT_LAG: f64 = 5.0;

#[derive(Debug, Clone, Default)]
pub(crate) struct Debts {
    roles: SecondaryMap<RoleKey, Ledgers>,
    stale: VecDeque<RoleKey>,
    /// The roles whose branches have had new figures, in which a wait began or ended, or that have gone, since they were last taken.
    changed: Vec<RoleKey>,
}

#[derive(Debug, Clone, Default)]
struct Ledgers {
    own: Ledger,
    branch: Ledger,
    is_stale: bool,
    is_changed: bool,
}

#[derive(Debug, Clone, Copy, Default)]
struct Ledger {
    debt: f64,
    settled_at: Time,
    /// The node's fair share and the share that it has used, since then.
    fair: f64,
    used: f64,
}

impl Ledger {
    fn debt_at(&self, now: Time) -> f64 {
        let faded = -(-(now - self.settled_at).as_secs_f64() * LN_2 / HALF_LIFE).exp_m1();
        self.debt + faded * ((self.fair - self.used) * HALF_LIFE / LN_2 - self.debt)
    }

    /// Returns whether the figures are new.
    fn settle(&mut self, (fair, used): (f64, f64), now: Time) -> bool {
        let is_new = (fair, used) != (self.fair, self.used);
        if is_new {
            *self = Self { debt: self.debt_at(now), settled_at: now, fair, used };
        }
        is_new
    }
}

impl Debts {
    pub(crate) fn of(&self, node: Node, now: Time) -> f64 {
        self.ledger(node).debt_at(now)
    }

    /// A debt in seconds of the node's own fair share. Debts are compared by this, so that room which nobody
    /// could use is a loss that roles bear in proportion.
    pub(crate) fn lag(&self, node: Node, now: Time) -> f64 {
        let ledger = self.ledger(node);
        if ledger.fair > 0.0 { ledger.debt_at(now) / ledger.fair } else { 0.0 }
    }

    pub(crate) fn is_in_arrears(&self, node: Node, now: Time) -> bool {
        self.lag(node, now) > SLIGHT_LAG
    }

    pub(crate) fn is_in_credit(&self, node: Node, now: Time) -> bool {
        self.lag(node, now) < -SLIGHT_LAG
    }

    #[inline(always)]
    pub(super) fn observe(&mut self, change: &Change, state: &State) {
        match *change {
            Change::RoleAdded { role, is_borrower: false } => {
                self.roles.insert(role, Ledgers::default());
            }
            Change::RoleRemoved { role, parent } => {
                if self.roles.remove(role).is_some() {
                    self.changed.push(role);
                }
                if let Some(parent) = parent {
                    self.mark(parent);
                    self.note_changed(parent);
                }
            }
            Change::StatusChanged { role, from, to, .. }
                if from == Status::Idle || to == Status::Idle =>
            {
                let borrower = state.roles().get(role).filter(|role| role.is_borrower());
                self.note_changed(borrower.and_then(|role| role.parent).unwrap_or(role));
            }
            _ => {}
        }
    }

    fn note_changed(&mut self, role: RoleKey) {
        if let Some(ledgers) = self.roles.get_mut(role)
            && !std::mem::replace(&mut ledgers.is_changed, true)
        {
            self.changed.push(role);
        }
    }

    /// Notes that a role's holdings or its fair share may have changed. Borrowers have no debts.
    pub(super) fn mark(&mut self, role: RoleKey) {
        if let Some(ledgers) = self.roles.get_mut(role)
            && !std::mem::replace(&mut ledgers.is_stale, true)
        {
            self.stale.push_back(role);
        }
    }

    pub(super) fn settle(&mut self, state: &State) {
        while let Some(key) = self.stale.pop_front() {
            let Some(ledgers) = self.roles.get_mut(key) else { continue };
            let (role, own) = (state.role(key), state.fair_and_used(Node::Own(key)));
            let is_leaf = role.children.is_empty();
            let branch = if is_leaf { own } else { state.fair_and_used(Node::Branch(key)) };
            ledgers.is_stale = false;
            ledgers.own.settle(own, state.now());
            if ledgers.branch.settle(branch, state.now()) {
                self.note_changed(key);
            }
            if let Some(parent) = role.parent {
                self.mark(parent);
            }
        }
    }

    pub(super) fn take_changed(&mut self) -> Vec<RoleKey> {
        for &role in &self.changed {
            if let Some(ledgers) = self.roles.get_mut(role) {
                ledgers.is_changed = false;
            }
        }
        std::mem::take(&mut self.changed)
    }

    fn ledger(&self, node: Node) -> &Ledger {
        match node {
            Node::Own(role) => &self.roles[role].own,
            Node::Branch(role) => &self.roles[role].branch,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_debt_is_the_shortfall_summed_over_time_and_then_fades() {
        let at = |seconds| Time::default() + Duration::from_secs_f64(seconds);
        let mut ledger = Ledger::default();
        ledger.settle((0.5, 0.25), at(100.0));
        assert!((ledger.debt_at(at(140.0)) - 10.0).abs() < 0.01);
        ledger.settle((0.5, 1.0), at(140.0));
        assert!((ledger.debt_at(at(180.0)) + 10.0).abs() < 0.01);
        ledger.settle((0.5, 0.5), at(180.0));
        assert!((ledger.debt_at(at(180.0 + HALF_LIFE)) + 5.0).abs() < 0.01);
    }
}
