//! How the processes of one task are recognised without a cgroup.
//!
//! Ancestry is not enough, since a process whose parent exits becomes a child of the keeper. Making the task's first
//! process a subreaper would keep such orphans beneath it, but most programs never reap children that they did not
//! start, and would fill up with zombies. The session is not enough either, since a daemon leaves it. Its variables
//! can be cleared or overwritten.
//!
//! So each task gets a *tag*: a huge number as its soft `RLIMIT_RSS`. Linux ignores that limit, every descendant
//! inherits it, and `/proc/PID/stat` shows it.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// A tag has this bit, then 30 bits that are random for each keeper, and then a serial number.
const HUGE: u64 = 1 << 62;
const SERIAL_BITS: u32 = 32;

/// What identifies the processes of one task.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Lineage {
    /// Its first process, which leads its session.
    pub(crate) leader: i32,
    /// Zero if it has none, as under a keeper of release 0.2.
    pub(crate) tag: u64,
}

/// Makes the tags of one keeper.
#[derive(Debug)]
pub(crate) struct Tags {
    prefix: u64,
    serial: u32,
}

impl Tags {
    pub(crate) fn new() -> Self {
        Self { prefix: (HUGE | fastrand::u64(..HUGE)) >> SERIAL_BITS, serial: 0 }
    }

    pub(crate) fn next(&mut self) -> u64 {
        self.serial = self.serial.wrapping_add(1);
        self.prefix << SERIAL_BITS | u64::from(self.serial)
    }

    pub(crate) fn is_own(&self, tag: u64) -> bool {
        tag >> SERIAL_BITS == self.prefix
    }
}

/// The tag of a process that has this soft `RLIMIT_RSS`.
pub(crate) fn tag_of(limit: u64) -> Option<u64> {
    (HUGE..2 * HUGE).contains(&limit).then_some(limit)
}

/// Tags this process. Under a hard limit that is impossible, and only ancestry and the session are left.
pub(crate) fn tag_self(tag: u64) {
    _ = setrlimit(Resource::Rss, Rlimit { current: Some(tag), ..getrlimit(Resource::Rss) });
}
