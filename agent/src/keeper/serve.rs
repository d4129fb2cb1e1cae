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

use super::channel::Channel;
use super::process::Processes;
use super::protocol::{self, Attach, Envelope, Request, Spawn};

/// How long a new keeper waits for the agent that started it.
const FIRST_AGENT_TIMEOUT: Duration = Duration::from_secs(30);
/// The most requests that are handled before the keeper checks on its children again.
const BURST: usize = 64;

/// Runs a keeper, in a new process whose standard input is the listening socket.
pub fn run() -> io::Result<()> {
    close_inherited_files()?;
    // Signals to the agent's terminal or process group must not reach the keeper.
    setsid()?;
    set_child_subreaper(Some(getpid()))?;
    _ = rustix::thread::set_name(c"offerd-keeper");
    // Each task takes two descriptors.
    let open_files = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: open_files.maximum, ..open_files });
    let listener =
        std::os::unix::net::UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = UnixListener::from_std(listener)?;
        let (children, terminate) =
            (signal(SignalKind::child())?, signal(SignalKind::terminate())?);
        // These signals are caught and ignored, so that they do not end the keeper.
        let _caught = [
            signal(SignalKind::hangup())?,
            signal(SignalKind::interrupt())?,
            signal(SignalKind::quit())?,
            signal(SignalKind::from_raw(libc::SIGXFSZ))?,
        ];
        let agent = Some(Channel::new(timeout(FIRST_AGENT_TIMEOUT, listener.accept()).await??.0));
        let (memory, processes) = (fastrand::u64(..), Processes::new(open_files));
        Server {
            listener,
            children,
            terminate,
            agent,
            greeted: false,
            tethered: false,
            memory,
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
    /// The next agent is accepted only once all that this one sent has been read. So if the next
    /// agent does not find a task in its listing, that task never started and never will.
    agent: Option<Channel>,
    greeted: bool,
    /// Whether every task is killed when the agent goes.
    tethered: bool,
    /// A random number by which a master can tell this keeper from the next.
    memory: u64,
    processes: Processes,
}

impl Server {
    async fn serve(mut self) -> io::Result<()> {
        while self.agent.is_some() || !(self.tethered || self.processes.is_empty()) {
            let deadline = self.processes.next_deadline();
            tokio::select! {
                Some(envelope) = next_request(&mut self.agent) => self.handle_burst(envelope),
                done = self.processes.next_done() => self.processes.take_in(done),
                accepted = self.listener.accept(), if self.agent.is_none() => {
                    self.agent = accepted.ok().map(|(socket, _)| Channel::new(socket));
                }
                _ = self.children.recv() => {}
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
                _ = self.terminate.recv() => break,
            }
            self.processes.gather_starts().await;
            self.processes.advance();
            // An agent that has not been greeted yet will find these changes in its listing.
            let updates = self.processes.take_updates();
            if let Some(agent) = self.agent.as_ref().filter(|_| self.greeted) {
                for progress in updates {
                    agent.send(&progress);
                }
            }
        }
        self.processes.kill_all();
        Ok(())
    }

    /// Handles `first`, and the requests that are ready behind it. `None` means that the agent has gone.
    fn handle_burst(&mut self, first: Option<Envelope>) {
        let mut next = Some(first);
        for _ in 0..BURST {
            let ready = || next_request(&mut self.agent).now_or_never().flatten();
            match next.take().or_else(ready) {
                Some(Some(Envelope { request: Some(request) })) => self.handle(request),
                // It is a request of a later release.
                Some(Some(Envelope { request: None })) => {}
                Some(None) => (self.agent, self.greeted) = (None, false),
                None => return,
            }
        }
    }

    fn handle(&mut self, request: Request) {
        match request {
            Request::Attach(Attach { tethered }) => self.greet(tethered),
            Request::Spawn(request) => match Spawn::decode(request) {
                Ok(request) => self.processes.spawn(request),
                Err(unreadable) => self.processes.refuse(unreadable),
            },
            Request::Stop(stop) => self.processes.stop_later(stop),
            Request::Amend(amend) => self.processes.amend(amend),
            Request::Forget(task) => self.processes.forget(&task),
            Request::Enter(enter) => self.processes.enter(enter),
            Request::AwaitOutput(wait) => self.processes.await_output(wait),
        }
    }

    fn greet(&mut self, tethered: bool) {
        let Some(agent) = &self.agent else { return };
        (self.greeted, self.tethered) = (true, tethered);
        let tasks = self.processes.list();
        agent.send(&protocol::greeting(self.memory, tasks.len()));
        for progress in tasks {
            agent.send(&progress);
        }
    }
}

/// Returns `None` if there is no agent, and `Some(None)` if it has just gone.
async fn next_request(agent: &mut Option<Channel>) -> Option<Option<Envelope>> {
    Some(agent.as_mut()?.receive().await)
}
