//! Serves one connection, until it closes or stalls.

use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{Request, StatusCode};
use axum::response::Response;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tower::Service;

use crate::Authenticated;
use crate::request_body::BodyReader;
use crate::tls::{Handshake, Tls};
use crate::watchdog::Watchdog;

/// After this long the kernel probes an idle connection, and closes it if the client's host has gone.
const PROBE_AFTER: Duration = Duration::from_secs(60);

pub(crate) async fn serve(
    socket: TcpStream,
    tls: Option<Tls>,
    router: Router,
    bodies: BodyReader,
    watchdog: Watchdog,
) {
    _ = socket.set_nodelay(true);
    _ = SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(PROBE_AFTER));
    let Some(tls) = tls else { return exchange(socket, router, bodies, watchdog).await };
    let handshake = tokio::select! {
        handshake = tls.accept(socket) => handshake,
        () = watchdog.stalled() => return,
    };
    match handshake {
        Ok(Handshake::Done(stream)) => exchange(stream, router, bodies, watchdog).await,
        Ok(Handshake::NotTls(socket)) => {
            let refusal = async || {
                (
                    StatusCode::BAD_REQUEST,
                    "This port has TLS: use an address that begins with https://\n",
                )
            };
            exchange(socket, Router::new().fallback(refusal), bodies, watchdog).await;
        }
        Err(_) => {}
    }
}

async fn exchange(
    mut socket: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    bodies: BodyReader,
    watchdog: Watchdog,
) {
    let limits = bodies.limits();
    let (input, output) = tokio::io::split(&mut socket);
    let io = TokioIo::new(tokio::io::join(WatchedInput { input, watchdog: &watchdog }, output));
    let service =
        service_fn(|request| respond(request, router.clone(), bodies.clone(), watchdog.clone()));
    let exchanges = http1::Builder::new()
        .header_read_timeout(None)
        .max_buf_size(limits.small_bytes)
        .serve_connection(io, service);
    tokio::select! {
        _ = exchanges => {}
        () = watchdog.stalled() => return,
    }
    // Closing a socket that has unread input resets it, and a client that was refused while it was still
    // sending would never learn why. So the rest of its input is thrown away first.
    let close = async {
        _ = socket.shutdown().await;
        tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
    };
    _ = timeout(limits.stall, close).await;
}

async fn respond(
    request: Request<Incoming>,
    mut router: Router,
    bodies: BodyReader,
    watchdog: Watchdog,
) -> Result<Response, Infallible> {
    watchdog.on_headers();
    let (headers, incoming) = request.into_parts();
    let (body, receipt) = bodies.bound(incoming);
    let response = router.call(Request::from_parts(headers, body)).await?;
    let response = receipt.refusal().unwrap_or(response);
    let responding = watchdog.on_response(response.extensions().get::<Authenticated>().is_some());
    // The closure owns `responding`, which is therefore dropped when hyper has done with the body.
    // `map_err` is used because, unlike `map_frame`, it keeps the body's length.
    Ok(response.map(|body| {
        Body::new(body.map_err(move |error| {
            let _owned = &responding;
            error
        }))
    }))
}

/// A socket's input, which tells the watchdog when bytes arrive.
struct WatchedInput<'a, R> {
    input: R,
    watchdog: &'a Watchdog,
}

impl<R: AsyncRead + Unpin> AsyncRead for WatchedInput<'_, R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.input).poll_read(context, buffer))?;
        self.watchdog.on_bytes(&buffer.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}
