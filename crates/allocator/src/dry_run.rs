//! Plays a copy of the allocator forward, to see what a change of policy would revoke.
//!
//! It assumes that frameworks take all that they are offered, that they want revoked tasks again, and that no
//! task ends by itself.

use std::time::Duration;

use offerd_model::{TaskId, Term, Time};
use rustc_hash::FxHashSet;

use crate::allocator::Allocator;
use crate::offers::answers::NewTask;
use crate::primitives::{GrantKey, Stage};
use crate::state::Decision;

/// Long enough for any `min-run` in common use to pass.
const HORIZON: Duration = Duration::from_secs(24 * 3600);
/// The most rounds and launches together. It bounds the time and memory that a dry run takes.
const WORK: usize = 2_000_000;

/// Runs an allocator until it is at rest. Returns the tasks that were running at `start` and were revoked,
/// each with the time until then.
pub fn dry_run(allocator: &mut Allocator, start: Time) -> Vec<(GrantKey, Duration)> {
    Playback::of(allocator, start, WORK).revoked
}

pub(crate) struct Playback {
    revoked: Vec<(GrantKey, Duration)>,
    /// It is false if the work ran out first.
    pub(crate) is_at_rest: bool,
}

impl Playback {
    pub(crate) fn of(allocator: &mut Allocator, start: Time, most_work: usize) -> Self {
        let grants = allocator.books().grants().iter();
        let stopping = grants.filter(|(_, grant)| grant.stage == Stage::Stopping);
        for task in stopping.map(|(task, _)| task).collect::<Vec<_>>() {
            allocator.end_task(task);
        }
        let (mut now, mut work_left) = (start, most_work);
        let (mut revoked, mut launched) = (Vec::new(), FxHashSet::default());
        while work_left > 0 {
            allocator.allocate(now);
            let mut has_acted = false;
            for decision in allocator.take_decisions() {
                if let Decision::Revoke { task, .. } = decision {
                    if !launched.remove(&task) {
                        revoked.push((task, now - start));
                    }
                    end_and_want_again(allocator, task, now);
                    has_acted = true;
                }
            }
            while work_left > 0
                && let Some(offer) = oldest_offer(allocator)
            {
                let tasks = launch(allocator, offer, work_left, now);
                (work_left, has_acted) = (work_left.saturating_sub(tasks.len()), true);
                launched.extend(tasks);
            }
            work_left = work_left.saturating_sub(1);
            if !has_acted {
                match allocator.next_deadline() {
                    Some(next) if next <= start + HORIZON => now = now.max(next),
                    _ => return Self { revoked, is_at_rest: true },
                }
            }
        }
        Self { revoked, is_at_rest: false }
    }
}

fn oldest_offer(allocator: &Allocator) -> Option<GrantKey> {
    allocator.books().grants().oldest_offer().map(|(_, offer)| offer)
}

/// The task may be of any variant of its demand, so it is added to the count that they share.
fn end_and_want_again(allocator: &mut Allocator, task: GrantKey, now: Time) {
    let variant = allocator.books().grant(task).demand;
    allocator.end_task(task);
    let demands = allocator.books().demands();
    if let Some(demand) = demands.get(variant)
        && let Some(wanted) = demands.wanted(variant)
    {
        allocator.restate_demand(demand.primary, Some(wanted.saturating_add(1)), now);
    }
}

/// Launches all that an offer holds, or its whole gang.
fn launch(
    allocator: &mut Allocator,
    offer: GrantKey,
    work_left: usize,
    now: Time,
) -> Vec<GrantKey> {
    let books = allocator.books();
    let demand = books.grant(offer).demand;
    if let Some(size) = books.demand(demand).gang {
        // No master has term 0, so the work that is left tells this gang from all others.
        let (offers, first): (Vec<_>, _) =
            (books.with_gang(offer).collect(), TaskId::new(Term(0), work_left as u64));
        return allocator.launch_gang(&offers, &vec![0; size as usize], first, now);
    }
    let resources = books.shape_of(demand).resources.clone();
    let slots = books.kinds().resources(&books.grant(offer).amounts).count_of(&resources);
    let task = NewTask { demand, resources: &resources, priority: 0 };
    let tasks = vec![task; work_left.min(slots as usize)];
    allocator.answer(&[offer], &tasks, Duration::ZERO, now).unwrap_or_else(|_| {
        allocator.rescind(offer, now);
        Vec::new()
    })
}

#[cfg(test)]
mod tests {
    use offerd_model::{Class, Classes};

    use super::*;
    use crate::books::fixture::{demand, parse};

    #[test]
    fn a_revoked_task_is_wanted_again_even_if_it_was_borrowed() {
        let (mut allocator, now) = (Allocator::default(), Time::default());
        let agent = allocator.add_agent(&parse("n"), &parse("cpus=1")).unwrap();
        allocator.set_online(agent, true);
        allocator.set_lendable(agent, &parse("cpus=1"));
        let mut start = |stated| {
            let framework = allocator.add_framework();
            let key = allocator.add_demand(framework, &stated, Some(1), now);
            allocator.allocate(now);
            let offer = oldest_offer(&allocator).unwrap();
            (key, launch(&mut allocator, offer, WORK, now)[0])
        };
        start(demand("owner", "cpus=1", 1));
        let classes = Classes::default().with(Class::Borrowed);
        let (borrower, task) = start(demand("borrower", "cpus=1", 1).taking(classes));
        assert_eq!((allocator.class(task), allocator.unmet(borrower)), (Class::Borrowed, Some(0)));

        end_and_want_again(&mut allocator, task, now);
        assert_eq!(allocator.unmet(borrower), Some(1));
    }
}
