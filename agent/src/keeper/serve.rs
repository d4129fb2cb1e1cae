//! The keeper's main loop.

use std::io;
use std::os::fd::{AsFd, RawFd};
use std::time::Duration;

use futures_util::FutureExt;
use rustix::process::{
    Resource, Rlimit, getpid, getrlimit, set_child_subreaper, setrlimit, setsid,
};
use tokio::net::UnixListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, sleep_until, timeout};

use super::process::Processes;
use super::protocol::{Channel, Envelope, Greeting, Request};

/// How long a new keeper waits for the agent that started it.
const FIRST_AGENT_TIMEOUT: Duration = Duration::from_secs(30);
/// The most requests between two looks at the children.
const BURST: usize = 64;
/// The threads that start tasks, besides the main one.
const HELPERS: usize = 3;

/// Runs a keeper, in a new process whose standard input is the listening socket.
pub fn run() -> io::Result<()> {
    close_inherited_files()?;
    // Out of reach of the agent's terminal and process group.
    setsid()?;
    set_child_subreaper(Some(getpid()))?;
    _ = rustix::thread::set_name(c"offerd-keeper");
    // Each task takes up to four descriptors.
    let open_files = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: open_files.maximum, ..open_files });
    let listener =
        std::os::unix::net::UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(true)?;
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    // A task gets SIGKILL when the thread that started it ends.
    runtime
        .max_blocking_threads(HELPERS)
        .thread_keep_alive(Duration::MAX)
        .thread_name("offerd-keeper");
    runtime.enable_all().build()?.block_on(async {
        let listener = UnixListener::from_std(listener)?;
        let (children, terminate) =
            (signal(SignalKind::child())?, signal(SignalKind::terminate())?);
        // None of these may end it.
        let _caught = [
            signal(SignalKind::hangup())?,
            signal(SignalKind::interrupt())?,
            signal(SignalKind::quit())?,
        ];
        let agent = Some(Channel::new(timeout(FIRST_AGENT_TIMEOUT, listener.accept()).await??.0));
        let (memory, processes) = (fastrand::u64(..), Processes::default());
        Server {
            listener,
            children,
            terminate,
            agent,
            greeted: false,
            tethered: false,
            memory,
            open_files,
            processes,
        }
        .serve()
        .await
    })
}

/// Whatever started the agent may have left it descriptors, which no task should get.
fn close_inherited_files() -> io::Result<()> {
    let listed = std::fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    for descriptor in listed.filter(|&descriptor| descriptor > 2).collect::<Vec<RawFd>>() {
        _ = nix::unistd::close(descriptor);
    }
    Ok(())
}

struct Server {
    listener: UnixListener,
    children: Signal,
    terminate: Signal,
    /// The next agent is accepted only once all that this one sent has been read. So a task that
    /// the next one does not find here was never started, and never will be.
    agent: Option<Channel>,
    greeted: bool,
    tethered: bool,
    memory: u64,
    open_files: Rlimit,
    processes: Processes,
}

impl Server {
    async fn serve(mut self) -> io::Result<()> {
        while self.agent.is_some() || !(self.tethered || self.processes.is_empty()) {
            let deadline = self.processes.next_deadline();
            tokio::select! {
                Some(envelope) = next_request(&mut self.agent) => self.take_burst(envelope).await,
                accepted = self.listener.accept(), if self.agent.is_none() => {
                    self.agent = accepted.ok().map(|(socket, _)| Channel::new(socket));
                }
                _ = self.children.recv() => {}
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
                _ = self.terminate.recv() => break,
            }
            self.processes.advance();
            for progress in self.processes.take_news() {
                self.agent.iter().filter(|_| self.greeted).for_each(|agent| agent.send(&progress));
            }
        }
        self.processes.kill_all();
        Ok(())
    }

    /// The spawns go first. All else that names a task comes after its spawn anyway.
    async fn take_burst(&mut self, first: Option<Envelope>) {
        let more = std::iter::from_fn(|| next_request(&mut self.agent).now_or_never().flatten());
        let (mut spawns, mut others) = (Vec::new(), Vec::new());
        for envelope in std::iter::once(first).chain(more).take(BURST) {
            match envelope {
                Some(Envelope { request: Some(Request::Spawn(spawn)) }) => spawns.push(spawn),
                Some(_) => others.push(envelope),
                None => {
                    others.push(None);
                    break;
                }
            }
        }
        self.processes.spawn(spawns, self.open_files).await;
        others.into_iter().for_each(|envelope| self.take(envelope));
    }

    fn take(&mut self, envelope: Option<Envelope>) {
        let (Some(envelope), Some(agent)) = (envelope, &self.agent) else {
            (self.agent, self.greeted) = (None, false);
            return;
        };
        match envelope.request {
            Some(Request::Attach(attach)) => {
                (self.greeted, self.tethered) = (true, attach.tethered);
                let tasks = self.processes.list();
                agent.send(&Greeting {
                    memory: self.memory,
                    tasks: tasks.len() as u64,
                    confines: true,
                    takes_files: true,
                    version: offerd_model::VERSION.into(),
                });
                tasks.for_each(|progress| agent.send(&progress));
            }

            Some(Request::Stop(stop)) => self.processes.stop_later(stop),
            Some(Request::Amend(amend)) => self.processes.amend(amend),
            Some(Request::Forget(task)) => self.processes.forget(&task),
            Some(Request::Spawn(_)) | None => {}
        }
    }
}

/// `None` if there is no agent, and `Some(None)` if it has just gone.
async fn next_request(agent: &mut Option<Channel>) -> Option<Option<Envelope>> {
    Some(agent.as_mut()?.receive().await)
}
