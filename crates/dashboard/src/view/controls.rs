//! The parts of forms, and the links that filter and page a list.

use std::fmt::Display;

use maud::{Markup, html};
use offerd_client::Invalid;

use super::count;
use crate::params::Params;

pub(crate) const ROWS: usize = 50;

/// A field of text, with the value that it has in `params`.
pub(crate) fn input(label: &str, name: &str, hint: &str, params: &Params) -> Markup {
    let kind = if name == "q" { "search" } else { "text" };
    html! {
        label {
            (label)
            input type=(kind) name=(name) value=(params.text(name)) placeholder=(hint) autocomplete="off" autocapitalize="off" spellcheck="false";
        }
    }
}

/// Each choice is a value and its words.
pub(crate) fn select(
    label: &str,
    name: &str,
    choices: impl IntoIterator<Item = (impl Display, impl Display)>,
    params: &Params,
) -> Markup {
    html! {
        label {
            (label)
            select name=(name) {
                @for (value, words) in choices {
                    option value=(value) selected[value.to_string() == params.text(name)] { (words.to_string().replace('_', " ")) }
                }
            }
        }
    }
}

/// The choices of a [`select`] among words, after one that chooses them all.
pub(crate) fn any_of(words: impl IntoIterator<Item = impl Display>) -> Vec<(String, String)> {
    let each = words.into_iter().map(|word| (word.to_string(), word.to_string()));
    [(String::new(), "any".into())].into_iter().chain(each).collect()
}

pub(crate) fn checkbox(label: &str, name: &str, params: &Params) -> Markup {
    html! { label.check { input type="checkbox" name=(name) value="true" checked[params.is_on(name)]; (label) } }
}

/// Keeps fields of the query that a form does not show.
pub(crate) fn hidden(names: &[&str], params: &Params) -> Markup {
    html! { @for name in names.iter().filter(|name| params.has(name)) { input type="hidden" name=(name) value=(params.text(name)); } }
}

/// Links to `page`, each of which gives the field `name` one value. A choice is that value and its words.
pub(crate) fn tabs(
    page: &str,
    name: &str,
    choices: impl IntoIterator<Item = (impl Display, impl Display)>,
    params: &Params,
) -> Markup {
    html! {
        nav.tabs id={ "by-" (name) } aria-label={ "By " (name) } {
            @for (value, words) in choices {
                @let is_chosen = value.to_string() == params.text(name);
                a data-key=(value) href=(params.with("page", "").with(name, &value).link(page)) aria-current=[is_chosen.then_some("true")] { (words) }
            }
        }
    }
}

/// Words for a tab, with how many items it has.
pub(crate) fn counted(words: &str, items: usize) -> String {
    format!("{} {}", words.replace('_', " "), count(items as u64))
}

/// Which page of a list the query asks for, from 1.
pub(crate) fn page_number(params: &Params) -> Result<usize, Invalid> {
    Ok(params.number::<u32>("page")?.unwrap_or(1).max(1) as usize)
}

/// The page of `items` that the query asks for, and the links to the others. Beyond the last page comes the last.
pub(crate) fn paged<'a, T>(
    items: &'a [T],
    page: &str,
    params: &Params,
) -> Result<(&'a [T], Markup), Invalid> {
    let pages = items.len().div_ceil(ROWS).max(1);
    let number = page_number(params)?.min(pages);
    let rows = (number - 1) * ROWS..items.len().min(number * ROWS);
    let [first, last, all] =
        [rows.start + 1, rows.end, items.len()].map(|figure| count(figure as u64));
    let to = |number: usize| {
        (1..=pages).contains(&number).then(|| params.with("page", number).link(page))
    };
    let links = pager(
        &format!("{first} to {last} of {all}"),
        ("Previous", to(number - 1)),
        ("Next", to(number + 1)),
    );
    Ok((&items[rows], links))
}

/// Says which part of a list is shown, between the links that there are to the rest.
pub(crate) fn pager(
    shown: &str,
    back: (&str, Option<String>),
    on: (&str, Option<String>),
) -> Markup {
    html! {
        @if back.1.is_some() || on.1.is_some() {
            nav.pager aria-label="Parts of the list" {
                span.faint { (shown) }
                @if let (words, Some(link)) = back { a data-key="back" rel="prev" href=(link) { (words) } }
                @if let (words, Some(link)) = on { a data-key="on" rel="next" href=(link) { (words) } }
            }
        }
    }
}

/// A form that is folded away behind a button, so that it takes a second click to send it.
pub(crate) fn action(id: &str, title: &str, is_open: bool, form: Markup) -> Markup {
    html! { details.action name="action" id=(id) open[is_open] { summary { (title) } form.stacked method="post" { (form) } } }
}
