//! The one task that owns the cluster. All other tasks reach it through a [`DriverHandle`].
//!
//! The driver takes all the input that is waiting, allocates once, and sends what came of it. So a burst
//! costs one round, and an idle master answers at once. When its queue is full the services stop
//! reading, and HTTP/2's flow control slows the peers.

mod clock;
mod fair_shares;
mod handle;
mod notices;
mod outbox;
mod output_reads;
mod peers;
mod state;
mod writes;

use std::sync::Arc;

use offerd_cluster::{Cluster, Stored};
use offerd_model::history::Entry;
use offerd_model::{Term, Time};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use self::clock::Clock;
pub(crate) use self::fair_shares::FairShareCache;
pub(crate) use self::handle::DriverHandle;
pub(crate) use self::outbox::Outbox;
pub(crate) use self::peers::AgentMessage;
pub(crate) use self::state::DriverState;
pub(crate) use self::writes::ClusterWriter;
use self::writes::Writes;
use crate::election::LeaderStatus;
use crate::history::{EventLog, Recorder};

/// How many commands can wait for the driver. Each holds at most one message of a peer.
const QUEUE: usize = 1024;

/// Work for the driver. It is given the time at which its burst began.
type Command = Box<dyn FnOnce(&mut DriverState, Time) + Send>;

#[derive(Debug)]
pub(crate) struct Driver {
    state: DriverState,
    commands: mpsc::Receiver<Command>,
    leader: watch::Receiver<LeaderStatus>,
    is_suspended: bool,
    clock: Clock,
}

impl Driver {
    /// Recovers the cluster. Both the driver and the writer must then be run.
    pub(crate) fn new(
        term: Term,
        stored: Stored,
        leader: watch::Receiver<LeaderStatus>,
        history: Arc<Recorder<Entry>>,
        events: Arc<EventLog>,
    ) -> (Self, DriverHandle, ClusterWriter) {
        let clock = Clock::start();
        let (handle, commands) = DriverHandle::new();
        let (writes, writer) = Writes::new(handle.clone());
        let cluster = Cluster::recover(term, stored, clock.now());
        let state = DriverState::new(cluster, writes, history, events);
        (Self { state, commands, leader, is_suspended: false, clock }, handle, writer)
    }

    pub(crate) async fn run(mut self) {
        let mut burst = Vec::new();
        loop {
            let deadline = self.state.cluster().next_deadline().map(|at| self.clock.instant(at));
            tokio::select! {
                received = self.commands.recv_many(&mut burst, QUEUE) => if received == 0 { return; },
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
                Ok(()) = self.leader.changed(), if self.is_suspended => {}
            }
            let now = self.clock.now();
            self.check_lease(now);
            self.check_clock(now);
            for command in burst.drain(..) {
                command(&mut self.state, now);
            }
            self.state.advance(now);
        }
    }

    fn check_clock(&mut self, now: Time) {
        let cluster = self.state.cluster_mut();
        if let Some(offset) = self.clock.new_offset(cluster.clock_offset()) {
            let (from, to) = (cluster.clock_offset().date(now), offset.date(now));
            tracing::warn!(%from, %to, "the clock has been set: dates follow it, and timers do not");
            cluster.set_clock_offset(offset, now);
        }
    }

    /// Suspends or resumes the cluster. This comes before each burst, so that a master which was frozen
    /// past the end of its lease does nothing when it thaws.
    fn check_lease(&mut self, now: Time) {
        let suspension = self.leader.borrow_and_update().suspension();
        match (self.is_suspended, &suspension) {
            (false, None) => return,
            (false, Some(why)) => tracing::warn!("{why}"),
            (true, None) => tracing::info!("this master is sure that it leads again"),
            (true, Some(_)) => {}
        }
        self.is_suspended = suspension.is_some();
        self.state.cluster_mut().suspend(suspension, now);
    }
}

#[cfg(test)]
impl Driver {
    /// The driver of an empty cluster that stores nothing.
    pub(crate) fn for_tests(archives: &crate::history::Archives) -> (Self, DriverHandle) {
        let (term, stored) = (Term(1), Stored::default());
        let history = Recorder::new(
            archives,
            crate::history::ArchiveKind::History,
            term,
            &stored.policy.settings,
        );
        let events = EventLog::new(archives, term, &stored.policy.settings);
        let leader = LeaderStatus::standalone("127.0.0.1:1".parse().unwrap());
        let (driver, handle, _) =
            Self::new(term, stored, watch::channel(leader).1, history.into(), events.into());
        (driver, handle)
    }
}
