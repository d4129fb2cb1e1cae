//! Reports each role's figures as they change, for the caller's record of the past.

use std::collections::BTreeSet;

use offerd_model::RoleName;
use offerd_model::explanation::Wait;
use rustc_hash::FxHashMap;

use crate::books::Books;
use crate::primitives::RoleKey;
use crate::state::Node;

/// Where a role stands, together with its children. It holds until the role's next standing.
#[derive(Debug, Clone, PartialEq)]
pub struct Standing {
    /// The role.
    pub role: RoleName,
    /// Its fair share, from 0 to 1.
    pub fair_share: f64,
    /// The dominant share of its running tasks and its offers.
    pub share: f64,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Standings {
    names: FxHashMap<RoleKey, RoleName>,
    /// The roles that were short at their last standing, each with what it then waited for.
    short: FxHashMap<RoleKey, Option<Wait>>,
    /// The number of reviews that there had been at the last call.
    reviews: u64,
}

impl Standings {
    /// The standings of the roles in `changed`, and of those that a new review has left waiting for something else.
    /// Roles that have gone come first, since their names may be in use again.
    pub(crate) fn take(
        &mut self,
        books: &Books,
        changed: Vec<RoleKey>,
        reviews: u64,
        wait_of: impl Fn(RoleKey) -> Option<Wait>,
    ) -> Vec<Standing> {
        let (mut standings, mut live) = (Vec::new(), BTreeSet::new());
        for key in changed {
            if books.roles().get(key).is_some() {
                live.insert(key);
            } else if let Some(role) = self.names.remove(&key) {
                self.short.remove(&key);
                standings.push(Standing { role, fair_share: 0.0, share: 0.0 });
            }
        }
        if std::mem::replace(&mut self.reviews, reviews) != reviews {
            let has_changed = |&(&key, &wait): &(&RoleKey, &Option<Wait>)| wait_of(key) != wait;
            live.extend(self.short.iter().filter(has_changed).map(|(&key, _)| key));
        }
        for key in live {
            let (fair_share, share) = books.fair_and_used(Node::Branch(key));
            if share < fair_share {
                self.short.insert(key, wait_of(key));
            } else {
                self.short.remove(&key);
            }
            let role = self.names.entry(key).or_insert_with(|| books.role(key).name.clone());
            standings.push(Standing { role: role.clone(), fair_share, share });
        }
        standings
    }
}
