//! The steps of a start, which run on a thread of the pool and then in the new process.

use std::ffi::{CStr, CString};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, chown, fchown};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use offerd_model::TerminalSize;
use rustix::io::Errno;
use rustix::process::{self, Gid, Pid, Resource, Rlimit, Signal, Uid};
use rustix::thread::{set_thread_gid, set_thread_groups, set_thread_uid};

use super::attempt::{Attempt, Step};
use super::binds::Binds;
use super::blame::blame;
use super::container::{ContainerStart, INIT, InitSocket};
use super::vfork::{self, Program};
use crate::cgroup::TaskCgroup;
use crate::disk::health;
use crate::disk::segments::Rotating;
use crate::keeper::plan::StartPlan;
use crate::keeper::priority::yield_to_all;
use crate::keeper::protocol::{Account, Outcome, Spawn};
use crate::lineage::tag_self;
use crate::measure::ProcessTable;

/// No start takes the keeper's last descriptors. It needs them to write the output of the tasks that it has, and to
/// take in the next agent.
const SPARE_DESCRIPTORS: u64 = 32;

/// All that a thread needs to start a task.
#[derive(Debug)]
pub(in crate::keeper) struct Order {
    pub(super) request: Spawn,
    pub(super) plan: StartPlan,
    pub(super) tag: u64,
    pub(super) open_files: Rlimit,
    pub(super) attempt: Arc<Attempt>,
}

/// A task whose first process has run its program, or has been killed on the way.
pub(in crate::keeper) struct Started {
    pub(in crate::keeper) pid: Pid,
    /// The program's file.
    pub(in crate::keeper) program: PathBuf,
    /// For each stream that is kept: the pipe to read, and where to write it.
    pub(in crate::keeper) output: Vec<(OwnedFd, Rotating)>,
    /// The keeper's end of its terminal or its standard input, with whether it is a terminal.
    pub(in crate::keeper) input: Option<(OwnedFd, bool)>,
    /// Set if the first process is a container's.
    pub(in crate::keeper) init: Option<InitSocket>,
    /// For a borrower: a process in each of its sessions.
    pub(in crate::keeper) sessions: Vec<Pid>,
}

impl Order {
    /// Makes a new process one of the task's. `cgroup` is the file `cgroup.procs`. It only makes system calls.
    pub(super) fn join_task(&self, cgroup: Option<&File>) -> Result<(), Errno> {
        if let Some(procs) = cgroup {
            rustix::io::write(procs, b"0")?;
        }
        if self.request.yields {
            yield_to_all()?;
        }
        vfork::close_other_files();
        tag_self(self.tag);
        process::setsid()?;
        process::setrlimit(Resource::Nofile, self.open_files)
    }

    /// The keeper's path to what the task calls `path`.
    pub(super) fn resolve(&self, path: &CStr) -> PathBuf {
        let folder = self.plan.cwd().map_or(&*self.request.sandbox, Path::new);
        folder.join(std::ffi::OsStr::from_bytes(path.to_bytes()))
    }
}

pub(super) fn spawn(order: &Order) -> Result<Started, Outcome> {
    let Order { request, plan, attempt, .. } = order;
    let (account, sandbox) = (request.account.as_ref(), &request.sandbox);
    let fault =
        |what: &'static str| move |error| Outcome::Fault(format!("cannot {what} ({error})"));
    if plan.command().is_empty() {
        return Err(Outcome::NotRunnable("the command is empty".into()));
    }
    let (arguments, variables) = (c_strings(plan.command())?, c_strings(&request.env)?);
    create_sandbox(sandbox, request.staged.as_deref(), account).map_err(|error| {
        Outcome::Fault(format!("cannot create the sandbox {sandbox:?} ({error})"))
    })?;
    let binds =
        Binds::prepare(request).map_err(fault("make the folder to mount the sandbox on"))?;
    let cgroup = request.cgroup.clone().map(|path| TaskCgroup::at(path).create(&request.limits));
    let cgroup = cgroup.transpose().map_err(fault("set up a cgroup"))?;

    let (mut output, mut pipes, mut input) = (Vec::new(), [None, None, None], None);
    let has_terminal =
        plan.terminal().is_some() || request.container.as_ref().is_some_and(|own| own.has_terminal);
    if let Some(size) = plan.terminal() {
        let (own, programs) = open_terminal(size, account).map_err(fault("open a terminal"))?;
        (input, pipes) = (Some(own), programs.map(Some));
    } else if plan.has_input() {
        let (reader, writer) = pipe(account).map_err(fault("make a pipe for the input"))?;
        (input, pipes[0]) = (Some(writer), Some(reader));
    }
    for (file, end) in request.output.iter().zip(&mut pipes[1..]).filter(|_| !has_terminal) {
        let Some(file) = file else { continue };
        let (reader, writer) = pipe(account).map_err(fault("make a pipe for the output"))?;
        output.push((reader, Rotating::new(file.clone(), request.max_output)));
        *end = Some(writer);
    }
    let null = File::options().read(true).write(true).open("/dev/null");
    let null = null.map_err(fault("open /dev/null"))?;
    let container = request.container.as_ref().map(ContainerStart::new);
    let container = container.transpose().map_err(fault("make a socket for the container"))?;
    let mut streams = pipes.each_ref().map(|pipe| pipe.as_ref().map_or(null.as_fd(), AsFd::as_fd));
    let program = match &container {
        Some(container) => {
            streams[0] = container.stdin();
            Program::new(arguments, variables, streams).replaced_by(INIT, container.namespaces())
        }
        None => Program::new(arguments, variables, streams),
    };

    // In a container it is the runtime that changes the user.
    let ids = account.filter(|_| container.is_none()).map(|account| {
        let groups = account.groups.iter().map(|&gid| Gid::from_raw(gid)).collect();
        (Uid::from_raw(account.uid), Gid::from_raw(account.gid), groups)
    });
    let setup = Setup {
        order,
        ids,
        keeper: process::getpid(),
        cgroup,
        binds,
        container: container.as_ref(),
    };
    #[expect(unsafe_code, reason = "there is no safe way to act before exec")]
    // SAFETY: `Setup::apply` only makes system calls, and the pool keeps its threads.
    let started = unsafe { vfork::start(&program, attempt.pid_slot(), &|| setup.apply()) };
    let (pid, place) = started.map_err(|failure| blame(&failure, order))?;
    let mut started = Started {
        pid,
        program: order.resolve(place),
        output,
        input: None,
        init: None,
        sessions: vec![pid],
    };
    if let Some(container) = container {
        attempt.begin(Step::Contain);
        let init;
        (init, input) = container.finish()?;
        (started.init, started.program) = (Some(init), PathBuf::new());
        if request.yields {
            // The runtime has given the program a session of its own.
            let table = ProcessTable::read();
            started.sessions.extend(
                table.children(pid.as_raw_pid()).filter_map(|child| Pid::from_raw(child.pid)),
            );
        }
    }
    if let (Some(terminal), Some(file)) =
        (input.as_ref().filter(|_| has_terminal), &request.output[0])
    {
        let reader = terminal.try_clone().map_err(fault("read the terminal"))?;
        started.output.push((reader, Rotating::new(file.clone(), request.max_output)));
    }
    Ok(Started { input: input.map(|input| (input, has_terminal)), ..started })
}

