use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::ParseError;

/// A set of port numbers, written `31000-32000` or `[80,31000-32000]`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Ports(Vec<RangeInclusive<u16>>);

impl Ports {
    /// The disjoint ranges, in order.
    pub fn ranges(&self) -> &[RangeInclusive<u16>] {
        &self.0
    }

    /// Every port, in order.
    pub fn iter(&self) -> impl Iterator<Item = u16> {
        self.0.iter().cloned().flatten()
    }

    /// Whether `port` is one of them.
    pub fn contains(&self, port: u16) -> bool {
        let index = self.0.partition_point(|range| *range.end() < port);
        self.0.get(index).is_some_and(|range| range.contains(&port))
    }

    /// How many ports there are.
    pub fn count(&self) -> u64 {
        self.0.iter().map(|range| range.len() as u64).sum()
    }
}

/// Ranges that overlap or touch are merged.
impl FromIterator<RangeInclusive<u16>> for Ports {
    fn from_iter<I: IntoIterator<Item = RangeInclusive<u16>>>(ranges: I) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
        ranges.sort_by_key(|range| *range.start());
        ranges.dedup_by(|next, last| {
            let joins = *next.start() <= last.end().saturating_add(1);
            if joins {
                *last = *last.start()..=*next.end().max(last.end());
            }
            joins
        });
        Self(ranges)
    }
}

impl FromStr for Ports {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        let inner = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            match (first.trim().parse::<u16>(), last.trim().parse::<u16>()) {
                (Ok(first), Ok(last)) if 0 < first && first <= last => Ok(first..=last),
                _ => Err(ParseError::new(
                    item,
                    "is not a range of ports from 1 to 65535: write 31000-32000, or [] for none",
                )),
            }
        };
        inner.split(',').filter(|item| !item.trim().is_empty()).map(range).collect()
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let range = |range: &RangeInclusive<u16>| format!("{}-{}", range.start(), range.end());
        match self.0.as_slice() {
            [only] => f.write_str(&range(only)),
            all => write!(f, "[{}]", all.iter().map(range).collect::<Vec<_>>().join(",")),
        }
    }
}

impl serde::Serialize for Ports {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|range| [range.start(), range.end()]))
    }
}
