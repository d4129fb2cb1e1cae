//! Single amounts as text.
//!
//! General-purpose size parsers go through floats and read `500m` as megabytes whatever is being
//! measured, so this one is exact and knows the kind.

use std::fmt;
use std::str::FromStr;

use crate::ParseError;

/// One whole cpu, gpu or other counted thing, in thousandths.
pub const UNIT: u64 = 1000;

/// The largest single amount (1 EiB for a size). Sixteen of them still add up within a `u64`.
pub const MAX_AMOUNT: u64 = (1 << 60) - 1;

const MAX_DIGITS: usize = 20;
const MIB: u64 = 1 << 20;
const BINARY_UNITS: [(&str, u64); 5] =
    [("PiB", 1 << 50), ("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", MIB), ("KiB", 1 << 10)];

/// A decimal number with at most three places, held as thousandths: `Thousandths(1500)` is `1.5`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Thousandths(pub u64);

impl FromStr for Thousandths {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match Decimal::split(text) {
            Some((number, "")) => number.exactly(UNIT, text).map(Self),
            _ => Err(ParseError::new(text, "is not a number of zero or more, such as 2 or 0.5")),
        }
    }
}

impl fmt::Display for Thousandths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (whole, fraction) = (self.0 / UNIT, self.0 % UNIT);
        if fraction == 0 {
            return write!(f, "{whole}");
        }
        write!(f, "{whole}.{}", format!("{fraction:03}").trim_end_matches('0'))
    }
}

impl serde::Serialize for Thousandths {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.is_multiple_of(UNIT) {
            serializer.serialize_u64(self.0 / UNIT)
        } else {
            serializer.serialize_f64(self.0 as f64 / UNIT as f64)
        }
    }
}

pub(crate) fn parse_count(text: &str) -> Result<u64, ParseError> {
    match Decimal::split(text) {
        Some((number, "")) => number.exactly(UNIT, text),
        Some((number, "m" | "M")) => number.exactly(1, text),
        Some(_) => Err(ParseError::new(text, "has an unknown unit: write 2, 0.5 or 500m")),
        None => Err(ParseError::new(text, "is not an amount: write 2, 0.5 or 500m")),
    }
}

pub(crate) fn parse_size(text: &str) -> Result<u64, ParseError> {
    let (number, suffix) = Decimal::split(text)
        .ok_or_else(|| ParseError::new(text, "is not a size: write 512MiB or 1.5GiB"))?;
    let unit = size_unit(&suffix.to_ascii_lowercase()).ok_or_else(|| {
        ParseError::new(
            text,
            "has an unknown unit: use B, KiB, MiB, GiB or TiB (a bare number is MiB)",
        )
    })?;
    // 0.1GiB is no whole number of bytes. Rounding down lets ten of them fit in 1GiB.
    number.times(unit, text).map(|(bytes, _)| bytes)
}

fn size_unit(suffix: &str) -> Option<u64> {
    match suffix {
        "" => return Some(MIB),
        "b" => return Some(1),
        _ => {}
    }
    let (prefix, rest) = suffix.split_at_checked(1)?;
    let power = "kmgtp".find(prefix)? as u32 + 1;
    match rest {
        "" | "i" | "ib" => Some(1024_u64.pow(power)),
        "b" => Some(1000_u64.pow(power)),
        _ => None,
    }
}

/// `digits / 10^places`.
#[derive(Clone, Copy)]
struct Decimal {
    digits: u128,
    places: u32,
}

impl Decimal {
    /// Splits `1.5 GiB` into the number and its suffix.
    fn split(text: &str) -> Option<(Self, &str)> {
        let text = text.trim();
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let (number, suffix) = text.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.len() > MAX_DIGITS {
            return None;
        }
        let digits = format!("{whole}{fraction}").parse().ok()?;
        Some((Self { digits, places: fraction.len() as u32 }, suffix.trim_start()))
    }

    /// The number times `unit`, rounded down, and whether that was exact.
    fn times(self, unit: u64, text: &str) -> Result<(u64, bool), ParseError> {
        let divisor = 10_u128.pow(self.places);
        self.digits
            .checked_mul(unit.into())
            .filter(|scaled| scaled / divisor <= MAX_AMOUNT.into())
            .map(|scaled| ((scaled / divisor) as u64, scaled.is_multiple_of(divisor)))
            .ok_or_else(|| ParseError::new(text, "is too large"))
    }

    fn exactly(self, unit: u64, text: &str) -> Result<u64, ParseError> {
        match self.times(unit, text)? {
            (amount, true) => Ok(amount),
            _ => Err(ParseError::new(text, "is too fine: use a multiple of 0.001")),
        }
    }
}

pub(crate) struct Size(pub(crate) u64);

impl Size {
    pub(crate) fn rounded(&self) -> String {
        let Some(&(name, unit)) = BINARY_UNITS.iter().find(|(_, unit)| self.0 >= *unit) else {
            return self.to_string();
        };
        let tenths = (u128::from(self.0) * 10 + u128::from(unit / 2)) / u128::from(unit);
        format!("{}{name}", Thousandths(tenths as u64 * 100))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scaled = u128::from(self.0) * u128::from(UNIT);
        let exact = |unit: u64| self.0 >= unit && scaled.is_multiple_of(unit.into());
        match BINARY_UNITS.iter().find(|(_, unit)| exact(*unit)) {
            Some(&(name, unit)) => {
                write!(f, "{}{name}", Thousandths((scaled / u128::from(unit)) as u64))
            }
            None if self.0 == 0 => f.write_str("0"),
            None => write!(f, "{}B", self.0),
        }
    }
}
