//! Whether a demand may have room made for it now, whoever would have to give way.

use offerd_model::Time;

use crate::books::Books;
use crate::offers::BackOff;
use crate::placement::gang_fit;
use crate::primitives::{Account, AgentKey, DemandKey};
use crate::quota::{guarantees, limits};
use crate::state::Status;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Eligibility {
    /// It may claim by a guarantee that has room for it, if there is one, and by its fair share.
    MayClaim,
    /// It has all the room that it may have for now. A ripe claim stays ripe.
    Served,
    /// It has no claim. It may have one after this time, if there is one.
    Barred(Option<Time>),
}

impl Eligibility {
    pub(crate) fn of(books: &Books, key: DemandKey, back_off: &BackOff, now: Time) -> Self {
        let demand = books.demand(key);
        if let Some(until) = back_off.no_claims_until(demand.framework, now) {
            return Self::Barred(Some(until));
        }
        if !demand.takes_revocable() && !guarantees::any_usable(books, key) {
            return Self::Barred(None);
        }
        if has_room(books, key) {
            // Either it has declined that room, or a victim has just left it and the next round will offer it.
            return if demand.status == Status::Parked { Self::Barred(None) } else { Self::Served };
        }
        let is_served = match demand.unmet() {
            Some(_) if demand.gang.is_some() => !demand.holds.is_empty(),
            Some(unmet) => unmet <= demand.holds.len() as u64,
            // Nobody knows how much more an open-ended demand would use, so room is made one step at a time.
            None => books.has_room_made(key),
        };
        if is_served { Self::Served } else { Self::MayClaim }
    }
}

/// Whether there is free room that a demand could be given, once stopping tasks are off its limits. Room that it
/// does not prefer counts, as nothing is revoked for a preference alone.
pub(crate) fn has_room(books: &Books, key: DemandKey) -> bool {
    let demand = books.demand(key);
    let (shape, size) = (demand.loosest(), demand.size());
    let (roomy, closed) = (&books.fit(shape).now, [books.closed_to(key)]);
    let fits = |only: Option<AgentKey>| match (demand.gang, only) {
        (None, None) => !roomy.is_empty() && roomy.cycle(0, &closed).next().is_some(),
        (Some(_), None) => {
            gang_fit::in_free_room(books, shape, size, roomy.cycle(0, &closed)).is_ok()
        }
        (_, Some(agent)) if closed[0].contains(agent) => false,
        (_, Some(agent)) => gang_fit::in_free_room(books, shape, size, [agent].into_iter()).is_ok(),
    };
    let fits = if demand.takes_revocable() {
        fits(None)
    } else {
        guarantees::usable(books, key).any(|key| fits(books.guarantee(key).coverage.agent))
    };
    fits && limits::short_for(books, key, Account::held).is_none()
}
