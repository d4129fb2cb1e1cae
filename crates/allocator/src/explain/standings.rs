//! Reports each role's figures as they change, for the caller's record of the past.

use std::collections::BTreeSet;
use std::time::Duration;

use offerd_model::explanation::Wait;
use offerd_model::{RoleName, Time};
use rustc_hash::FxHashMap;

use crate::books::Books;
use crate::fairness::is_hopeless;
use crate::primitives::{DemandKey, Pace, RoleKey};
use crate::state::Node;

/// The rest that is earned for each role or demand that is looked at. It is about a hundred times what that takes.
const REST_PER_LOOK: Duration = Duration::from_micros(10);
/// A person can have thousands of paused tasks, which nearly all wait for the same. So only this many are looked at.
const RESUMPTIONS: usize = 16;

/// Where a role stands, together with its children. It holds until the role's next standing.
#[derive(Debug, Clone, PartialEq)]
pub struct Standing {
    /// The role.
    pub role: RoleName,
    /// Its fair share, from 0 to 1.
    pub fair_share: f64,
    /// The dominant share of its running tasks and its offers.
    pub share: f64,
    /// What the first of its waiting demands waits for.
    pub wait: Option<Wait>,
}

/// Shares are reported at once. Finding what a role waits for takes a pass over its demands, so that is paced.
#[derive(Debug, Clone, Default)]
pub(crate) struct Standings {
    names: FxHashMap<RoleKey, RoleName>,
    waits: FxHashMap<RoleKey, Wait>,
    /// The roles that may be waiting for something else by now.
    stale: BTreeSet<RoleKey>,
    pace: Pace,
    /// When the stale waits can be found, if they had to be put off.
    due_at: Option<Time>,
    /// The number of reviews that there had been when waits were last found.
    reviews: u64,
}

impl Standings {
    pub(crate) fn due_at(&self, now: Time) -> Option<Time> {
        self.due_at.filter(|&at| at > now)
    }

    /// The standings of the roles in `changed`, and of those that wait for something else than before.
    /// Roles that have gone come first, since their names may be in use again.
    pub(crate) fn take(
        &mut self,
        books: &Books,
        changed: Vec<RoleKey>,
        reviews: u64,
        wait_of: impl Fn(DemandKey) -> Wait,
    ) -> Vec<Standing> {
        let (mut standings, mut live) = (Vec::new(), BTreeSet::new());
        for key in changed {
            if books.roles().get(key).is_some() {
                live.insert(key);
                self.stale.extend(books.roles().lineage(key));
                continue;
            }
            self.stale.remove(&key);
            self.waits.remove(&key);
            let gone = |role| Standing { role, fair_share: 0.0, share: 0.0, wait: None };
            standings.extend(self.names.remove(&key).map(gone));
        }
        let is_stale =
            !self.stale.is_empty() || (self.reviews != reviews && !self.waits.is_empty());
        self.due_at = Some(self.pace.ready_at()).filter(|&at| is_stale && at > books.now());
        if is_stale && self.due_at.is_none() {
            if std::mem::replace(&mut self.reviews, reviews) != reviews {
                self.stale.extend(self.waits.keys());
            }
            let stale = std::mem::take(&mut self.stale).into_iter();
            live.extend(stale.filter(|&key| self.find_wait(books, key, &wait_of)));
        }
        for key in live {
            let (fair_share, share) = books.fair_and_used(Node::Branch(key));
            let role = self.names.entry(key).or_insert_with(|| books.role(key).name.clone());
            let wait = self.waits.get(&key).copied();
            standings.push(Standing { role: role.clone(), fair_share, share, wait });
        }
        standings
    }

    /// Returns whether the role waits for something else than before.
    fn find_wait(
        &mut self,
        books: &Books,
        role: RoleKey,
        wait_of: impl Fn(DemandKey) -> Wait,
    ) -> bool {
        let subtree = books.roles().subtree(role);
        let mut looks = subtree.len();
        let is_waiting = |&key: &DemandKey| {
            books.demand(key).primary == key && books.demands().unmet(key) != Some(0)
        };
        let mut resumptions = 0..RESUMPTIONS;
        let first = subtree
            .into_iter()
            .flat_map(|role| books.active_demands_in(role))
            .inspect(|_| looks += 1)
            .filter(|&key| books.demand(key).resumes.is_none() || resumptions.next().is_some())
            .filter(is_waiting)
            .min_by_key(|&key| (is_hopeless(books, key), books.position(key)));
        self.pace.spend(books.now(), REST_PER_LOOK, looks);
        match first.map(wait_of) {
            Some(wait) => self.waits.insert(role, wait) != Some(wait),
            None => self.waits.remove(&role).is_some(),
        }
    }
}
