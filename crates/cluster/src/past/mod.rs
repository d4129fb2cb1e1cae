//! What each role has had: its past use, which the allocator is told of, and the record that explains the past.
//!
//! Both are kept by the role's name, include its children, outlive its frameworks, and are stored. Both change only
//! when a role's level does, so an allocation costs in proportion to the roles that it changed.

mod grid;
mod paced_writes;
mod past_use;
mod share_record;
mod timeline;

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_allocator::{Allocator, Standing};
use offerd_model::past::PastExplanation;
use offerd_model::{RoleName, Settings, Time};

use self::paced_writes::PacedWrites;
use self::past_use::PastUse;
use self::share_record::ShareRecord;
use crate::shares::ShareLevel;
use crate::store::{Key, StoredPast, StoredPastUse, StoredShares, WriteBehind};
use crate::timers::{Timer, Timers};

/// The allocator is given the past use this many times in a half-life, between which it moves by 2% at most.
const REFRESHES_PER_HALF_LIFE: u32 = 32;
const LEAST_REFRESH: Duration = Duration::from_millis(100);
/// Each refresh has the values stored too, and a crash should lose no more use than this.
const LONGEST_REFRESH_WITH_STORE: Duration = Duration::from_mins(5);

#[derive(Debug, Clone)]
pub(crate) struct Past {
    /// The roles that are not idle.
    levels: BTreeMap<RoleName, ShareLevel>,
    /// `None` while `fair-half-life` is off.
    past_use: Option<PastUse>,
    refresh_at: Option<Time>,
    record: ShareRecord,
    writes: PacedWrites,
    /// The time of the latest input, which is the time as of which past use is stored.
    updated_at: Time,
    /// The master is stopping, and takes in no more levels.
    has_ended: bool,
}

impl Past {
    /// `is_backup` is whether the store has just been restored from a backup. [`Past::configure`] must follow.
    pub(crate) fn restore(
        stored: StoredPast,
        is_backup: bool,
        settings: &Settings,
        has_store: bool,
        now: Time,
    ) -> Self {
        let StoredPast { past_use, shares } = stored;
        let keys = past_use.keys().cloned().map(Key::PastUse);
        let keys = keys.chain(shares.keys().cloned().map(Key::Shares));
        let mut writes = PacedWrites::new(has_store, keys.collect());
        // What has stood still until now has stopped doing so, and past use is deleted if the setting is off.
        for role in past_use.keys() {
            writes.note_changed(Key::PastUse(role.clone()));
        }
        for (role, _) in shares.iter().filter(|(_, shares)| !shares.level.is_idle()) {
            writes.note_changed(Key::Shares(role.clone()));
        }
        Self {
            levels: BTreeMap::new(),
            past_use: settings
                .fair_half_life
                .map(|half_life| PastUse::restore(past_use, half_life, now)),
            refresh_at: None,
            record: ShareRecord::restore(shares, is_backup, settings.history_age, now),
            writes,
            updated_at: now,
            has_ended: false,
        }
    }

    /// Follows the settings `fair-half-life` and `history-age`.
    pub(crate) fn configure(
        &mut self,
        settings: &Settings,
        allocator: &mut Allocator,
        timers: &mut Timers,
        now: Time,
    ) {
        self.record.set_age(settings.history_age);
        match (&mut self.past_use, settings.fair_half_life) {
            (Some(past_use), Some(half_life)) if half_life != past_use.half_life() => {
                past_use.set_half_life(half_life, now);
            }
            (None, Some(half_life)) => {
                self.past_use = Some(PastUse::restore(BTreeMap::new(), half_life, now));
                for (role, level) in self.levels.clone() {
                    self.set_share(&role, level.share, now);
                }
            }
            (Some(past_use), None) => {
                for role in past_use.all(now).into_keys() {
                    self.writes.note_removed(Key::PastUse(role));
                }
                self.past_use = None;
                allocator.set_past_use(BTreeMap::new());
            }
            _ => {}
        }
        self.refresh(allocator, timers, now);
    }

    /// Takes in the levels that the last allocation changed.
    pub(crate) fn observe(&mut self, allocator: &mut Allocator, timers: &mut Timers, now: Time) {
        if self.has_ended {
            return;
        }
        for Standing { role, fair_share, share, wait } in allocator.take_standings() {
            if self.set_level(&role, ShareLevel { fair_share, share, wait }, now) {
                self.schedule_refresh(timers, now);
            }
        }
        self.writes.schedule(timers, now);
    }

