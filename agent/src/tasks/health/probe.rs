//! One probe of one task.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use http_body_util::Empty;
use hyper::header::{CONNECTION, HOST, USER_AGENT};
use hyper_util::rt::TokioIo;
use offerd_model::health::ProbeCases;
use offerd_model::{HealthCheck, TaskId, format_duration};
use offerd_proto::v1::open_stream::Purpose;
use offerd_proto::v1::{Exec, OpenStream};
use tokio::net::{TcpStream, UnixStream, lookup_host};
use tokio::time::timeout;

use crate::frames;
use crate::tasks::Entrance;

/// How much of the end of a command's output is kept, to say why it failed.
const OUTPUT_BYTES: usize = 200;

/// Why a task has failed a probe.
type Outcome = Result<(), String>;

pub(super) struct Prober {
    pub(super) task: TaskId,
    pub(super) check: HealthCheck,
    pub(super) port: u16,
    pub(super) entrance: Entrance,
}

impl Prober {
    /// The outer error is the agent's own: it could not make the probe.
    pub(super) async fn probe(&self) -> io::Result<Outcome> {
        let limit = self.check.timeout;
        let outcome = match self.check.probe.clone().into() {
            ProbeCases::Tcp => timeout(limit, async { self.connect().await.map(drop) }).await,
            ProbeCases::Http(path) => timeout(limit, self.get(&path)).await,
            ProbeCases::Command(command) => {
                let purpose = Some(Purpose::Exec(Exec { command, ..Exec::default() }));
                let open = OpenStream { task_id: self.task.to_string(), purpose };
                timeout(limit, await_exit(self.entrance.open(open).await?)).await
            }
        };
        Ok(outcome.unwrap_or_else(|_| Err(format!("no answer in {}", format_duration(limit)))))
    }

    /// Programs listen on loopback, on every address, or on the one that the host's name has.
    async fn connect(&self) -> Result<TcpStream, String> {
        let port = self.port;
        let loopback: [SocketAddr; 2] =
            [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
        if let Ok(stream) = TcpStream::connect(&loopback[..]).await {
            return Ok(stream);
        }
        let at_host = async {
            let addresses = Vec::from_iter(lookup_host((self.entrance.host(), port)).await?);
            TcpStream::connect(&addresses[..]).await
        };
        at_host.await.map_err(|_: io::Error| format!("nothing listens on port {port}"))
    }

    /// A redirect passes, and is not followed.
    async fn get(&self, path: &str) -> Outcome {
        let stream = self.connect().await?;
        let failed = |error: &dyn std::error::Error| format!("GET {path} failed ({error})");
        let request = hyper::Request::get(path)
            .header(HOST, format!("localhost:{}", self.port))
            .header(USER_AGENT, "offerd-health")
            .header(CONNECTION, "close")
            .body(Empty::<bytes::Bytes>::new())
            .map_err(|error| failed(&error))?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream))
            .await
            .map_err(|error| failed(&error))?;
        let exchange = async move {
            let response = sender.send_request(request).await.map_err(|error| failed(&error))?;
            Ok::<_, String>(response.status())
        };
        match tokio::join!(exchange, connection).0? {
            status if status.is_success() || status.is_redirection() => Ok(()),
            status => Err(format!("GET {path} gave status {}", status.as_u16())),
        }
    }
}

/// To drop this hangs up, which ends the command.
async fn await_exit(stream: UnixStream) -> Outcome {
    let ((mut reader, _writer), mut output) = (frames::split(stream), Vec::new());
    let exit = loop {
        let frame = reader.next().await.ok_or("its command was cut short")?;
        output.extend(frame.data.iter().chain(&frame.errors));
        output.drain(..output.len().saturating_sub(OUTPUT_BYTES));
        if let Some(exit) = frame.exit {
            break exit;
        }
    };
    let output = String::from_utf8_lossy(&output);
    match (exit.status, output.lines().map(str::trim).rfind(|line| !line.is_empty())) {
        (0, _) => Ok(()),
        _ if !exit.error.is_empty() => Err(exit.error),
        (status, None) => Err(format!("its command exited with status {status}")),
        (status, Some(line)) => Err(format!("its command exited with status {status}: {line:?}")),
    }
}
