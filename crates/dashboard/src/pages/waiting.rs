//! Why demands wait, and what would help.

use maud::{Markup, html};
use offerd_client::{DemandExplanation, Explanation, Wait};
use offerd_text::explanation::wanted;

use crate::params::link;
use crate::view::{count, name, prose, role_link, sentence};

/// `has_owners` is for a page that is not about one job or framework.
pub(super) fn in_full(explanation: &Explanation, has_owners: bool) -> Markup {
    let Explanation { demands, waiting_demands, .. } = explanation;
    let more = waiting_demands.saturating_sub(demands.len() as u64);
    html! {
        @if demands.is_empty() { p.faint { "It is not waiting for room: it has, or has on offer, all that it asks for." } }
        ul.lines {
            @for demand in demands {
                li {
                    @if has_owners { p { (owner(demand)) } } @else { p.faint { "It wants " (wanted(demand)) "." } }
                    p.lead { (sentence(&demand.summary)) }
                    @if !demand.agents.is_empty() { ul.points.faint { @for each in &demand.agents { li { (prose(&each.to_string())) } } } }
                    @if !demand.advice.is_empty() {
                        p { b { "What would help" } }
                        ul.points { @for line in &demand.advice { li { (prose(line)) } } }
                    }
                }
            }
        }
        @if more > 0 { p.note { (count(more)) " more demands wait behind these. " (all_that_wait()) } }
    }
}

/// In two or three lines.
pub(super) fn in_brief(demand: &DemandExplanation) -> Markup {
    html! {
        li {
            p { (owner(demand)) }
            p { (sentence(&demand.summary)) }
            @if let Some(line) = demand.advice.first() { p.faint { (prose(line)) } }
        }
    }
}

pub(super) fn is_waiting(demand: &&DemandExplanation) -> bool {
    demand.wait != Wait::Nothing
}

pub(super) fn all_that_wait() -> Markup {
    html! { a href="frameworks?waiting=true" { "All that wait" } }
}

fn owner(demand: &DemandExplanation) -> Markup {
    html! {
        a href=(link("framework", "id", demand.framework)) { b { (name(&demand.owner())) } }
        " in role " (role_link(&demand.role)) " wants " (wanted(demand)) "."
    }
}
