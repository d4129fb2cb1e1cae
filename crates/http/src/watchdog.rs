//! Knows when a connection has stalled.
//!
//! hyper has a timeout for headers, but it also runs while a connection is idle between requests. That
//! would break clients such as pymesos, which keep one connection for their calls and fail if it has
//! closed. So for a client that has authenticated, the time runs from the first byte of a request.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

/// Clones watch the same connection.
#[derive(Debug, Clone)]
pub(crate) struct Watchdog {
    patience: Duration,
    state: watch::Sender<State>,
}

#[derive(Debug)]
struct State {
    phase: Phase,
    has_authenticated: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Phase {
    /// The client must have sent the headers of its next request by this time.
    Due(Instant),
    /// A handler is running, or an authenticated client is being sent a response.
    Serving,
    /// An authenticated client is between requests.
    Idle,
}

/// Dropping this says that a response has been written out.
#[derive(Debug)]
pub(crate) struct Responding(Watchdog);

impl Drop for Responding {
    fn drop(&mut self) {
        self.0.change(Phase::Serving, Phase::Idle);
    }
}

impl Watchdog {
    pub(crate) fn new(patience: Duration) -> Self {
        let phase = Phase::Due(Instant::now() + patience);
        Self { patience, state: watch::Sender::new(State { phase, has_authenticated: false }) }
    }

    pub(crate) fn has_authenticated(&self) -> bool {
        self.state.borrow().has_authenticated
    }

    pub(crate) fn on_bytes(&self, bytes: &[u8]) {
        // Some clients send an empty line after a body. It does not begin a request.
        if !bytes.trim_ascii().is_empty() {
            self.change(Phase::Idle, self.due());
        }
    }

    pub(crate) fn on_headers(&self) {
        self.state.send_modify(|state| state.phase = Phase::Serving);
    }

    /// A client that has not authenticated must now read its response, and ask again, in time.
    pub(crate) fn on_response(&self, is_authenticated: bool) -> Responding {
        self.state.send_modify(|state| {
            state.has_authenticated |= is_authenticated;
            if !is_authenticated {
                state.phase = self.due();
            }
        });
        Responding(self.clone())
    }

    /// Returns when the connection has stalled.
    pub(crate) async fn stalled(&self) {
        let mut changes = self.state.subscribe();
        loop {
            let phase = changes.borrow_and_update().phase;
            match phase {
                Phase::Due(deadline) => {
                    if timeout_at(deadline, changes.changed()).await.is_err() {
                        return;
                    }
                }
                Phase::Serving | Phase::Idle => _ = changes.changed().await,
            }
        }
    }

    fn due(&self) -> Phase {
        Phase::Due(Instant::now() + self.patience)
    }

    fn change(&self, from: Phase, to: Phase) {
        self.state.send_if_modified(|state| {
            let applies = state.phase == from;
            if applies {
                state.phase = to;
            }
            applies
        });
    }
}
