//! The frames of a stream on a Unix socket, between the agent and whatever serves the stream.

use std::io;

use futures_util::{SinkExt, StreamExt};
use offerd_proto::v1::Frame;
use prost::Message;
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

#[derive(Debug)]
pub(crate) struct FrameReader(FramedRead<OwnedReadHalf, LengthDelimitedCodec>);

#[derive(Debug)]
pub(crate) struct FrameWriter(FramedWrite<OwnedWriteHalf, LengthDelimitedCodec>);

pub(crate) fn split(socket: UnixStream) -> (FrameReader, FrameWriter) {
    let ((reader, writer), codec) = (socket.into_split(), LengthDelimitedCodec::new);
    (FrameReader(FramedRead::new(reader, codec())), FrameWriter(FramedWrite::new(writer, codec())))
}

/// Takes a socket that blocks.
pub(crate) fn split_std(
    socket: std::os::unix::net::UnixStream,
) -> io::Result<(FrameReader, FrameWriter)> {
    socket.set_nonblocking(true)?;
    UnixStream::from_std(socket).map(split)
}

impl FrameReader {
    /// `None` once the other side has gone. It is safe to cancel.
    pub(crate) async fn next(&mut self) -> Option<Frame> {
        Frame::decode(self.0.next().await?.ok()?.freeze()).ok()
    }
}

impl FrameWriter {
    /// It waits while the other side is behind.
    pub(crate) async fn send(&mut self, frame: Frame) -> io::Result<()> {
        self.0.send(bytes::Bytes::from(frame.encode_to_vec())).await
    }
}
