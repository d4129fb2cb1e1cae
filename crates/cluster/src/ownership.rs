//! Decides which credentials may see, take over or tear down a framework.
//!
//! A framework belongs to the roles of the credential that last subscribed as it. Only a credential that covers all
//! those roles can take it over or tear it down.

use offerd_allocator::Allocator;
use offerd_model::credential::Reach;
use offerd_model::{FrameworkId, Time};

use crate::error::Error;
use crate::frameworks::Frameworks;
use crate::tasks::Tasks;

#[derive(Clone, Copy)]
pub(crate) struct Ownership<'a> {
    pub(crate) frameworks: &'a Frameworks,
    pub(crate) tasks: &'a Tasks,
    pub(crate) allocator: &'a Allocator,
}

impl Ownership<'_> {
    /// A framework whose owner the store has lost is judged by the roles of its tasks.
    pub(crate) fn is_owned_by(self, id: FrameworkId, reach: &Reach) -> bool {
        let Some(framework) = self.frameworks.get(id) else { return reach.is_whole() };
        match framework.owner() {
            Some(owner) => reach.covers_all(owner.roles()),
            None => reach.covers_all(
                self.tasks.each(self.tasks.of_framework(id)).map(|task| &task.record().role),
            ),
        }
    }

    /// The framework of a detached job is owned by the master. The job's team may still see it, by its roles.
    pub(crate) fn is_seen_by(self, id: FrameworkId, reach: &Reach) -> bool {
        self.is_owned_by(id, reach)
            || self.frameworks.get(id).is_some_and(|framework| {
                reach.covers_all(self.allocator.framework_roles(framework.key()))
            })
    }

    pub(crate) fn check_owner(self, id: FrameworkId, reach: &Reach) -> Result<(), Error> {
        if self.frameworks.is_present(id) && !self.is_owned_by(id, reach) {
            return Err(Error::Denied(format!(
                "framework {id} belongs to roles that this credential does not cover: ask an operator"
            )));
        }
        Ok(())
    }

    /// Checks that a credential may resume a framework.
    ///
    /// After a restore from a backup, nothing says who owns a framework until an agent reports one of its tasks.
    /// A team is asked to try again until `agents_due_at`, by when all the agents should have registered.
    pub(crate) fn check_resume(
        self,
        id: FrameworkId,
        reach: &Reach,
        agents_due_at: Time,
        now: Time,
    ) -> Result<(), Error> {
        let is_known = self.frameworks.get(id).is_some_and(|framework| {
            framework.owner().is_some() || !self.tasks.of_framework(id).is_empty()
        });
        if reach.is_whole() || is_known {
            self.check_owner(id, reach)
        } else if now < agents_due_at {
            Err(Error::Unavailable(format!("no agent has reported a task of framework {id} yet")))
        } else {
            Err(Error::NotFound(format!(
                "framework {id} was lost with the store: subscribe as a new one"
            )))
        }
    }
}
