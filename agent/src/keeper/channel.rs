//! One end of the socket between an agent and its keeper.

use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use prost::Message;
use tokio::net::UnixStream;
use tokio::net::unix::OwnedReadHalf;
use tokio::sync::mpsc;
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

/// Dropping it closes the connection, once all that was sent has been written.
///
/// Sending never waits, since each side could otherwise block on the other. The queue is bounded
/// all the same, by a few messages for each task.
#[derive(Debug)]
pub(super) struct Channel {
    outbound: mpsc::UnboundedSender<Bytes>,
    inbound: FramedRead<OwnedReadHalf, LengthDelimitedCodec>,
}

impl Channel {
    pub(super) fn new(socket: UnixStream) -> Self {
        let (reader, writer) = socket.into_split();
        let (outbound, mut queue) = mpsc::unbounded_channel();
        let frames = stream::poll_fn(move |context| queue.poll_recv(context)).map(Ok);
        tokio::spawn(frames.forward(FramedWrite::new(writer, LengthDelimitedCodec::new())));
        Self { outbound, inbound: FramedRead::new(reader, LengthDelimitedCodec::new()) }
    }

    pub(super) fn send(&self, message: &impl Message) {
        _ = self.outbound.send(message.encode_to_vec().into());
    }

    /// Returns `None` once the other side has gone. It is safe to cancel.
    pub(super) async fn receive<M: Message + Default>(&mut self) -> Option<M> {
        M::decode(self.inbound.next().await?.ok()?).ok()
    }

    /// Closes this side, and waits until the other side has closed too.
    pub(super) async fn close(&mut self) {
        self.outbound = mpsc::unbounded_channel().0;
        while let Some(Ok(_)) = self.inbound.next().await {}
    }
}
