//! The table of frameworks. It keeps its index of links, the failover timers and the entries in the store in step
//! with each framework.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;
use std::time::Duration;

use offerd_allocator::Allocator;
use offerd_model::framework::{Return, Subscription};
use offerd_model::{FrameworkId, TaskRecord, Time, limits};
use rustc_hash::FxHashMap;

use super::{Framework, Presence};
use crate::error::Error;
use crate::outbox::Link;
use crate::page::entries_after;
use crate::store::{Key, StoredFramework, Ticket, WriteBehind};
use crate::term::TermInfo;
use crate::timers::{Timer, Timers};

/// When it was the master that went away, a framework gets at least this long to return.
const LEAST_FAILOVER: Duration = Duration::from_secs(5);

#[derive(Debug, Clone)]
pub(crate) struct Frameworks {
    info: TermInfo,
    all: BTreeMap<FrameworkId, Framework>,
    by_link: FxHashMap<Link, FrameworkId>,
    /// Those that are stored as [`StoredFramework::Removed`].
    tombstones: BTreeSet<FrameworkId>,
    /// Those whose removal is not stored yet, with the write that will store it.
    unstored_removals: BTreeMap<FrameworkId, Ticket>,
}

impl Index<FrameworkId> for Frameworks {
    type Output = Framework;

    fn index(&self, id: FrameworkId) -> &Framework {
        &self.all[&id]
    }
}

/// Lookups and checks.
impl Frameworks {
    pub(crate) fn new(info: TermInfo) -> Self {
        Self {
            info,
            all: BTreeMap::new(),
            by_link: FxHashMap::default(),
            tombstones: BTreeSet::new(),
            unstored_removals: BTreeMap::new(),
        }
    }

    /// This also finds a removed framework that still has tasks.
    pub(crate) fn get(&self, id: FrameworkId) -> Option<&Framework> {
        self.all.get(&id)
    }

    /// Whether a framework is connected, or within its failover timeout.
    pub(crate) fn is_present(&self, id: FrameworkId) -> bool {
        self.get(id).is_some_and(|framework| !framework.is_removed())
    }

    pub(crate) fn on_link(&self, link: Link) -> Option<FrameworkId> {
        self.by_link.get(&link).copied()
    }

    /// The frameworks that follow `after`, or all of them, oldest first. Removed ones that have tasks are included.
    pub(crate) fn list(
        &self,
        after: Option<FrameworkId>,
    ) -> impl Iterator<Item = (&FrameworkId, &Framework)> {
        entries_after(&self.all, after)
    }

    /// Whether a framework has been removed, and the store says so. Only then may the ends of its tasks be
    /// forgotten. Otherwise a later master could let it return, and tell it that those tasks never started.
    pub(crate) fn is_removal_stored(&self, id: FrameworkId) -> bool {
        self[id].is_removed() && !self.unstored_removals.contains_key(&id)
    }

    /// Whether a framework is new in this term and has never been stored, so that nobody has heard its id.
    pub(crate) fn was_never_stored(&self, id: FrameworkId, store: &WriteBehind) -> bool {
        id.term() == self.info.term && !store.is_stored(self[id].ticket)
    }

    pub(crate) fn to_store(&self, id: FrameworkId) -> Option<StoredFramework> {
        match self.get(id).filter(|framework| !framework.is_removed()) {
            Some(framework) => Some(StoredFramework::Present {
                name: framework.name.clone(),
                failover_timeout: framework.failover_timeout,
                incarnation: framework.holder.incarnation,
                owner: framework.owner.clone(),
            }),
            None => self.tombstones.contains(&id).then_some(StoredFramework::Removed),
        }
    }

    /// Checks that a framework which a process wants to resume has not been removed.
    pub(crate) fn check_not_removed(&self, id: FrameworkId) -> Result<(), Error> {
        if self.unstored_removals.contains_key(&id) {
            return Err(Error::Unavailable(format!("framework {id} is being removed")));
        }
        if self.was_removed(id) {
            return Err(Error::NotFound(format!(
                "framework {id} was torn down or outstayed its failover timeout: subscribe as a new one"
            )));
        }
        Ok(())
    }

    /// Checks that no later subscription has been let in than that of a process which returns.
    pub(crate) fn check_return(&self, id: FrameworkId, own: Return) -> Result<(), Error> {
        match self.get(id).map(|framework| framework.holder) {
            Some(holder) if own.incarnation < holder.incarnation => Err(Error::TakenOver),
            Some(holder) if own < holder => Err(Error::Unavailable(
                "the master has a later subscription of this framework".into(),
            )),
            _ => Ok(()),
        }
    }

    pub(crate) fn check_room(&self) -> Result<(), Error> {
        if self.all.len() >= limits::FRAMEWORKS {
            return Err(Error::Conflict(format!(
                "the master has {} frameworks, which is the most: tear some down",
                limits::FRAMEWORKS
            )));
        }
        Ok(())
    }

    /// An unknown framework was removed if the store would otherwise have it, or if it has a tombstone.
    fn was_removed(&self, id: FrameworkId) -> bool {
        match self.get(id) {
            Some(framework) => framework.is_removed(),
            None => id.term() >= self.info.whole_since || self.tombstones.contains(&id),
        }
    }
}

