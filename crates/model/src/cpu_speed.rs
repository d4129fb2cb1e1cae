use std::fmt;
use std::str::FromStr;

use offerd_resources::{Thousandths, UNIT};

use crate::Invalid;

/// How fast an agent's cpus are, relative to the others in its cluster: from 0.001 to 1,000.
///
/// Offers show it and constraints can test it. It takes no part in accounting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CpuSpeed(u32);

impl CpuSpeed {
    /// The speed of this many thousandths.
    pub fn from_thousandths(thousandths: u64) -> Result<Self, Invalid> {
        if (1..=1000 * UNIT).contains(&thousandths) {
            Ok(Self(thousandths as u32))
        } else {
            Err(Self::invalid(&Thousandths(thousandths).to_string()))
        }
    }

    /// The speed in thousandths.
    pub fn thousandths(self) -> u64 {
        self.0.into()
    }

    fn invalid(text: &str) -> Invalid {
        Invalid::text(
            text,
            "is not a relative speed: use a number from 0.001 to 1000, where 1 is ordinary",
        )
    }
}

/// A speed of 1.
impl Default for CpuSpeed {
    fn default() -> Self {
        Self(UNIT as u32)
    }
}

impl FromStr for CpuSpeed {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let Thousandths(thousandths) = text.parse().map_err(|_| Self::invalid(text))?;
        Self::from_thousandths(thousandths)
    }
}

impl fmt::Display for CpuSpeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Thousandths(self.thousandths()).fmt(f)
    }
}

impl serde::Serialize for CpuSpeed {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Thousandths(self.thousandths()).serialize(serializer)
    }
}
