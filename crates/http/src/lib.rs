//! Serves HTTP for the Mesos gateway, the dashboard and the master's metrics.
//!
//! `axum::serve` waits for a client without end, so anyone who can reach its port can hold memory and
//! descriptors for good. This server bounds both, and drops a request that stalls.
//!
//! A request's body is read only when its handler asks for it. So a handler should check the client's
//! credential first, and mark its response as [`Authenticated`] if that is good.
//!
//! | File | Job |
//! |---|---|
//! | `limits` | The bounds, with their reasons |
//! | `strangers` | Bounds the connections that have shown no credential |
//! | `tls` | A server's certificate, and the handshake |
//! | `connection` | Serves one connection |
//! | `watchdog` | Knows when a connection has stalled |
//! | `request_body` | Bounds the size and the time of a request's body |

mod connection;
mod limits;
mod request_body;
mod strangers;
#[cfg(test)]
mod tests;
mod tls;
mod watchdog;

use std::convert::Infallible;

use axum::Router;
use axum::serve::Listener;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::limits::Limits;
use crate::request_body::BodyReader;
use crate::strangers::Strangers;
pub use crate::tls::Tls;
use crate::watchdog::Watchdog;

/// An extension of a response, which says that the client has shown a good credential.
///
/// Such a client may take as long as it likes over the response, which may be a stream without end. It
/// may then leave its connection idle, as Mesos frameworks do between calls.
#[derive(Debug, Clone, Copy)]
pub struct Authenticated;

/// Serves until the future is dropped, which also closes every connection.
pub async fn serve(listener: TcpListener, router: Router) -> Infallible {
    serve_within(Limits::default(), listener, None, router).await
}

/// As [`serve`], for HTTPS.
pub async fn serve_tls(listener: TcpListener, tls: Tls, router: Router) -> Infallible {
    serve_within(Limits::default(), listener, Some(tls), router).await
}

async fn serve_within(
    limits: Limits,
    mut listener: TcpListener,
    tls: Option<Tls>,
    router: Router,
) -> Infallible {
    let (bodies, mut strangers) = (BodyReader::new(limits), Strangers::new(limits));
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            // Unlike tokio's own `accept`, this one waits out an error such as a lack of descriptors.
            (socket, _) = Listener::accept(&mut listener) => {
                strangers.make_room().await;
                let watchdog = Watchdog::new(limits.stall);
                let serving = connection::serve(socket, tls.clone(), router.clone(), bodies.clone(), watchdog.clone());
                strangers.add(watchdog, connections.spawn(serving));
            }
            Some(_) = connections.join_next() => {}
        }
    }
}
