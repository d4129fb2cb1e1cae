//! A pseudo-terminal, for commands that behave differently on one.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::pty::{PtyMaster, grantpt, posix_openpt, ptsname_r, unlockpt};
use rustix::process::{ioctl_tiocsctty, setsid};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use super::wait::{until, until_eq};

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

/// A command on a terminal of its own, with a person at it.
pub(crate) struct Session {
    keys: File,
    shown: Arc<Mutex<Vec<u8>>>,
    child: Child,
}

impl Session {
    pub(crate) fn start(mut command: Command, rows: u16, columns: u16) -> Self {
        let (Screen(screen), device) = Screen::open();
        let keys = File::from(screen.as_fd().try_clone_to_owned().unwrap());
        set_size(&keys, rows, columns);
        command
            .stdin(device.try_clone().unwrap())
            .stdout(device.try_clone().unwrap())
            .stderr(device);
        #[expect(unsafe_code, reason = "there is no safe way to act between fork and exec")]
        // SAFETY: these are two system calls.
        unsafe {
            command
                .pre_exec(|| Ok(setsid().and_then(|_| ioctl_tiocsctty(rustix::stdio::stdin()))?));
        }
        let (shown, mut screen) = (Arc::<Mutex<Vec<u8>>>::default(), screen);
        let (kept, mut buffer) = (shown.clone(), [0; 4096]);
        std::thread::spawn(move || {
            // A first error may come before the last bytes.
            while let Ok(count @ 1..) =
                screen.read(&mut buffer).or_else(|_| screen.read(&mut buffer))
            {
                kept.lock().unwrap().extend(&buffer[..count]);
            }
        });
        Self { keys, shown, child: command.spawn().unwrap() }
    }

    pub(crate) fn press(&self, keys: &str) {
        (&self.keys).write_all(keys.as_bytes()).unwrap();
    }

    pub(crate) fn shown(&self) -> String {
        String::from_utf8_lossy(&self.shown.lock().unwrap()).into()
    }

    #[track_caller]
    pub(crate) fn until_shown(&self, text: &str) {
        until_eq(text, || {
            Some(self.shown()).filter(|shown| !shown.contains(text)).unwrap_or(text.into())
        });
    }

    fn is_raw(&self) -> bool {
        !tcgetattr(&self.keys).unwrap().local_modes.contains(LocalModes::ICANON)
    }

    /// Works in the shell that the command has given: it sees the terminal's size and a change of that, Ctrl-C ends only
    /// what runs in it, and its exit status is the command's.
    #[track_caller]
    pub(crate) fn check_shell(command: Command) {
        let mut session = Self::start(command, 31, 97);
        until_eq(true, || session.is_raw());
        session.press("stty size; test -t 0 -a -t 1 -a -t 2 && echo on-a-$((1+1))\r");
        session.until_shown("31 97\r\non-a-2");
        set_size(&session.keys, 40, 120);
        session.press("until test \"$(stty size)\" = '40 120'; do sleep 0.05; done; sh -c 'echo asleep-$((1+2)); exec sleep 600'\r");
        session.until_shown("asleep-3");
        session.press("\x03");
        session.press("echo status-$?; exit 7\r");
        assert_eq!(
            until(|| session.child.try_wait().unwrap()).code(),
            Some(7),
            "{}",
            session.shown()
        );
        session.until_shown("status-130");
        assert!(!session.is_raw());
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

fn set_size(terminal: &File, ws_row: u16, ws_col: u16) {
    tcsetwinsize(terminal, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}
