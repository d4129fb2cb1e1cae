//! The input of one round of a controller.

use futures_util::FutureExt;
use tokio::sync::mpsc;

use super::links::{Delivery, FrameworkLinks};

/// How many requests can wait. It also bounds the requests and the deliveries of one round.
pub(super) const QUEUE: usize = 256;

pub(super) struct Inbox<Id, Request> {
    pub(super) requests: Vec<Request>,
    pub(super) deliveries: Vec<Delivery<Id>>,
}

impl<Id, Request> Default for Inbox<Id, Request> {
    fn default() -> Self {
        Self { requests: Vec::new(), deliveries: Vec::new() }
    }
}

impl<Id: Clone + Ord + Send + 'static, Request> Inbox<Id, Request> {
    /// Waits for a request, a delivery or `other`, and then takes all that has come.
    pub(super) async fn gather(
        queue: &mut mpsc::Receiver<Request>,
        links: &mut FrameworkLinks<Id>,
        other: impl Future<Output = ()>,
    ) -> Self {
        let Self { mut requests, mut deliveries } = Self::default();
        tokio::select! {
            1.. = queue.recv_many(&mut requests, QUEUE) => {}
            Some(delivery) = links.next() => deliveries.push(delivery),
            () = other => {}
        }
        requests.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(QUEUE));
        deliveries.extend(std::iter::from_fn(|| links.next().now_or_never()?).take(QUEUE));
        Self { requests, deliveries }
    }
}
