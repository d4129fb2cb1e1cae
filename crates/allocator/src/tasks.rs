//! Tasks, from the allocator's side: they take up room, leave, and are gone.

use std::sync::Arc;

use offerd_model::{Class, RescindReason, TaskRecord, limits};

use crate::amounts::{CPUS, GPUS};
use crate::books::{Grant, Stage};
use crate::borrowing::Loan;
use crate::gpus::{self, Portion};
use crate::{
    AgentKey, Allocator, CapacityError, Decision, DemandKey, FrameworkKey, GrantKey, Grounds,
};

impl Allocator {
    /// Books a task that an offline agent turns out to have, whether or not there is room for it.
    pub fn adopt_task(
        &mut self,
        agent: AgentKey,
        framework: FrameworkKey,
        task: &TaskRecord,
    ) -> Result<GrantKey, CapacityError> {
        assert!(!self.agents[agent].online, "offers on the agent might no longer fit");
        let amounts = self.admit(&task.allocated, self.books.occupied())?;
        let loan = if amounts[CPUS] > 0 { Loan::on_record(&task.borrowed) } else { Loan::None };
        let amounts = Arc::new(loan.book(amounts));
        let member = self.member_key(framework, &task.role, loan);
        let tags = self.labels.tags(framework, &task.demand, &task.labels, task.gang);
        self.labels.locate_if_new(tags.labels[0]);
        let mut grant = Grant::new(
            Stage::Running,
            agent,
            member,
            DemandKey::default(),
            amounts,
            tags.clone(),
            task.launched_at,
        );
        let (count, amount) = gpus::split(grant.amounts[GPUS]);
        let devices =
            task.gpus.iter().filter(|&&device| u64::from(device) < limits::GPUS).take(count);
        grant.gpus = devices.map(|&device| Portion { device: device as usize, amount }).collect();
        grant.priority = task.priority;
        grant.takes_guarantee = loan == Loan::None && task.classes.contains(Class::Guaranteed);
        let key = self.add_grant(grant);
        tags.labels.iter().for_each(|&label| self.labels.release(label));
        self.note_adopted(key, task.class);
        self.suspect_limits_over(self.members[member].role);
        self.nesting.stale = true;
        Ok(key)
    }

    /// The indices of a task's GPU devices, in order.
    pub fn devices(&self, task: GrantKey) -> Vec<u32> {
        let mut devices: Vec<_> =
            self.grants[task].gpus.iter().map(|on| on.device as u32).collect();
        devices.sort_unstable();
        devices
    }

    /// A task's class.
    pub fn class(&self, task: GrantKey) -> Class {
        self.grants[task].class()
    }

    /// Notes that a task has been told to stop. It counts as gone, but its room is not free yet.
    pub fn stop_task(&mut self, task: GrantKey) {
        if self.grants[task].stage == Stage::Running {
            self.mark_leaving(task);
        }
    }

    /// As [`Allocator::stop_task`], and counts it among its role's revocations.
    pub fn revoke_task(&mut self, task: GrantKey) {
        let grant = &self.grants[task];
        let own = self.members[grant.member].role;
        // A borrower goes with its last task, and the count must not.
        let role = self.roles[own].parent.filter(|_| grant.is_borrowed()).unwrap_or(own);
        self.roles[role].revocations += u64::from(grant.stage == Stage::Running);
        self.stop_task(task);
    }

    /// Frees a task's room.
    pub fn end_task(&mut self, task: GrantKey) {
        let grant = self.remove_grant(task);
        assert!(grant.stage >= Stage::Running, "that is an offer");
        if grant.stage == Stage::Running && !grant.is_borrowed() {
            self.claims.note_natural_end();
        }
        self.nesting.stale = true;
    }

    /// Ends a hold, rescinds an offer for `reason`, or revokes a task on `grounds`. A gang goes whole.
    pub(crate) fn take_back(&mut self, grant: GrantKey, reason: RescindReason, grounds: Grounds) {
        match self.grants[grant].stage {
            Stage::Hold => self.end_hold(grant),
            Stage::Offer => self.take_back_offer(grant, reason),
            Stage::Running | Stage::Leaving => {
                self.reclass_unit(grant, None);
                for task in self.unit(grant).collect::<Vec<_>>() {
                    self.announce_class(task);
                    self.revoke_task(task);
                    self.decisions.push(Decision::Revoke { task, grounds: grounds.clone() });
                }
            }
        }
    }
}