/// Changes.
impl Frameworks {
    /// Adds a framework that an earlier master stored.
    pub(crate) fn restore(
        &mut self,
        id: FrameworkId,
        stored: StoredFramework,
        allocator: &mut Allocator,
        timers: &mut Timers,
        now: Time,
    ) {
        let StoredFramework::Present { name, failover_timeout, incarnation, owner } = stored else {
            self.tombstones.insert(id);
            return;
        };
        let (blank, holder) = (
            Framework::new(allocator.add_framework(), failover_timeout),
            Return { incarnation, attempt: 0 },
        );
        self.all.insert(id, Framework { name, holder, owner, ..blank });
        self.set_presence(id, Presence::Away(now + failover_timeout.max(LEAST_FAILOVER)), timers);
    }

    /// Adds a framework that subscribes, or that has a task on an agent which registers. It is away, unless it
    /// is known to have been removed.
    pub(crate) fn add(
        &mut self,
        id: FrameworkId,
        failover_timeout: Duration,
        away_until: Option<Time>,
        allocator: &mut Allocator,
        timers: &mut Timers,
        store: &mut WriteBehind,
    ) {
        self.all.insert(id, Framework::new(allocator.add_framework(), failover_timeout));
        if let Some(until) = away_until {
            self.get_mut(id).ticket = store.mark(Key::Framework(id));
            self.set_presence(id, Presence::Away(until), timers);
        }
    }

    /// Makes sure that the framework of a task which an agent reports is in the table. If the store may have lost
    /// the framework, it is taken to be away. Otherwise it has been removed.
    pub(crate) fn ensure(
        &mut self,
        task: &TaskRecord,
        allocator: &mut Allocator,
        timers: &mut Timers,
        store: &mut WriteBehind,
        now: Time,
    ) {
        let (id, timeout) = (task.framework, task.failover_timeout);
        if !self.all.contains_key(&id) {
            let away_until = (!self.was_removed(id)).then_some(now + timeout);
            self.add(id, timeout, away_until, allocator, timers, store);
        }
    }

    /// Gives a framework that is away to a subscription, and returns its incarnation.
    pub(crate) fn connect(
        &mut self,
        id: FrameworkId,
        link: Link,
        subscription: Subscription,
        timers: &mut Timers,
        store: &mut WriteBehind,
        now: Time,
    ) -> u64 {
        self.set_presence(id, Presence::Connected(link), timers);
        let before = self.to_store(id);
        let framework = self.get_mut(id);
        // A new incarnation follows the clock, so that it rises even if the store is restored from a backup.
        let incarnation = framework.holder.incarnation.saturating_add(1).max(now.as_micros());
        let holder = subscription.returning.unwrap_or(Return { incarnation, attempt: 0 });
        framework.holder = holder;
        framework.name = subscription.name;
        framework.version = subscription.version;
        framework.is_job = subscription.is_job;
        framework.person = subscription.person;
        framework.owner = Some(subscription.reach);
        framework.failover_timeout = subscription.failover_timeout;
        if self.to_store(id) != before {
            store.mark(Key::Framework(id));
        }
        holder.incarnation
    }

    /// Starts a framework's failover timeout, and returns the link that it had, if any.
    pub(crate) fn disconnect(
        &mut self,
        id: FrameworkId,
        timers: &mut Timers,
        now: Time,
    ) -> Option<Link> {
        let link = self[id].link()?;
        self.set_presence(id, Presence::Away(now + self[id].failover_timeout), timers);
        Some(link)
    }

    /// Gives each framework that is away its whole failover timeout again. No process could take one over while
    /// the master was suspended.
    pub(crate) fn restart_failover_timeouts(&mut self, timers: &mut Timers, now: Time) {
        let away = self
            .all
            .iter()
            .filter(|(_, framework)| matches!(framework.presence, Presence::Away(_)));
        for id in away.map(|(&id, _)| id).collect::<Vec<_>>() {
            let until = now + self[id].failover_timeout.max(LEAST_FAILOVER);
            self.set_presence(id, Presence::Away(until), timers);
        }
    }

    /// Marks a framework as removed. It stays in the table until [`Self::forget`].
    pub(crate) fn remove(&mut self, id: FrameworkId, timers: &mut Timers, store: &mut WriteBehind) {
        if id.term() < self.info.whole_since {
            self.tombstones.insert(id);
        }
        self.set_presence(id, Presence::Removed, timers);
        self.unstored_removals.insert(id, store.mark(Key::Framework(id)));
    }

    /// Returns the frameworks whose removal has been stored since the last call.
    pub(crate) fn take_stored_removals(&mut self, store: &WriteBehind) -> Vec<FrameworkId> {
        let stored = self.unstored_removals.extract_if(.., |_, ticket| store.is_stored(*ticket));
        stored.map(|(id, _)| id).collect()
    }

    /// Drops a removed framework that has no tasks left.
    pub(crate) fn forget(&mut self, id: FrameworkId, allocator: &mut Allocator) {
        allocator.remove_framework(self[id].key);
        self.all.remove(&id);
    }

    fn get_mut(&mut self, id: FrameworkId) -> &mut Framework {
        self.all.get_mut(&id).expect("a framework outlives all that names it")
    }

    fn set_presence(&mut self, id: FrameworkId, presence: Presence, timers: &mut Timers) {
        match std::mem::replace(&mut self.get_mut(id).presence, presence) {
            Presence::Connected(link) => _ = self.by_link.remove(&link),
            Presence::Away(until) => timers.cancel(until, Timer::Failover(id)),
            Presence::Removed => {}
        }
        match presence {
            Presence::Connected(link) => _ = self.by_link.insert(link, id),
            Presence::Away(until) => timers.set(until, Timer::Failover(id)),
            Presence::Removed => {}
        }
    }
}
