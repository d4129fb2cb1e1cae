//! Which offers have been open for too long.

use offerd_model::Time;

use super::{Declines, patience};
use crate::books::Books;
use crate::primitives::{AgentKey, Amounts, FrameworkKey, GrantKey};
use crate::quota::limits;

/// When the oldest offer reaches `offer-timeout`, and that offer.
pub(crate) fn next_expiry(books: &Books) -> Option<(Time, GrantKey)> {
    let (since, offer) = books.grants().oldest_offer()?;
    Some((since + books.settings().offer_timeout, offer))
}

/// The next time at which an offer becomes overdue.
pub(crate) fn next_overdue(books: &Books) -> Option<Time> {
    let patience = patience(books.settings());
    books.grants().offers().map(|(since, _)| since + patience).find(|&at| at > books.now())
}

/// The overdue offers whose room another framework is waiting for, whatever its rank. They are taken back
/// long before `offer-timeout`.
pub(crate) fn in_the_way(books: &Books, declines: &Declines) -> Vec<GrantKey> {
    let patience = patience(books.settings());
    let overdue = books.grants().offers().take_while(|&(since, _)| since + patience <= books.now());
    let mut overdue: Vec<_> = overdue.map(|(_, offer)| (books.grant(offer).agent, offer)).collect();
    overdue.sort_unstable();

    let mut wanted = Vec::new();
    for offers in overdue.chunk_by(|a, b| a.0 == b.0) {
        let (agent, offers) = (offers[0].0, offers.iter().map(|&(_, offer)| offer));
        let free = books.agent(agent).free();
        let room = offers.clone().fold(free, |room, offer| room + &books.grant(offer).amounts);
        wanted.extend(offers.filter(|&offer| {
            is_wanted(books, declines, agent, &room, books.grant(offer).framework)
        }));
    }
    wanted
}

/// Whether a framework other than `holder` waits for something that fits in `room` on an agent.
fn is_wanted(
    books: &Books,
    declines: &Declines,
    agent: AgentKey,
    room: &Amounts,
    holder: FrameworkKey,
) -> bool {
    books
        .active_shapes()
        .filter(|&(key, shape)| shape.fits_in(room) && books.fit(key).capable.contains(agent))
        .flat_map(|(key, _)| books.queue().awaiting(key))
        .any(|demand| {
            books.demand(demand).framework != holder
                && !declines.refuses(books, demand, agent)
                && limits::in_the_way(books, demand).is_none()
        })
}
