//! The paths, the token before them, and the headers that keep users' text from running as code.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{self, CONTENT_TYPE};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Extension, Router};
use offerd_http::Authenticated;
use ring::digest::{SHA256, digest};

use crate::pages::{Failure, home, tasks, weight};
use crate::{Dashboard, heat};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

pub(crate) fn all(dashboard: Arc<Dashboard>) -> Router {
    let (first, asset) =
        (dashboard.path(), |kind, text| get(move || async move { ([(CONTENT_TYPE, kind)], text) }));
    Router::new()
        .route("/{token}", get(move || async move { Redirect::to(&first) }))
        .route("/{token}/", get(home::show))
        .route("/{token}/agents.json", get(agents))
        .route("/{token}/tasks", get(tasks::list))
        .route("/{token}/task", get(tasks::show))
        .route("/{token}/output", get(tasks::output))
        .route("/{token}/weight", get(weight::preview).post(weight::apply))
        .route("/{token}/page.css", asset("text/css", include_str!("assets/page.css")))
        .route("/{token}/page.js", asset("text/javascript", include_str!("assets/page.js")))
        .layer(from_fn_with_state(dashboard.clone(), guard))
        .with_state(dashboard)
}

async fn guard(State(dashboard): State<Arc<Dashboard>>, request: Request, next: Next) -> Response {
    // Compare hashes, so that the time the comparison takes says nothing about the token.
    let [given, token] =
        [request.uri().path().split('/').nth(1).unwrap_or_default(), &dashboard.token]
            .map(|text| digest(&SHA256, text.as_bytes()));
    let mut response = match given.as_ref() == token.as_ref() {
        true => (Extension(Authenticated), next.run(request).await).into_response(),
        false => (
            StatusCode::FORBIDDEN,
            "Open the address that `offerd dashboard` printed. It is new at each start.\n",
        )
            .into_response(),
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn agents(State(dashboard): State<Arc<Dashboard>>) -> Result<impl IntoResponse, Failure> {
    let cells = dashboard.heat.get(heat::read(&dashboard.client)).await?;
    Ok(([(CONTENT_TYPE, "application/json")], String::clone(&cells)))
}
