//! Divides the past into periods, which are longer the older they are.
//!
//! Periods begin at whole multiples of their length, counted from the epoch, and each length divides the next. So
//! as time passes periods only merge, and a sum from the start of any period is exact.

use std::ops::Range;
use std::time::Duration;

use offerd_model::Time;

/// A length of period, and how long ago a period of that length must have ended.
const LENGTHS: [(Duration, Duration); 5] = [
    (Duration::from_hours(24), Duration::from_hours(72)),
    (Duration::from_hours(6), Duration::from_hours(24)),
    (Duration::from_hours(1), Duration::from_hours(3)),
    (Duration::from_mins(10), Duration::from_mins(10)),
    (Duration::from_mins(1), Duration::from_mins(2)),
];
const SHORTEST: Duration = Duration::from_secs(10);

/// The period that `time` is in, as the past is divided at `now`.
pub(super) fn period_of(time: Time, now: Time) -> Range<Time> {
    let of_length = |length: Duration| {
        let start = time.as_micros() - time.as_micros() % length.as_micros() as u64;
        Time::from_micros(start)..Time::from_micros(start) + length
    };
    let old_enough =
        LENGTHS.iter().filter(|&&(_, age)| time + age < now).find_map(|&(length, age)| {
            Some(of_length(length)).filter(|period| period.end + age <= now)
        });
    old_enough.unwrap_or_else(|| of_length(SHORTEST))
}

#[cfg(test)]
mod tests {
    use offerd_model::limits;

    use super::*;

    #[test]
    fn the_periods_cover_the_past_are_few_and_only_merge() {
        let boundaries = |now: Time| {
            let first = period_of(Time::default(), now).start;
            let next = |&start: &Time| {
                assert_eq!(period_of(start, now).start, start);
                Some(period_of(start, now).end).filter(|&end| end <= now)
            };
            Vec::from_iter(std::iter::successors(Some(first), next))
        };
        let mut now = Time::default() + limits::SHARE_RECORD_AGE;
        for _ in 0..100 {
            let (earlier, then) = (boundaries(now), now);
            assert!(earlier.len() < 200, "{}", earlier.len());
            now = now + Duration::from_millis(777_777);
            assert!(boundaries(now).iter().all(|start| *start > then || earlier.contains(start)));
        }
    }
}
