//! Dialling one master. `masters.rs` chooses which.

use std::error::Error;
use std::io::{
    self,
    ErrorKind::{ConnectionReset, InvalidData, UnexpectedEof},
};
use std::time::Duration;

use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};

use crate::{Access, MasterAddress};

/// The name in every built-in certificate. The CA is the cluster's own, so its signature alone
/// shows that the peer is a master, and the certificate holds at whatever address it is reached.
pub const SERVER_NAME: &str = "offerd-master";

/// Settings that both ends of a connection use. gRPC's defaults are to wait for ever.
pub mod transport {
    use std::time::Duration;

    /// How often a quiet connection is probed.
    pub const KEEPALIVE_EVERY: Duration = Duration::from_secs(10);
    /// How long a probe may go unanswered.
    pub const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(20);
    /// The flow-control window of a stream.
    pub const STREAM_WINDOW: u32 = 2 << 20;
    /// The flow-control window of a connection. It is the larger,
    /// so that one stalled stream cannot block the others.
    pub const CONNECTION_WINDOW: u32 = 8 << 20;
}

/// The largest HTTP/2 frame that a master may send. With the default of 16 KiB, fetching an output is a tenth slower.
const FRAME_BYTES: u32 = 256 << 10;

/// The time allowed at each address for the TCP, TLS and HTTP/2 handshakes together.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// What is said of an address that takes connections and closes them. Something runs there, so it would be
/// wrong to tell the user to start a master.
pub(crate) const CLOSES: &str = "closes every connection, as a master does until it has reached etcd: look at its log, and check etcd";

/// A connection to one master, for any of the generated clients. Clones share it.
pub type Connection = InterceptedService<Channel, Bearer>;

/// Adds the token to every call.
#[derive(Debug, Clone)]
pub struct Bearer(AsciiMetadataValue);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}

/// Why there is no connection.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ConnectError {
    /// Nothing answered. Trying again may help.
    #[error(
        "cannot reach a master at {0}: start it with `offerd master start` or `offerd dev`, or give its address with --master"
    )]
    Unreachable(String),
    /// A master answered, and does not lead. Trying again may help.
    #[error("{0}")]
    NoLeader(String),
    /// The access file does not fit what answered.
    #[error("{0}: use an access file from that master's data folder or its operator")]
    Untrusted(String),
}

/// Connects to one master. The text of an `Unreachable` error is only the address and the cause.
pub(crate) async fn connect_to(
    master: &MasterAddress,
    access: &Access,
    token: &str,
) -> Result<Connection, ConnectError> {
    let mut token: AsciiMetadataValue = format!("Bearer {token}").parse().map_err(|_| {
        ConnectError::Untrusted("the token has characters that no token has".into())
    })?;
    token.set_sensitive(true);
    let endpoint = endpoint(master, access).map_err(|error| {
        ConnectError::Untrusted(format!("the CA cannot be used ({})", root_cause(&error)))
    })?;
    let channel = match endpoint.connect().await {
        // A standby closes the connection when the leader changes, and then knows the new leader.
        Err(error) if has_io_error(&error, &[UnexpectedEof, ConnectionReset]) => {
            endpoint.connect().await
        }
        channel => channel,
    };
    channel.map(|channel| InterceptedService::new(channel, Bearer(token))).map_err(|error| {
        let cause = root_cause(&error);
        // rustls reports a bad certificate, and a peer that speaks no TLS, as invalid data.
        if has_io_error(&error, &[InvalidData]) {
            ConnectError::Untrusted(format!("{master} is not a master of this cluster ({cause})"))
        } else if has_io_error(&error, &[UnexpectedEof, ConnectionReset]) {
            ConnectError::NoLeader(format!("{master} {CLOSES}"))
        } else {
            ConnectError::Unreachable(format!("{master} ({cause})"))
        }
    })
}

fn endpoint(master: &MasterAddress, access: &Access) -> Result<Endpoint, tonic::transport::Error> {
    let tls = ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(&access.ca))
        .domain_name(access.server_name.as_deref().unwrap_or(SERVER_NAME));
    Endpoint::from_shared(format!("https://{master}"))?
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(transport::KEEPALIVE_EVERY)
        .keep_alive_timeout(transport::KEEPALIVE_TIMEOUT)
        .initial_stream_window_size(transport::STREAM_WINDOW)
        .initial_connection_window_size(transport::CONNECTION_WINDOW)
        .max_frame_size(FRAME_BYTES)
        .tls_config(tls)
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// A failed call as one line: the master's own words, or what became of the connection.
pub fn describe(status: &Status) -> String {
    match status.source() {
        // rustls has a paragraph on this, with a link.
        Some(cause) if root_cause(cause).contains("close_notify") => {
            "the master closed the connection".into()
        }
        Some(cause) => format!("the connection to the master broke ({})", root_cause(cause)),
        None => status.message().to_owned(),
    }
}

/// The last of an error's chain of causes. The first is only ever "transport error".
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

/// Whether a call failed for want of a connection, so that no master has seen it.
pub fn was_never_sent(status: &Status) -> bool {
    causes(status).any(|cause| cause.is::<tonic::ConnectError>())
}

fn has_io_error(error: &(dyn Error + 'static), kinds: &[io::ErrorKind]) -> bool {
    let mut io_errors = causes(error).filter_map(|cause| cause.downcast_ref::<io::Error>());
    io_errors.any(|error| kinds.contains(&error.kind()))
}
