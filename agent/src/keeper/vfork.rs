//! Starts a program as `posix_spawn` does, but with any steps before `exec`.
//!
//! The child borrows the keeper's memory until then, while the keeper waits. A `fork` would copy the page
//! tables only to throw them away, which costs about as much again as running a small program.

#![expect(
    unsafe_code,
    reason = "no library shares memory with a child and lets it act before exec"
)]

use std::ffi::{CString, c_char, c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::{io, ptr};

use rustix::process::{Pid, WaitOptions, waitpid};

/// Beyond room for the arguments, which `execvp` copies to run a script that has no `#!`.
const STACK_BYTES: usize = 256 << 10;
const LAST_STANDARD_SIGNAL: c_int = 31;

unsafe extern "C" {
    static mut environ: *const *const c_char;
}

pub(super) struct Program<'a> {
    /// The first is looked for in the `PATH` of `variables`.
    pub(super) arguments: Vec<CString>,
    pub(super) variables: Vec<CString>,
    /// Standard input, output and error. None of them may itself be one of those three.
    pub(super) streams: [BorrowedFd<'a>; 3],
}

struct Child<'a> {
    arguments: Vec<*const c_char>,
    variables: Vec<*const c_char>,
    streams: [BorrowedFd<'a>; 3],
    prepare: &'a dyn Fn() -> io::Result<()>,
    failure: Option<io::Error>,
}

/// # Safety
///
/// This process must have one thread. `prepare` must only make system calls, and must not panic.
pub(super) unsafe fn start(
    program: &Program<'_>,
    prepare: &dyn Fn() -> io::Result<()>,
) -> io::Result<Pid> {
    let pointers = |strings: &[CString]| {
        strings.iter().map(|each| each.as_ptr()).chain([ptr::null()]).collect()
    };
    let mut child = Child {
        arguments: pointers(&program.arguments),
        variables: pointers(&program.variables),
        streams: program.streams,
        prepare,
        failure: None,
    };
    let mut stack =
        Vec::<u128>::with_capacity(STACK_BYTES / size_of::<u128>() + program.arguments.len());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    // SAFETY: nothing else runs in this memory until the child has left it, so `child` and the stack outlive its
    // use of them, and nobody sees its `environ`. No handler of the keeper's can run in it, as all are blocked.
    let (pid, error) = unsafe {
        let (own_variables, mut all, mut own_mask) =
            (environ, std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&raw mut all);
        libc::sigprocmask(libc::SIG_SETMASK, &raw const all, &raw mut own_mask);
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        let pid = libc::clone(run_child, top.cast(), flags, (&raw mut child).cast());
        let error = io::Error::last_os_error();
        environ = own_variables;
        libc::sigprocmask(libc::SIG_SETMASK, &raw const own_mask, ptr::null_mut());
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
        // SAFETY: it has a table of handlers of its own too, and both lists end in a null.
        unsafe {
            (1..=LAST_STANDARD_SIGNAL).for_each(|signal| _ = libc::signal(signal, libc::SIG_DFL));
            let mut none = std::mem::zeroed();
            libc::sigemptyset(&raw mut none);
            libc::sigprocmask(libc::SIG_SETMASK, &raw const none, ptr::null_mut());
            environ = self.variables.as_ptr();
            libc::execvp(self.arguments[0], self.arguments.as_ptr());
        }
        Err(io::Error::last_os_error())
    }
}
