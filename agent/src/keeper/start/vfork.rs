//! Starts a program as `posix_spawn` does, but with any steps before `exec`.
//!
//! The child borrows the keeper's memory until then, while the calling thread waits. A `fork` would copy the page
//! tables only to throw them away, which costs about as much again as running a small program.

#![expect(
    unsafe_code,
    reason = "no library shares memory with a child and lets it act before exec"
)]

use std::cell::Cell;
use std::convert::Infallible;
use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;
use std::sync::LazyLock;
use std::sync::atomic::AtomicI32;

use rustix::fs::{Access, access};
use rustix::io::Errno;
use rustix::process::Pid;

/// The child's stack. Room for the arguments is added, since `execvp` copies them onto the stack to
/// run a script that has no `#!`.
const STACK_BYTES: usize = 256 << 10;
const LAST_STANDARD_SIGNAL: c_int = 31;
/// The `PATH` of a task that has none. It is glibc's default.
const DEFAULT_PATH: &[u8] = b"/bin:/usr/bin";

/// The signals that the keeper catches or ignores, all of which it has set up before its first start. Resetting the
/// others too would be most of a child's system calls.
static CHANGED_SIGNALS: LazyLock<Vec<c_int>> = LazyLock::new(|| {
    let is_changed = |&signal: &c_int| {
        // SAFETY: zeros are a valid action, and with no new action the call only reads the present one.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, ptr::null(), &raw mut action);
            action.sa_sigaction != libc::SIG_DFL
        }
    };
    (1..=LAST_STANDARD_SIGNAL).filter(is_changed).collect()
});

pub(super) struct Program<'a> {
    /// The paths at which to try the program, in order. They are worked out here since `execvpe`
    /// would search the keeper's `PATH`, not the task's.
    places: Vec<CString>,
    arguments: Vec<CString>,
    variables: Vec<CString>,
    streams: [BorrowedFd<'a>; 3],
    /// The flags of `clone` for the namespaces that it gets.
    namespaces: c_int,
}

impl<'a> Program<'a> {
    /// The first argument is looked for in the `PATH` of `variables`. `streams` are standard input, output and error,
    /// and none of them may itself be one of those three.
    pub(super) fn new(
        arguments: Vec<CString>,
        variables: Vec<CString>,
        streams: [BorrowedFd<'a>; 3],
    ) -> Self {
        let name = arguments[0].as_bytes();
        let places = if name.is_empty() || name.contains(&b'/') {
            vec![arguments[0].clone()]
        } else {
            let path = variables.iter().find_map(|each| each.as_bytes().strip_prefix(b"PATH="));
            let place = |folder: &[u8]| {
                CString::new([if folder.is_empty() { b"." } else { folder }, b"/", name].concat())
            };
            path.unwrap_or(DEFAULT_PATH).split(|&byte| byte == b':').flat_map(place).collect()
        };
        Self { places, arguments, variables, streams, namespaces: 0 }
    }

    /// Has this file run whatever the first argument is, in new namespaces.
    pub(super) fn replaced_by(self, file: &CStr, namespaces: c_int) -> Self {
        Self { places: vec![file.into()], namespaces, ..self }
    }
}

/// Why the program was not run.
#[derive(Debug, Clone, Copy)]
pub(super) struct Failure<'a> {
    pub(super) errno: Errno,
    /// The place that `errno` is about, if a file is there.
    pub(super) found: Option<&'a CStr>,
    /// The first place on `PATH` at which the task's user may not look.
    pub(super) unreadable: Option<&'a CStr>,
}

impl From<Errno> for Failure<'_> {
    fn from(errno: Errno) -> Self {
        Self { errno, found: None, unreadable: None }
    }
}

struct Child<'a, 'p> {
    program: &'p Program<'p>,
    arguments: Vec<*const c_char>,
    variables: Vec<*const c_char>,
    prepare: &'a dyn Fn() -> Result<(), Errno>,
    changed_signals: &'a [c_int],
    /// The place that it tried last.
    place: Cell<&'p CStr>,
    failure: Cell<Option<Failure<'p>>>,
}

