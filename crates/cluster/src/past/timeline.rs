//! One role's shares over time.

use std::collections::BTreeMap;
use std::ops::Range;

use offerd_model::Time;
use offerd_model::past::{PastPeriod, PastPeriodParts};

use super::grid::period_of;
use crate::shares::{ShareLevel, ShareSums};
use crate::store::StoredShares;

/// Summing spells into periods takes a look at every period, so it waits until there are this many.
const SPELLS: usize = 128;

/// The sums of past periods, then the latest levels one by one, and then the level that holds now. Only a change of
/// level adds anything, so a role whose level stands still costs nothing.
#[derive(Debug, Clone)]
pub(super) struct Timeline {
    /// Nothing is known of the time before this.
    known_from: Time,
    /// By the start of each period.
    periods: BTreeMap<Time, ShareSums>,
    /// The levels that have ended and are not in the periods yet, with when each held.
    spells: Vec<(Range<Time>, ShareLevel)>,
    level: ShareLevel,
    /// The level has held since this time.
    since: Time,
}

impl Timeline {
    /// The timeline of a role that has been idle from `known_from` until now.
    pub(super) fn new(known_from: Time, now: Time) -> Self {
        let (periods, spells, level) = Default::default();
        Self { known_from, periods, spells, level, since: now }
    }

    /// Takes over from an earlier master. The role is idle until this master notes otherwise.
    ///
    /// A master stores nothing while a level stands still, and tasks run on without a master. So the stored level is
    /// the best estimate for the time since it was stored, unless the store is a backup of any age.
    pub(super) fn restore(stored: StoredShares, is_backup: bool, oldest: Time, now: Time) -> Self {
        let StoredShares { known_from, periods, level, since } = stored;
        let mut this = Self { periods, ..Self::new(known_from, since) };
        if !level.is_idle() {
            let estimate = if is_backup { ShareLevel::default() } else { level };
            this.add(since..now, oldest, now, |sums, seconds| {
                sums.add_level(estimate, seconds);
                sums.estimated_seconds += seconds;
            });
            this.since = now;
        }
        this
    }

    pub(super) fn to_store(&self) -> StoredShares {
        let mut copy = self.clone();
        copy.sum_up_spells(Time::default(), self.since);
        let Self { known_from, periods, level, since, spells: _ } = copy;
        StoredShares { known_from, periods, level, since }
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
        self.end_spell(now);
        (self.level, self.since) = (level, now);
        if self.spells.len() >= SPELLS {
            self.compact(oldest, now);
        }
    }

    /// Brings the sums up to `now`, in as few periods as the grid allows.
    pub(super) fn compact(&mut self, oldest: Time, now: Time) {
        for (start, sums) in std::mem::take(&mut self.periods) {
            if start < oldest {
                self.known_from = self.known_from.max(oldest);
            } else {
                let period = self.periods.entry(period_of(start, now).start);
                period.and_modify(|merged| merged.add(&sums)).or_insert(sums);
            }
        }
        self.end_spell(now);
        self.sum_up_spells(oldest, now);
    }

    /// The sums from `start`, which is the start of a period, until now.
    pub(super) fn sum_from(&self, start: Time, now: Time) -> ShareSums {
        let mut total = ShareSums::default();
        for (_, sums) in self.periods.range(start..) {
            total.add(sums);
        }
        for (time, level) in self.spells.iter().chain([&(self.since..now, self.level)]) {
            total.add_level(*level, (time.end - time.start.max(start)).as_secs_f64());
        }
        total
    }

    /// The average shares in each period from `from` until now.
    pub(super) fn averages(&self, from: Time, now: Time) -> Vec<PastPeriod> {
        let mut whole = self.clone();
        whole.compact(period_of(from, now).start, now);
        let first = Some(period_of(from, now));
        let periods = std::iter::successors(first, |period| Some(period_of(period.end, now)));
        let average = |period: Range<Time>| {
            let sums = whole.periods.get(&period.start);
            let (received, owed) = sums.map_or((0.0, 0.0), |sums| (sums.received, sums.owed));
            let (from, until) = (period.start.max(from), period.end.min(now));
            let seconds = (until - from).as_secs_f64();
            PastPeriodParts { from, until, share: received / seconds, fair_share: owed / seconds }
                .into()
        };
        periods.take_while(|period| period.start.max(from) < now).map(average).collect()
    }

    fn end_spell(&mut self, now: Time) {
        if !self.level.is_idle() && self.since < now {
            self.spells.push((self.since..now, self.level));
            self.since = now;
        }
    }

    fn sum_up_spells(&mut self, oldest: Time, now: Time) {
        for (time, level) in std::mem::take(&mut self.spells) {
            self.add(time, oldest, now, |sums, seconds| sums.add_level(level, seconds));
        }
    }

    /// Calls `add` for each period that `time` touches, with the seconds of it which fall in that period.
    fn add(
        &mut self,
        time: Range<Time>,
        oldest: Time,
        now: Time,
        add: impl Fn(&mut ShareSums, f64),
    ) {
        if time.start < oldest {
            self.known_from = self.known_from.max(oldest);
        }
        let mut from = time.start.max(oldest);
        while from < time.end {
            let period = period_of(from, now);
            let until = period.end.min(time.end);
            add(self.periods.entry(period.start).or_default(), (until - from).as_secs_f64());
            from = until;
        }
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
        let restored = Timeline::restore(timeline.to_store(), false, at(0), at(now));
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
            let periods = timeline.averages(start, at(now));
            let amount =
                |period: &PastPeriod| period.share * (period.until - period.from).as_secs_f64();
            assert!((periods.iter().map(amount).sum::<f64>() - received).abs() < 1e-6);
            assert!(periods.iter().all(|period| period.fair_share == 0.5));
            assert_eq!(restored.sum_from(start, at(now)).received, received);
            let room = sums.waits.iter().find(|sums| sums.wait == Wait::Room);
            assert_eq!(sums.owed, (at(now) - start).as_secs_f64() / 2.0);
            assert_eq!(
                (sums.received, room.map_or(0.0, |room| room.short)),
                (received, short_for_room)
            );
        }
    }
}
