//! How much room the gathering holds keep. `gathering.rs` decides who gets one.

use crate::books::Books;
use crate::primitives::{AgentKey, Amounts, RoleKey, Stage};

/// What is held on an agent, counting only as much of a gathering hold as has been gathered.
pub(crate) fn held_on(books: &Books, key: AgentKey) -> Amounts {
    let (agent, gathering) = (books.agent(key), gathering_on(books, key));
    let others = agent.account.held() - &gathering;
    others + &agent.capacity.saturating_sub(&others).least(&gathering)
}

/// The full size of the holds that are gathering for a role's own demands, if there are any.
pub(super) fn gathering_for(books: &Books, role: RoleKey) -> Option<Amounts> {
    let account = &books.role(role).account;
    if books.scale().counted.iter().all(|kind| account.of(Stage::Hold, kind) == 0) {
        return None;
    }
    let gathering =
        books.demands_in(role).filter(|&key| books.demand(key).gathering_hold.is_some());
    gathering.map(|key| books.serving(key)).reduce(|sum, next| sum + &next)
}

/// The full size of the gathering holds on an agent.
pub(crate) fn gathering_on(books: &Books, agent: AgentKey) -> Amounts {
    let holds = books.agent(agent).holds.iter().map(|&hold| books.grant(hold));
    let gathering = holds.filter(|hold| hold.stage == Stage::Hold && hold.is_gathered());
    gathering.fold(Amounts::ZERO, |sum, hold| sum + &hold.amounts)
}
