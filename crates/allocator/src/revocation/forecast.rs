//! When room will come free, going by timeouts and guesses.

use std::time::Duration;

use offerd_model::{Preemption, Time};

use crate::books::Books;
use crate::placement::gang_fit::{self, OtherTasks};
use crate::primitives::{AgentKey, Amounts, CPUS, DemandKey, Stage};
use crate::state::Grant;

/// A time to come. The later of two is the greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Forecast {
    pub(crate) at: Time,
    /// Whether it rests on any guess, and not on timeouts alone.
    pub(crate) is_guess: bool,
}

impl Forecast {
    pub(crate) fn now(books: &Books) -> Self {
        Self { at: books.now(), is_guess: false }
    }

    /// When both have come.
    pub(crate) fn and(self, other: Self) -> Self {
        Self { at: self.at.max(other.at), is_guess: self.is_guess | other.is_guess }
    }
}

/// Room that a grant will give up.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Ending {
    pub(crate) when: Forecast,
    pub(crate) frees: Amounts,
}

/// The endings on an agent that can be foreseen, the earliest first. A paused task keeps its room until nobody knows when.
/// `fillers_yield` is whether they are foreseen for a gathering hold, to which fillers give way.
pub(crate) fn endings(books: &Books, agent: AgentKey, fillers_yield: bool) -> Vec<Ending> {
    let mut all = Vec::new();
    for grant in books.grants_on(agent) {
        let left =
            books.time_left(grant).filter(|_| !grant.is_paused() || grant.stage == Stage::Stopping);
        let end =
            left.map(|left| Forecast { at: books.now() + left.length, is_guess: !left.is_stated });
        let mut rest = *grant.amounts;
        if let Some(yields) = yielding(books, grant).filter(|_| fillers_yield)
            && end.is_none_or(|end| yields.when.at < end.at)
        {
            rest -= &yields.frees;
            all.push(yields);
        }
        all.extend(end.map(|when| Ending { when, frees: rest }));
    }
    all.sort_unstable_by_key(|ending| ending.when);
    all
}

/// What a filler gives back without losing work, or else by being revoked.
fn yielding(books: &Books, grant: &Grant) -> Option<Ending> {
    let at = grant.run().gives_way_at.filter(|_| grant.guarantee.is_none())?.max(books.now());
    let preemption = match grant.stage {
        Stage::Offer => books.demand(grant.demand).preemption,
        _ => grant.run().preemption,
    };
    let frees = match preemption {
        Preemption::Pause => {
            Amounts::from_fn(|kind| if kind == CPUS { grant.amounts[CPUS] } else { 0 })
        }
        _ => *grant.amounts,
    };
    // One that would lose work may be waited for, unless the hold has a promised start.
    let hold = books.agent(grant.agent).gathers_for().and_then(|key| books.gathering_of(key));
    let is_guess = preemption == Preemption::Wait && !hold.is_some_and(|hold| hold.is_promised);
    Some(Ending { when: Forecast { at, is_guess }, frees })
}

/// The first time at which a demand's next task or gang would fit on some of `agents`, with an agent for each task.
pub(super) fn first_room(
    books: &Books,
    key: DemandKey,
    agents: impl Iterator<Item = AgentKey>,
) -> Option<(Forecast, Vec<AgentKey>)> {
    let (demand, shape) = (books.demand(key), books.shape_of(key));
    let mut openings = Vec::new();
    for agent in agents {
        let (mut slots, mut when) = (0, Forecast::now(books));
        let mut taken = books.agent(agent).account.all();
        let now = Ending { when, frees: Amounts::ZERO };
        for ending in [now].into_iter().chain(endings(books, agent, true)) {
            (taken, when) = (taken - &ending.frees, when.and(ending.when));
            let fit =
                shape.slots_in_whole_devices(&books.agent(agent).capacity.saturating_sub(&taken));
            if fit > slots {
                openings.push((when, agent, fit - std::mem::replace(&mut slots, fit)));
            }
            if slots >= demand.size() {
                break;
            }
        }
    }
    openings.sort_unstable();
    let mut when = Forecast::now(books);
    let rooms = openings.into_iter().map(|(opens, agent, slots)| {
        when = when.and(opens);
        (agent, slots)
    });
    let agents =
        gang_fit::fit(books, demand.shape, demand.size(), rooms, OtherTasks::Counted).ok()?;
    Some((when, agents))
}

/// When a demand's gathering hold will have filled.
pub(crate) fn fills_at(books: &Books, key: DemandKey) -> Option<Forecast> {
    let fills_on = |&agent: &AgentKey| {
        let (kept, capacity) =
            (&books.agent(agent).kept.as_ref()?.amounts, &books.agent(agent).capacity);
        let (mut taken, mut when) = (books.agent(agent).account.all(), Forecast::now(books));
        let mut endings = endings(books, agent, true).into_iter();
        while !capacity.saturating_sub(&taken).contains(kept) {
            let ending = endings.next()?;
            (taken, when) = (taken - &ending.frees, when.and(ending.when));
        }
        Some(when)
    };
    let mut agents = books.gathering_of(key)?.tasks.keys();
    agents.try_fold(Forecast::now(books), |when, agent| Some(when.and(fills_on(agent)?)))
}

/// What will be left on an agent at the time `left` from now, beside what its gathering hold keeps.
pub(super) fn spare_after(books: &Books, agent: AgentKey, left: Duration) -> Amounts {
    let ended = endings(books, agent, true)
        .into_iter()
        .take_while(|ending| ending.when.at <= books.now() + left);
    let agent = books.agent(agent);
    let taken = ended.fold(agent.account.all(), |taken, ending| taken - &ending.frees);
    let kept = agent.kept.as_ref().map_or(Amounts::ZERO, |kept| kept.amounts);
    agent.capacity.saturating_sub(&(taken + &kept))
}
