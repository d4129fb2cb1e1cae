//! Makes a file hang whoever opens it, as a file server that does not answer would.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;

use nix::libc;

use super::until_eq;

/// From `fcntl.h`.
const F_SETSIG: libc::c_int = 10;

/// A write lease on a file. The kernel breaks it 45 s after the first attempt to open the file.
pub(crate) struct Lease(File);

impl Lease {
    pub(crate) fn on(path: &Path) -> Self {
        let lease = Self(File::open(path).unwrap());
        // The holder is told of each attempt by a signal. This one does nothing by default.
        assert_eq!(lease.control(F_SETSIG, libc::SIGURG), 0);
        // A process that another test is starting can have the file open for a moment.
        until_eq(0, || lease.control(libc::F_SETLEASE, libc::F_WRLCK));
        lease
    }

    #[expect(unsafe_code, reason = "neither rustix nor nix has leases")]
    fn control(&self, command: libc::c_int, value: libc::c_int) -> libc::c_int {
        // SAFETY: both commands take only a number.
        unsafe { libc::fcntl(self.0.as_raw_fd(), command, value) }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.control(libc::F_SETLEASE, libc::F_UNLCK);
    }
}