/// Returns the keeper's end, and the task's three streams.
fn open_terminal(
    size: TerminalSize,
    account: Option<&Account>,
) -> io::Result<(OwnedFd, [OwnedFd; 3])> {
    let (own, programs) = crate::terminal::open(size)?;
    account.map_or(Ok(()), |account| fchown(&programs, Some(account.uid), None))?;
    Ok((own, [programs.try_clone()?, programs.try_clone()?, programs]))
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
    // An empty folder can still be made on a full disk. The task would then fail at its first write.
    health::check_room(sandbox.parent().unwrap_or(sandbox), 1)?;
    if let Some(staged) = staged {
        return fs::rename(staged, sandbox);
    }
    DirBuilder::new().mode(0o700).create(sandbox)?;
    account.map_or(Ok(()), |account| chown(sandbox, Some(account.uid), Some(account.gid)))
}

/// The task's user is made the owner of the pipe, so that it can open `/dev/stdout`.
fn pipe(account: Option<&Account>) -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = io::pipe()?;
    // A new descriptor has the lowest number that is free.
    let limit = process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    if writer.as_raw_fd() as u64 + SPARE_DESCRIPTORS >= limit {
        return Err(io::Error::other(format!(
            "the keeper may have only {limit} open files: raise the agent's `ulimit -Hn`"
        )));
    }
    account.map_or(Ok(()), |account| fchown(&writer, Some(account.uid), Some(account.gid)))?;
    Ok((reader.into(), writer.into()))
}

/// What the child does to itself before `exec`.
struct Setup<'a> {
    order: &'a Order,
    ids: Option<(Uid, Gid, Vec<Gid>)>,
    keeper: Pid,
    /// The file `cgroup.procs` of the task's cgroup.
    cgroup: Option<File>,
    binds: Option<Binds>,
    container: Option<&'a ContainerStart<'a>>,
}

impl Setup<'_> {
    fn apply(&self) -> Result<(), Errno> {
        let Order { request, plan, attempt, .. } = self.order;
        if attempt.is_called_off() {
            return Err(Errno::CANCELED);
        }
        self.order.join_task(self.cgroup.as_ref())?;
        if let Some(container) = self.container {
            // Its parent is outside its namespace of pids. It sees by its socket whether the keeper is alive.
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            return container.before_exec();
        }
        if let Some(binds) = &self.binds {
            attempt.begin(Step::MountSandbox);
            // A task that starts in another folder may well do without its sandbox, but not without its volumes.
            let can_do_without = plan.cwd().is_some() && request.volumes.is_empty();
            binds.apply().or_else(|errno| can_do_without.then_some(()).ok_or(errno))?;
            attempt.begin(Step::SetUp);
        }
        if let Some((uid, gid, groups)) = &self.ids {
            // These calls change one thread, and the child has no other.
            set_thread_groups(groups)?;
            set_thread_gid(*gid)?;
            set_thread_uid(*uid)?;
        }
        // A task dies with its keeper, since nobody could account for it afterwards. This comes after
        // the change of user, which would clear it.
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if process::getppid() != Some(self.keeper) {
            return Err(Errno::SRCH);
        }
        attempt.begin(Step::EnterFolder);
        plan.before_exec()?;
        attempt.begin(Step::Exec);
        Ok(())
    }
}
