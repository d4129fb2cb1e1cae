//! A task's standard input or terminal, which a client writes to.
//!
//! The keeper holds it open, so the task sees no end of its input when a connection breaks or the agent restarts. It counts
//! what the task has been given, so the client can go on from there with no byte lost or repeated.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use offerd_proto::v1::Frame;
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use crate::frames::{FrameReader, FrameWriter};
use crate::terminal::{END_OF_INPUT, End};

#[derive(Debug)]
pub(super) struct Input {
    state: Arc<Mutex<State>>,
    writer: JoinSet<()>,
}

#[derive(Debug)]
struct State {
    /// `None` once a pipe has been closed.
    end: Option<End>,
    is_terminal: bool,
    position: u64,
}

impl Input {
    pub(super) fn new(end: OwnedFd, is_terminal: bool) -> io::Result<Self> {
        let state = State { end: Some(End::new(end)?), is_terminal, position: 0 };
        Ok(Self { state: Arc::new(state.into()), writer: JoinSet::new() })
    }

    /// Serves a new stream, and drops any earlier one.
    pub(super) fn attach(
        &mut self,
        stream: impl Future<Output = io::Result<(FrameReader, FrameWriter)>> + Send + 'static,
    ) {
        let state = self.state.clone();
        self.writer = JoinSet::new();
        self.writer.spawn(async move {
            if let Ok((reader, writer)) = stream.await {
                _ = state.lock().await.serve(reader, writer).await;
            }
        });
    }
}

impl State {
    async fn serve(&mut self, mut reader: FrameReader, mut writer: FrameWriter) -> io::Result<()> {
        writer.send(Frame { position: self.position, ..Frame::opening() }).await?;
        while let Some(end) = &self.end
            && let Some(frame) = reader.next().await
        {
            if let Some(size) = frame.resize {
                end.resize(size.into());
            }
            let mut rest = &frame.data[..];
            while !rest.is_empty() {
                // The task has closed its input, as `head` does.
                let Ok(count) = end.write(rest).await else {
                    return writer.send(Frame::exiting(0, "")).await;
                };
                (rest, self.position) = (&rest[count..], self.position + count as u64);
            }
            if !frame.data.is_empty() {
                writer.send(Frame { position: self.position, ..Frame::default() }).await?;
            }
            match (frame.end, self.is_terminal) {
                (true, true) => _ = end.write(END_OF_INPUT).await,
                (true, false) => self.end = None,
                (false, _) => {}
            }
        }
        if self.end.is_none() { writer.send(Frame::exiting(0, "")).await } else { Ok(()) }
    }
}
