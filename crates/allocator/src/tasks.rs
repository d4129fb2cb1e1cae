//! Tasks, from the allocator's side: they take up room, leave, and are gone.

use std::sync::Arc;

use offerd_model::TaskRecord;

use crate::books::{Grant, Stage};
use crate::{AgentKey, Allocator, CapacityError, DemandKey, FrameworkKey, GrantKey};

impl Allocator {
    /// Books a task that an offline agent turns out to have, whether or not there is room for it.
    pub fn adopt_task(
        &mut self,
        agent: AgentKey,
        framework: FrameworkKey,
        task: &TaskRecord,
    ) -> Result<GrantKey, CapacityError> {
        assert!(!self.agents[agent].online, "offers on the agent might no longer fit");
        let amounts = Arc::new(self.admit(&task.allocated, self.books.occupied())?);
        let member = self.member_key(framework, &task.role);
        let mut grant = Grant::new(
            Stage::Running,
            agent,
            member,
            DemandKey::default(),
            amounts,
            task.launched_at,
        );
        grant.priority = task.priority;
        Ok(self.add_grant(grant))
    }

    /// Notes that a task has been told to stop. It counts as gone, but its room is not free yet.
    pub fn stop_task(&mut self, task: GrantKey) {
        if self.grants[task].stage == Stage::Running {
            self.restage_grant(task, Stage::Leaving);
        }
    }

    /// As [`Allocator::stop_task`], and counts it among its role's revocations.
    pub fn revoke_task(&mut self, task: GrantKey) {
        let grant = &self.grants[task];
        self.roles[self.members[grant.member].role].revocations +=
            u64::from(grant.stage == Stage::Running);
        self.stop_task(task);
    }

    /// Frees a task's room.
    pub fn end_task(&mut self, task: GrantKey) {
        let stage = self.remove_grant(task).stage;
        assert!(stage >= Stage::Running, "that is an offer");
        if stage == Stage::Running {
            self.claims.note_natural_end();
        }
    }
}
