//! A pseudo-terminal, for commands that behave differently on one.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::pty::{PtyMaster, grantpt, posix_openpt, ptsname_r, unlockpt};

/// The side of the terminal that a person would look at.
pub(crate) struct Screen(PtyMaster);

impl Screen {
    /// Returns the screen, and the device to give to a command as one of its streams.
    pub(crate) fn open() -> (Self, File) {
        // `openpty` does not set close-on-exec, so the processes of other tests would inherit both.
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        grantpt(&master).unwrap();
        unlockpt(&master).unwrap();
        let device = File::options()
            .read(true)
            .write(true)
            .custom_flags(OFlag::O_NOCTTY.bits())
            .open(ptsname_r(&master).unwrap())
            .unwrap();
        (Self(master), device)
    }

    /// All that was written, once every copy of the device has been closed. A terminal turns each
    /// `\n` into `\r\n`.
    pub(crate) fn text(mut self) -> String {
        let mut bytes = Vec::new();
        // Linux reports the end of a terminal as an error.
        if let Err(error) = self.0.read_to_end(&mut bytes) {
            assert_eq!(error.raw_os_error(), Some(Errno::EIO as i32), "{error}");
        }
        String::from_utf8(bytes).unwrap()
    }
}
