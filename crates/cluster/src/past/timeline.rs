//! One role's shares over time.

use std::collections::BTreeMap;

use offerd_model::Time;

use super::grid::period_of;
use crate::shares::{ShareLevel, ShareSums};
use crate::store::StoredShares;

/// Merging looks at every period, so it waits until this many have been added.
const MERGE_AFTER: usize = 32;

/// The sums of past periods, and the level that has held since the last of them. Only a change of level adds to the
/// sums, so a role whose level stands still costs nothing.
#[derive(Debug, Clone)]
pub(super) struct Timeline {
    /// Nothing is known of the time before this.
    known_from: Time,
    /// By the start of each period.
    periods: BTreeMap<Time, ShareSums>,
    periods_after_merge: usize,
    level: ShareLevel,
    /// The level has held since this time, and the periods end there.
    since: Time,
}

impl Timeline {
    /// The timeline of a role that has been idle from `known_from` until now.
    pub(super) fn new(known_from: Time, now: Time) -> Self {
        let (periods, level) = Default::default();
        Self { known_from, periods, periods_after_merge: 0, level, since: now }
    }

    /// Takes over from an earlier master. The role is idle until this master notes otherwise.
    ///
    /// A master stores nothing while a level stands still, and tasks run on without a master. So the stored level is
    /// the best estimate for the time since it was stored, unless the store is a backup of any age.
    pub(super) fn restore(stored: StoredShares, is_backup: bool, oldest: Time, now: Time) -> Self {
        let StoredShares { known_from, periods, level, since } = stored;
        let mut this = Self { known_from, periods, periods_after_merge: 0, level, since };
        if !level.is_idle() {
            let estimate = if is_backup { ShareLevel::default() } else { level };
            this.add_until(oldest, now, |sums, seconds| {
                sums.add_level(estimate, seconds);
                sums.estimated_seconds += seconds;
            });
            this.level = ShareLevel::default();
        }
        this
    }

    pub(super) fn to_store(&self) -> StoredShares {
        let Self { known_from, level, since, .. } = *self;
        StoredShares { known_from, periods: self.periods.clone(), level, since }
    }

    pub(super) fn known_from(&self) -> Time {
        self.known_from
    }

    /// When the role became idle, if it is.
    pub(super) fn idle_since(&self) -> Option<Time> {
        self.level.is_idle().then_some(self.since)
    }

    pub(super) fn periods(&self) -> usize {
        self.periods.len()
    }

    /// `oldest` is the start of the first period that is to be kept.
    pub(super) fn set_level(&mut self, level: ShareLevel, oldest: Time, now: Time) {
        self.sum_up_level(oldest, now);
        (self.level, self.since) = (level, now);
        if self.periods.len() > self.periods_after_merge + MERGE_AFTER {
            self.merge(oldest, now);
        }
    }

    /// Brings the sums up to `now`, in as few periods as the grid allows.
    pub(super) fn compact(&mut self, oldest: Time, now: Time) {
        self.sum_up_level(oldest, now);
        self.merge(oldest, now);
    }

    /// The sums from `start`, which is the start of a period, until now.
    pub(super) fn sum_from(&self, start: Time, now: Time) -> ShareSums {
        let mut total = ShareSums::default();
        for (_, sums) in self.periods.range(start..) {
            total.add(sums);
        }
        total.add_level(self.level, (now - self.since.max(start)).as_secs_f64());
        total
    }

    fn sum_up_level(&mut self, oldest: Time, now: Time) {
        let level = self.level;
        if !level.is_idle() {
            self.add_until(oldest, now, |sums, seconds| sums.add_level(level, seconds));
        }
    }

    /// Calls `add` for each period between `since` and now, with the seconds of that time which fall in it.
    fn add_until(&mut self, oldest: Time, now: Time, add: impl Fn(&mut ShareSums, f64)) {
        if self.since < oldest {
            (self.since, self.known_from) = (oldest, self.known_from.max(oldest));
        }
        while self.since < now {
            let period = period_of(self.since, now);
            let until = period.end.min(now);
            add(self.periods.entry(period.start).or_default(), (until - self.since).as_secs_f64());
            self.since = until;
        }
    }

    fn merge(&mut self, oldest: Time, now: Time) {
        for (start, sums) in std::mem::take(&mut self.periods) {
            if start < oldest {
                self.known_from = self.known_from.max(oldest);
            } else {
                self.periods.entry(period_of(start, now).start).or_default().add(&sums);
            }
        }
        self.periods_after_merge = self.periods.len();
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use offerd_model::explanation::Wait;

    use super::*;

    fn at(seconds: u64) -> Time {
        Time::default() + Duration::from_secs(seconds)
    }

    #[test]
    fn a_sum_from_the_start_of_any_period_is_exact_and_the_periods_stay_few() {
        let (mut timeline, mut spells, mut now) = (Timeline::new(at(0), at(0)), Vec::new(), 0);
        for step in 0..3000_u64 {
            let share = (step % 5) as f64 / 4.0;
            let wait = [None, Some(Wait::Room), Some(Wait::Limit)][step as usize % 3];
            let level = ShareLevel { fair_share: 0.5, share, wait };
            timeline.set_level(level, at(0), at(now));
            let length = [1, 7, 130, 2, 4000, 13, 45][step as usize % 7];
            spells.push((now, now + length, level));
            now += length;
            assert!(timeline.periods() < 140, "{}", timeline.periods());
        }
        for ago in [0, 5, 100, 1000, 20_000, 100_000, 1_000_000, now] {
            let start = period_of(at(now - ago), at(now)).start;
            let (mut received, mut short_for_room) = (0.0, 0.0);
            for &(from, until, level) in &spells {
                let seconds = (at(until) - at(from).max(start)).as_secs_f64();
                received += level.share * seconds;
                if level.wait == Some(Wait::Room) {
                    short_for_room += (0.5 - level.share).max(0.0) * seconds;
                }
            }
            let sums = timeline.sum_from(start, at(now));
            let room = sums.waits.iter().find(|sums| sums.wait == Wait::Room);
            assert_eq!(sums.owed, (at(now) - start).as_secs_f64() / 2.0);
            assert_eq!(
                (sums.received, room.map_or(0.0, |room| room.short)),
                (received, short_for_room)
            );
        }
    }
}
