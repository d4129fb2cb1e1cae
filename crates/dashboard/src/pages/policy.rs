//! Changing a role's policy: first a dry run, and then the change.
//!
//! What is applied is what was previewed. A preview puts a fingerprint of the policy before and after into the form. If
//! either is different when the form comes back, there is a new preview and no change.

use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use offerd_client::{
    AgentName, ChangeOptions, Error, Forecast, Invalid, Resources, RevocationForecast, RoleChange,
    RoleName, RolePolicy, format_duration, parse_duration,
};
use offerd_text::listed;
use offerd_text::role::{INTERRUPTED, SHARES};
use ring::digest::{SHA256, digest};

use crate::data::Visit;
use crate::params::{Params, link};
use crate::view::controls::{checkbox, input};
use crate::view::{Outcome, Page, Table, count, id_link};

/// The rows of a forecast's list that are not folded away.
const FIRST_ROWS: usize = 15;

/// A policy for a role, as a form has it.
#[derive(Debug)]
struct Proposal {
    role: RoleName,
    policy: RolePolicy,
    force: bool,
}

struct Preview {
    proposal: Proposal,
    /// `None` if there is no such role yet.
    before: Option<RolePolicy>,
    forecast: Option<Forecast>,
}

/// The form, with the role's present policy. With `weight` in the query, it previews that.
pub(crate) async fn show(visit: Visit) -> Outcome {
    let query = visit.query();
    let present = match query.optional("role")? {
        Some(role) => present_policy(&visit, &role).await?,
        None => None,
    };
    let form = fill_in(query.text("role"), &present.unwrap_or_default());
    if !query.has("weight") {
        return Ok(page(&visit, &form, None, false));
    }
    Ok(preview_page(&visit, &form.with("weight", query.text("weight")), false).await)
}

pub(crate) async fn submit(visit: Visit) -> Response {
    let form = visit.form();
    if form.text("do") != "apply" {
        return preview_page(&visit, form, false).await.into_response();
    }
    match apply(&visit).await {
        Ok(Some(role)) => Redirect::to(&link("role", "name", role)).into_response(),
        Ok(None) => preview_page(&visit, form, true).await.into_response(),
        Err(error) => page(&visit, form, None, false).refused(&error).into_response(),
    }
}

/// What release 0.2 did with a form of a role and a weight.
pub(crate) async fn set_weight(visit: Visit) -> Outcome<Redirect> {
    let (form, mut change) = (visit.form(), RoleChange::default());
    change.weight = Some(form.required("weight")?);
    let role = form.required("role")?;
    let set = visit.viewer().client().set_role(&role, &change, ChangeOptions::default());
    visit.change(set).await.map_err(|error| Page::from(error).fixed())?;
    Ok(Redirect::to("roles"))
}

/// Returns the role, or `None` if this is not what was previewed.
async fn apply(visit: &Visit) -> Result<Option<RoleName>, Error> {
    let proposal = Proposal::read(visit.form())?;
    let before = present_policy(visit, &proposal.role).await?;
    if visit.form().text("previewed") != proposal.fingerprint(before.as_ref()) {
        return Ok(None);
    }
    visit
        .change(visit.viewer().client().replace_role(
            &proposal.role,
            &proposal.policy,
            proposal.options(false),
        ))
        .await?;
    Ok(Some(proposal.role))
}

async fn preview_page(visit: &Visit, form: &Params, is_repeated: bool) -> Page {
    let preview = async {
        let proposal = Proposal::read(form)?;
        let before = present_policy(visit, &proposal.role).await?;
        let tried = visit
            .viewer()
            .client()
            .replace_role(&proposal.role, &proposal.policy, proposal.options(true))
            .await?;
        Ok::<_, Error>(Preview { proposal, before, forecast: tried.forecast })
    };
    match preview.await {
        Ok(preview) => page(visit, form, Some(&preview), is_repeated),
        Err(error) => page(visit, form, None, false).refused(&error),
    }
}

/// It is never from the cache, since a change rests on it.
async fn present_policy(visit: &Visit, role: &RoleName) -> Result<Option<RolePolicy>, Error> {
    let roles = visit.viewer().client().roles().await?.all().await?;
    Ok(roles.into_iter().find(|each| each.name == *role).map(|each| each.policy))
}

