//! Byte streams to a task: its input, a command within it, a copy of its files, or one of its ports.

use std::io;
use std::path::Path;

use futures_util::{Stream, StreamExt, stream};
use offerd_files::results;
use offerd_proto::transfer::Incoming;
use offerd_proto::v1::open_stream::Purpose;
use offerd_proto::v1::stream_service_client::StreamServiceClient;
use offerd_proto::v1::{self, Frame};
use offerd_proto::{Connection, Masters};
use tokio::sync::mpsc;
use tonic::Streaming;

use crate::route::{in_time, replaced};
use crate::{Client, Error, ErrorKind, TaskId, Term, TerminalSize};

/// A command to run within a task.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exec {
    /// The program and its arguments. No shell reads them.
    pub command: Vec<String>,
    /// Whether its standard input stays open for the stream to write to.
    pub has_input: bool,
    /// Gives it a terminal of this size, and this value of `TERM`.
    pub terminal: Option<(TerminalSize, String)>,
}

/// What comes from a task.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum StreamEvent {
    /// Standard output, or bytes from a port.
    Data(Vec<u8>),
    /// Standard error.
    Errors(Vec<u8>),
    /// A port has no more to send. It may still read.
    End,
    /// The task has been given this many bytes of input in all.
    Position(u64),
    /// The last event. The status is as a shell has it, and the message is empty unless the command could not be run.
    Exit(i32, String),
}

/// The half of a stream that writes to the task. To drop every clone is to hang up.
#[derive(Debug, Clone)]
pub struct StreamWriter(mpsc::Sender<Frame>);

/// The half that reads from it.
#[derive(Debug)]
pub struct StreamReader {
    frames: Streaming<Frame>,
    /// What is left of the last frame.
    rest: Frame,
    masters: Masters,
    term: Term,
}

impl StreamWriter {
    /// Waits while the task is behind. Like the other two, it does nothing once the stream has ended: the reader says why.
    pub async fn write(&self, bytes: &[u8]) {
        for piece in bytes.chunks(Frame::DATA_BYTES) {
            _ = self.0.send(Frame::of(piece.to_vec())).await;
        }
    }

    /// Ends the input. On a terminal that is Ctrl-D.
    pub async fn end(&self) {
        _ = self.0.send(Frame::ending()).await;
    }

    /// Resizes the terminal.
    pub async fn resize(&self, size: TerminalSize) {
        _ = self.0.send(Frame { resize: Some(size.into()), ..Frame::default() }).await;
    }
}

impl StreamReader {
    /// It is safe to cancel. A stream that breaks is an error of the kind [`ErrorKind::Unavailable`].
    pub async fn next(&mut self) -> Result<StreamEvent, Error> {
        use std::mem::take;
        loop {
            let Frame { data, errors, end, position, exit, .. } = &mut self.rest;
            if !data.is_empty() {
                return Ok(StreamEvent::Data(take(data).into()));
            } else if !errors.is_empty() {
                return Ok(StreamEvent::Errors(take(errors)));
            } else if take(end) {
                return Ok(StreamEvent::End);
            } else if *position > 0 {
                return Ok(StreamEvent::Position(take(position)));
            } else if let Some(v1::StreamExit { status, error }) = exit.take() {
                return Ok(StreamEvent::Exit(status, error));
            }
            self.rest = self.next_frame().await?;
        }
    }

    async fn next_frame(&mut self) -> Result<Frame, Error> {
        let frame = tokio::select! {
            frame = self.frames.message() => frame.map_err(Error::from_status)?,
            () = self.masters.passed(self.term) => return Err(replaced()),
        };
        frame.ok_or_else(|| {
            Error::new(ErrorKind::Unavailable, "the task's agent has closed the stream")
        })
    }
}

impl Client {
    /// Opens the input or the terminal of a task that has either, in place of any other such stream. It also returns how
    /// many bytes the task has been given, from where to go on after a break. [`Client::read_output`] has what it prints.
    pub async fn open_input(
        &self,
        task: TaskId,
    ) -> Result<(StreamWriter, StreamReader, u64), Error> {
        let (writer, mut reader) = self.open_working(task, Purpose::Input(true)).await?;
        let position = std::mem::take(&mut reader.rest.position);
        Ok((writer, reader, position))
    }

    /// Runs a command as the task's user, in its cgroup and its container. It gets SIGHUP if the stream is dropped.
    pub async fn exec(
        &self,
        task: TaskId,
        exec: &Exec,
    ) -> Result<(StreamWriter, StreamReader), Error> {
        let (Exec { command, has_input, .. }, (size, term)) =
            (exec.clone(), exec.terminal.clone().unzip());
        let exec = v1::Exec {
            command,
            has_input,
            terminal: size.map(Into::into),
            term: term.unwrap_or_default(),
        };
        self.open_stream(task, Purpose::Exec(exec)).await
    }

    /// Connects to a TCP port of the task's host.
    pub async fn forward(
        &self,
        task: TaskId,
        port: u16,
    ) -> Result<(StreamWriter, StreamReader), Error> {
        self.open_working(task, Purpose::Forward(port.into())).await
    }

