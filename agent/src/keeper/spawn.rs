//! Starts a task's first process.

use std::ffi::CString;
use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, chown};
use std::path::{Path, PathBuf};

use futures_util::future::join_all;
use rustix::io::Errno;
use rustix::process::{self, Gid, Pid, Resource, Rlimit, Signal, Uid};
use rustix::thread::{set_thread_gid, set_thread_groups, set_thread_uid};
use tokio::task::spawn_blocking;

use super::capture::Capture;
use super::plan::{self, StartPlan, Step, StopPlan};
use super::priority::yield_to_all;
use super::protocol::{Account, Outcome, Spawn};
use super::vfork::{self, Program};
use crate::cgroup::TaskCgroup;
use crate::disk::segments::Rotating;

/// A child can pass back only one error number before `exec`. One of these is added to it, above
/// any real error number, to say which step failed.
const SETTING_UP: i32 = 1 << 16;
const ENTERING_FOLDER: i32 = 1 << 17;
const LEAST_FREE_BYTES: u64 = 64 << 10;
/// If a start runs out of memory in a cgroup with less than this, the task is blamed, not the machine.
const ENOUGH_TO_START: u64 = 16 << 20;

/// A task whose first process is running.
pub(super) struct Started {
    pub(super) pid: Pid,
    pub(super) output: Vec<Capture>,
    pub(super) stop_plan: StopPlan,
}

/// Starts the tasks side by side, since each start is mostly a wait for the child's `exec`.
///
/// `open_files` is the limit that the keeper had before it raised its own. Tasks get that limit.
pub(super) async fn spawn_all(
    mut requests: Vec<Spawn>,
    open_files: Rlimit,
) -> Vec<(Result<Started, Outcome>, Spawn)> {
    let start = move |request: Spawn| (spawn(&request, open_files), request);
    let own = requests.pop();
    let others: Vec<_> =
        requests.into_iter().map(|request| spawn_blocking(move || start(request))).collect();
    let own = own.map(start);
    let others = join_all(others).await.into_iter();
    others
        .map(|done| done.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())))
        .chain(own)
        .collect()
}

fn spawn(request: &Spawn, open_files: Rlimit) -> Result<Started, Outcome> {
    let (account, sandbox) = (request.account.as_ref(), &request.sandbox);
    let (plan, stop_plan) = plan::from_spec(request.spec.clone(), sandbox);
    if plan.command().is_empty() {
        return Err(Outcome::NotRunnable("the command is empty".into()));
    }
    let (arguments, variables) = (c_strings(plan.command())?, c_strings(&request.env)?);
    create_sandbox(sandbox, request.staged.as_deref(), account).map_err(|error| {
        Outcome::Fault(format!("cannot create the sandbox {sandbox:?} ({error})"))
    })?;
    let cgroup = request.cgroup.clone().map(|path| TaskCgroup::at(path).create(&request.limits));
    let cgroup = cgroup
        .transpose()
        .map_err(|error| Outcome::Fault(format!("cannot set up a cgroup ({error})")))?;
    let mut output = Vec::new();
    let mut capture = |file: &Option<PathBuf>| {
        let Some(file) = file else { return Ok(None) };
        let started = Capture::start(Rotating::new(file.clone(), request.max_output), account);
        let (capture, pipe) = started.map_err(|error| {
            Outcome::Fault(format!("cannot make a pipe for the output ({error})"))
        })?;
        output.push(capture);
        Ok(Some(pipe))
    };

    let [stdout, stderr] = &request.output;
    let pipes = [None, capture(stdout)?, capture(stderr)?];
    let null = File::options().read(true).write(true).open("/dev/null");
    let null = null.map_err(|error| Outcome::Fault(format!("cannot open /dev/null ({error})")))?;
    let streams = pipes.each_ref().map(|pipe| pipe.as_ref().map_or(null.as_fd(), AsFd::as_fd));

    let setup = Setup {
        plan: &plan,
        ids: account.map(|account| {
            (
                Uid::from_raw(account.uid),
                Gid::from_raw(account.gid),
                account.groups.iter().map(|&gid| Gid::from_raw(gid)).collect(),
            )
        }),
        keeper: process::getpid(),
        cgroup,
        yields: request.yields,
        open_files,
    };
    #[expect(unsafe_code, reason = "there is no safe way to act before exec")]
    // SAFETY: `Setup::apply` only makes system calls. The keeper reaps nothing during `spawn_all`, and keeps its threads.
    let started =
        unsafe { vfork::start(&Program { arguments, variables, streams }, &|| setup.apply()) };
    let pid = started.map_err(|error| blame(&error, request, &plan))?;
    Ok(Started { pid, output, stop_plan })
}

fn c_strings(texts: &[impl AsRef<[u8]>]) -> Result<Vec<CString>, Outcome> {
    let strings = texts.iter().map(|text| CString::new(text.as_ref())).collect::<Result<_, _>>();
    strings.map_err(|_| Outcome::NotRunnable("the command or a variable has a NUL byte".into()))
}

