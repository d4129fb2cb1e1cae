//! What waits to be sent to one peer.
//!
//! The driver never waits for a peer, so each has a bounded queue. An ordinary channel would not do: when
//! a stalled peer overflows its queue the backlog must be freed at once, and only a channel's reader can
//! do that.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::stream::{self, Stream};
use offerd_model::framework::Event;
use offerd_model::limits;
use tokio::sync::Notify;
use tonic::Status;

use crate::error::status::stopping;

/// How many messages the stream takes at once.
const BURST: usize = 512;

/// About the most that one update about a task weighs.
const UPDATE_BYTES: usize = 2 * limits::STATUS_MESSAGE_BYTES + 1024;

/// A message that can wait in an outbox.
pub(crate) trait Weighed {
    /// About how much memory it keeps in use while it waits.
    fn bytes(&self) -> usize {
        size_of_val(self)
    }
}

impl Weighed for Event {
    fn bytes(&self) -> usize {
        let beyond = match self {
            Self::Offers(offers) => offers
                .iter()
                .map(|offer| size_of_val(offer) + size_of_val(&offer.volumes[..]))
                .sum(),
            Self::Update(update) => {
                let texts = [&update.name, &update.host, &update.status.message];
                texts.into_iter().map(String::len).sum::<usize>() + size_of_val(&update.ports[..])
            }
            // Its constraints are repeated in several of its texts.
            Self::Waiting(_) => 2 * limits::CONSTRAINT_BYTES,
            _ => 0,
        };
        size_of::<Self>() + beyond
    }
}

/// The sending side. Dropping it without [`Outbox::close`] ends the stream with `UNAVAILABLE`.
#[derive(Debug)]
pub(crate) struct Outbox<T> {
    shared: Arc<Shared<T>>,
    capacity: usize,
    capacity_bytes: usize,
}

#[derive(Debug)]
struct Shared<T> {
    state: Mutex<State<T>>,
    changed: Notify,
}

#[derive(Debug)]
struct State<T> {
    queue: VecDeque<T>,
    bytes: usize,
    end: Option<Result<(), Status>>,
}

/// The peer was too far behind. Its backlog is gone, and its stream ends.
#[derive(Debug, PartialEq)]
pub(super) struct Overflow;

impl<T> Shared<T> {
    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T: Weighed> Outbox<T> {
    /// Returns the receiving side too. Each item of that stream has all the messages that were ready.
    pub(crate) fn new(
        capacity: usize,
    ) -> (Self, impl Stream<Item = Result<Vec<T>, Status>> + use<T>) {
        let state = Mutex::new(State { queue: VecDeque::new(), bytes: 0, end: None });
        let shared = Arc::new(Shared { state, changed: Notify::new() });
        (
            Self { shared: shared.clone(), capacity, capacity_bytes: limits::OUTBOX_BYTES },
            stream::unfold(Some(shared), next_burst),
        )
    }

    pub(super) fn widen(&mut self, more: usize) {
        self.capacity += more;
        self.capacity_bytes += more * UPDATE_BYTES;
    }

    pub(super) fn push(&self, message: T) -> Result<(), Overflow> {
        let mut state = self.shared.lock();
        if state.queue.len() >= self.capacity || state.bytes >= self.capacity_bytes {
            (state.queue, state.bytes) = (VecDeque::new(), 0);
            state.end = Some(Err(Status::unavailable(
                "too much was left unread: connect again, and keep reading",
            )));
            return Err(Overflow);
        }
        state.bytes += message.bytes();
        state.queue.push_back(message);
        if state.queue.len() == 1 {
            self.shared.changed.notify_one();
        }
        Ok(())
    }

    /// Ends the stream after what is queued.
    pub(super) fn close(self, end: Result<(), Status>) {
        self.shared.lock().end = Some(end);
    }
}

impl<T> Drop for Outbox<T> {
    fn drop(&mut self) {
        self.shared.lock().end.get_or_insert_with(|| Err(stopping()));
        self.shared.changed.notify_one();
    }
}

async fn next_burst<T: Weighed>(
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
            state.bytes -= burst.iter().map(T::bytes).sum::<usize>();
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

    impl Weighed for i32 {}
    impl Weighed for Arc<()> {}

    /// It claims to weigh a quarter of what an outbox holds.
    struct Heavy;

    impl Weighed for Heavy {
        fn bytes(&self) -> usize {
            limits::OUTBOX_BYTES / 4
        }
    }

    #[tokio::test]
    async fn a_few_large_messages_overflow_it_unless_they_are_read() {
        let (outbox, stream) = Outbox::new(1000);
        let push = |count| (0..count).try_for_each(|_| outbox.push(Heavy));
        assert_eq!(push(4), Ok(()));
        let mut stream = std::pin::pin!(stream);
        assert_eq!(stream.next().await.unwrap().unwrap().len(), 4);
        assert_eq!([push(4), push(1)], [Ok(()), Err(Overflow)]);
    }

    #[tokio::test]
    async fn what_was_queued_arrives_in_order_before_the_end() {
        let (outbox, stream) = Outbox::new(1000);
        for number in 0..1000 {
            outbox.push(number).unwrap();
        }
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
