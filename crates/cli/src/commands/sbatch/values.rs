//! The values of options, as Slurm writes them.

use std::time::Duration;

use offerd_client::{Invalid, Kind};

const MOST_HOSTS: usize = 1000;

pub(super) fn count(text: &str) -> Result<u64, Invalid> {
    text.parse()
        .ok()
        .filter(|&count| count > 0)
        .ok_or_else(|| Invalid::new("use a whole number from 1"))
}

/// Slurm's units are powers of 1024, and a bare number is megabytes.
pub(super) fn size(text: &str) -> Result<u64, Invalid> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.chars().next().unwrap_or('M').to_ascii_uppercase();
    Kind::MEM
        .parse_amount(&format!("{number}{unit}iB"))
        .map_err(|_| Invalid::new("use a size such as 500M or 4G"))
}

/// Slurm's forms: `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` and `D-H:M:S`. Zero is no limit.
pub(super) fn time(text: &str) -> Result<Option<Duration>, Invalid> {
    if ["unlimited", "infinite"].contains(&text.to_ascii_lowercase().as_str()) {
        return Ok(None);
    }
    let wrong = || Invalid::new("use minutes, or a time such as 1:30:00 or 2-12:00:00");
    let (days, clock) =
        text.split_once('-').map_or((None, text), |(days, clock)| (Some(days), clock));
    let units: &[u64] = match (days, clock.split(':').count()) {
        (None, 1 | 2) => &[60, 1],
        (None, 3) => &[3600, 60, 1],
        (Some(_), 1..=3) => &[86_400, 3600, 60, 1],
        _ => return Err(wrong()),
    };
    let parts = days.into_iter().chain(clock.split(':')).zip(units);
    let seconds = parts
        .map(|(part, unit)| part.parse::<u32>().map(|number| u64::from(number) * unit))
        .sum::<Result<u64, _>>();
    Ok(Some(Duration::from_secs(seconds.map_err(|_| wrong())?)).filter(|time| !time.is_zero()))
}

/// Writes out the ranges in a list such as `a,gpu[01-03,7]`.
pub(super) fn hosts(list: &str) -> Result<String, Invalid> {
    let wrong = || Invalid::new(format!("use up to {MOST_HOSTS} names, such as a,gpu[01-03,7]"));
    let (mut names, mut rest) = (Vec::new(), list);
    while let Some((before, after)) = rest.split_once('[') {
        let (plain, prefix) = before.rsplit_once(',').unwrap_or(("", before));
        let (ranges, after) = after.split_once(']').ok_or_else(wrong)?;
        let suffix;
        (suffix, rest) = after.split_once(',').unwrap_or((after, ""));
        names.push(plain.to_owned());
        for range in ranges.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let numbers = first.parse::<u32>().and_then(|first| Ok(first..=last.parse()?));
            let numbers = numbers.map_err(|_| wrong())?;
            if numbers.is_empty()
                || suffix.contains('[')
                || names.len() + numbers.size_hint().0 > MOST_HOSTS
            {
                return Err(wrong());
            }
            names
                .extend(numbers.map(|number| {
                    format!("{prefix}{number:0width$}{suffix}", width = first.len())
                }));
        }
    }
    names.push(rest.into());
    names.retain(|name| !name.is_empty());
    Ok(names.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_slurm_reads_them() {
        let seconds = |text| time(text).map(|time| time.map_or(0, |time| time.as_secs())).ok();
        let read =
            ["90", "1:30", "1:00:30", "1-2", "1-0:2", "1-0:0:2", "0", "UNLIMITED"].map(seconds);
        assert_eq!(read, [5400, 90, 3630, 93_600, 86_520, 86_402, 0, 0].map(Some));
        assert_eq!(["2h", "", "1:2:3:4", "-5"].map(seconds), [None; 4]);
    }

    #[test]
    fn ranges_of_hosts_are_written_out() {
        assert_eq!(hosts("a,b,g[09-10,7]x,h[1],c").unwrap(), "a,b,g09x,g10x,g7x,h1,c");
        for list in ["a[1", "a[2-1]", "a[x]", "a[1]b[2]", "a[0-4000000000]"] {
            assert!(hosts(list).is_err(), "{list}");
        }
    }
}
