//! Reads how long processes have waited: the machine's, a cgroup's, or one thread.

use std::path::Path;
use std::time::Duration;

use procfs::FromRead;
use procfs::process::Schedstat;

/// The total time for which some process was stalled, or `None` if the kernel does not say.
pub(crate) fn stalled(file: &Path) -> Option<Duration> {
    let text = std::fs::read_to_string(file).ok()?;
    text.lines().next()?.rsplit_once("total=")?.1.parse().ok().map(Duration::from_micros)
}

/// The time for which the thread with this folder in `/proc` has been ready to run and had no cpu.
pub(crate) fn run_delay(thread: &Path) -> Duration {
    Duration::from_nanos(
        Schedstat::from_file(thread.join("schedstat")).map_or(0, |stat| stat.run_delay),
    )
}
