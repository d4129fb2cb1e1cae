//! One file for each page, with the actions of its forms. The private modules are parts of pages.

pub(crate) mod agent;
pub(crate) mod agents;
pub(crate) mod cluster;
pub(crate) mod downloads;
pub(crate) mod events;
mod failures;
pub(crate) mod frameworks;
pub(crate) mod job;
pub(crate) mod jobs;
mod output;
pub(crate) mod policy;
pub(crate) mod role;
pub(crate) mod roles;
pub(crate) mod schedules;
pub(crate) mod services;
pub(crate) mod task;
mod task_table;
pub(crate) mod tasks;
pub(crate) mod volumes;
mod waiting;

use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use offerd_client::Error;

use crate::data::Visit;
use crate::view::controls::input;
use crate::view::{Outcome, Page};

/// A page that is one list with a search. `hint` says what the search looks in.
fn searched_list(visit: &Visit, title: &str, hint: &str, table: Markup, pager: Markup) -> Page {
    let content = html! {
        h1 { (title) }
        section #list {
            form.filters role="search" { (input("Search", "q", hint, visit.query())) button { "Show" } }
            (table)
            (pager)
        }
    };
    Page::new(title, content)
}

/// After a form has had its effect, this goes back to its page. If it has had none, it shows the page with the form as
/// it was filled in, and the reason.
async fn after_action(
    visit: &Visit,
    page: &str,
    done: Result<(), Error>,
    show: impl Future<Output = Outcome>,
) -> Response {
    match done {
        Ok(()) => Redirect::to(&visit.query().link(page)).into_response(),
        Err(error) => {
            let page = show.await.unwrap_or_else(|_| {
                Page::new("That did not work", html! { h1 { "That did not work" } })
            });
            page.refused(&error).into_response()
        }
    }
}