    /// Copies a file or folder of a task, as `cp -r` would. A relative `path` is in its sandbox, which stays after its end.
    /// Returns a line for each of the first few things that were left out, such as sockets.
    pub async fn copy_from(
        &self,
        task: TaskId,
        path: &str,
        to: &Path,
    ) -> Result<Vec<String>, Error> {
        let (_writer, mut reader) = self.open_working(task, Purpose::Copy(path.into())).await?;
        let name = Path::new(path).file_name();
        let to = name.filter(|_| to.is_dir()).map_or(to.into(), |name| to.join(name));
        // What is moved into a folder follows no link, but the folder that the user names may be one.
        let (to, is_one) =
            (to.canonicalize().ok().filter(|real| real.is_dir()).unwrap_or(to), name.is_some());
        let (mut remarks, mut failure) = (Vec::new(), None);
        let pieces = stream::unfold(
            (&mut reader, &mut remarks, &mut failure),
            async |(reader, remarks, failure)| {
                let data = loop {
                    match reader.next().await {
                        Ok(StreamEvent::Data(data)) => break data.into(),
                        Ok(StreamEvent::Errors(lines)) => remarks
                            .extend(String::from_utf8_lossy(&lines).lines().map(String::from)),
                        Ok(StreamEvent::Exit(0, _)) => return None,
                        Ok(StreamEvent::Exit(_, why)) => {
                            return failure.replace(Error::new(ErrorKind::Conflict, why)).and(None);
                        }
                        Ok(_) => {}
                        Err(error) => return failure.replace(error).and(None),
                    }
                };
                Some((Ok(v1::ResultPiece { head: None, data }), (reader, remarks, failure)))
            },
        );
        let place = to.clone();
        let unpack = |incoming: Incoming| {
            tokio::task::spawn_blocking(move || receive_copy(incoming.until_end(), &place, is_one))
        };
        let unpacked = Incoming::read_with(std::pin::pin!(pieces), unpack)
            .await
            .map_err(Error::from_status)?;
        let unpacked = unpacked.map_err(io::Error::from).flatten();
        let unwritten =
            |error| Error::new(ErrorKind::Other, format!("cannot write {to:?} ({error})"));
        failure.map_or_else(|| unpacked.map(|()| remarks).map_err(unwritten), Err)
    }

    /// A stream that the task's side refuses is an error.
    async fn open_working(
        &self,
        task: TaskId,
        purpose: Purpose,
    ) -> Result<(StreamWriter, StreamReader), Error> {
        let (writer, reader) = self.open_stream(task, purpose).await?;
        match &reader.rest.exit {
            Some(exit) => Err(Error::new(ErrorKind::Conflict, &exit.error)),
            None => Ok((writer, reader)),
        }
    }

    /// Each stream has a connection of its own.
    async fn open_stream(
        &self,
        task: TaskId,
        purpose: Purpose,
    ) -> Result<(StreamWriter, StreamReader), Error> {
        let masters = self.route.masters.clone();
        let (leader, (sender, mut frames)) =
            (masters.dial().await.map_err(Error::from_connect)?, mpsc::channel(4));
        let first = Frame {
            open: Some(v1::OpenStream { task_id: task.to_string(), purpose: Some(purpose) }),
            ..Frame::default()
        };
        let frames =
            stream::iter([first]).chain(stream::poll_fn(move |context| frames.poll_recv(context)));
        let frames = open(leader.connection, frames.map(Frame::padded)).await?;
        let mut reader = StreamReader {
            frames,
            rest: Frame::default(),
            masters,
            term: leader.term.unwrap_or(Term(u64::MAX)),
        };
        reader.rest = reader.next_frame().await?;
        Ok((StreamWriter(sender), reader))
    }
}

async fn open(
    connection: Connection,
    frames: impl Stream<Item = Frame> + Send + 'static,
) -> Result<Streaming<Frame>, Error> {
    in_time(StreamServiceClient::new(connection).open(frames)).await
}

/// The task's side chooses the names in the result. So the one file or folder goes to `to` whatever it is called.
fn receive_copy(result: impl io::Read, to: &Path, is_one: bool) -> io::Result<()> {
    let beside = if to.is_dir() {
        to
    } else {
        to.parent().filter(|parent| *parent != "").unwrap_or(".".as_ref())
    };
    let no_folder = |path| io::Error::other(format!("there is no folder {path:?}: make it first"));
    if !beside.is_dir() {
        return Err(no_folder(beside));
    }
    let partial = tempfile::Builder::new().prefix(crate::artifacts::PARTIAL).tempdir_in(beside)?;
    let _lock = std::fs::File::open(partial.path()).inspect(|folder| _ = folder.try_lock());
    let all = partial.path().join("all");
    results::unpack(result, partial.path(), "all".as_ref(), None)?;
    let from =
        if is_one { all.read_dir()?.next().ok_or(io::ErrorKind::NotFound)??.path() } else { all };
    if to.as_os_str().as_encoded_bytes().ends_with(b"/") && !from.is_dir() {
        return Err(no_folder(to));
    }
    results::move_into(&from, to)
}
