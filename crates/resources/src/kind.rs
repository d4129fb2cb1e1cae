use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::ParseError;
use crate::quantity::{self, Size, Thousandths};

const MAX_NAME_LEN: usize = 32;

/// A kind of resource: one of the five built in, or any named scalar.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind(Repr);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Repr {
    Cpus,
    Mem,
    Disk,
    Gpus,
    Ports,
    Named(Arc<str>),
}

impl Kind {
    /// Hardware threads, in thousandths.
    pub const CPUS: Self = Self(Repr::Cpus);
    /// Memory, in bytes.
    pub const MEM: Self = Self(Repr::Mem);
    /// Sandbox space, in bytes.
    pub const DISK: Self = Self(Repr::Disk);
    /// GPU devices, in thousandths.
    pub const GPUS: Self = Self(Repr::Gpus);
    /// A number of ports, in thousandths like every other count.
    pub const PORTS: Self = Self(Repr::Ports);

    /// The name, in lower case.
    pub fn name(&self) -> &str {
        match &self.0 {
            Repr::Cpus => "cpus",
            Repr::Mem => "mem",
            Repr::Disk => "disk",
            Repr::Gpus => "gpus",
            Repr::Ports => "ports",
            Repr::Named(name) => name,
        }
    }

    /// Whether amounts of this kind are bytes. Otherwise they are thousandths.
    pub fn is_size(&self) -> bool {
        matches!(self.0, Repr::Mem | Repr::Disk)
    }

    /// Reads an amount of this kind, such as `0.5` or `500m` for cpus and `1.5GiB` for memory.
    pub fn parse_amount(&self, text: &str) -> Result<u64, ParseError> {
        if self.is_size() { quantity::parse_size(text) } else { quantity::parse_count(text) }
    }

    /// Writes an amount so that [`Kind::parse_amount`] reads it back exactly.
    pub fn format_amount(&self, amount: u64) -> String {
        if self.is_size() { Size(amount).to_string() } else { Thousandths(amount).to_string() }
    }

    /// Writes an amount for a table: sizes are rounded to a tenth of their unit.
    pub fn format_rounded(&self, amount: u64) -> String {
        if self.is_size() { Size(amount).rounded() } else { Thousandths(amount).to_string() }
    }
}

impl FromStr for Kind {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let name = text.trim().to_ascii_lowercase();
        // As named scalars these would be valid, and a task that asked for one would wait for ever.
        // Do not add to them: stores are read with this too, and may hold any other valid name.
        let near_miss =
            |meant| Err(ParseError::new(text, format!("is not a resource: write {meant}")));
        match name.as_str() {
            "cpus" => Ok(Self::CPUS),
            "mem" => Ok(Self::MEM),
            "disk" => Ok(Self::DISK),
            "gpus" => Ok(Self::GPUS),
            "ports" => Ok(Self::PORTS),
            "cpu" | "cores" => near_miss("cpus"),
            "memory" | "mems" | "ram" => near_miss("mem"),
            "disks" => near_miss("disk"),
            "gpu" => near_miss("gpus"),
            "port" => near_miss("ports"),
            _ if is_valid_name(&name) => Ok(Self(Repr::Named(name.into()))),
            _ => Err(ParseError::new(
                text,
                format!(
                    "is not a resource name: use a letter, then letters, digits, '_', '-' or '.', \
                     {MAX_NAME_LEN} at most"
                ),
            )),
        }
    }
}

fn is_valid_name(name: &str) -> bool {
    name.len() <= MAX_NAME_LEN
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl serde::Serialize for Kind {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
