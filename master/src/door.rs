//! Where a connection to one of several masters goes.
//!
//! A standby passes the bytes on to the leader. All masters have certificates of one CA for one name,
//! so TLS runs from end to end, and a client needs no code to be redirected. During an election the
//! connection is held, so peers are served the moment it ends and not when their back-off does.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};

/// Longer than an election, and shorter than a client waits.
const HOLD: Duration = Duration::from_secs(4);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_EVERY: Duration = Duration::from_millis(250);

pub(crate) type Entrance = mpsc::UnboundedSender<TcpStream>;

#[derive(Debug, Clone, Default)]
pub(crate) struct Route {
    pub(crate) way: Option<Way>,
    /// If there is no way, or it fails: to a server that says why.
    pub(crate) refusal: Option<Entrance>,
    /// Whether a leader can be expected soon.
    pub(crate) is_hopeful: bool,
}

impl Route {
    /// What tells one way from another: none, this master's own, or another's seat.
    pub(crate) fn seat(&self) -> Option<Option<i64>> {
        self.way.as_ref().map(|way| match way {
            Way::Here(_) => None,
            Way::Onward(_, seat) => Some(*seat),
        })
    }
}

#[derive(Debug, Clone)]
pub(crate) enum Way {
    Here(Entrance),
    /// The leader's address, and the revision of its seat.
    Onward(String, i64),
}

/// What is known of the way to the holder of a seat. Its watchers hear only when one is found.
#[derive(Debug, Default)]
struct Upstream {
    seat: i64,
    answers_at: Option<SocketAddr>,
    tried_at: Option<Instant>,
}

pub(crate) async fn admit(listener: TcpListener, route: watch::Receiver<Route>) -> Infallible {
    let upstream = watch::Sender::default();
    loop {
        match listener.accept().await {
            Ok((connection, _)) => {
                drop(tokio::spawn(direct(connection, route.clone(), upstream.clone())))
            }
            // It is out of descriptors, most likely.
            Err(_) => sleep(RETRY_EVERY).await,
        }
    }
}

async fn direct(
    mut connection: TcpStream,
    mut route: watch::Receiver<Route>,
    upstream: watch::Sender<Upstream>,
) {
    _ = connection.set_nodelay(true);
    let (deadline, mut found) = (Instant::now() + HOLD, upstream.subscribe());
    loop {
        let Route { way, refusal, is_hopeful } = route.borrow_and_update().clone();
        match way {
            Some(Way::Here(entrance)) => return drop(entrance.send(connection)),
            Some(Way::Onward(address, seat)) => {
                if let Some(mut leader) = connect(&address, seat, &connection, &upstream).await {
                    let has_moved = |route: &Route| route.seat() != Some(Some(seat));
                    return tokio::select! {
                        _ = copy_bidirectional(&mut connection, &mut leader) => {}
                        _ = route.wait_for(has_moved) => {}
                    };
                }
            }
            None => {}
        }
        if !is_hopeful || Instant::now() >= deadline {
            return drop(refusal.map(|refusal| refusal.send(connection)));
        }
        tokio::select! {
            Ok(()) = route.changed() => {}
            Ok(()) = found.changed() => {}
            () = sleep(RETRY_EVERY) => {}
        }
    }
}

/// While the leader is not known to answer, only one connection in a while looks it up and tries it.
async fn connect(
    address: &str,
    seat: i64,
    from: &TcpStream,
    upstream: &watch::Sender<Upstream>,
) -> Option<TcpStream> {
    let (mut known, mut is_its_turn) = (None, false);
    upstream.send_if_modified(|upstream| {
        if upstream.seat != seat {
            *upstream = Upstream { seat, ..Upstream::default() };
        }
        known = upstream.answers_at;
        is_its_turn = upstream.tried_at.is_none_or(|at| at.elapsed() >= RETRY_EVERY);
        upstream.tried_at = upstream.tried_at.filter(|_| !is_its_turn).or(Some(Instant::now()));
        false
    });
    let leader = match known {
        Some(known) => timeout(CONNECT_TIMEOUT, TcpStream::connect(known)).await,
        None if is_its_turn => timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await,
        None => return None,
    };
    // An address such as `localhost` leads back here, and would go round until the descriptors ran out.
    let leader = leader
        .ok()
        .and_then(Result::ok)
        .filter(|leader| leader.peer_addr().ok() != from.local_addr().ok());
    let answers_at = leader.as_ref().and_then(|leader| leader.peer_addr().ok());
    upstream.send_if_modified(|upstream| {
        upstream.seat == seat
            && std::mem::replace(&mut upstream.answers_at, answers_at).is_none()
            && answers_at.is_some()
    });
    leader.inspect(|leader| _ = leader.set_nodelay(true))
}
