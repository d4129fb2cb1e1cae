//! Plays a copy of the allocator forward, to see what a change of policy would revoke.
//!
//! It assumes that frameworks take all that they are offered, that they want revoked tasks again, and that no
//! task ends before its timeout.

use std::time::Duration;

use offerd_model::{TaskId, Term, Time};
use rustc_hash::FxHashSet;

use crate::allocator::Allocator;
use crate::offers::answers::NewTask;
use crate::primitives::{GrantKey, Stage};
use crate::state::{Decision, TaskTerms};

/// Long enough for any `min-run` in common use to pass.
const HORIZON: Duration = Duration::from_secs(24 * 3600);
/// The most rounds and launches together. It bounds the time and memory that a dry run takes.
const WORK: usize = 2_000_000;

/// The tasks that were running at the start of a dry run and gave way, each with the time until then.
#[derive(Debug, Default)]
pub struct Interruptions {
    /// Those that were revoked.
    pub revoked: Vec<(GrantKey, Duration)>,
    /// Those that were only paused.
    pub paused: Vec<(GrantKey, Duration)>,
}

/// Runs an allocator until it is at rest.
pub fn dry_run(allocator: &mut Allocator, start: Time) -> Interruptions {
    let Interruptions { revoked, mut paused } = Playback::of(allocator, start, WORK).interruptions;
    let mut listed: FxHashSet<_> = revoked.iter().map(|&(task, _)| task).collect();
    paused.retain(|&(task, _)| listed.insert(task));
    Interruptions { revoked, paused }
}

pub(crate) struct Playback {
    interruptions: Interruptions,
    /// It is false if the work ran out first.
    pub(crate) is_at_rest: bool,
}

impl Playback {
    pub(crate) fn of(allocator: &mut Allocator, start: Time, most_work: usize) -> Self {
        let grants = allocator.books().grants().iter();
        let stopping = grants.filter(|(_, grant)| grant.stage == Stage::Stopping);
        for task in stopping.map(|(task, _)| task).collect::<Vec<_>>() {
            allocator.end_task(task, start);
        }
        let grants = allocator.books().grants().iter();
        let mut timed: Vec<_> =
            grants.filter(|(_, task)| task.run().timeout.is_some()).map(|(key, _)| key).collect();
        let (mut now, mut work_left) = (start, most_work);
        let (mut interruptions, mut launched) = (Interruptions::default(), FxHashSet::default());
        while work_left > 0 {
            allocator.allocate(now);
            let mut has_acted = false;
            for decision in allocator.take_decisions() {
                match decision {
                    Decision::Revoke { task, .. } => {
                        if !launched.remove(&task) {
                            interruptions.revoked.push((task, now - start));
                        }
                        end_and_want_again(allocator, task, now);
                        has_acted = true;
                    }
                    Decision::Pause { task, .. } if !launched.contains(&task) => {
                        interruptions.paused.push((task, now - start));
                    }
                    _ => {}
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
                    Some(next) if next <= start + HORIZON => {
                        now = now.max(next);
                        end_timed_out(allocator, &mut timed, now);
                    }
                    _ => return Self { interruptions, is_at_rest: true },
                }
            }
        }
        Self { interruptions, is_at_rest: false }
    }
}

/// Ends those of `timed` whose timeouts have passed, so that no claim is taken to revoke them later.
fn end_timed_out(allocator: &mut Allocator, timed: &mut Vec<GrantKey>, now: Time) {
    timed.retain(|&key| {
        let Some(task) = allocator.books().grants().get(key) else { return false };
        let is_over = task.run().timeout.is_some_and(|timeout| task.run_time(now) >= timeout);
        if is_over {
            allocator.end_task(key, now);
        }
        !is_over
    });
}

fn oldest_offer(allocator: &Allocator) -> Option<GrantKey> {
    allocator.books().grants().oldest_offer().map(|(_, offer)| offer)
}

/// The task may be of any variant of its demand, so it is added to the count that they share.
fn end_and_want_again(allocator: &mut Allocator, task: GrantKey, now: Time) {
    let variant = allocator.books().grant(task).demand;
    allocator.end_task(task, now);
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
    let crate::state::Demand { priority, preemption, .. } = *books.demand(demand);
    let terms = TaskTerms { priority, preemption, ..TaskTerms::default() };
    if let Some(size) = books.demand(demand).gang {
        // No master has term 0, so the work that is left tells this gang from all others.
        let (offers, first): (Vec<_>, _) =
            (books.with_gang(offer).collect(), TaskId::new(Term(0), work_left as u64));
        return allocator.launch_gang(&offers, &vec![terms; size as usize], first, now);
    }
    let resources = books.shape_of(demand).resources.clone();
    let slots = books.kinds().resources(&books.grant(offer).amounts).count_of(&resources);
    let task = NewTask { demand, resources: &resources, terms };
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
