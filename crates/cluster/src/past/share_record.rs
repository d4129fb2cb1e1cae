//! What each role was owed and what it received, for questions about the past. No decision depends on it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use offerd_model::past::{
    PastExplanation, PastExplanationParts, PastWaitParts, RolePast, RolePastParts,
};
use offerd_model::{RoleName, Time, limits};

use super::grid::period_of;
use super::timeline::Timeline;
use crate::shares::{ShareLevel, ShareSums, WaitSums};
use crate::store::StoredShares;

#[derive(Debug, Clone)]
pub(super) struct ShareRecord {
    timelines: BTreeMap<RoleName, Timeline>,
    /// The idle roles among them, in the order in which they became idle. Only these are ever dropped.
    idle: BTreeSet<(Time, RoleName)>,
    /// An idle role that has no timeline has been idle since this time at least.
    complete_from: Time,
    age: Duration,
}

impl ShareRecord {
    /// With nothing stored, the record begins now. See [`Timeline::restore`] for `is_backup`.
    pub(super) fn restore(
        stored: BTreeMap<RoleName, StoredShares>,
        is_backup: bool,
        age: Duration,
        now: Time,
    ) -> Self {
        // A new timeline is known from `complete_from` or later, so this errs only toward claiming too little.
        let complete_from = stored.values().map(|role| role.known_from).max().unwrap_or(now);
        let mut this =
            Self { timelines: BTreeMap::new(), idle: BTreeSet::new(), complete_from, age };
        for (role, stored) in stored {
            let timeline = Timeline::restore(stored, is_backup, this.oldest(now), now);
            this.idle.extend(timeline.idle_since().map(|since| (since, role.clone())));
            this.timelines.insert(role, timeline);
        }
        this
    }

    pub(super) fn to_store(&self, role: &RoleName) -> Option<StoredShares> {
        self.timelines.get(role).map(Timeline::to_store)
    }

    pub(super) fn has(&self, role: &RoleName) -> bool {
        self.timelines.contains_key(role)
    }

    /// Sets how long the past is kept, up to [`limits::SHARE_RECORD_AGE`].
    pub(super) fn set_age(&mut self, age: Duration) {
        self.age = age;
    }

    /// Notes a role's new level. Returns the roles that were dropped, for their age or to make room.
    pub(super) fn set_level(
        &mut self,
        role: &RoleName,
        level: ShareLevel,
        was_idle: bool,
        now: Time,
    ) -> Vec<RoleName> {
        let (oldest, mut dropped) = (self.oldest(now), Vec::new());
        if !self.has(role) {
            dropped = self.make_room(oldest);
            if self.timelines.len() >= limits::SHARE_RECORD_ROLES {
                self.complete_from = now;
                return dropped;
            }
        }
        let known_from = if was_idle { self.complete_from } else { now };
        let timeline =
            self.timelines.entry(role.clone()).or_insert_with(|| Timeline::new(known_from, now));
        if let Some(since) = timeline.idle_since() {
            self.idle.remove(&(since, role.clone()));
        }
        timeline.set_level(level, oldest, now);
        self.idle.extend(timeline.idle_since().map(|since| (since, role.clone())));
        dropped
    }

    /// Readies a role's timeline to be stored, and returns the number of its periods.
    pub(super) fn compact(&mut self, role: &RoleName, now: Time) -> usize {
        let oldest = self.oldest(now);
        self.timelines.get_mut(role).map_or(0, |timeline| {
            timeline.compact(oldest, now);
            timeline.periods()
        })
    }

    /// The sums of a role, and of each role beneath it that had or wanted something, from the start of the period
    /// that `since` is in. `is_idle` is whether the role is idle now.
    pub(super) fn explain(
        &self,
        role: &RoleName,
        is_idle: bool,
        since: Time,
        now: Time,
    ) -> PastExplanation {
        let start = period_of(since, now).start.max(self.oldest(now));
        let (known_from, own) = match self.timelines.get(role) {
            Some(timeline) => (timeline.known_from(), timeline.sum_from(start, now)),
            None if is_idle => (self.complete_from, ShareSums::default()),
            None => (now, ShareSums::default()),
        };
        let from = start.max(known_from).min(now);
        let (mut roles, mut whole_from) = (vec![row(role, own)], from);
        let beneath =
            self.timelines.iter().filter(|(name, _)| *name != role && name.is_within(role));
        for (name, timeline) in beneath {
            let row = row(name, timeline.sum_from(start, now));
            if row.owed + row.received + row.estimated_seconds > 0.0 || !row.waits.is_empty() {
                whole_from = whole_from.max(timeline.known_from());
                roles.push(row);
            }
        }
        roles.sort_by(|a, b| a.name.as_str().split('/').cmp(b.name.as_str().split('/')));
        let whole_from = (whole_from > since).then_some(whole_from);
        let idle = Timeline::new(from, now);
        let periods = self.timelines.get(role).unwrap_or(&idle).averages(from, now);
        PastExplanationParts { from, until: now, whole_from, roles, periods }.into()
    }

