//! The leader proxy, which accepts every connection to one of several masters.
//!
//! A standby passes the bytes on to the leader. All masters have certificates of one CA for one name,
//! so TLS runs from end to end, and a client needs no code to be redirected. During an election the
//! proxy holds the connection, so a peer is served as soon as there is a leader and does not have to
//! wait for its own back-off.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::stream::{self, Stream};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::LeaderKeyId;

/// How long a connection waits for a leader. It is longer than an election, and shorter than a client waits.
const HOLD: Duration = Duration::from_secs(4);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_EVERY: Duration = Duration::from_millis(250);

/// Hands connections to a gRPC server in this process. Each holds a descriptor, which bounds the queue.
#[derive(Debug, Clone)]
pub(crate) struct ConnectionQueue(mpsc::UnboundedSender<TcpStream>);

impl ConnectionQueue {
    /// The stream is for the server.
    pub(crate) fn new() -> (Self, impl Stream<Item = io::Result<TcpStream>> + use<>) {
        let (sender, mut queue) = mpsc::unbounded_channel();
        let incoming =
            stream::poll_fn(move |context| queue.poll_recv(context).map(|next| next.map(Ok)));
        (Self(sender), incoming)
    }

    /// Closes the connection if the server has stopped.
    fn push(&self, connection: TcpStream) {
        _ = self.0.send(connection);
    }
}

/// Where the leader is.
#[derive(Debug, Clone, Default)]
pub(crate) enum Destination {
    #[default]
    Unknown,
    Local(ConnectionQueue),
    Remote {
        address: String,
        leader_key: LeaderKeyId,
    },
}

impl Destination {
    fn is_remote(&self, key: LeaderKeyId) -> bool {
        matches!(self, Self::Remote { leader_key, .. } if *leader_key == key)
    }

    fn is_same_as(&self, other: &Self) -> bool {
        match self {
            Self::Unknown => matches!(other, Self::Unknown),
            Self::Local(_) => matches!(other, Self::Local(_)),
            Self::Remote { leader_key, .. } => other.is_remote(*leader_key),
        }
    }
}

#[derive(Debug, Clone, Default)]
struct Route {
    destination: Destination,
    /// Whether a leader can be expected soon, so that it is worth holding a connection.
    expects_leader: bool,
    fallback: Option<ConnectionQueue>,
}

#[derive(Debug)]
pub(crate) struct LeaderProxy {
    route: watch::Sender<Route>,
    accepting: JoinSet<Infallible>,
}

impl LeaderProxy {
    /// Until it has a destination or a fallback it closes each connection, so that peers try the next master.
    pub(crate) fn start(listener: TcpListener) -> Self {
        let route = watch::Sender::default();
        let mut accepting = JoinSet::new();
        accepting.spawn(accept(listener, route.subscribe()));
        Self { route, accepting }
    }

    /// Connections that were passed on to an earlier leader are closed.
    pub(crate) fn route_to(&self, destination: Destination, expects_leader: bool) {
        self.route.send_if_modified(|route| {
            let is_same = route.destination.is_same_as(&destination)
                && route.expects_leader == expects_leader;
            route.destination = destination;
            route.expects_leader = expects_leader;
            !is_same
        });
    }

    /// Sets the server that gets a connection when no leader can be reached, and tells the peer why.
    pub(crate) fn set_fallback(&self, fallback: ConnectionQueue) {
        self.route.send_modify(|route| route.fallback = Some(fallback));
    }

    pub(crate) fn stop_accepting(&mut self) {
        self.accepting.abort_all();
    }
}

async fn accept(listener: TcpListener, route: watch::Receiver<Route>) -> Infallible {
    let upstream = watch::Sender::default();
    loop {
        match listener.accept().await {
            Ok((connection, _)) => {
                tokio::spawn(forward(connection, route.clone(), upstream.clone()));
            }
            // The process is most likely out of descriptors.
            Err(_) => sleep(RETRY_EVERY).await,
        }
    }
}

async fn forward(
    mut connection: TcpStream,
    mut route: watch::Receiver<Route>,
    upstream: watch::Sender<Upstream>,
) {
    _ = connection.set_nodelay(true);
    let deadline = Instant::now() + HOLD;
    let mut leader_found = upstream.subscribe();
    loop {
        let Route { destination, expects_leader, fallback } = route.borrow_and_update().clone();
        match destination {
            Destination::Local(server) => return server.push(connection),
            Destination::Remote { address, leader_key } => {
                let leader = connect(&address, leader_key, &connection, &upstream).await;
                if let Some(mut leader) = leader {
                    return tokio::select! {
                        _ = copy_bidirectional(&mut connection, &mut leader) => {}
                        _ = route.wait_for(|route| !route.destination.is_remote(leader_key)) => {}
                    };
                }
            }
            Destination::Unknown => {}
        }
        if !expects_leader || Instant::now() >= deadline {
            if let Some(fallback) = fallback {
                fallback.push(connection);
            }
            return;
        }
        tokio::select! {
            Ok(()) = route.changed() => {}
            Ok(()) = leader_found.changed() => {}
            () = sleep(RETRY_EVERY) => {}
        }
    }
}

/// What all connections together have learned about reaching the holder of one leader key. Its
/// watchers are woken only when the leader is found to answer.
#[derive(Debug, Default)]
struct Upstream {
    leader_key: LeaderKeyId,
    answers_at: Option<SocketAddr>,
    probed_at: Option<Instant>,
}

/// Dials the leader for the peer's connection `from`.
///
/// While the leader is not known to answer, only one connection every [`RETRY_EVERY`] resolves its
/// name and dials it. Otherwise thousands of waiting agents would each do so, over and over.
async fn connect(
    address: &str,
    leader_key: LeaderKeyId,
    from: &TcpStream,
    upstream: &watch::Sender<Upstream>,
) -> Option<TcpStream> {
    let (mut known, mut may_probe) = (None, false);
    upstream.send_if_modified(|upstream| {
        if upstream.leader_key != leader_key {
            *upstream = Upstream { leader_key, ..Upstream::default() };
        }
        known = upstream.answers_at;
        may_probe = upstream.probed_at.is_none_or(|at| at.elapsed() >= RETRY_EVERY);
        if may_probe {
            upstream.probed_at = Some(Instant::now());
        }
        false
    });
    let leader = match known {
        Some(known) => timeout(CONNECT_TIMEOUT, TcpStream::connect(known)).await,
        None if may_probe => timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await,
        None => return None,
    };
    // If the leader advertises an address such as `localhost`, it leads back to this proxy. The
    // connection would then go round until the descriptors ran out.
    let leader = leader
        .ok()
        .and_then(Result::ok)
        .filter(|leader| leader.peer_addr().ok() != from.local_addr().ok());
    let answers_at = leader.as_ref().and_then(|leader| leader.peer_addr().ok());
    upstream.send_if_modified(|upstream| {
        if upstream.leader_key != leader_key {
            return false;
        }
        let is_newly_found = upstream.answers_at.is_none() && answers_at.is_some();
        upstream.answers_at = answers_at;
        is_newly_found
    });
    let leader = leader?;
    _ = leader.set_nodelay(true);
    Some(leader)
}
