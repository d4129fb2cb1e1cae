//! Carries results between a gRPC stream and a thread that reads or writes files.

use std::io::{self, Read, Write};
use std::time::Duration;

use futures_util::{Stream, TryStreamExt};
use prost::bytes::{Buf, Bytes};
use tokio::sync::mpsc;
use tonic::Status;

use crate::v1;

/// How many pieces are on their way between the two.
const PIECES: usize = 4;
/// How long a peer may send nothing in the middle of a transfer.
pub const STALL: Duration = Duration::from_secs(120);

/// The next message of a transfer, unless the peer has stalled.
pub async fn next_piece<T>(
    pieces: &mut (impl Stream<Item = Result<T, Status>> + Unpin),
) -> Result<Option<T>, Status> {
    let piece = tokio::time::timeout(STALL, pieces.try_next()).await;
    piece.map_err(|_| Status::unavailable("a transfer has stalled"))?
}

/// Sends each write as one piece. It blocks while the stream is behind, and fails once that has gone.
#[derive(Debug)]
pub struct Outgoing(mpsc::Sender<Bytes>);

impl Outgoing {
    /// The writer, and the pieces that it makes.
    pub fn new() -> (Self, impl Stream<Item = Bytes> + Send + Unpin + use<>) {
        let (sender, mut pieces) = mpsc::channel(PIECES);
        (Self(sender), futures_util::stream::poll_fn(move |context| pieces.poll_recv(context)))
    }
}

impl Write for Outgoing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Bytes::copy_from_slice(bytes));
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The results of a stream, for a thread to read one after another.
#[derive(Debug)]
pub struct Incoming {
    pieces: mpsc::Receiver<v1::ResultPiece>,
    rest: Bytes,
    may_end: bool,
}

impl Incoming {
    /// Feeds a stream to `read`, which must start a thread and return that thread's outcome. If the stream fails, that is
    /// the error, whatever the thread made of it.
    pub async fn read_with<T, F: Future<Output = T>>(
        mut stream: impl Stream<Item = Result<v1::ResultPiece, Status>> + Unpin,
        read: impl FnOnce(Self) -> F,
    ) -> Result<T, Status> {
        let (sender, pieces) = mpsc::channel(PIECES);
        let feed = async move {
            while let Some(piece) = next_piece(&mut stream).await?
                && sender.send(piece).await.is_ok()
            {}
            Ok(())
        };
        let (fed, outcome) =
            tokio::join!(feed, read(Self { pieces, rest: Bytes::new(), may_end: false }));
        fed.map(|()| outcome)
    }

    /// For a stream that is one result with no head, and so ends where that does.
    #[must_use]
    pub fn until_end(self) -> Self {
        Self { may_end: true, ..self }
    }

    /// The head of the next result. The caller must have read all of the last one.
    pub fn next_result(&mut self) -> Option<v1::ResultHead> {
        std::iter::from_fn(|| self.pieces.blocking_recv()).find_map(|piece| piece.head)
    }
}

impl Read for Incoming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.rest.is_empty() {
            match self.pieces.blocking_recv().filter(|piece| piece.head.is_none()) {
                Some(piece) => self.rest = piece.data,
                None if self.may_end => {}
                None => return Err(io::ErrorKind::UnexpectedEof.into()),
            }
        }
        let count = buffer.len().min(self.rest.len());
        self.rest.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}