    /// The start of the first period that is kept.
    fn oldest(&self, now: Time) -> Time {
        let age = self.age.min(limits::SHARE_RECORD_AGE).as_micros() as u64;
        period_of(Time::from_micros(now.as_micros().saturating_sub(age)), now).start
    }

    /// Drops the roles that have been idle for all the time that is kept. If the record is still full, it drops the
    /// one that has been idle longest.
    fn make_room(&mut self, oldest: Time) -> Vec<RoleName> {
        let mut dropped = Vec::new();
        while let Some((since, role)) = self.idle.first().cloned()
            && (since < oldest || self.timelines.len() >= limits::SHARE_RECORD_ROLES)
        {
            self.idle.pop_first();
            self.timelines.remove(&role);
            self.complete_from = self.complete_from.max(since);
            dropped.push(role);
        }
        dropped
    }
}

fn row(name: &RoleName, sums: ShareSums) -> RolePast {
    let ShareSums { owed, received, estimated_seconds, mut waits } = sums;
    waits.retain(|sums| sums.seconds > 0.0);
    waits.sort_by(|a, b| b.short.total_cmp(&a.short).then(b.seconds.total_cmp(&a.seconds)));
    let short = waits.iter().fold(0.0, |total, sums| total + sums.short);
    let wait = |WaitSums { wait, seconds, short_seconds, short }| {
        PastWaitParts { wait, seconds, short_seconds, short }.into()
    };
    let waits = waits.into_iter().map(wait).collect();
    RolePastParts { name: name.clone(), owed, received, short, estimated_seconds, waits }.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUSY: ShareLevel = ShareLevel { fair_share: 0.5, share: 0.5, wait: None };

    fn at(seconds: u64) -> Time {
        Time::default() + Duration::from_secs(seconds)
    }

    fn role(number: usize) -> RoleName {
        format!("r{number}").parse().unwrap()
    }

    #[test]
    fn a_full_record_drops_only_idle_roles_and_says_what_it_does_not_know() {
        let mut record =
            ShareRecord::restore(BTreeMap::new(), false, Duration::from_hours(1), at(0));
        let extra = role(limits::SHARE_RECORD_ROLES);
        for number in 0..=limits::SHARE_RECORD_ROLES {
            assert_eq!(record.set_level(&role(number), BUSY, true, at(0)), []);
        }
        assert_eq!(record.explain(&extra, false, at(0), at(10)).whole_from, Some(at(10)));

        record.set_level(&role(7), ShareLevel::default(), false, at(20));
        assert_eq!(record.set_level(&extra, BUSY, false, at(30)), [role(7)]);
        let answer = |role: &RoleName, is_idle| {
            let answer = record.explain(role, is_idle, at(0), at(40));
            (answer.whole_from, answer.roles[0].received)
        };
        assert_eq!(answer(&role(0), false), (None, 20.0));
        assert_eq!(answer(&role(7), true), (Some(at(20)), 0.0));
        assert_eq!(answer(&extra, false), (Some(at(30)), 5.0));
    }

    #[test]
    fn what_is_older_than_the_age_is_left_out_even_if_the_age_is_raised_later() {
        let mut record =
            ShareRecord::restore(BTreeMap::new(), false, Duration::from_hours(1), at(0));
        record.set_level(&role(0), BUSY, true, at(0));
        record.set_level(&role(1), BUSY, true, at(0));
        record.set_level(&role(1), ShareLevel::default(), false, at(60));
        assert_eq!(record.set_level(&role(2), BUSY, true, at(7200)), [role(1)]);
        record.compact(&role(0), at(7200));
        record.set_age(Duration::from_hours(24));
        let answer = record.explain(&role(0), false, at(0), at(7200));
        assert_eq!((answer.whole_from, answer.roles[0].received), (Some(at(3600)), 1800.0));
    }
}
