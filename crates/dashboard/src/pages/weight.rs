//! Changing a weight: first a dry run, and then the change.

use std::sync::Arc;

use axum::Form;
use axum::extract::{Query, State};
use axum::response::Redirect;
use maud::{Markup, html};
use offerd_client::{ChangeOptions, CredentialKind, Error, Forecast, RoleChange, RolesChanged};
use serde::Deserialize;

use super::{Failure, Page, frame, percent, span};
use crate::{Dashboard, Overview};

/// The most entries in the list of roles to choose from, and in each list of a forecast.
const ROWS: usize = 100;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Edit {
    role: String,
    weight: String,
}

impl Edit {
    async fn make(&self, dashboard: &Dashboard, dry_run: bool) -> Result<RolesChanged, Error> {
        let (mut change, mut options) = (RoleChange::default(), ChangeOptions::default());
        (change.weight, options.dry_run) = (Some(self.weight.trim().parse()?), dry_run);
        dashboard.client.set_role(&self.role.trim().parse()?, &change, options).await
    }
}

pub(crate) async fn preview(
    State(dashboard): State<Arc<Dashboard>>,
    Query(edit): Query<Edit>,
) -> Page {
    let overview = dashboard.overview.get(Overview::read(&dashboard.client)).await?;
    let present = overview.roles.iter().find(|each| each.role.name.as_str() == edit.role.trim());
    let outcome =
        if edit.weight.is_empty() { None } else { Some(edit.make(&dashboard, true).await) };
    let weight = present
        .filter(|_| outcome.is_none())
        .map_or(edit.weight.clone(), |each| each.role.policy.weight.to_string());
    let content = html! {
        form {
            label { "Role " input name="role" list="names" value=(edit.role) required; }
            datalist #names { @for each in overview.roles.iter().take(ROWS) { option value=(each.role.name) {} } }
            label { "Weight " input name="weight" value=(weight) size="8" required; }
            button #preview { "Preview" }
        }
        @match outcome {
            None => p.faint { "A preview tries the change on a copy of the cluster. Nothing changes until you apply it." },
            Some(Err(error)) => p #failure .alert { (error) },
            Some(Ok(changed)) => section #forecast {
                h2 { "With weight " (edit.weight) " for " (edit.role) @if present.is_none() { ", which is a new role" } }
                @if let Some(forecast) = &changed.forecast { (describe(forecast)) }
                @if dashboard.credential.kind == CredentialKind::Operator {
                    form method="post" action="weight" {
                        input type="hidden" name="role" value=(edit.role);
                        input type="hidden" name="weight" value=(edit.weight);
                        button #apply .primary { "Apply" }
                    }
                } @else { p.faint { "Only an operator can apply it." } }
            },
        }
    };
    Ok(frame("Weights", &content))
}

fn describe(forecast: &Forecast) -> Markup {
    html! {
        @if !forecast.roles.is_empty() {
            table {
                tr { th { "Role" } @for name in ["Share now", "Share after", "Tasks now", "Tasks after"] { th.number { (name) } } }
                @for role in forecast.roles.iter().take(ROWS) {
                    tr {
                        td { (role.name) }
                        td.number { (percent(role.share_before)) } td.number { b { (percent(role.share_after)) } }
                        td.number { (role.tasks_before) } td.number { b { (role.tasks_after) } }
                    }
                }
            }
        }
        @if forecast.pauses > 0 { p { "Tasks that would be paused, with nothing lost: " b { (forecast.pauses) } } }
        p { "Tasks that would be revoked: " b { (forecast.revocations) } }
        ul {
            @for task in forecast.revoked.iter().take(ROWS) {
                li { a href={ "task?id=" (task.id) } { (task.id) } " " (task.name) " of " (task.role) " on " (task.agent) ", which has run for " (span(task.age)) }
            }
        }
    }
}

pub(crate) async fn apply(
    State(dashboard): State<Arc<Dashboard>>,
    Form(edit): Form<Edit>,
) -> Result<Redirect, Failure> {
    edit.make(&dashboard, false).await?;
    dashboard.overview.clear().await;
    Ok(Redirect::to("."))
}
