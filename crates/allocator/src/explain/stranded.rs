//! Free room that no waiting demand could use. The `balance` strategy is what avoids it.

use offerd_resources::Resources;

use crate::books::Books;
use crate::primitives::{AgentKey, KindSet};

/// The number of waiting shapes that are taken into account.
const SHAPES: usize = 64;

/// Returns a function that gives the stranded room of any agent. A kind is stranded there if a waiting shape that
/// does not fit asks for it, and no waiting shape that fits does. A shape that could never run there has no say.
pub(crate) fn stranded(books: &Books) -> impl Fn(AgentKey) -> Resources {
    let waiting: Vec<_> = books
        .active_shapes()
        .filter(|&(key, shape)| books.queue().is_awaited(key) && !shape.borrows())
        .take(SHAPES)
        .collect();
    move |agent| {
        let (mut usable, mut wanted) = (KindSet::default(), KindSet::default());
        for &(key, shape) in &waiting {
            if books.agent(agent).online && books.fit(key).capable.contains(agent) {
                let kinds = if books.fits_on(shape, agent) { &mut usable } else { &mut wanted };
                *kinds = kinds.or(shape.kinds);
            }
        }
        books.kinds().resources(&books.room(agent).only(wanted.without(usable))).without_zeros()
    }
}
