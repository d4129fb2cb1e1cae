//! Whose a framework is. It belongs to the roles of the credential that last subscribed as it, and only a
//! credential that covers them all can take it over or tear it down.

use offerd_model::credential::Reach;
use offerd_model::{FrameworkId, OfferId, RoleName, Time};

use crate::{Cluster, Error, Link};

impl Cluster {
    /// A framework that the store had lost is judged by the roles of its tasks.
    pub fn is_owned_by(&self, id: FrameworkId, reach: &Reach) -> bool {
        self.frameworks.get(&id).map_or(reach.is_whole(), |framework| match &framework.owner {
            Some(owner) => reach.covers_all(owner.roles()),
            None => {
                reach.covers_all(framework.tasks.iter().map(|task| &self.tasks[task].record.role))
            }
        })
    }

    /// The master owns the framework of a job, and the job's team sees it by its roles.
    pub fn is_seen_by(&self, id: FrameworkId, reach: &Reach) -> bool {
        let roles = |framework: &crate::frameworks::Framework| {
            self.allocator.framework_roles(framework.key)
        };
        self.is_owned_by(id, reach)
            || self.frameworks.get(&id).is_some_and(|it| reach.covers_all(roles(it)))
    }

    /// Refuses another's framework. One that is not there is left to the caller.
    pub fn check_owner(&self, id: FrameworkId, reach: &Reach) -> Result<(), Error> {
        if self.has_framework(id) && !self.is_owned_by(id, reach) {
            return Err(Error::Denied(format!(
                "framework {id} belongs to roles that this credential does not cover: ask an operator"
            )));
        }
        Ok(())
    }

    /// A framework has been cut off for asking what its credential does not allow. With no task, it has nothing
    /// to come back to.
    pub fn link_denied(&mut self, link: Link, now: Time) {
        let idle = self
            .framework_links
            .get(&link)
            .copied()
            .filter(|id| self.frameworks[id].tasks.is_empty());
        self.link_lost(link, now);
        idle.into_iter().for_each(|id| _ = self.teardown(id, now));
    }

    /// A framework's role, if it has just one.
    pub fn sole_role_of(&self, id: FrameworkId) -> Option<&RoleName> {
        let roles = self.allocator.framework_roles(self.frameworks.get(&id)?.key);
        roles.first().copied().filter(|_| roles.len() == 1)
    }

    /// The role of an open offer.
    pub fn role_of_offer(&self, id: OfferId) -> Result<&RoleName, Error> {
        let offer = self.offers.get(&id).ok_or_else(|| Error::no_such("offer", id))?;
        let (framework, demand) = &self.demand_owners[&offer.demand];
        Ok(&self.frameworks[framework].demands[demand].role)
    }

    /// After a restore, nothing says whose an id is until an agent reports a task of it.
    pub(crate) fn check_claim(
        &self,
        id: FrameworkId,
        reach: &Reach,
        now: Time,
    ) -> Result<(), Error> {
        let known = self.frameworks.get(&id);
        if reach.is_whole()
            || known.is_some_and(|known| known.owner.is_some() || !known.tasks.is_empty())
        {
            self.check_owner(id, reach)
        } else if now < self.started_at + self.policy.settings.agent_timeout {
            Err(Error::Unavailable(format!("no agent has reported a task of framework {id} yet")))
        } else {
            Err(Error::NotFound(format!(
                "framework {id} was lost with the store: subscribe as a new one"
            )))
        }
    }
}