impl Proposal {
    fn read(form: &Params) -> Result<Self, Invalid> {
        let mut policy = RolePolicy::default();
        let amounts = |name| {
            form.read(name, |text| {
                if text.eq_ignore_ascii_case("none") {
                    Ok(Resources::default())
                } else {
                    text.parse()
                }
            })
        };
        policy.weight = form.optional("weight")?.unwrap_or_default();
        (policy.guarantee, policy.limit) =
            (amounts("guarantee")?.unwrap_or_default(), amounts("limit")?.unwrap_or_default());
        (policy.min_run, policy.max_grace) =
            (form.read("min-run", parse_duration)?, form.read("max-grace", parse_duration)?);
        (policy.revoke_under, policy.max_wait) =
            (form.read("revoke-under", parse_duration)?, form.read("max-wait", parse_duration)?);
        for line in form.text("reservations").lines().map(str::trim).filter(|line| !line.is_empty())
        {
            let (agent, kept) =
                reservation(line).map_err(|why| Invalid::new(format!("reservations: {why}")))?;
            if policy.reservations.insert(agent.clone(), kept).is_some() {
                return Err(Invalid::new(format!("reservations: agent {agent} has two lines")));
            }
        }
        Ok(Self { role: form.required("role")?, policy, force: form.is_on("force") })
    }

    fn options(&self, dry_run: bool) -> ChangeOptions {
        let mut options = ChangeOptions::default();
        (options.dry_run, options.force) = (dry_run, self.force);
        options
    }

    fn fingerprint(&self, before: Option<&RolePolicy>) -> String {
        let before = before.cloned().unwrap_or_default();
        hex::encode(digest(&SHA256, format!("{before:?} {self:?}").as_bytes()))
    }
}

fn reservation(line: &str) -> Result<(AgentName, Resources), Box<dyn std::error::Error>> {
    let parts = line.split_once(|c: char| c == ':' || c.is_whitespace());
    let (agent, kept) = parts.ok_or_else(|| {
        Invalid::text(line, "is not an agent and its resources, as gpu-1: gpus=2")
    })?;
    Ok((agent.parse()?, kept.trim().trim_start_matches(':').trim().parse()?))
}

fn fill_in(role: &str, policy: &RolePolicy) -> Params {
    let reservations = policy.reservations.iter().map(|(agent, kept)| format!("{agent}: {kept}\n"));
    let times = [
        ("min-run", policy.min_run),
        ("max-grace", policy.max_grace),
        ("revoke-under", policy.revoke_under),
        ("max-wait", policy.max_wait),
    ];
    let form = Params::default()
        .with("role", role)
        .with("weight", policy.weight)
        .with("guarantee", &policy.guarantee)
        .with("limit", &policy.limit)
        .with("reservations", String::from_iter(reservations));
    times
        .into_iter()
        .fold(form, |form, (name, time)| form.with(name, listed(time.map(format_duration))))
}

