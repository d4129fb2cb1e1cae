//! The times of a cron expression in a time zone.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use offerd_client::{Invalid, Time};

/// As in Vixie cron, a time with no `*` or step in its hour, minute and second is a time of day. It comes once on the day on which
/// the clocks go back, and right after the gap on the day on which they skip it. Any other goes by the time that passes.
#[derive(Debug, Clone)]
pub struct Times {
    cron: Cron,
    zone: TimeZone,
}

impl Times {
    pub fn parse(expression: &str, zone: &str) -> Result<Self, Invalid> {
        let parser = CronParser::builder()
            .seconds(Seconds::Optional)
            .year(Year::Disallowed)
            .sloppy_ranges(true)
            .fixed_time_rule(FixedTimeRule::NoWildcard);
        let cron = parser.build().parse(expression).map_err(|error| {
            let cause = error.to_string();
            Invalid::text(expression, format!(
                "is not a schedule ({}): write minute, hour, day, month and weekday, in quotes, as '30 2 * * mon-fri'",
                cause.trim_end_matches('.')
            ))
        })?;
        let known = TimeZone::get(zone.trim()).ok().filter(|zone| !zone.is_unknown());
        let unknown =
            || Invalid::text(zone, "is not a time zone: write one as Europe/Berlin, or UTC");
        Ok(Self { cron, zone: known.ok_or_else(unknown)? })
    }

    /// The first that is later than `date`.
    pub fn after(&self, date: Time) -> Option<Time> {
        self.cron.find_next_occurrence(&self.zoned(date)?, false).ok().map(date_of)
    }

    /// A date as the clocks of its zone show it.
    pub fn local(&self, date: Time) -> Option<String> {
        let time = Timestamp::from_microsecond(date.as_micros().try_into().ok()?).ok()?;
        Some(
            time.to_zoned_datetime(self.zone.clone())
                .strftime("%a %Y-%m-%d %H:%M:%S %Z")
                .to_string(),
        )
    }

    /// The last that is no later than `date`.
    pub(super) fn latest(&self, date: Time) -> Option<Time> {
        self.cron.find_previous_occurrence(&self.zoned(date)?, true).ok().map(date_of)
    }

    /// Every time is a whole second, so the fraction is dropped.
    fn zoned(&self, date: Time) -> Option<ZonedDateTime> {
        let seconds = (date - Time::default()).as_secs().try_into().ok()?;
        Some(Timestamp::from_second(seconds).ok()?.to_zoned_datetime(self.zone.clone()))
    }
}

fn date_of(time: ZonedDateTime) -> Time {
    Time::from_micros(time.timestamp().as_microsecond().try_into().unwrap_or(0))
}
