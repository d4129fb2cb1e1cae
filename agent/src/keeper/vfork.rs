//! Starts a program as `posix_spawn` does, but with any steps before `exec`.
//!
//! The child borrows the keeper's memory until then, while the calling thread waits. A `fork` would copy the page
//! tables only to throw them away, which costs about as much again as running a small program.

#![expect(
    unsafe_code,
    reason = "no library shares memory with a child and lets it act before exec"
)]

use std::ffi::{CString, c_char, c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::{io, ptr};

use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, waitpid};

/// The child's stack. Room for the arguments is added, since `execvp` copies them onto the stack to
/// run a script that has no `#!`.
const STACK_BYTES: usize = 256 << 10;
const LAST_STANDARD_SIGNAL: c_int = 31;
/// The `PATH` of a task that has none. It is glibc's default.
const DEFAULT_PATH: &[u8] = b"/bin:/usr/bin";

pub(super) struct Program<'a> {
    /// The first is looked for in the `PATH` of `variables`.
    pub(super) arguments: Vec<CString>,
    pub(super) variables: Vec<CString>,
    /// Standard input, output and error. None of them may itself be one of those three.
    pub(super) streams: [BorrowedFd<'a>; 3],
}

impl Program<'_> {
    /// The paths at which to try the program, in order. They are worked out here since `execvpe`
    /// would search the keeper's `PATH`, not the task's.
    fn places(&self) -> Vec<CString> {
        let name = self.arguments[0].as_bytes();
        if name.is_empty() || name.contains(&b'/') {
            return vec![self.arguments[0].clone()];
        }
        let path = self.variables.iter().find_map(|each| each.as_bytes().strip_prefix(b"PATH="));
        let folders = path.unwrap_or(DEFAULT_PATH).split(|&byte| byte == b':');
        let place = |folder: &[u8]| {
            CString::new([if folder.is_empty() { b"." } else { folder }, b"/", name].concat())
        };
        folders.flat_map(place).collect()
    }
}

struct Child<'a> {
    places: Vec<CString>,
    arguments: Vec<*const c_char>,
    variables: Vec<*const c_char>,
    streams: [BorrowedFd<'a>; 3],
    prepare: &'a dyn Fn() -> io::Result<()>,
    failure: Option<io::Error>,
}

/// Starts `program`, with `prepare` run in the child before `exec`.
///
/// # Safety
///
/// `prepare` must only make system calls, and must not panic. No other thread may reap children meanwhile,
/// and this one must outlive a child that asks for a signal when its parent dies.
pub(super) unsafe fn start(
    program: &Program<'_>,
    prepare: &dyn Fn() -> io::Result<()>,
) -> io::Result<Pid> {
    let pointers = |strings: &[CString]| {
        strings.iter().map(|each| each.as_ptr()).chain([ptr::null()]).collect()
    };
    let mut child = Child {
        places: program.places(),
        arguments: pointers(&program.arguments),
        variables: pointers(&program.variables),
        streams: program.streams,
        prepare,
        failure: None,
    };
    let mut stack =
        Vec::<u128>::with_capacity(STACK_BYTES / size_of::<u128>() + program.arguments.len());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    // SAFETY: this thread is suspended until the child has left its memory, so `child` and the stack outlive its use
    // of them, and it has this thread's `errno` to itself. No handler of the keeper's can run in it, as all are blocked.
    let (pid, error) = unsafe {
        let (mut all, mut own_mask) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut own_mask);
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        let pid = libc::clone(run_child, top.cast(), flags, (&raw mut child).cast());
        let error = io::Error::last_os_error();
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const own_mask, ptr::null_mut());
        (pid, error)
    };
    let pid = Pid::from_raw(pid.max(0)).ok_or(error)?;
    child.failure.map_or(Ok(pid), |failure| {
        _ = waitpid(Some(pid), WaitOptions::empty());
        Err(failure)
    })
}

extern "C" fn run_child(child: *mut c_void) -> c_int {
    // SAFETY: `start` passes a `Child`, and is suspended.
    let child = unsafe { &mut *child.cast::<Child<'_>>() };
    let Err(failure) = child.exec();
    child.failure = Some(failure);
    1
}

impl Child<'_> {
    fn exec(&self) -> io::Result<std::convert::Infallible> {
        for (target, stream) in (0..).zip(self.streams) {
            // SAFETY: the child has a table of descriptors of its own.
            if unsafe { libc::dup2(stream.as_raw_fd(), target) } < 0 {
                return Err(io::Error::last_os_error());
            }
        }
        (self.prepare)()?;
        // SAFETY: it has a table of handlers of its own too.
        unsafe {
            for signal in 1..=LAST_STANDARD_SIGNAL {
                libc::signal(signal, libc::SIG_DFL);
            }
            let mut none = std::mem::zeroed();
            libc::sigemptyset(&raw mut none);
            libc::sigprocmask(libc::SIG_SETMASK, &raw const none, ptr::null_mut());
        }
        let mut failure = Errno::NOENT;
        for place in &self.places {
            // SAFETY: both lists end in a null. It allocates nothing.
            unsafe {
                libc::execvpe(place.as_ptr(), self.arguments.as_ptr(), self.variables.as_ptr())
            };
            match Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO) {
                Errno::NOENT | Errno::NOTDIR | Errno::STALE | Errno::NODEV | Errno::TIMEDOUT
                    if self.places.len() > 1 => {}
                Errno::ACCESS => failure = Errno::ACCESS,
                other => return Err(other.into()),
            }
        }
        Err(failure.into())
    }
}
