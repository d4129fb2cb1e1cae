//! Ids that the master mints. Each holds the master's term, so none is ever used twice.

use std::fmt;
use std::str::FromStr;

use crate::Invalid;

const RADIX: u32 = 36;

/// One run of a master. A later run has a higher term.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub struct Term(pub u64);

/// In base 36, which keeps ids short enough to type.
impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let radix = u64::from(RADIX);
        for place in (0..=self.0.checked_ilog(radix).unwrap_or(0)).rev() {
            let digit = (self.0 / radix.pow(place) % radix) as u32;
            write!(f, "{}", char::from_digit(digit, RADIX).ok_or(fmt::Error)?)?;
        }
        Ok(())
    }
}

macro_rules! minted_id {
    ($(#[$meta:meta])* $name:ident, $prefix:literal, $what:literal) => {
        $(#[$meta])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name {
            term: Term,
            serial: u64,
        }

        impl $name {
            #[doc(hidden)]
            pub const fn new(term: Term, serial: u64) -> Self {
                Self { term, serial }
            }

            #[doc(hidden)]
            pub const fn term(self) -> Term {
                self.term
            }

            #[doc(hidden)]
            pub const fn serial(self) -> u64 {
                self.serial
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, concat!($prefix, "{}-{}"), self.term, self.serial)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                let problem = concat!("is not the id of any ", $what, ": `offerd ", $what, " list` shows them");
                let (term, serial) = split(text, $prefix).ok_or_else(|| Invalid::text(text, problem))?;
                Ok(Self { term, serial })
            }
        }

        serialize_as_text!($name);
    };
}

fn split(text: &str, prefix: &str) -> Option<(Term, u64)> {
    let (term, serial) = text.trim().strip_prefix(prefix)?.split_once('-')?;
    Some((Term(u64::from_str_radix(term, RADIX).ok()?), serial.parse().ok()?))
}

minted_id!(
    /// Names a task. A task with this id starts at most once.
    TaskId, "t", "task"
);
minted_id!(
    /// Names an offer.
    OfferId, "o", "offer"
);
minted_id!(
    /// Names a framework, across its connections.
    FrameworkId, "f", "framework"
);

minted_id!(
    /// Names a job that was handed to the cluster.
    JobId, "j", "job"
);

minted_id!(
    /// Names a volume. One that is made again under an old name has another id.
    VolumeId, "v", "volume"
);

/// Names a set of files for sandboxes, by its SHA-256.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FilesId(std::sync::Arc<str>);

impl fmt::Display for FilesId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl FromStr for FilesId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')) {
            Ok(Self(text.into()))
        } else {
            Err(Invalid::text(text, "does not name files: give their SHA-256, in lower case"))
        }
    }
}

/// A framework's own number for a launch, by which it knows the task before the master has named it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaunchId(pub u64);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_reads_back_and_is_not_taken_for_another_kind() {
        for term in [0, 35, 36, 1_798_000_000, u64::MAX] {
            let id = TaskId::new(Term(term), 17);
            assert_eq!(id.to_string().parse(), Ok(id));
            assert!(id.to_string().parse::<OfferId>().is_err());
        }
        assert_eq!(TaskId::new(Term(37), 2).to_string(), "t11-2");
        assert!("t1-../../etc".parse::<TaskId>().is_err());
    }
}