fn page(visit: &Visit, form: &Params, preview: Option<&Preview>, is_repeated: bool) -> Page {
    let content = html! {
        h1 { "Policy" @if form.has("role") { " of " (crate::view::name(form.text("role"))) } }
        @if is_repeated {
            p #repeated .alert role="alert" { "Nothing was applied, since the form or the role has changed after the last preview. Here is a new one." }
        }
        form.sections method="post" action="policy" {
            (visit.session().form_field())
            section {
                .grid {
                    (input("Role", "role", "as eng or eng/search", form))
                    (input("Weight", "weight", "1", form))
                    (input("Guarantee", "guarantee", "none, or as cpus=4,mem=8GiB", form))
                    (input("Limit", "limit", "none, or as gpus=8", form))
                    (input("Min-run: how long its tasks yield only to guarantees", "min-run", "its parent's, or as 10m", form))
                    (input("Max-grace: the longest that they may take to stop", "max-grace", "its parent's, or as 2m", form))
                    (input("Revoke-under: younger tasks are revoked, though they lose work", "revoke-under", "its parent's, or as 1m", form))
                    (input("Max-wait: the longest wait for tasks that would lose work", "max-wait", "its parent's, or as 6h", form))
                    label { "Reservations, one on each line" textarea name="reservations" rows="2" placeholder="none, or as gpu-1: gpus=2" spellcheck="false" { (form.text("reservations")) } }
                }
                (checkbox("Allow guarantees that cannot all be met, and resources or agents that the cluster lacks", "force", form))
                p { button #preview name="do" value="preview" { "Preview" } " " span.faint { "This tries it on a copy of the cluster, and changes nothing." } }
            }
            @if let Some(preview) = preview { section #forecast { (describe(visit, preview)) } }
        }
    };
    Page::new("Policy", content).fixed()
}

fn describe(visit: &Visit, Preview { proposal, before, forecast }: &Preview) -> Markup {
    html! {
        h2 { "Preview" }
        @if before.is_some() { p { "Role " b { (proposal.role) } " exists, and this replaces its whole policy." } }
        dl.fields.single {
            div { dt { "Now" } dd { @match before { Some(policy) => (policy), None => "There is no such role. This would make it." } } }
            div { dt { "After" } dd { b { (proposal.policy) } } }
        }
        @if let Some(forecast) = forecast {
            @let mut roles = Vec::from_iter(&forecast.roles);
            @let () = roles.sort_by_key(|role| std::cmp::Reverse(role.tasks_before.abs_diff(role.tasks_after)));
            (folded(&roles, "roles", |id, rows| {
                Table::new(id, rows.iter().copied(), |role| role.name.to_string()).shared(SHARES, &["ROLE", "SHARE NOW", "SHARE AFTER", "TASKS NOW", "TASKS AFTER"]).or_nothing()
            }))
            @if forecast.pauses > 0 { (interrupted("paused", "paused, with nothing lost", &forecast.paused, forecast.pauses)) }
            (interrupted("revoked", "revoked", &forecast.revoked, forecast.revocations))
        }
        @if visit.viewer().is_operator() {
            input type="hidden" name="previewed" value=(proposal.fingerprint(before.as_ref()));
            p { button #apply .primary name="do" value="apply" { "Apply" } }
        } @else { p.faint { "Only an operator can apply it." } }
    }
}

/// `first` are the first of `total` tasks.
fn interrupted(id: &str, fate: &str, first: &[RevocationForecast], total: u64) -> Markup {
    html! {
        p { "Tasks that would be " (fate) ": " b { (count(total)) } }
        (folded(first, id, |id, rows| {
            let table = Table::new(id, rows, |task| task.id.to_string()).column("Task", |task| id_link("task", task.id));
            table.shared(INTERRUPTED, &["NAME", "ROLE", "AGENT", "HAS RUN", "IN"]).or_nothing()
        }))
        @if total > first.len() as u64 { p.note { "The master names only the first " (count(first.len() as u64)) "." } }
    }
}

/// A table of the first rows, and one of the rest behind a button.
fn folded<T>(rows: &[T], id: &str, table: impl Fn(&str, &[T]) -> Markup) -> Markup {
    let (first, rest) = rows.split_at(rows.len().min(FIRST_ROWS));
    html! {
        (table(id, first))
        @if !rest.is_empty() { details { summary { "And " (count(rest.len() as u64)) " more" } (table(&format!("more-{id}"), rest)) } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_form_gives_back_the_whole_policy_that_it_was_filled_with() {
        let file = "[roles.a]\nweight = 2.5\nguarantee = 'cpus=4,mem=1234567KiB'\nlimit = 'gpus=0'\nmin-run = '90s'\nmax-grace = '0s'\n\
            revoke-under = '1ms'\nmax-wait = '2h'\nreservations = { n1 = 'gpus=2', 'n2.example' = 'cpus=1,mem=1GiB' }";
        let policy = offerd_client::parse_roles(file).unwrap().pop_first().unwrap().1;
        let form = fill_in("a", &policy);
        assert_eq!(Proposal::read(&form).unwrap().policy, policy);
        let typed = form.with("reservations", " n1 gpus=2\r\n\r\nn2.example : cpus=1, mem=1GiB");
        assert_eq!(Proposal::read(&typed).unwrap().policy, policy);
        let wrong = Proposal::read(&form.with("max-wait", "2")).unwrap_err().to_string();
        assert!(wrong.starts_with("max-wait: \"2\" is not a duration"), "{wrong}");
    }
}
