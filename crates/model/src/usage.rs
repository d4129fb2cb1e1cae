//! What agents measure.

use std::time::Duration;

use offerd_resources::{Kind, Resources, Thousandths};
use serde::{Serialize, Serializer};

record! {
    /// What an agent measured over its last sample, of a task or of its whole machine.
    #[derive(Copy, Default, Eq, Serialize)]
    pub struct Usage from UsageParts {
        /// CPU time used per second, in thousandths of a cpu.
        #[serde(serialize_with = "in_units")]
        pub cpus: u64,
        /// Memory in bytes, without page cache.
        pub mem: u64,
        /// Bytes in its sandbox. For a machine, in the file system of the work folder.
        pub disk: u64,
        /// Bytes read from disks per second.
        pub read_rate: u64,
        /// Bytes written to disks per second.
        pub write_rate: u64,
    }
}

impl Usage {
    /// Within a sum, replaces the part `old` by `new`.
    ///
    /// It wraps, so the sum is right again once an agent's absurd figure has left it.
    #[doc(hidden)]
    pub fn replace_part(&mut self, old: Self, new: Self) {
        let replace = |sum: &mut u64, old, new| *sum = sum.wrapping_sub(old).wrapping_add(new);
        replace(&mut self.cpus, old.cpus, new.cpus);
        replace(&mut self.mem, old.mem, new.mem);
        replace(&mut self.disk, old.disk, new.disk);
        replace(&mut self.read_rate, old.read_rate, new.read_rate);
        replace(&mut self.write_rate, old.write_rate, new.write_rate);
    }
}

/// Its cpus and memory.
impl From<Usage> for Resources {
    fn from(usage: Usage) -> Self {
        [(Kind::CPUS, usage.cpus), (Kind::MEM, usage.mem)].into_iter().collect()
    }
}

record! {
    /// What a task has used since it started.
    #[derive(Copy, Default, Eq, Serialize)]
    pub struct Consumed from ConsumedParts {
        /// User and system time.
        #[serde(serialize_with = "crate::time::serialize_seconds")]
        pub cpu_time: Duration,
        /// The most memory that it was seen to have at once, in bytes.
        pub peak_mem: u64,
        /// Bytes read from disks.
        pub read: u64,
        /// Bytes written to disks.
        pub written: u64,
    }
}

impl Consumed {
    /// Combines two measurements by taking the larger of each figure, since a measurement can
    /// only be too low.
    #[doc(hidden)]
    #[must_use]
    pub fn at_least(self, other: Self) -> Self {
        Self {
            cpu_time: self.cpu_time.max(other.cpu_time),
            peak_mem: self.peak_mem.max(other.peak_mem),
            read: self.read.max(other.read),
            written: self.written.max(other.written),
        }
    }
}

record! {
    /// What a machine had left over the last sample, and what it waited for.
    #[derive(Copy, Default, Eq, Serialize)]
    pub struct HostLoad from HostLoadParts {
        /// CPU time per second with nothing to do, in thousandths of a cpu.
        #[serde(serialize_with = "in_units")]
        pub idle: u64,
        /// CPU time per second with nothing to do but wait for a disk, in the same unit.
        #[serde(serialize_with = "in_units")]
        pub iowait: u64,
        /// CPU time per second taken by the hypervisor, in the same unit.
        #[serde(serialize_with = "in_units")]
        pub steal: u64,
        /// Bytes of memory that can be had without swapping.
        pub mem_available: u64,
        /// `None` where the kernel does not tell.
        pub pressure: Option<Pressure>,
    }
}

record! {
    /// The part of the time, in thousandths, for which some process was stalled for want of each
    /// resource. Linux calls it pressure stall information.
    #[derive(Copy, Default, Eq, Serialize)]
    pub struct Pressure from PressureParts {
        /// Waiting for a cpu.
        #[serde(serialize_with = "in_units")]
        pub cpu: u64,
        /// Waiting for memory to be reclaimed or read back.
        #[serde(serialize_with = "in_units")]
        pub mem: u64,
        /// Waiting for a disk.
        #[serde(serialize_with = "in_units")]
        pub io: u64,
    }
}

pub(crate) fn in_units<S: Serializer>(thousandths: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    Thousandths(*thousandths).serialize(serializer)
}
