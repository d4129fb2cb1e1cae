//! The streams to tasks that are open, and those that wait for their agent.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use offerd_model::{AgentName, limits};
use tokio::sync::oneshot;
use tonic::Status;

/// For how long the same event is not recorded again.
const QUIET_FOR: Duration = Duration::from_secs(60);

/// `S` is what one side sends.
#[derive(Debug)]
pub(super) struct Switchboard<S>(Mutex<State<S>>);

#[derive(Debug)]
struct State<S> {
    /// By ticket: the name of the client's credential, and the client until its agent has answered.
    lines: HashMap<u64, (String, Option<Waiting<S>>)>,
    recorded: HashMap<(String, String), Instant>,
}

#[derive(Debug)]
pub(super) struct Waiting<S> {
    pub(super) agent: AgentName,
    pub(super) from_client: S,
    pub(super) answer: oneshot::Sender<S>,
}

/// A stream counts as open until this is dropped.
#[derive(Debug)]
pub(super) struct Line<S> {
    board: Arc<Switchboard<S>>,
    ticket: u64,
}

impl<S> Default for Switchboard<S> {
    fn default() -> Self {
        Self(Mutex::new(State { lines: HashMap::new(), recorded: HashMap::new() }))
    }
}

impl<S> Switchboard<S> {
    pub(super) fn wait(
        self: &Arc<Self>,
        credential: &str,
        waiting: Waiting<S>,
    ) -> Result<Line<S>, Status> {
        let (lines, ticket) = (&mut self.lock().lines, fastrand::u64(..));
        if lines.values().filter(|(own, _)| own == credential).count() >= limits::OWN_STREAMS {
            let most = limits::OWN_STREAMS;
            return Err(Status::resource_exhausted(format!(
                "the credential {credential:?} has {most} streams open: close some"
            )));
        } else if lines.len() >= limits::STREAMS {
            return Err(Status::unavailable(format!(
                "the cluster has {} streams open: try again later",
                limits::STREAMS
            )));
        }
        lines.insert(ticket, (credential.into(), Some(waiting)));
        Ok(Line { board: self.clone(), ticket })
    }

    pub(super) fn take(&self, ticket: u64) -> Option<Waiting<S>> {
        self.lock().lines.get_mut(&ticket)?.1.take()
    }

    /// Whether this credential has not lately caused this event.
    pub(super) fn is_news(&self, credential: &str, summary: &str) -> bool {
        let (recorded, key) = (&mut self.lock().recorded, (credential.into(), summary.into()));
        recorded.retain(|_, at| at.elapsed() < QUIET_FOR);
        !recorded.contains_key(&key) && recorded.insert(key, Instant::now()).is_none()
    }

    fn lock(&self) -> MutexGuard<'_, State<S>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<S> Line<S> {
    pub(super) fn ticket(&self) -> u64 {
        self.ticket
    }
}

impl<S> Drop for Line<S> {
    fn drop(&mut self) {
        self.board.lock().lines.remove(&self.ticket);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_with_all_its_streams_open_leaves_room_for_another() {
        let board = Arc::new(Switchboard::default());
        let open = |credential| {
            board.wait(
                credential,
                Waiting {
                    agent: "a".parse().unwrap(),
                    from_client: (),
                    answer: oneshot::channel().0,
                },
            )
        };
        let mut lines = Vec::from_iter(std::iter::from_fn(|| open("loud").ok()));
        assert_eq!(lines.len(), limits::OWN_STREAMS);
        let quiet = open("quiet").unwrap();
        assert!(board.take(quiet.ticket()).is_some() && board.take(quiet.ticket()).is_none());
        lines.pop();
        open("loud").unwrap();
    }
}
