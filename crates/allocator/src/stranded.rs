//! Free room that nothing which waits could use, for people. `balance.rs` is what avoids it.

use offerd_resources::Resources;

use crate::amounts::KindSet;
use crate::{AgentKey, Allocator};

/// The waiting shapes that are taken into account.
const SHAPES: usize = 64;

impl Allocator {
    /// For any agent: what is free there of the kinds that waiting shapes ask for, but for the kinds of
    /// those that fit there. A shape that could never run on the agent has no say.
    pub fn stranded(&self) -> impl Fn(AgentKey) -> Resources {
        let waiting = self.shapes.following().map(|(_, shape)| shape);
        let waiting = Vec::from_iter(
            waiting.filter(|shape| shape.is_awaited() && !shape.borrows()).take(SHAPES),
        );
        move |key| {
            let agent = &self.agents[key];
            let kinds_of = |fitting| -> KindSet {
                let suited =
                    waiting.iter().filter(|shape| agent.online && shape.capable.contains(key));
                suited
                    .filter(|shape| shape.fits_on(agent) == fitting)
                    .flat_map(|shape| shape.kinds.iter())
                    .collect()
            };
            let usable = kinds_of(true);
            let stranded = kinds_of(false).iter().filter(|&kind| !usable.contains(kind)).collect();
            self.kinds.resources(&agent.room.only(stranded)).without_zeros()
        }
    }
}
