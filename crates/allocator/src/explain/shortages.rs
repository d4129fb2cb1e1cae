//! How many of each demand's tasks would start if there were more machines.

use std::collections::BTreeMap;

use offerd_model::explanation::Wait;

use crate::books::Books;
use crate::primitives::{Amounts, DemandKey, RoleKey};
use crate::quota::limits;

/// Each of `demands` that more machines would help, with its number of tasks. The room under a limit goes to the
/// demands in the order given.
pub(crate) fn shortages(
    books: &Books,
    demands: impl Iterator<Item = DemandKey>,
    wait_of: impl Fn(DemandKey) -> Wait,
) -> Vec<(DemandKey, u64)> {
    let mut taken = BTreeMap::<RoleKey, Amounts>::new();
    let count = |key| {
        let (demand, shape) = (books.demand(key), &books.shape_of(key).amounts);
        let waiting = books.demands().unmet(key).unwrap_or(1);
        // A guarantee does not grow with the cluster, and an empty machine lends nothing.
        if waiting == 0
            || demand.borrows()
            || !demand.takes_revocable()
            || !is_for_room(wait_of(key))
        {
            return None;
        }
        let room = limits::over(books, demand.role).map(|(role, most, account)| {
            let left = most.saturating_sub(&account.all());
            let left = taken.get(&role).map_or(left, |taken| left.saturating_sub(taken));
            shape.kinds().iter().map(|kind| left[kind] / shape[kind]).min().unwrap_or(u64::MAX)
        });
        let count = room.fold(waiting, u64::min) / demand.size() * demand.size();
        for (role, ..) in limits::over(books, demand.role) {
            let taken = taken.entry(role).or_default();
            *taken = taken.saturating_add(&shape.times(count));
        }
        (count > 0).then_some((key, count))
    };
    demands.filter_map(count).collect()
}

fn is_for_room(wait: Wait) -> bool {
    use Wait::{Claim, Constraint, Drain, Gathering, NeverFits, Patience, Queue, Room, Victims};
    matches!(
        wait,
        Room | NeverFits | Constraint | Claim | Victims | Gathering | Patience | Queue | Drain
    )
}
