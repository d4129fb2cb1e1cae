//! Serves the endpoints of services over HTTP, as a client of the cluster.
//!
//! It runs beside the proxy, and not in the master. So the proxy has one address to ask whichever master leads, and while
//! none does, it is given the endpoints as they last were.

mod formats;

use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use offerd_client::{EndpointWatch, Error, ErrorKind};
use tokio::net::TcpListener;
use tokio::sync::watch;

/// It is short, since a new master counts a copy's shutdown delay from its own start.
const RETRY_AFTER: Duration = Duration::from_millis(200);
const INDEX: &str = "The endpoints are at /traefik and /prometheus.\n";

struct Pages {
    traefik: Bytes,
    prometheus: Bytes,
}

/// Serves until the future is dropped, or the cluster refuses the credential.
pub async fn serve(listener: TcpListener, endpoints: EndpointWatch) -> Error {
    let (publisher, pages) = watch::channel(None::<Pages>);
    let page = |choose: fn(&Pages) -> Bytes| {
        let pages = pages.clone();
        get(async move || match pages.borrow().as_ref().map(choose) {
            Some(page) => ([(CONTENT_TYPE, "application/json")], page).into_response(),
            // An empty list would make a proxy drop the endpoints that it has.
            None => {
                (StatusCode::SERVICE_UNAVAILABLE, "No master has answered yet.\n").into_response()
            }
        })
    };
    let router = Router::new()
        .route("/traefik", page(|pages| pages.traefik.clone()))
        .route("/prometheus", page(|pages| pages.prometheus.clone()))
        .fallback((StatusCode::NOT_FOUND, INDEX));
    tokio::select! {
        never = offerd_http::serve(listener, router) => match never {},
        error = keep_up(endpoints, publisher) => error,
    }
}

async fn keep_up(mut endpoints: EndpointWatch, publisher: watch::Sender<Option<Pages>>) -> Error {
    let mut is_cut_off = false;
    loop {
        match endpoints.next().await {
            Ok(services) => {
                if std::mem::take(&mut is_cut_off) {
                    tracing::info!("a master has answered");
                }
                let [traefik, prometheus] = [formats::traefik, formats::prometheus]
                    .map(|format| format(&services).to_string().into());
                publisher.send_replace(Some(Pages { traefik, prometheus }));
            }
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                if !std::mem::replace(&mut is_cut_off, true) {
                    tracing::warn!(%error, "the endpoints stay as they are until a master answers");
                }
                tokio::time::sleep(RETRY_AFTER).await;
            }
            Err(error) => return error,
        }
    }
}
