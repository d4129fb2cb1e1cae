//! Bars, which keep a demand that has lost something from revoking in its turn.
//!
//! With several shapes, each of two roles can have a valid claim on what the other has just won,
//! and they would revoke in a circle. A bar lifts when the situation changes, or after a time that
//! doubles. If the circle has come round several times and no task has ended by itself, then
//! another lap would be the same as the last, and the bar stays.
//!
//! A bar goes by the demand's id and outlasts the demand, since many frameworks withdraw a demand
//! once it is met and state it again when a task is revoked.

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_model::{DemandId, Time, limits};

use crate::claims::Claims;
use crate::conduct::doubling;
use crate::{Allocator, DemandKey, GrantKey};

const FIRST_BAR: Duration = Duration::from_secs(60);
const LONGEST_BAR: Duration = Duration::from_secs(3600);

/// After this many losses in one situation, time alone no longer lifts the bar.
const LOSSES_IN_A_CIRCLE: u32 = 3;

/// By the id, and whether it was as a borrower that the demand lost.
pub(crate) type Bars = BTreeMap<(DemandId, bool), Bar>;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Bar {
    situation: u64,
    losses: u32,
    until: Time,
    natural_ends: u64,
}

impl Bar {
    fn is_in_force(&self, claims: &Claims, now: Time) -> bool {
        let circling =
            self.losses >= LOSSES_IN_A_CIRCLE && self.natural_ends == claims.natural_ends;
        self.situation == claims.situation && (now < self.until || circling)
    }
}

impl Allocator {
    /// The end of a bar that is in force. It is past if time alone does not lift it.
    pub(crate) fn barred_until(&self, key: DemandKey, now: Time) -> Option<Time> {
        let demand = &self.demands[key];
        let bar = self.frameworks[demand.framework]
            .bars
            .get(&(demand.tags.demand.clone(), demand.borrows()))?;
        bar.is_in_force(&self.claims, now).then_some(bar.until)
    }

    /// Bars the demand of a grant that is about to be taken.
    pub(crate) fn bar_loser(&mut self, victim: GrantKey, now: Time) {
        let (grant, Claims { situation, natural_ends, .. }) = (&self.grants[victim], &self.claims);
        let bars = &mut self.frameworks[self.members[grant.member].framework].bars;
        let loser = (grant.tags.demand.clone(), grant.is_borrowed());
        let losses = match bars.get(&loser).filter(|bar| bar.situation == *situation) {
            Some(bar) if bar.is_in_force(&self.claims, now) => return,
            Some(bar) => bar.losses.saturating_add(1),
            None => 1,
        };
        let until = now + doubling(FIRST_BAR, losses, LONGEST_BAR);
        bars.insert(
            loser,
            Bar { situation: *situation, losses, until, natural_ends: *natural_ends },
        );
        if bars.len() > limits::DEMANDS
            && let Some((oldest, _)) = bars.iter().min_by_key(|(_, bar)| (bar.situation, bar.until))
        {
            bars.remove(&oldest.clone());
        }
    }

    /// A demand that comes or goes makes a new situation, unless it has lost something before.
    pub(crate) fn note_came_or_went(&mut self, key: DemandKey) {
        let demand = &self.demands[key];
        self.nesting.stale = true;
        let bars = &self.frameworks[demand.framework].bars;
        if [false, true]
            .iter()
            .any(|&borrows| bars.contains_key(&(demand.tags.demand.clone(), borrows)))
        {
            self.claims.note_change();
        } else {
            self.claims.note_new_situation();
        }
    }
}
