//! The paths, and what happens to every request on its way to a page and back.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{self, CONTENT_TYPE};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use offerd_http::Authenticated;
use tower::Service;

use crate::Dashboard;
use crate::access::{self, Gate, Refusal};
use crate::data::Visit;
use crate::pages::{
    agent, agents, cluster, downloads, events, frameworks, job, jobs, policy, role, roles,
    schedules, services, task, tasks, volumes,
};
use crate::params::Params;
use crate::view::{Page, frame};

/// No page runs or loads anything but the dashboard's own two files, whatever text gets into it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      form-action 'self'; frame-ancestors 'none'; base-uri 'self'";
/// The last part starts the others.
const SCRIPT: &str = concat!(
    include_str!("assets/basics.js"),
    include_str!("assets/times.js"),
    include_str!("assets/morph.js"),
    include_str!("assets/maps.js"),
    include_str!("assets/forms.js"),
    include_str!("assets/refresh.js")
);
/// The longest form is a policy with many reservations.
const FORM_BYTES: usize = 1 << 20;

fn pages() -> Router {
    Router::new()
        .route("/", get(jobs::show))
        .route("/jobs", get(jobs::show))
        .route("/job", get(job::show).post(job::act))
        .route("/outputs", get(downloads::outputs))
        .route("/tasks", get(tasks::show))
        .route("/task", get(task::show).post(task::kill))
        .route("/log", get(task::log))
        .route("/output", get(downloads::output))
        .route("/frameworks", get(frameworks::list))
        .route("/framework", get(frameworks::show))
        .route("/services", get(services::list))
        .route("/service", get(services::show))
        .route("/schedules", get(schedules::show))
        .route("/volumes", get(volumes::show))
        .route("/cluster", get(cluster::show))
        .route("/agents.json", get(cluster::heat))
        .route("/agents", get(agents::show))
        .route("/agent", get(agent::show).post(agent::act))
        .route("/roles", get(roles::show))
        .route("/role", get(role::show))
        .route("/policy", get(policy::show).post(policy::submit))
        .route("/weight", get(policy::show).post(policy::set_weight))
        .route("/events", get(events::show))
        .fallback(async || Page::missing())
        .method_not_allowed_fallback(async || Page::missing())
}

pub(crate) fn all(dashboard: Arc<Dashboard>) -> Router {
    Router::new().fallback(serve).with_state((dashboard, pages()))
}

async fn serve(
    State((dashboard, pages)): State<(Arc<Dashboard>, Router)>,
    request: Request,
) -> Response {
    let mut response = respond(dashboard, pages, request).await;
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

async fn respond(dashboard: Arc<Dashboard>, mut pages: Router, request: Request) -> Response {
    let (request, body) = request.into_parts();
    let (gate, is_post) = (&dashboard.gate, request.method == Method::POST);
    let Some(path) = gate.path_within(request.uri.path()) else {
        let why = "Open the address that `offerd dashboard` printed. It is new at each start.\n";
        return (StatusCode::FORBIDDEN, why).into_response();
    };
    let query = Params::parse(request.uri.query().unwrap_or_default().as_bytes());
    let refuse = |page: Page| frame(page, path, None);
    match (path, gate) {
        ("", _) => return Redirect::to(&gate.path()).into_response(),
        ("/page.css", _) => return asset("text/css", include_str!("assets/page.css")),
        ("/page.js", _) => return asset("text/javascript", SCRIPT),
        _ if is_post && access::is_from_another_site(&request.headers) => {
            return refuse(access::forged());
        }
        ("/sign-in", Gate::Shared(sessions)) if is_post => {
            let form = read_form(body, access::SIGN_IN_BYTES).await;
            return access::sign_in(sessions, &form).await.unwrap_or_else(refuse);
        }
        ("/sign-in", Gate::Shared(_)) => return Redirect::to(".").into_response(),
        _ => {}
    }
    let session = match gate.admit(&request.headers).await {
        Ok(session) => session,
        Err(Refusal::SignIn(why)) => {
            return refuse(access::sign_in_form(why.as_deref(), &query.link(&path[1..])));
        }
        Err(Refusal::Revoked(error)) => return refuse(error.into()),
    };
    // A body is read only from someone who has been admitted.
    let form = if is_post { read_form(body, FORM_BYTES).await } else { Params::default() };
    if is_post && !session.has_sent(&form) {
        return refuse(access::forged());
    }
    if let ("/sign-out", Gate::Shared(sessions), true) = (path, gate, is_post) {
        return access::sign_out(sessions, &request.headers);
    }
    let is_refresh = access::is_refresh(&request.headers);
    let visit = Visit::new(dashboard.clone(), session, query, form, is_refresh);
    let inner = Request::builder().method(&request.method).uri(path).extension(visit.clone());
    let Ok(mut response) =
        pages.call(inner.body(Body::empty()).expect("the path is from a URI")).await;
    if let Some(page) = response.extensions_mut().remove::<Page>() {
        response = frame(page, path, Some(&visit));
    }
    response.extensions_mut().insert(Authenticated);
    response
}

/// A body that is too long or cut short has no fields.
async fn read_form(body: Body, most_bytes: usize) -> Params {
    Params::parse(&axum::body::to_bytes(body, most_bytes).await.unwrap_or_default())
}

fn asset(kind: &'static str, text: &'static str) -> Response {
    ([(CONTENT_TYPE, kind)], text).into_response()
}
