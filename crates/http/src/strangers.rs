//! The connections that have shown no credential.
//!
//! If new connections had to wait at the limit, stalled ones could keep every real client out. So the
//! oldest stranger is closed instead, once it has had time to make a request.

use std::collections::VecDeque;

use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep_until};

use crate::limits::Limits;
use crate::watchdog::Watchdog;

pub(crate) struct Strangers {
    limits: Limits,
    /// Oldest first. It may also have connections that have since ended or authenticated.
    connections: VecDeque<Connection>,
}

struct Connection {
    accepted: Instant,
    watchdog: Watchdog,
    task: AbortHandle,
}

impl Connection {
    fn is_stranger(&self) -> bool {
        !self.task.is_finished() && !self.watchdog.has_authenticated()
    }
}

impl Strangers {
    pub(crate) fn new(limits: Limits) -> Self {
        Self { limits, connections: VecDeque::new() }
    }

    /// Returns once there is room for one more.
    pub(crate) async fn make_room(&mut self) {
        self.connections.retain(Connection::is_stranger);
        if self.connections.len() >= self.limits.strangers
            && let Some(oldest) = self.connections.pop_front()
        {
            sleep_until(oldest.accepted + self.limits.stranger_grace).await;
            if oldest.is_stranger() {
                oldest.task.abort();
            }
        }
    }

    pub(crate) fn add(&mut self, watchdog: Watchdog, task: AbortHandle) {
        self.connections.push_back(Connection { accepted: Instant::now(), watchdog, task });
    }
}
