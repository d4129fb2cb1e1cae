use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::{Invalid, limits};

/// A moment, in microseconds since the Unix epoch or since the start of a simulation.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(u64);

impl Time {
    /// The moment this many microseconds after the epoch.
    pub const fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    /// Microseconds since the epoch.
    pub const fn as_micros(self) -> u64 {
        self.0
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_micros().try_into().unwrap_or(u64::MAX)))
    }
}

/// The time between two moments, or zero if they are the wrong way round.
impl Sub for Time {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Self::default() + time.duration_since(UNIX_EPOCH).unwrap_or_default()
    }
}

impl From<Time> for SystemTime {
    fn from(time: Time) -> Self {
        UNIX_EPOCH + Duration::from_micros(time.0)
    }
}

/// RFC 3339, in UTC.
impl std::fmt::Display for Time {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // The format has no year after 9999, and a peer's clock can say anything.
        const LAST: Time = Time(253_402_300_799_000_000);
        humantime::format_rfc3339_millis((*self).min(LAST).into()).fmt(f)
    }
}

serialize_as_text!(Time);

/// How far a machine's clock has been set since a steady clock was started from it.
///
/// Timers go by the steady clock, which is never set. What people see and what is stored are *dates*, which go by
/// the machine's clock.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ClockOffset(i64);

impl ClockOffset {
    /// The offset at which the steady time `time` has this date.
    pub fn between(time: Time, date: Time) -> Self {
        Self(date.0.wrapping_sub(time.0) as i64)
    }

    /// The date of a steady time. The epoch stands for "never", and stays as it is.
    pub fn date(self, time: Time) -> Time {
        if time.0 == 0 { time } else { Time(time.0.saturating_add_signed(self.0)) }
    }

    /// The steady time of a date.
    pub fn steady(self, date: Time) -> Time {
        Self(self.0.saturating_neg()).date(date)
    }
}

/// Reads a time in the past: so long before `now`, as `12h`, or in UTC, as `2026-03-01` or `2026-03-01 18:00`.
pub fn parse_since(text: &str, now: Time) -> Result<Time, Invalid> {
    match (parse_duration(text), parse_date(text)) {
        (Ok(ago), _) => Ok(Time(now.0.saturating_sub(ago.as_micros() as u64))),
        (_, Some(time)) if time <= now => Ok(time),
        (_, Some(_)) => Err(Invalid::text(text, format!("is in the future: it is now {now}"))),
        _ => Err(Invalid::text(
            text,
            "is not a time: write how long ago, as 12h or 7d, or a time in UTC, as 2026-03-01 18:00",
        )),
    }
}

/// Reads a time to come: so long after `now`, as `3d`, or in UTC, as `2026-03-01` or `2026-03-01 18:00`.
pub fn parse_future(text: &str, now: Time) -> Result<Time, Invalid> {
    match (parse_duration(text.trim().trim_start_matches('+')), parse_date(text)) {
        (Ok(ahead), _) => Ok(now + ahead),
        (_, Some(time)) if time >= now => Ok(time),
        (_, Some(_)) => Err(Invalid::text(text, format!("is in the past: it is now {now}"))),
        _ => Err(Invalid::text(
            text,
            "is not a time: write how long from now, as 12h or 3d, or a time in UTC, as 2026-03-01 18:00",
        )),
    }
}

/// A date in UTC, with or without the time of day.
fn parse_date(text: &str) -> Option<Time> {
    let stamp = text.trim().to_ascii_uppercase();
    let stamp = stamp.trim_end_matches('Z').trim_end_matches("+00:00");
    let rest = "0000-00-00T00:00:00".get(stamp.len()..).filter(|_| [10, 16].contains(&stamp.len()));
    humantime::parse_rfc3339_weak(&format!("{stamp}{}", rest.unwrap_or_default()))
        .ok()
        .map(Time::from)
}

/// Reads a duration such as `200ms`, `5s` or `1h 30m`.
pub fn parse_duration(text: &str) -> Result<Duration, Invalid> {
    // In lower case, `2M` is two minutes and not humantime's two months.
    match humantime::parse_duration(&text.trim().to_ascii_lowercase()) {
        Ok(duration) if duration <= limits::DURATION => Ok(duration),
        Ok(_) => Err(Invalid::text(text, "is too long: ten years is the most")),
        Err(_) => {
            Err(Invalid::text(text, "is not a duration: write it with a unit, as 200ms, 5s or 2m"))
        }
    }
}

/// The pause `first`, doubled the given number of `times`, but no more than `longest`.
pub fn doubled(first: Duration, times: u32, longest: Duration) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(times)).min(longest)
}

/// Writes a duration so that [`parse_duration`] reads it back.
pub fn format_duration(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

pub(crate) fn serialize_any_seconds<S: serde::Serializer>(
    duration: &Option<Duration>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    match duration {
        Some(duration) => serialize_seconds(duration, serializer),
        None => serializer.serialize_none(),
    }
}

pub(crate) fn serialize_seconds<S: serde::Serializer>(
    duration: &Duration,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(duration.as_secs_f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_is_so_long_ago_or_a_time_in_utc() {
        let now = Time::from(humantime::parse_rfc3339("2026-03-02T06:00:00Z").unwrap());
        for text in ["12h", "2026-03-01 18:00", " 2026-03-01t18:00:00z", "2026-03-01T18:00:00.000Z"]
        {
            assert_eq!(now - parse_since(text, now).unwrap(), Duration::from_hours(12), "{text}");
        }
        assert_eq!(now - parse_since("2026-03-02", now).unwrap(), Duration::from_hours(6));
        for (text, cause) in [
            ("2026-03-03", "in the future"),
            ("18:00", "not a time"),
            ("2026-02-30", "not a time"),
            ("", "not a time"),
        ] {
            assert!(parse_since(text, now).unwrap_err().to_string().contains(cause), "{text}");
        }
    }

    #[test]
    fn durations_need_a_unit_in_any_case() {
        assert_eq!(parse_duration(" 2M "), Ok(Duration::from_secs(120)));
        assert_eq!(parse_duration("1.5s"), Ok(Duration::from_millis(1500)));
        assert_eq!(parse_duration("0"), Ok(Duration::ZERO));
        for text in ["5", "-1s", "", "5 sekunden", "11years"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn any_moment_can_be_written() {
        assert_eq!(Time::from_micros(1_500_000).to_string(), "1970-01-01T00:00:01.500Z");
        assert!(Time::from_micros(u64::MAX).to_string().starts_with("9999"));
    }
}
