//! Carries artifacts between the agent and the master.
//!
//! Transfers have a connection of their own, so that no status waits behind a large file. Each is tried again for as
//! long as its failure may pass, as when the master is restarting or S3 is down.

use std::sync::Arc;

use offerd_proto::{Backoff, Connection, Leader, Masters, describe};
use tokio::sync::{Mutex, Semaphore};
use tonic::{Code, Status};

/// How many transfers go each way at once. Their windows together fit in the connection's, so none can block another.
const AT_ONCE: usize = 4;

#[derive(Debug, Clone)]
pub(super) struct Courier(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    masters: Masters,
    leader: Mutex<Option<Leader>>,
    /// By [`Way`].
    turns: [Semaphore; 2],
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Way {
    Up,
    Down,
}

impl Courier {
    pub(super) fn new(masters: Masters) -> Self {
        Self(
            Shared { masters, leader: Mutex::default(), turns: [AT_ONCE; 2].map(Semaphore::new) }
                .into(),
        )
    }

    /// `tell` hears why, each time that the transfer has to be tried again.
    pub(super) async fn transfer<T, F: Future<Output = Result<T, Status>>>(
        &self,
        way: Way,
        tell: impl Fn(String),
        attempt: impl Fn(Connection) -> F,
    ) -> Result<T, Status> {
        let mut backoff = Backoff::default();
        loop {
            let turn = self.0.turns[way as usize].acquire().await;
            match self.try_once(&attempt).await {
                Err(status) if is_final(&status) => return Err(status),
                Err(status) => tell(describe(&status)),
                done => return done,
            }
            // A new connection finds a new leader, and has the agent's present token.
            *self.0.leader.lock().await = None;
            drop(turn);
            tokio::time::sleep(backoff.next_pause()).await;
        }
    }

    async fn try_once<T, F: Future<Output = Result<T, Status>>>(
        &self,
        attempt: impl Fn(Connection) -> F,
    ) -> Result<T, Status> {
        let masters = &self.0.masters;
        let Leader { connection, term, .. } = match &mut *self.0.leader.lock().await {
            Some(leader) => leader.clone(),
            none => none
                .insert(
                    masters.dial().await.map_err(|error| Status::unavailable(error.to_string()))?,
                )
                .clone(),
        };
        tokio::select! {
            biased;
            () = masters.passed(term.unwrap_or(masters.term())) => Err(Status::unavailable("another master has taken over")),
            outcome = attempt(connection) => outcome,
        }
    }
}

fn is_final(status: &Status) -> bool {
    use Code::{
        DataLoss, FailedPrecondition, InvalidArgument, NotFound, OutOfRange, PermissionDenied,
        Unimplemented,
    };
    // An error of the transport has a source, whatever its code.
    std::error::Error::source(status).is_none()
        && matches!(
            status.code(),
            DataLoss
                | FailedPrecondition
                | InvalidArgument
                | NotFound
                | OutOfRange
                | PermissionDenied
                | Unimplemented
        )
}
