//! A framework subscribes: as a new one, to take one over, or because its connection broke.
//!
//! Each takeover starts an *incarnation*, which is stored before the process hears of it. A process
//! that returns names its own, so one that was taken over while it was cut off stays shut out.

use offerd_model::credential::Reach;
use offerd_model::framework::{Event, Return, Subscription};
use offerd_model::{FrameworkId, Time, limits};

use crate::frameworks::Presence;
use crate::stored::Key;
use crate::{Closed, Cluster, Error, Link, Notice, Output, next};

impl Cluster {
    /// A framework has connected. Returns its id.
    pub fn subscribe(
        &mut self,
        link: Link,
        subscription: Subscription,
        now: Time,
    ) -> Result<FrameworkId, Error> {
        subscription.validate()?;
        let Subscription { name, resume, failover_timeout, version, returning, reach, .. } =
            subscription;
        let returning = returning.filter(|_| resume.is_some());
        resume.iter().try_for_each(|&id| self.check_resume(id, returning, &reach, now))?;
        if let (Some(why), None) = (&self.suspended, returning) {
            return Err(Error::Unavailable(why.clone()));
        }
        let is_new = resume.is_none_or(|id| !self.frameworks.contains_key(&id));
        if is_new && self.frameworks.len() >= limits::FRAMEWORKS {
            return Err(Error::Conflict(format!(
                "the master has {} frameworks, which is the most: tear some down",
                limits::FRAMEWORKS
            )));
        }
        let id = resume
            .unwrap_or_else(|| FrameworkId::new(self.term, next(&mut self.serials.framework)));
        if is_new {
            self.add_framework(id, failover_timeout, Some(now));
        }
        self.disconnect_framework(id, Some(Closed::TakenOver), now);
        self.set_presence(id, Presence::Connected(link));

        let before = self.framework_to_store(id);
        let framework = self.framework_mut(id);
        // Following the clock keeps it rising even if the store is restored from a backup.
        let incarnation = framework.holder.incarnation.saturating_add(1).max(now.as_micros());
        let holder = returning.unwrap_or(Return { incarnation, attempt: 0 });
        (framework.name, framework.version, framework.owner) = (name.clone(), version, Some(reach));
        (framework.failover_timeout, framework.holder) = (failover_timeout, holder);
        if self.framework_to_store(id) != before {
            self.journal.mark(Key::Framework(id));
        }
        if returning.is_none() {
            self.journal.gate(link);
        }
        self.note(Notice::FrameworkSubscribed { framework: id, name });

        self.tell(
            id,
            Event::Subscribed { framework: id, term: self.term, incarnation: holder.incarnation },
        );
        let tasks = self.frameworks[&id].tasks.iter().map(|task| &self.tasks[task]);
        let updates = Vec::from_iter(tasks.map(|task| Event::Update(self.describe_task(task))));
        self.outputs.extend(updates.into_iter().map(|event| Output::Event(link, event)));
        self.tell(id, Event::Synced);
        Ok(id)
    }

    /// How many updates a framework is sent when it subscribes.
    pub fn tasks_to_list(&self, id: FrameworkId) -> usize {
        self.frameworks.get(&id).map_or(0, |framework| framework.tasks.len())
    }

    fn check_resume(
        &self,
        id: FrameworkId,
        returning: Option<Return>,
        reach: &Reach,
        now: Time,
    ) -> Result<(), Error> {
        if self.removals.contains_key(&id) {
            return Err(Error::Unavailable(format!("framework {id} is being removed")));
        }
        if self.was_removed(id) {
            return Err(Error::NotFound(format!(
                "framework {id} was torn down or outstayed its failover timeout: subscribe as a new one"
            )));
        }
        self.check_claim(id, reach, now)?;
        match returning.zip(self.frameworks.get(&id).map(|framework| framework.holder)) {
            Some((own, holder)) if own.incarnation < holder.incarnation => Err(Error::TakenOver),
            Some((own, holder)) if own < holder => Err(Error::Unavailable(
                "the master has a later subscription of this framework".into(),
            )),
            _ => Ok(()),
        }
    }
}
