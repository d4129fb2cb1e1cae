//! Where a connection to one of several masters goes.
//!
//! A standby passes the bytes on to the leader. All masters have certificates of one CA for one name,
//! so TLS runs from end to end, and a client needs no code to be redirected. During an election the
//! connection is held, so peers are served the moment it ends and not when their back-off does.

use std::convert::Infallible;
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

pub(crate) async fn admit(listener: TcpListener, route: watch::Receiver<Route>) -> Infallible {
    loop {
        match listener.accept().await {
            Ok((connection, _)) => drop(tokio::spawn(direct(connection, route.clone()))),
            // It is out of descriptors, most likely.
            Err(_) => sleep(RETRY_EVERY).await,
        }
    }
}

async fn direct(mut connection: TcpStream, mut route: watch::Receiver<Route>) {
    _ = connection.set_nodelay(true);
    let deadline = Instant::now() + HOLD;
    loop {
        let Route { way, refusal, is_hopeful } = route.borrow_and_update().clone();
        match way {
            Some(Way::Here(entrance)) => return drop(entrance.send(connection)),
            Some(Way::Onward(address, seat)) => {
                if let Some(mut leader) = connect(&address, &connection).await {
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
        if let Ok(Err(_)) = timeout(RETRY_EVERY, route.changed()).await {
            return;
        }
    }
}

/// An address such as `localhost` leads back here, and would go round until the descriptors ran out.
async fn connect(address: &str, from: &TcpStream) -> Option<TcpStream> {
    let leader = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await.ok()?.ok()?;
    leader.set_nodelay(true).ok()?;
    (leader.peer_addr().ok()? != from.local_addr().ok()?).then_some(leader)
}
