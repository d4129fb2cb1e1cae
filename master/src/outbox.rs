//! What waits to be sent to one peer.
//!
//! The cluster's task never waits for a peer. A channel would do but for one thing: when a stalled
//! peer overflows it, the backlog must be freed at once, and only a channel's reader can do that.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::stream::{self, Stream};
use tokio::sync::Notify;
use tonic::Status;

/// How many messages the stream takes at once.
const BURST: usize = 512;

/// Dropping it ends the stream with `UNAVAILABLE`, unless it was closed.
#[derive(Debug)]
pub(crate) struct Outbox<T> {
    shared: Arc<Shared<T>>,
    capacity: usize,
}

#[derive(Debug)]
struct Shared<T> {
    state: Mutex<State<T>>,
    changed: Notify,
}

#[derive(Debug)]
struct State<T> {
    queue: VecDeque<T>,
    end: Option<Result<(), Status>>,
}

/// The peer was too far behind. Its backlog is gone, and its stream ends.
#[derive(Debug, PartialEq)]
pub(crate) struct Overflow;

impl<T> Shared<T> {
    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Outbox<T> {
    /// The stream yields the messages that are ready together.
    pub(crate) fn new(
        capacity: usize,
    ) -> (Self, impl Stream<Item = Result<Vec<T>, Status>> + use<T>) {
        let state = Mutex::new(State { queue: VecDeque::new(), end: None });
        let shared = Arc::new(Shared { state, changed: Notify::new() });
        (Self { shared: shared.clone(), capacity }, stream::unfold(Some(shared), next_burst))
    }

    pub(crate) fn widen(&mut self, more: usize) {
        self.capacity += more;
    }

    pub(crate) fn push(&self, message: T) -> Result<(), Overflow> {
        let mut state = self.shared.lock();
        if state.queue.len() >= self.capacity {
            state.queue = VecDeque::new();
            state.end = Some(Err(Status::unavailable(
                "too much was left unread: connect again, and keep reading",
            )));
            return Err(Overflow);
        }
        state.queue.push_back(message);
        if state.queue.len() == 1 {
            self.shared.changed.notify_one();
        }
        Ok(())
    }

    /// Ends the stream after what is queued.
    pub(crate) fn close(self, end: Result<(), Status>) {
        self.shared.lock().end = Some(end);
    }
}

impl<T> Drop for Outbox<T> {
    fn drop(&mut self) {
        self.shared.lock().end.get_or_insert_with(|| Err(crate::driver::stopping()));
        self.shared.changed.notify_one();
    }
}

async fn next_burst<T>(
    shared: Option<Arc<Shared<T>>>,
) -> Option<(Result<Vec<T>, Status>, Option<Arc<Shared<T>>>)> {
    let shared = shared?;
    loop {
        let (burst, end) = {
            let mut state = shared.lock();
            let burst: Vec<T> = if state.queue.len() > BURST {
                state.queue.drain(..BURST).collect()
            } else {
                std::mem::take(&mut state.queue).into()
            };
            (burst, state.end.clone())
        };
        match end {
            _ if !burst.is_empty() => return Some((Ok(burst), Some(shared))),
            Some(end) => return end.err().map(|status| (Err(status), None)),
            None => shared.changed.notified().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::StreamExt;

    use super::*;

    #[tokio::test]
    async fn what_was_queued_arrives_in_order_before_the_end() {
        let (outbox, stream) = Outbox::new(1000);
        (0..1000).for_each(|number| outbox.push(number).unwrap());
        outbox.close(Ok(()));
        let bursts: Vec<_> = stream.map(Result::unwrap).collect().await;
        assert_eq!(bursts.concat(), Vec::from_iter(0..1000));
    }

    #[tokio::test]
    async fn an_overflow_frees_the_backlog_without_the_reader() {
        let (outbox, stream) = Outbox::new(2);
        let message = Arc::new(());
        let pushed = [(); 3].map(|()| outbox.push(message.clone()));
        assert_eq!((pushed, Arc::strong_count(&message)), ([Ok(()), Ok(()), Err(Overflow)], 1));
        drop(outbox);
        let codes: Vec<_> = stream.map(|item| item.unwrap_err().code()).collect().await;
        assert_eq!(codes, [tonic::Code::Unavailable]);
    }
}