/// Starts `program`, with `prepare` run in the child before `exec`. Returns the child, and the place of its program.
///
/// The child's pid is in `pid` before the child runs, so another thread can kill a child that hangs. That counts as a
/// start. The caller must see to it that the child is reaped, even if the start fails.
///
/// # Safety
///
/// `prepare` must only make system calls, and must not panic. This thread must outlive a child that asks for a signal
/// when its parent dies.
pub(super) unsafe fn start<'a>(
    program: &'a Program<'_>,
    pid: &AtomicI32,
    prepare: &dyn Fn() -> Result<(), Errno>,
) -> Result<(Pid, &'a CStr), Failure<'a>> {
    let pointers = |strings: &[CString]| {
        strings.iter().map(|each| each.as_ptr()).chain([ptr::null()]).collect()
    };
    let child = Child {
        program,
        arguments: pointers(&program.arguments),
        variables: pointers(&program.variables),
        prepare,
        changed_signals: &CHANGED_SIGNALS,
        place: Cell::new(c""),
        failure: Cell::new(None),
    };
    let mut stack =
        Vec::<u128>::with_capacity(STACK_BYTES / size_of::<u128>() + program.arguments.len());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    // SAFETY: this thread is suspended until the child has left its memory, so `child` and the stack outlive its use
    // of them, and it has this thread's `errno` to itself. No handler of the keeper's can run in it, as all are blocked.
    let (started, errno) = unsafe {
        let (mut all, mut own_mask) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut own_mask);
        let flags = libc::CLONE_VM
            | libc::CLONE_VFORK
            | libc::CLONE_PARENT_SETTID
            | libc::SIGCHLD
            | program.namespaces;
        let argument = (&raw const child).cast_mut().cast();
        let started = libc::clone(run_child, top.cast(), flags, argument, pid.as_ptr());
        let errno = last_errno();
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const own_mask, ptr::null_mut());
        (started, errno)
    };
    let started = Pid::from_raw(started.max(0)).ok_or(errno)?;
    child.failure.get().map_or(Ok((started, child.place.get())), Err)
}

pub(super) fn last_errno() -> Errno {
    Errno::from_raw_os_error(nix::errno::Errno::last_raw().max(1))
}

/// Closes the child's copies of the keeper's descriptors. `exec` would do that, but a child that hangs before it must
/// not hold the keeper's socket and other tasks' pipes open. Linux has had the call since 5.9.
pub(super) fn close_other_files() {
    // SAFETY: the child has a table of descriptors of its own, and uses none of these again.
    unsafe { libc::syscall(libc::SYS_close_range, 3 as c_uint, c_uint::MAX, 0 as c_uint) };
}

extern "C" fn run_child(child: *mut c_void) -> c_int {
    // SAFETY: `start` passes a `Child`, and is suspended.
    let child = unsafe { &*child.cast::<Child<'_, '_>>() };
    let Err(failure) = child.set_up().map_err(Failure::from).and_then(|()| child.exec());
    child.failure.set(Some(failure));
    1
}

impl<'p> Child<'_, 'p> {
    /// Signals are restored first, so that SIGTERM ends a child that hangs in a later step.
    fn set_up(&self) -> Result<(), Errno> {
        // SAFETY: the child has a table of handlers of its own.
        unsafe {
            for &signal in self.changed_signals {
                libc::signal(signal, libc::SIG_DFL);
            }
            let mut none = std::mem::zeroed();
            libc::sigemptyset(&raw mut none);
            libc::sigprocmask(libc::SIG_SETMASK, &raw const none, ptr::null_mut());
        }
        for (target, stream) in (0..).zip(self.program.streams) {
            // SAFETY: it has a table of descriptors of its own too.
            if unsafe { libc::dup2(stream.as_raw_fd(), target) } < 0 {
                return Err(last_errno());
            }
        }
        (self.prepare)()
    }

    /// `exec` gives the same errors for a file that cannot be run as for one that is missing or out of sight, so each
    /// place is looked at again.
    fn exec(&self) -> Result<Infallible, Failure<'p>> {
        let is_search = !self.program.arguments[0].as_bytes().contains(&b'/');
        let mut failure = Failure::from(Errno::NOENT);
        for place in self.program.places.iter().map(CString::as_c_str) {
            self.place.set(place);
            // SAFETY: both lists end in a null. It allocates nothing.
            unsafe {
                libc::execvpe(place.as_ptr(), self.arguments.as_ptr(), self.variables.as_ptr())
            };
            let errno = last_errno();
            match errno {
                Errno::NOENT | Errno::ACCESS if access(place, Access::EXISTS).is_ok() => {
                    if failure.found.is_none() {
                        (failure.errno, failure.found) = (errno, Some(place));
                    }
                }
                Errno::ACCESS if is_search => _ = failure.unreadable.get_or_insert(place),
                Errno::NOENT | Errno::NOTDIR | Errno::STALE | Errno::NODEV | Errno::TIMEDOUT
                    if is_search => {}
                _ => return Err(errno.into()),
            }
        }
        Err(failure)
    }
}
