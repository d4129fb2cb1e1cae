//! The pages, and the frame and wording that they share.
//!
//! To refresh a page, the script fetches it again, and replaces each element that has `data-live`
//! with the new element of the same id.
//! All links are relative, so they keep the token.

pub(crate) mod home;
pub(crate) mod tasks;
pub(crate) mod weight;

use std::time::{Duration, SystemTime};

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use offerd_client::{Error, ErrorKind, Invalid, Kind, Resources, Time};

pub(crate) type Page = Result<Html<String>, Failure>;

fn frame(title: &str, content: &Markup) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · offerd" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="page.css";
                script src="page.js" defer {}
            }
            body {
                nav { a.brand href="." { "offerd" } a href="." { "Cluster" } a href="tasks" { "Tasks" } a href="weight" { "Weights" } }
                p #stale .alert role="alert" hidden {}
                main { (content) }
            }
        }
    };
    Html(page.into_string())
}

#[derive(Debug)]
pub(crate) struct Failure(Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<Invalid> for Failure {
    fn from(error: Invalid) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = match self.0.kind() {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::Denied => StatusCode::FORBIDDEN,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Conflict => StatusCode::CONFLICT,
            _ => StatusCode::BAD_GATEWAY,
        };
        (status, frame("Error", &html! { p #failure .alert { (self.0) } })).into_response()
    }
}

/// A field of a form, which is `None` if it was left empty.
fn optional<T: std::str::FromStr<Err = Invalid>>(text: &str) -> Result<Option<T>, Invalid> {
    Some(text.trim()).filter(|text| !text.is_empty()).map(str::parse).transpose()
}

pub(crate) fn percent(fraction: f64) -> String {
    format!("{:.1}%", fraction * 100.0)
}

/// A length of time in its largest unit, such as `3h`.
pub(crate) fn span(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

fn age(then: Time) -> String {
    span(Time::from(SystemTime::now()) - then)
}

fn amount(resources: &Resources, kind: &Kind) -> String {
    kind.format_rounded(resources.get(kind))
}

/// The cells for cpus and memory, each as used of allocated.
fn use_cells(used: &Resources, allocated: &Resources) -> Markup {
    html! {
        @for kind in &[Kind::CPUS, Kind::MEM] {
            td.number { (amount(used, kind)) span.faint { " / " (amount(allocated, kind)) } }
        }
    }
}