    /// Handles [`Timer::RefreshPastUse`]: gives the allocator the present values, and has those that moved stored.
    pub(crate) fn refresh(&mut self, allocator: &mut Allocator, timers: &mut Timers, now: Time) {
        if let Some(at) = self.refresh_at.take() {
            timers.cancel(at, Timer::RefreshPastUse);
        }
        self.updated_at = now;
        self.note_moving_as_changed();
        if let Some(past_use) = &mut self.past_use {
            for role in past_use.settle(now) {
                self.writes.note_removed(Key::PastUse(role));
            }
            allocator.set_past_use(past_use.all(now));
            if past_use.moving().next().is_some() {
                self.schedule_refresh(timers, now);
            }
        }
        self.writes.schedule(timers, now);
    }

    /// Handles [`Timer::StorePast`].
    pub(crate) fn store_some(&mut self, store: &mut WriteBehind, timers: &mut Timers, now: Time) {
        self.updated_at = now;
        let Self { writes, record, past_use, .. } = self;
        writes.round(|key| prepare(key, record, past_use.as_ref(), now), store, now);
        writes.schedule(timers, now);
    }

    /// Has everything stored as of now, in the next write.
    pub(crate) fn store_all(&mut self, store: &mut WriteBehind, now: Time) {
        self.updated_at = now;
        self.note_moving_as_changed();
        let Self { writes, record, past_use, levels, .. } = self;
        for role in levels.keys().filter(|role| record.has(role)) {
            writes.note_changed(Key::Shares(role.clone()));
        }
        writes.flush(|key| prepare(key, record, past_use.as_ref(), now), store);
    }

    /// Notes that every role is idle from now on, because the master is stopping.
    pub(crate) fn end_levels(&mut self, now: Time) {
        self.has_ended = true;
        for role in self.levels.clone().keys() {
            self.set_level(role, ShareLevel::default(), now);
        }
    }

    pub(crate) fn stored_past_use(&self, role: &RoleName) -> Option<StoredPastUse> {
        self.past_use.as_ref()?.to_store(role, self.updated_at)
    }

    pub(crate) fn stored_shares(&self, role: &RoleName) -> Option<StoredShares> {
        self.record.to_store(role)
    }

    /// A role's past use, unless `fair-half-life` is off.
    pub(crate) fn use_of(&self, role: &RoleName, now: Time) -> Option<f64> {
        self.past_use.as_ref().map(|past_use| past_use.of(role, now))
    }

    pub(crate) fn has_record_of(&self, role: &RoleName) -> bool {
        self.record.has(role)
    }

    pub(crate) fn explain(&self, role: &RoleName, since: Time, now: Time) -> PastExplanation {
        self.record.explain(role, !self.levels.contains_key(role), since, now)
    }

    /// Returns whether the role's share has changed.
    fn set_level(&mut self, role: &RoleName, level: ShareLevel, now: Time) -> bool {
        let old = if level.is_idle() {
            self.levels.remove(role)
        } else {
            self.levels.insert(role.clone(), level)
        };
        let old = old.unwrap_or_default();
        if level == old {
            return false;
        }
        self.updated_at = now;
        for dropped in self.record.set_level(role, level, old.is_idle(), now) {
            self.writes.note_removed(Key::Shares(dropped));
        }
        if self.writes.has_store() && self.record.has(role) {
            self.writes.note_changed(Key::Shares(role.clone()));
        }
        if level.share != old.share {
            self.set_share(role, level.share, now);
        }
        level.share != old.share
    }

    fn set_share(&mut self, role: &RoleName, share: f64, now: Time) {
        if let Some(past_use) = &mut self.past_use {
            for forgotten in past_use.set_share(role, share, now) {
                self.writes.note_removed(Key::PastUse(forgotten));
            }
            self.writes.note_changed(Key::PastUse(role.clone()));
        }
    }

    fn note_moving_as_changed(&mut self) {
        for role in self.past_use.iter().flat_map(PastUse::moving) {
            self.writes.note_changed(Key::PastUse(role.clone()));
        }
    }

    fn schedule_refresh(&mut self, timers: &mut Timers, now: Time) {
        let (Some(past_use), None) = (&self.past_use, self.refresh_at) else { return };
        let longest =
            if self.writes.has_store() { LONGEST_REFRESH_WITH_STORE } else { Duration::MAX };
        let at =
            now + (past_use.half_life() / REFRESHES_PER_HALF_LIFE).clamp(LEAST_REFRESH, longest);
        self.refresh_at = Some(at);
        timers.set(at, Timer::RefreshPastUse);
    }
}

/// Readies an entry to be stored, and gives the number of its periods if it exists.
fn prepare(
    key: &Key,
    record: &mut ShareRecord,
    past_use: Option<&PastUse>,
    now: Time,
) -> Option<usize> {
    match key {
        Key::Shares(role) if record.has(role) => Some(record.compact(role, now)),
        Key::PastUse(role) => past_use?.to_store(role, now).map(|_| 0),
        _ => None,
    }
}
