//! The cooldown, which keeps a demand that has lost a grant from revoking in its turn.
//!
//! With several shapes, each of two roles can have a valid claim on what the other has just won, and they
//! would revoke in a circle. A cooldown ends when the situation changes, or after a time that doubles. If the
//! circle has come round several times and no task has ended by itself, then another lap would be the same as the
//! last, and the cooldown stays.
//!
//! It goes by the demand's id and outlasts the demand, since many frameworks withdraw a demand once it is met,
//! and state it again when a task is revoked.

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_model::{DemandId, Time, limits};
use slotmap::SecondaryMap;

use crate::books::Books;
use crate::primitives::{DemandKey, FrameworkKey, doubling};
use crate::state::Change;

const FIRST: Duration = Duration::from_secs(60);
const LONGEST: Duration = Duration::from_secs(3600);

/// After this many losses in one situation, time alone no longer ends the cooldown.
const LOSSES_IN_A_CIRCLE: u32 = 3;

/// A demand's id, and whether it lost as a borrower.
type Loser = (DemandId, bool);

#[derive(Debug, Clone, Default)]
pub(super) struct Cooldowns {
    /// Rises when the policy, the agents or the set of demands change.
    situation: u64,
    /// Only a framework that has lost something is here.
    frameworks: SecondaryMap<FrameworkKey, BTreeMap<Loser, Cooldown>>,
}

#[derive(Debug, Clone, Copy)]
struct Cooldown {
    situation: u64,
    losses: u32,
    until: Time,
    natural_ends: u64,
}

impl Cooldown {
    fn is_in_force(&self, situation: u64, books: &Books, now: Time) -> bool {
        let is_circling =
            self.losses >= LOSSES_IN_A_CIRCLE && self.natural_ends == books.natural_ends();
        self.situation == situation && (now < self.until || is_circling)
    }
}

impl Cooldowns {
    /// The end of a demand's cooldown, if it has one. That is in the past if time alone does not end it.
    pub(super) fn until(&self, books: &Books, key: DemandKey, now: Time) -> Option<Time> {
        let demand = books.demand(key);
        let cooldowns = self.frameworks.get(demand.framework)?;
        let cooldown = cooldowns.get(&(demand.tags.demand.clone(), demand.borrows()))?;
        cooldown.is_in_force(self.situation, books, now).then_some(cooldown.until)
    }

    /// Returns whether the situation has changed, which ends every cooldown.
    #[inline(always)]
    pub(super) fn observe(&mut self, change: &Change, books: &Books) -> bool {
        let is_new = match change {
            Change::Lost { framework, tags, is_borrowed, .. } => {
                self.note_loss(*framework, (tags.demand.clone(), *is_borrowed), books);
                false
            }
            Change::PolicyChanged | Change::CapacityChanged(_) | Change::OnlineChanged(_) => true,
            // A demand that has lost something may only be coming back for it.
            Change::DemandAdded(key) => {
                let demand = books.demand(*key);
                !self.has_lost(demand.framework, &demand.tags.demand)
            }
            Change::DemandRemoved { framework, tags, .. } => {
                !self.has_lost(*framework, &tags.demand)
            }
            Change::FrameworkRemoved(framework) => self.frameworks.remove(*framework).is_some(),
            _ => false,
        };
        self.situation += u64::from(is_new);
        is_new
    }

    fn has_lost(&self, framework: FrameworkKey, demand: &DemandId) -> bool {
        self.frameworks.get(framework).is_some_and(|cooldowns| {
            [false, true].iter().any(|&borrows| cooldowns.contains_key(&(demand.clone(), borrows)))
        })
    }

    fn note_loss(&mut self, framework: FrameworkKey, loser: Loser, books: &Books) {
        let (situation, now) = (self.situation, books.now());
        let cooldowns =
            self.frameworks.entry(framework).expect("the framework is live").or_default();
        let losses = match cooldowns.get(&loser).filter(|old| old.situation == situation) {
            Some(old) if old.is_in_force(situation, books, now) => return,
            Some(old) => old.losses.saturating_add(1),
            None => 1,
        };
        let (until, natural_ends) = (now + doubling(FIRST, losses, LONGEST), books.natural_ends());
        cooldowns.insert(loser, Cooldown { situation, losses, until, natural_ends });
        if cooldowns.len() > limits::DEMANDS
            && let Some((oldest, _)) =
                cooldowns.iter().min_by_key(|(_, old)| (old.situation, old.until))
        {
            cooldowns.remove(&oldest.clone());
        }
    }
}
