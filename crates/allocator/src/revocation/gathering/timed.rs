//! Holds on the agents that timeouts or guesses say will have room first.
//!
//! Backfill keeps the room of such a hold in use, so it needs no evidence that its demand is starving.

use std::time::Duration;

use super::{Gathering, is_open, may_be_the_gang};
use crate::books::{Books, Plan};
use crate::offers::Offers;
use crate::primitives::{AgentKey, DemandKey, RoleKey};
use crate::revocation::forecast::{self, Forecast};
use crate::revocation::search::STRETCH;

const SEARCH_EVERY: Duration = Duration::from_millis(100);

impl Gathering {
    /// A hold for a job that is about to be passed, if it can be told when the hold would fill.
    pub(in crate::revocation) fn keep_place(
        &mut self,
        books: &Books,
        offers: &Offers,
        key: DemandKey,
        from: RoleKey,
    ) -> Option<Plan> {
        let (when, agents) = self.first_room(books, offers, key)?;
        Some(self.start(books, key, from, &agents, Some(when)))
    }

    /// A hold for a patient claim, if timeouts say when it would fill.
    pub(in crate::revocation) fn start_with_known_end(
        &mut self,
        books: &Books,
        offers: &Offers,
        key: DemandKey,
    ) -> Option<Plan> {
        let (when, agents) =
            self.first_room(books, offers, key).filter(|(when, _)| !when.is_guess)?;
        Some(self.start(books, key, RoleKey::default(), &agents, Some(when)))
    }

    /// A search that fails is not made again for a while, since each placement could ask for it.
    fn first_room(
        &mut self,
        books: &Books,
        offers: &Offers,
        key: DemandKey,
    ) -> Option<(Forecast, Vec<AgentKey>)> {
        let (demand, now) = (books.demand(key), books.now());
        if !self.may_gather(books, offers, key)
            || self.records[key].searches_from > Some(now)
            || !may_be_the_gang(books, key)
        {
            return None;
        }
        let (fit, most) = (books.fit(demand.shape), STRETCH + demand.size() as usize);
        let mut agents: Vec<_> = fit
            .allowed
            .cycle(self.next_agent, &[])
            .take(most)
            .chain(fit.now.iter().take(most))
            .collect();
        self.next_agent += most;
        self.next_agent %= books.agents().len().max(1);
        agents.sort_unstable();
        agents.dedup();
        agents.retain(|&agent| is_open(books, offers, key, agent));
        let found = forecast::first_room(books, key, agents.into_iter());
        self.records[key].searches_from = found.is_none().then(|| now + SEARCH_EVERY);
        found
    }
}
