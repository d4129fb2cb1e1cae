//! What the agent and the keeper say to each other: protobuf messages, each after its length.
//!
//! An upgraded agent adopts the keeper of the release before, so fields are only ever added here.
//! The agent opens with `Attach`. The keeper answers with `Greeting`, then a `Progress` for each
//! task that it has, and from then on a `Progress` for each change.

use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use prost::{Enumeration, Message, Oneof};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedReadHalf;
use tokio::sync::mpsc;
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Envelope {
    #[prost(oneof = "Request", tags = "1, 2, 3, 4, 5")]
    pub(crate) request: Option<Request>,
}

#[derive(Clone, PartialEq, Oneof)]
#[expect(clippy::large_enum_variant, reason = "it is encoded at once")]
pub(crate) enum Request {
    #[prost(message, tag = "1")]
    Attach(Attach),
    #[prost(message, tag = "2")]
    Spawn(Spawn),
    #[prost(message, tag = "3")]
    Stop(Stop),
    /// Names a task that has ended.
    #[prost(string, tag = "4")]
    Forget(String),
    #[prost(message, tag = "5")]
    Amend(Amend),
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Attach {
    /// Kill every task and exit when this agent goes.
    #[prost(bool, tag = "1")]
    pub(crate) tethered: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Spawn {
    #[prost(string, tag = "1")]
    pub(crate) task: String,
    /// Kept as it is for the next agent.
    #[prost(bytes, tag = "2")]
    pub(crate) record: Vec<u8>,
    #[prost(string, repeated, tag = "3")]
    pub(crate) command: Vec<String>,
    /// The whole environment, as `KEY=VALUE`.
    #[prost(bytes, repeated, tag = "4")]
    pub(crate) env: Vec<Vec<u8>>,
    #[prost(message, optional, tag = "5")]
    pub(crate) account: Option<Account>,
    /// A folder to create.
    #[prost(bytes, tag = "6")]
    pub(crate) sandbox: Vec<u8>,
    /// The folder to start in, if not the sandbox.
    #[prost(string, optional, tag = "7")]
    pub(crate) cwd: Option<String>,
    /// A file to create. Empty discards the stream.
    #[prost(bytes, tag = "8")]
    pub(crate) stdout: Vec<u8>,
    #[prost(bytes, tag = "9")]
    pub(crate) stderr: Vec<u8>,
    #[prost(uint64, optional, tag = "10")]
    pub(crate) timeout_micros: Option<u64>,
    /// The grace after a timeout.
    #[prost(uint64, tag = "11")]
    pub(crate) grace_micros: u64,
    /// A cgroup to create. Empty is none.
    #[prost(bytes, tag = "12")]
    pub(crate) cgroup: Vec<u8>,
    #[prost(message, optional, tag = "13")]
    pub(crate) limits: Option<Limits>,
    /// Whether it gives way to every other process, for cpus, disks and memory.
    #[prost(bool, tag = "14")]
    pub(crate) yields: bool,
    /// The bytes to keep of each stream. Zero is all.
    #[prost(uint64, tag = "15")]
    pub(crate) max_output: u64,
    /// A folder that is to become the sandbox. Empty makes a new one.
    #[prost(bytes, tag = "16")]
    pub(crate) staged: Vec<u8>,
    /// Whether SIGTERM goes to the first process alone.
    #[prost(bool, tag = "17")]
    pub(crate) signal_first_only: bool,
}

/// For a cgroup.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Limits {
    /// In thousandths.
    #[prost(uint64, tag = "1")]
    pub(crate) cpus: u64,
    #[prost(bool, tag = "2")]
    pub(crate) cap_cpus: bool,
    /// Zero is no limit.
    #[prost(uint64, tag = "3")]
    pub(crate) mem: u64,
    #[prost(uint32, tag = "4")]
    pub(crate) pids: u32,
}

/// Replaces a task's record, and the limits that go by its resources.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Amend {
    #[prost(string, tag = "1")]
    pub(crate) task: String,
    #[prost(bytes, tag = "2")]
    pub(crate) record: Vec<u8>,
    #[prost(uint64, tag = "3")]
    pub(crate) cpus: u64,
    #[prost(uint64, tag = "4")]
    pub(crate) mem: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Account {
    #[prost(uint32, tag = "1")]
    pub(crate) uid: u32,
    #[prost(uint32, tag = "2")]
    pub(crate) gid: u32,
    #[prost(uint32, repeated, tag = "3")]
    pub(crate) groups: Vec<u32>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Stop {
    #[prost(string, tag = "1")]
    pub(crate) task: String,
    /// The code of an `offerd.v1.Reason`.
    #[prost(int32, tag = "2")]
    pub(crate) reason: i32,
    #[prost(uint64, tag = "3")]
    pub(crate) grace_micros: u64,
    /// If the reason is the agent's own: the same in words.
    #[prost(string, tag = "4")]
    pub(crate) message: String,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Greeting {
    /// Random for each keeper.
    #[prost(fixed64, tag = "1")]
    pub(crate) memory: u64,
    #[prost(uint64, tag = "2")]
    pub(crate) tasks: u64,
    /// Whether it heeds `cgroup`, `limits`, `yields` and `max_output`. The first release did not.
    #[prost(bool, tag = "3")]
    pub(crate) confines: bool,
    /// Its release of offerd. Empty from those that do not say.
    #[prost(string, tag = "4")]
    pub(crate) version: String,
    /// Whether it heeds `staged`.
    #[prost(bool, tag = "5")]
    pub(crate) takes_files: bool,
}

/// All that has happened to a task. Times are microseconds since the Unix epoch.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Progress {
    #[prost(string, tag = "1")]
    pub(crate) task: String,
    /// Only in the listing after the greeting.
    #[prost(bytes, tag = "2")]
    pub(crate) record: Vec<u8>,
    /// Zero if it could not be started.
    #[prost(int32, tag = "3")]
    pub(crate) pid: i32,
    #[prost(uint64, tag = "4")]
    pub(crate) started_at: u64,
    #[prost(message, optional, tag = "5")]
    pub(crate) stop: Option<Stopping>,
    #[prost(message, optional, tag = "6")]
    pub(crate) end: Option<End>,
    /// Empty if it has none.
    #[prost(bytes, tag = "7")]
    pub(crate) cgroup: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Stopping {
    #[prost(int32, tag = "1")]
    pub(crate) reason: i32,
    #[prost(uint64, tag = "2")]
    pub(crate) since: u64,
    #[prost(uint64, tag = "3")]
    pub(crate) kill_at: u64,
    #[prost(string, tag = "4")]
    pub(crate) message: String,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct End {
    #[prost(uint64, tag = "1")]
    pub(crate) at: u64,
    #[prost(uint64, tag = "2")]
    pub(crate) output_bytes: u64,
    #[prost(oneof = "Outcome", tags = "3, 4, 5, 6, 7")]
    pub(crate) outcome: Option<Outcome>,
    #[prost(message, optional, tag = "8")]
    pub(crate) consumed: Option<offerd_proto::v1::Consumed>,
    #[prost(enumeration = "OutOfMemory", tag = "9")]
    pub(crate) out_of_memory: i32,
}

/// Whether the kernel killed a task for memory, as far as a cgroup tells.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Enumeration)]
pub(crate) enum OutOfMemory {
    No = 0,
    /// It had reached its own limit.
    Limit = 1,
    /// The machine had run out, or a cgroup above it.
    Machine = 2,
}

#[derive(Clone, PartialEq, Oneof)]
pub(crate) enum Outcome {
    #[prost(int32, tag = "3")]
    Exited(i32),
    #[prost(int32, tag = "4")]
    Signaled(i32),
    /// There is no such program.
    #[prost(string, tag = "5")]
    NotFound(String),
    /// The program or the folder is at fault in another way.
    #[prost(string, tag = "6")]
    NotRunnable(String),
    /// The machine is at fault.
    #[prost(string, tag = "7")]
    Fault(String),
}

/// One end of the socket. Dropping it ends the connection after what was sent.
///
/// Sending never waits, or each side could block on the other. The queue is bounded all the same,
/// by a few messages for each task.
#[derive(Debug)]
pub(crate) struct Channel {
    outbound: mpsc::UnboundedSender<Bytes>,
    inbound: FramedRead<OwnedReadHalf, LengthDelimitedCodec>,
}

impl Channel {
    pub(crate) fn new(socket: UnixStream) -> Self {
        let (reader, writer) = socket.into_split();
        let (outbound, mut queue) = mpsc::unbounded_channel();
        let frames = stream::poll_fn(move |context| queue.poll_recv(context)).map(Ok);
        tokio::spawn(frames.forward(FramedWrite::new(writer, LengthDelimitedCodec::new())));
        Self { outbound, inbound: FramedRead::new(reader, LengthDelimitedCodec::new()) }
    }

    pub(crate) fn send(&self, message: &impl Message) {
        _ = self.outbound.send(message.encode_to_vec().into());
    }

    /// `None` once the other side has gone. Safe to cancel.
    pub(crate) async fn receive<M: Message + Default>(&mut self) -> Option<M> {
        M::decode(self.inbound.next().await?.ok()?).ok()
    }

    /// Ends this side, and waits until the other has ended its own.
    pub(crate) async fn close(&mut self) {
        self.outbound = mpsc::unbounded_channel().0;
        while let Some(Ok(_)) = self.inbound.next().await {}
    }
}
