//! A page, and the frame around it.
//!
//! To refresh a page, the script fetches it again and applies what has changed within `main`. All links are relative.

use std::time::Duration;

use axum::Extension;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use offerd_client::{Error, ErrorKind, Invalid};
use offerd_text::printable;

use super::sentence;
use crate::data::{Part, Visit};

/// Each link of the menu, and the paths that belong to it.
const MENU: [(&str, &str, &[&str]); 9] = [
    ("Jobs", ".", &["/", "/jobs", "/job", "/frameworks", "/framework"]),
    ("Tasks", "tasks", &["/tasks", "/task", "/log"]),
    ("Services", "services", &["/services", "/service"]),
    ("Schedules", "schedules", &["/schedules"]),
    ("Volumes", "volumes", &["/volumes"]),
    ("Cluster", "cluster", &["/cluster"]),
    ("Roles", "roles", &["/roles", "/role", "/policy", "/weight"]),
    ("Agents", "agents", &["/agents", "/agent"]),
    ("Events", "events", &["/events"]),
];

/// The error is a page too, which says what went wrong.
pub(crate) type Outcome<T = Page> = Result<T, Page>;

#[derive(Debug, Clone)]
pub(crate) struct Page {
    title: String,
    content: Markup,
    status: StatusCode,
    is_live: bool,
}

impl Page {
    pub(crate) fn new(title: impl Into<String>, content: Markup) -> Self {
        Self { title: title.into(), content, status: StatusCode::OK, is_live: true }
    }

    /// It is live like any other, so it turns into the page that was meant once that can be had.
    pub(crate) fn failure(status: StatusCode, problem: &str) -> Self {
        let title = match status {
            StatusCode::NOT_FOUND => "Not found",
            StatusCode::FORBIDDEN => "Not allowed",
            StatusCode::SERVICE_UNAVAILABLE => "Waiting for the master",
            _ => "That did not work",
        };
        let content = html! {
            h1 { (title) }
            p #failure .alert role="alert" { (sentence(problem)) }
            p { button #back { "Go back" } " " a href="." { "Go to the jobs" } }
        };
        Self::new(title, content).with_status(status)
    }

    pub(crate) fn missing() -> Self {
        Self::failure(StatusCode::NOT_FOUND, "the dashboard has no page at this address").fixed()
    }

    /// The script leaves it as it is.
    #[must_use]
    pub(crate) fn fixed(self) -> Self {
        Self { is_live: false, ..self }
    }

    #[must_use]
    pub(crate) fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    /// Says on top of the page why its form has failed. Refreshes leave that there.
    #[must_use]
    pub(crate) fn refused(self, error: &Error) -> Self {
        let content = html! {
            p #failure .alert role="alert" data-kept {
                (sentence(&error.to_string()))
                @if error.kind() == ErrorKind::Unavailable { " It may have had its effect all the same." }
            }
            (self.content)
        };
        Self { content, status: status_of(error), ..self }
    }
}

fn status_of(error: &Error) -> StatusCode {
    match error.kind() {
        ErrorKind::Invalid => StatusCode::BAD_REQUEST,
        ErrorKind::Denied => StatusCode::FORBIDDEN,
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::Conflict => StatusCode::CONFLICT,
        ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::BAD_GATEWAY,
    }
}

impl From<Error> for Page {
    fn from(error: Error) -> Self {
        Self::failure(status_of(&error), &error.to_string())
    }
}

impl From<Invalid> for Page {
    fn from(error: Invalid) -> Self {
        Self::from(Error::from(error)).fixed()
    }
}

/// The router puts the frame around it, since only then is the age of its figures known.
impl IntoResponse for Page {
    fn into_response(self) -> Response {
        Extension(self).into_response()
    }
}

/// Shows a part of a page, or else why that is not there.
pub(crate) fn when_read<T>(part: &Part<T>, show: impl FnOnce(&T) -> Markup) -> Markup {
    match part {
        Some(Ok(answer)) => show(answer),
        Some(Err(error)) => html! { p.problem { (sentence(&error.to_string())) } },
        None => html! { p.faint.pending { "Reading\u{2026}" } },
    }
}

/// `visit` is `None` for someone who has not been let in.
pub(crate) fn frame(page: Page, path: &str, visit: Option<&Visit>) -> Response {
    let freshness = visit.map(|visit| visit.freshness().clone()).unwrap_or_default();
    let age = freshness.oldest.map(|at| at.elapsed());
    let depth = path.matches('/').count().saturating_sub(1);
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (printable(&page.title)) " · offerd" }
                @if depth > 0 { base href=("../".repeat(depth)); }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="page.css";
                script src="page.js" defer {}
            }
            body {
                a.skip href="#main" { "Skip to the content" }
                header.top {
                    a.brand href="." { "offerd" }
                    @if let Some(visit) = visit { (menu(path, visit, age)) }
                }
                p #stale .alert role="alert" hidden[freshness.trouble.is_none()] {
                    @if let Some(trouble) = &freshness.trouble { "These figures are out of date. " (sentence(trouble)) }
                }
                main #main tabindex="-1" data-live[page.is_live] { (page.content) }
            }
        }
    };
    (page.status, Html(document.into_string())).into_response()
}

/// `age` is that of the page's oldest figures.
fn menu(path: &str, visit: &Visit, age: Option<Duration>) -> Markup {
    let session = visit.session();
    html! {
        nav aria-label="Pages" {
            @for (name, link, paths) in MENU {
                a href=(link) aria-current=[paths.contains(&path).then_some("page")] { (name) }
            }
        }
        .viewer {
            @if let Some(age) = age { p #age data-age=(age.as_millis()) { "Updated " (offerd_text::rough_span(age)) " ago" } }
            span.faint { (visit.viewer().credential().name) }
            @if session.can_sign_out() {
                form method="post" action="sign-out" { (session.form_field()) button #sign-out .quiet { "Sign out" } }
            }
        }
    }
}