fn create_sandbox(
    sandbox: &Path,
    staged: Option<&Path>,
    account: Option<&Account>,
) -> io::Result<()> {
    // An empty folder can still be made on a full disk. The task would then fail at its first write,
    // and be blamed for the fault of its machine.
    let disk = rustix::fs::statvfs(sandbox.parent().unwrap_or(sandbox))?;
    if disk.f_blocks > 0 && disk.f_bavail * disk.f_frsize < LEAST_FREE_BYTES {
        return Err(Errno::NOSPC.into());
    }
    if let Some(staged) = staged {
        return std::fs::rename(staged, sandbox);
    }
    DirBuilder::new().mode(0o700).create(sandbox)?;
    account.map_or(Ok(()), |account| chown(sandbox, Some(account.uid), Some(account.gid)))
}

/// What the child does to itself before `exec`.
struct Setup<'a> {
    plan: &'a StartPlan,
    ids: Option<(Uid, Gid, Vec<Gid>)>,
    keeper: Pid,
    /// The file `cgroup.procs` of the task's cgroup.
    cgroup: Option<File>,
    yields: bool,
    open_files: Rlimit,
}

impl Setup<'_> {
    fn apply(&self) -> io::Result<()> {
        let done = self.detach_and_change_user().map_err(|errno| (Step::SetUp, errno));
        done.and_then(|()| self.plan.before_exec()).map_err(|(step, errno)| {
            let step = match step {
                Step::SetUp => SETTING_UP,
                Step::EnterFolder => ENTERING_FOLDER,
            };
            io::Error::from_raw_os_error(step + errno.raw_os_error())
        })
    }

    fn detach_and_change_user(&self) -> Result<(), Errno> {
        if let Some(procs) = &self.cgroup {
            rustix::io::write(procs, b"0")?;
        }
        if self.yields {
            yield_to_all()?;
        }
        process::setsid()?;
        process::setrlimit(Resource::Nofile, self.open_files)?;
        process::set_child_subreaper(Some(process::getpid()))?;
        if let Some((uid, gid, groups)) = &self.ids {
            // These calls change one thread, and the child has no other.
            set_thread_groups(groups)?;
            set_thread_gid(*gid)?;
            set_thread_uid(*uid)?;
        }
        // A task dies with its keeper, since nobody could account for it afterwards. This comes after
        // the change of user, which would clear it.
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if process::getppid() == Some(self.keeper) { Ok(()) } else { Err(Errno::SRCH) }
    }
}

/// Words a failed start, and decides whether the task or the machine is at fault.
fn blame(error: &io::Error, request: &Spawn, plan: &StartPlan) -> Outcome {
    let folder = plan.folder();
    let (code, program) = (error.raw_os_error().unwrap_or(0), &plan.command()[0]);
    let cause = io::Error::from_raw_os_error(code % SETTING_UP);
    let out_of_means = [Errno::AGAIN, Errno::NOMEM, Errno::MFILE, Errno::NFILE]
        .contains(&Errno::from_raw_os_error(code.clamp(1, 4095)));
    match code {
        ENTERING_FOLDER.. if folder != request.sandbox => {
            Outcome::NotRunnable(format!("cannot enter {folder:?} ({cause})"))
        }
        // This is not blamed on the machine, since the tasks of other users may well run there.
        ENTERING_FOLDER.. if cause.kind() == ErrorKind::PermissionDenied => {
            Outcome::NotRunnable(format!(
                "cannot enter the sandbox {folder:?} ({cause}): give the agent a --work-dir that the task's user can reach"
            ))
        }
        ENTERING_FOLDER.. => {
            Outcome::Fault(format!("cannot enter the sandbox {folder:?} ({cause})"))
        }
        SETTING_UP.. => Outcome::Fault(format!("cannot set up a process ({cause})")),
        _ if error.kind() == ErrorKind::OutOfMemory
            && request.cgroup.is_some()
            && (1..ENOUGH_TO_START).contains(&request.limits.mem) =>
        {
            Outcome::NotRunnable(format!("cannot run {program:?} ({error}): give it more memory"))
        }
        _ if out_of_means => Outcome::Fault(format!("cannot start a process ({error})")),
        _ if error.kind() == ErrorKind::NotFound
            && program.contains('/')
            && Path::new(program).is_relative() =>
        {
            Outcome::NotFound(format!(
                "there is no program {program:?} in {folder:?} on the agent: give its full path, or name a folder with --cwd"
            ))
        }
        _ if error.kind() == ErrorKind::NotFound => Outcome::NotFound(format!(
            "there is no program {program:?} on the agent: give its full path, or use sh -c for a shell command"
        )),
        _ => Outcome::NotRunnable(format!("cannot run {program:?} ({error})")),
    }
}
