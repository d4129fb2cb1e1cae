//! Keeping a job's place in line.
//!
//! A job that fits nowhere would be passed by every smaller one that came after it, without end. So just before free
//! room goes to a demand that is behind such a job, the job gets a gathering hold. Only then is a hold of any use, so
//! a queue of equal jobs never has one.
//!
//! Between roles, who is behind goes by debt, whether or not a role is owed a whole task: a job that needs most of the
//! cluster never is. A job's own wait counts too. Debt alone would starve it while its role's small jobs were backfilled
//! and kept the role in credit.

use super::has_room;
use crate::books::Books;
use crate::primitives::{AgentKey, DemandKey};
use crate::state::{Node, Status};

/// A job's own wait counts as this much of a lag of its role. Debts fade and a wait does not, so it always wins in the end.
const WEIGHT_OF_WAIT: f64 = 0.25;

/// The jobs and paused tasks that `served` would pass by taking room on `agents`, the first in line ahead.
pub(super) fn passed_by(books: &Books, served: DemandKey, agents: &[AgentKey]) -> Vec<DemandKey> {
    let shape = books.demand(served).shape;
    let could_use = |other| {
        other != shape && agents.iter().any(|&agent| books.fit(other).allowed.contains(agent))
    };
    let fronts =
        books.lines().iter().filter(|line| could_use(line.shape())).flat_map(|line| line.fronts());
    let is_passed = |&key: &DemandKey| {
        books.demand(key).status != Status::Limited
            && !books.demand(key).borrows()
            && books.gathering_of(key).is_none()
            && is_ahead(books, key, served)
            && !has_room(books, key)
    };
    let mut passed: Vec<_> = fronts.copied().filter(is_passed).collect();
    let standing_of = |&key: &DemandKey| standing(books, key, Node::Own(books.demand(key).role));
    passed.sort_by(|a, b| {
        standing_of(b)
            .total_cmp(&standing_of(a))
            .then_with(|| books.position(*a).cmp(&books.position(*b)))
    });
    passed
}

fn is_ahead(books: &Books, key: DemandKey, served: DemandKey) -> bool {
    let (demand, other) = (books.demand(key), books.demand(served));
    if demand.role == other.role {
        return books.position(key).is_ahead_in_role(&books.position(served));
    }
    let is_short = |node| {
        let step = books.shares().step_at(node, books.shape_of(key));
        step.is_some_and(|step| books.shares().balance(node, step.kind).is_short())
    };
    let at_the_top = |key, role, other| {
        books.path_apart(role, other).last().map(|node| standing(books, key, node))
    };
    let (own, others) =
        (at_the_top(key, demand.role, other.role), at_the_top(served, other.role, demand.role));
    books.path_apart(demand.role, other.role).all(is_short)
        && (own > others || (own == others && demand.job_order < other.job_order))
}

/// A node's lag, with a part of a job's own wait, in seconds. A demand that has tasks running is not starving.
fn standing(books: &Books, key: DemandKey, node: Node) -> f64 {
    let (demand, now) = (books.demand(key), books.now());
    let is_starving = books.waits_in_line(key) && demand.tasks == 0;
    let waited = if is_starving { (now - demand.waiting_since).as_secs_f64() } else { 0.0 };
    books.debts().lag(node, now) + waited * WEIGHT_OF_WAIT
}
