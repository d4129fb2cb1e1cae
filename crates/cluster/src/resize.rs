//! A framework changes what one of its running tasks has.
//!
//! The books change at once. That is safe because the agent gets the new record before any launch
//! on the room that was freed.

use std::sync::Arc;
use std::time::Duration;

use offerd_allocator::BadResize;
use offerd_model::framework::{Event, Resize, ResizeRefusedParts};
use offerd_model::{FrameworkId, Invalid, OfferId, Reason, TaskState, Time, check_shape};
use offerd_resources::{Kind, Resources};

use crate::Cluster;
use crate::tasks::Task;

impl Cluster {
    pub(crate) fn resize(&mut self, id: FrameworkId, resize: Resize, now: Time) {
        let (named, demand) = resize.offer.clone().unzip();
        let offer =
            named.filter(|offer| self.offers.get(offer).is_some_and(|offer| offer.framework == id));
        let outcome = if offer == named {
            self.try_resize(id, &resize, offer, now)
                .map_err(|invalid| (Reason::InvalidLaunch, invalid.to_string()))
        } else {
            Err((Reason::OfferGone, "the offer was no longer open".into()))
        };
        if outcome.is_err() {
            self.decline(id, offer.as_slice(), Duration::ZERO, now);
        }
        match demand {
            Some(demand) if outcome.is_err() => self.note_refused_launch(id, &demand),
            Some(demand) => {
                _ = self
                    .framework_mut(id)
                    .demands
                    .entry(demand)
                    .and_modify(|demand| demand.launched += 1)
            }
            None => {}
        }
        if let Err((reason, message)) = outcome {
            let refused = ResizeRefusedParts { task: resize.task, reason, message };
            self.tell(id, Event::ResizeRefused(refused.into()));
        }
    }

    fn try_resize(
        &mut self,
        id: FrameworkId,
        resize: &Resize,
        offer: Option<OfferId>,
        now: Time,
    ) -> Result<(), Invalid> {
        let task = self.tasks.get(&resize.task).filter(|task| {
            task.record.framework == id
                && matches!(task.status.state, TaskState::Starting | TaskState::Running)
        });
        let Some((task, grant)) = task.and_then(|task| Some((task, task.grant?))) else {
            return Err(Invalid::new("the framework has no such task running"));
        };
        let resources = task.record.allocated.overridden_by(&resize.resources).without_zeros();
        check_new_size(task, &resources)?;
        let offered = offer.map(|offer| &self.offers[&offer]);
        if offered.map(|offer| &self.demand_owners[&offer.demand].1)
            != resize.offer.as_ref().map(|(_, demand)| demand)
        {
            return Err(Invalid::new("the offer is of another demand than the one named"));
        }
        let growth = resources.saturating_sub(&task.record.allocated).without_zeros();
        self.allocator.resize_task(grant, &resources, offered.map(|offer| offer.grant), now).map_err(|bad| {
            Invalid::new(match bad {
                BadResize::ExceedsOffer => format!("to grow, the task needs an offer of {growth}"),
                BadResize::UnlikeOffer => "the offer must be on the task's agent and in its role, and borrowed just as the task is".into(),
                BadResize::GangOffer => "the offer is for a gang: use one of another demand".into(),
                BadResize::NotGuaranteed => format!("the task is guaranteed, and its guarantee has no room for {growth} more"),
            })
        })?;
        offer.into_iter().for_each(|offer| drop(self.close_offer(offer)));
        let borrowed = self.allocator.borrowed(grant);
        let task = self.task_mut(resize.task);
        task.meter.note_resize(&task.record, now);
        self.amend(resize.task, |record| {
            let record = Arc::make_mut(record);
            (record.allocated, record.borrowed) = (resources, borrowed);
        });
        Ok(())
    }
}

fn check_new_size(task: &Task, new: &Resources) -> Result<(), Invalid> {
    let old = &task.record.allocated;
    check_shape(new)?;
    if let Some(kind) =
        [Kind::GPUS, Kind::PORTS].iter().find(|&kind| new.get(kind) != old.get(kind))
    {
        return Err(Invalid::new(format!("a task keeps the {kind} that it started with")));
    }
    // To have none of a kind is to have no limit on it, or in a borrower to have borrowed nothing.
    for (kind, used) in [(Kind::CPUS, 0), (Kind::MEM, task.used.mem), (Kind::DISK, task.used.disk)]
    {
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
