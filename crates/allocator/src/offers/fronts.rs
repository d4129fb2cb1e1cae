//! Keeps the right job at the front of each line. `index/lines.rs` says what a line is.

use super::Declines;
use crate::books::{Action, Books, Plan};
use crate::primitives::{DemandKey, LineKey};
use crate::state::Status;

/// The changes of status after which the first job of a line is its front, and the others are behind it.
///
/// A job that has refused the room which is free must not hold up the jobs behind it. So the next is a front too.
pub(super) fn settle(books: &Books, declines: &Declines, key: LineKey) -> Plan {
    let Some(line) = books.lines().get(key) else { return Plan::new() };
    let has_refused = |key: DemandKey| {
        books.demand(key).status == Status::Parked && declines.refuses_any(books, key)
    };
    let mut fronts = Vec::new();
    for demand in line.demands() {
        fronts.push(demand);
        if !has_refused(demand) {
            break;
        }
    }
    let (mut plan, priority) = (Plan::new(), books.demand(fronts[0]).priority);
    for &old in line.fronts().iter().filter(|old| !fronts.contains(old)) {
        if books.demand(old).priority < priority {
            plan.push(Action::EndGathering(old));
        }
        plan.push(Action::StepBack(old));
    }
    let new = fronts.into_iter().filter(|&key| books.demand(key).status == Status::Behind);
    plan.extend(new.map(Action::StepForward));
    plan
}
