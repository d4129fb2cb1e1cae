//! Changes what a running task has, at its framework's request.
//!
//! The allocator is changed at once, without waiting for the agent. That is safe because the agent gets the task's
//! new record before it gets any launch on the room that was freed.

use offerd_allocator::{Allocator, BadResize};
use offerd_model::framework::Resize;
use offerd_model::{FrameworkId, Invalid, TaskState, Time, Usage, check_shape};
use offerd_resources::{Kind, Resources};

use crate::demands::Demands;
use crate::offers::OpenOffer;
use crate::tasks::Tasks;

/// What a task has after a resize.
pub(crate) struct NewSize {
    pub(crate) allocated: Resources,
    pub(crate) borrowed: Resources,
}

/// Checks a resize, and books it in the allocator. `offer` is the one that it names, if any. On an error nothing has
/// changed.
pub(crate) fn book(
    framework: FrameworkId,
    resize: &Resize,
    offer: Option<&OpenOffer>,
    tasks: &Tasks,
    demands: &Demands,
    allocator: &mut Allocator,
    now: Time,
) -> Result<NewSize, Invalid> {
    let task = tasks.get(resize.task).filter(|task| {
        task.record().framework == framework
            && matches!(task.status().state, TaskState::Starting | TaskState::Running)
    });
    let Some((task, grant)) = task.and_then(|task| Some((task, task.grant()?))) else {
        return Err(Invalid::new("the framework has no such task running"));
    };
    let old = &task.record().allocated;
    let allocated = old.overridden_by(&resize.resources).without_zeros();
    check_new_size(old, &allocated, task.used())?;
    if offer.map(|offer| demands[offer.demand].id())
        != resize.offer.as_ref().map(|(_, demand)| demand)
    {
        return Err(Invalid::new("the offer is of another demand than the one named"));
    }
    let growth = allocated.saturating_sub(old).without_zeros();
    let booked = allocator.resize_task(grant, &allocated, offer.map(|offer| offer.grant), now);
    booked.map_err(|bad| refusal(bad, &growth))?;
    Ok(NewSize { allocated, borrowed: allocator.borrowed(grant) })
}

fn refusal(bad: BadResize, growth: &Resources) -> Invalid {
    Invalid::new(match bad {
        BadResize::ExceedsOffer => format!("to grow, the task needs an offer of {growth}"),
        BadResize::UnlikeOffer => {
            "the offer must be on the task's agent and in its role, and borrowed just as the \
                                   task is"
                .into()
        }
        BadResize::Paused => "the task is paused: resize it when it has resumed".into(),
        BadResize::GangOffer => "the offer is for a gang: use one of another demand".into(),
        BadResize::NotGuaranteed => {
            format!("the task is guaranteed, and its guarantee has no room for {growth} more")
        }
    })
}

fn check_new_size(old: &Resources, new: &Resources, usage: Usage) -> Result<(), Invalid> {
    check_shape(new)?;
    if let Some(kind) =
        [Kind::GPUS, Kind::PORTS].iter().find(|&kind| new.get(kind) != old.get(kind))
    {
        return Err(Invalid::new(format!("a task keeps the {kind} that it started with")));
    }
    // An amount of zero would mean that the task has no limit on that kind, or, for a borrower, that it has
    // borrowed nothing. So a task cannot shrink to zero.
    for (kind, used) in [(Kind::CPUS, 0), (Kind::MEM, usage.mem), (Kind::DISK, usage.disk)] {
        let amount = new.get(&kind);
        if amount == 0 && old.get(&kind) > 0 {
            return Err(Invalid::new(format!("a task cannot give up all its {kind}")));
        }
        if amount != old.get(&kind) && amount < used {
            let used = kind.format_rounded(used);
            return Err(Invalid::new(format!(
                "the task uses {used} of {kind}: have it free some first"
            )));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_keeps_its_devices_and_the_memory_that_it_uses() {
        let mut usage = Usage::default();
        usage.mem = 2 << 30;
        let old: Resources = "cpus=2,mem=4GiB,gpus=1".parse().unwrap();
        let check = |change: &str| {
            let new = old.overridden_by(&change.parse().unwrap()).without_zeros();
            check_new_size(&old, &new, usage).map_err(|error| error.to_string())
        };
        assert_eq!(check("cpus=0.5,mem=2GiB"), Ok(()));
        for (change, part) in [
            ("gpus=2", "keeps the gpus"),
            ("cpus=0", "all its cpus"),
            ("mem=1GiB", "free some first"),
        ] {
            assert!(check(change).unwrap_err().contains(part), "{change}");
        }
    }
}
