//! Reads the kernel's pressure stall information, of the machine or of a cgroup.

use std::path::Path;
use std::time::Duration;

/// The total time for which some process was stalled, or `None` if the kernel does not say.
pub(crate) fn stalled(file: &Path) -> Option<Duration> {
    let text = std::fs::read_to_string(file).ok()?;
    text.lines().next()?.rsplit_once("total=")?.1.parse().ok().map(Duration::from_micros)
}
