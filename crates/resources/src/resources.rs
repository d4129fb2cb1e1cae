use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::{Kind, ParseError, Thousandths, list};

/// The most kinds of resource that one cluster can have, the five built in included.
pub const MAX_KINDS: usize = 16;

/// Amounts of several kinds of resource: a shape, an offer, a capacity. Cheap to clone.
///
/// A kind that is named with an amount of zero stays named, because `gpus=0` and silence about
/// gpus mean different things in an override.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Resources(Arc<[(Kind, u64)]>);

impl Resources {
    /// The amount of one kind: bytes for a size, else thousandths. Zero if it is not named.
    pub fn get(&self, kind: &Kind) -> u64 {
        self.iter().find(|(named, _)| *named == kind).map_or(0, |(_, amount)| amount)
    }

    /// Whether `kind` is named, even with an amount of zero.
    pub fn names(&self, kind: &Kind) -> bool {
        self.iter().any(|(named, _)| named == kind)
    }

    /// The named kinds and their amounts, the built-in kinds first.
    pub fn iter(&self) -> impl Iterator<Item = (&Kind, u64)> {
        self.0.iter().map(|(kind, amount)| (kind, *amount))
    }

    /// Whether every amount is zero.
    pub fn is_zero(&self) -> bool {
        self.iter().all(|(_, amount)| amount == 0)
    }

    /// Whether `other` fits within these.
    pub fn contains(&self, other: &Self) -> bool {
        other.iter().all(|(kind, amount)| amount <= self.get(kind))
    }

    /// How many whole copies of `shape` fit. Zero for a shape of nothing.
    pub fn count_of(&self, shape: &Self) -> u64 {
        shape.iter().filter_map(|(kind, each)| self.get(kind).checked_div(each)).min().unwrap_or(0)
    }

    /// These, with the amount of one kind replaced.
    #[must_use]
    pub fn with(&self, kind: Kind, amount: u64) -> Self {
        self.0.iter().cloned().chain([(kind, amount)]).collect()
    }

    /// These, with every kind that `other` names replaced.
    #[must_use]
    pub fn overridden_by(&self, other: &Self) -> Self {
        self.0.iter().chain(other.0.iter()).cloned().collect()
    }

    /// These, less the kinds whose amount is zero.
    #[must_use]
    pub fn without_zeros(&self) -> Self {
        if self.iter().all(|(_, amount)| amount > 0) {
            return self.clone();
        }
        self.0.iter().filter(|(_, amount)| *amount > 0).cloned().collect()
    }

    /// Serializes the named kinds as a map, with sizes in bytes and counts in units.
    pub fn serialize_named<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(self.0.len()))?;
        for (kind, amount) in self.iter() {
            if kind.is_size() {
                map.serialize_entry(kind, &amount)?;
            } else {
                map.serialize_entry(kind, &Thousandths(amount))?;
            }
        }
        map.end()
    }

    /// The sum, kind by kind.
    #[must_use]
    pub fn saturating_add(&self, other: &Self) -> Self {
        let sums =
            other.iter().map(|(kind, add)| (kind.clone(), self.get(kind).saturating_add(add)));
        self.0.iter().cloned().chain(sums).collect()
    }

    /// What is left after taking `other` away, with nothing below zero.
    #[must_use]
    pub fn saturating_sub(&self, other: &Self) -> Self {
        self.iter().map(|(kind, has)| (kind.clone(), has.saturating_sub(other.get(kind)))).collect()
    }
}

/// Where a kind comes twice, the later amount stands.
impl FromIterator<(Kind, u64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (Kind, u64)>>(items: I) -> Self {
        let mut sorted: Vec<(Kind, u64)> = Vec::new();
        for (kind, amount) in items {
            match sorted.binary_search_by(|(other, _)| other.cmp(&kind)) {
                Ok(at) => sorted[at].1 = amount,
                Err(at) => sorted.insert(at, (kind, amount)),
            }
        }
        Self(sorted.into())
    }
}

impl FromStr for Resources {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let amount = |(kind, value): (Kind, &str)| {
            if kind == Kind::PORTS && !value.bytes().all(|byte| byte.is_ascii_digit()) {
                return Err(ParseError::new(value, "is not a number of ports: write ports=2"));
            }
            kind.parse_amount(value).map(|amount| (kind, amount))
        };
        list::split(text)?.into_iter().map(amount).collect()
    }
}

/// The exact text form, which parses back to the same value. `{:#}` rounds sizes for a table.
impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format = if f.alternate() { Kind::format_rounded } else { Kind::format_amount };
        for (index, (kind, amount)) in self.iter().enumerate() {
            let separator = if index == 0 { "" } else { "," };
            write!(f, "{separator}{kind}={}", format(kind, amount))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{self}]")
    }
}

/// As [`Resources::serialize_named`], but `cpus` and `mem` are always there, so that a script need
/// not test for them.
impl Serialize for Resources {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::from_iter([(Kind::CPUS, 0), (Kind::MEM, 0)])
            .overridden_by(self)
            .serialize_named(serializer)
    }
}
