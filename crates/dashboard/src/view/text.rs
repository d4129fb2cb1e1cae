//! Turns the plain text that the command line shows into markup: links, badges, code and times.

use std::fmt::Display;
use std::time::SystemTime;

use maud::{Markup, html};
use offerd_client::{Gap, RoleName, Time};
use offerd_text::{Column, ago, printable};

use crate::params::link;

/// What a time looks like in text. A `0` stands for any digit.
const TIME_PATTERN: &[u8] = b"0000-00-00T00:00:00.000Z";

/// What a user has chosen, such as a job's name.
pub(crate) fn name(text: &str) -> Markup {
    // A table cuts a long name short.
    html! { bdi title=[(text.len() > 16).then(|| printable(text))] { (printable(text)) } }
}

/// The script shows it in the reader's time zone.
pub(crate) fn time(at: Time) -> Markup {
    stamp(&at.to_string())
}

fn stamp(text: &str) -> Markup {
    html! { time datetime=(text) { (text[..10]) " " (text[11..19]) " UTC" } }
}

/// Such as `3h ago`, with the time itself for a tooltip.
pub(crate) fn since(then: Time) -> Markup {
    html! { time.relative datetime=(then.min(SystemTime::now().into())) { (ago(then)) " ago" } }
}

/// With its digits in groups of three.
pub(crate) fn count(number: u64) -> String {
    if number < 1000 {
        number.to_string()
    } else {
        format!("{},{:03}", count(number / 1000), number % 1000)
    }
}

/// The style sheet colours a state by its first word.
pub(crate) fn badge(state: impl Display) -> Markup {
    let state = state.to_string();
    html! { span.badge data-state=[state.split(' ').next()] { (state.replace('_', " ")) } }
}

/// A link to the page of a job, a task or a framework.
pub(crate) fn id_link(page: &str, id: impl Display) -> Markup {
    html! { a.id href=(link(page, "id", &id)) { (id) } }
}

pub(crate) fn role_link(role: &RoleName) -> Markup {
    named_link("role", role.as_str())
}

fn named_link(page: &str, own_name: &str) -> Markup {
    html! { a href=(link(page, "name", own_name)) { (name(own_name)) } }
}

/// One of offerd's own messages. What it has between backticks is shown as code.
pub(crate) fn prose(text: &str) -> Markup {
    if text.matches('`').count() % 2 == 1 {
        return with_times(text);
    }
    html! {
        @for (index, piece) in text.split('`').enumerate() {
            @if index % 2 == 1 { code { (printable(piece)) } } @else { (with_times(piece)) }
        }
    }
}

/// As [`prose`], with a capital letter and a full stop.
pub(crate) fn sentence(text: &str) -> Markup {
    // The first word may be the name of a form's field or of a program.
    let first_word = text.split(' ').next().unwrap_or_default();
    let is_word =
        first_word != "offerd" && first_word.bytes().all(|byte| byte.is_ascii_lowercase());
    let mut text = text.to_owned();
    if let Some(first) = text.get_mut(..1).filter(|_| is_word) {
        first.make_ascii_uppercase();
    }
    html! { (prose(&text)) @if !text.ends_with('.') { "." } }
}

fn with_times(text: &str) -> Markup {
    let is_time = |bytes: &[u8]| {
        let fits = |(byte, wanted): (&u8, &u8)| {
            byte == wanted || (*wanted == b'0' && byte.is_ascii_digit())
        };
        bytes.iter().zip(TIME_PATTERN).all(fits)
    };
    let (mut pieces, mut rest) = (Vec::new(), text);
    while let Some(at) = rest.as_bytes().windows(TIME_PATTERN.len()).position(is_time) {
        let end = at + TIME_PATTERN.len();
        pieces.push(html! { (breakable(&rest[..at])) (stamp(&rest[at..end])) });
        rest = &rest[end..];
    }
    html! { @for piece in pieces { (piece) } (breakable(rest)) }
}

/// A list such as `cpus=8,mem=64GiB` has no spaces, and would otherwise be broken within a figure.
fn breakable(text: &str) -> Markup {
    html! {
        @for (index, piece) in text.split_inclusive(',').enumerate() {
            @if index > 0 && piece.starts_with(char::is_alphabetic) { wbr; }
            (printable(piece))
        }
    }
}

/// The text of a field or a column of `offerd_text`, as what its heading says it is.
pub(crate) fn value(heading: &str, text: &str) -> Markup {
    let ids = |page| html! { @for (index, id) in text.split(',').enumerate() { @if index > 0 { ", " } (id_link(page, id)) } };
    match heading.to_ascii_lowercase().as_str() {
        _ if text.is_empty() => html! {},
        "role" => named_link("role", text),
        "agent" => named_link("agent", text),
        "job" | "after" | "after any end of" | "waits for" => ids("job"),
        "task" | "writer" | "gang of task" => ids("task"),
        "framework" => ids("framework"),
        "state" | "health" => match text.split_once(": ") {
            Some((state, why)) => html! { (badge(state)) " " (prose(why)) },
            None => badge(text),
        },
        "command" => {
            html! { code.command { (Vec::from_iter(text.split('\n').map(printable)).join("\n")) } }
        }
        "name" | "user" | "by" | "submitted by" | "attributes" | "outputs" => name(text),
        // These may quote a user, whose backticks must stay.
        "what" | "drain" | "health check" | "mounts" | "volumes" | "checkpoint" => with_times(text),
        _ => prose(text),
    }
}

/// The fields that have anything in them, apart from those in `left_out`.
pub(crate) fn fields<T>(item: &T, all: &[Column<T>], left_out: &[&str]) -> Markup {
    let shown = all.iter().filter(|(heading, _)| !left_out.contains(heading));
    let filled =
        shown.map(|(heading, text)| (heading, text(item))).filter(|(_, text)| !text.is_empty());
    html! {
        dl.fields { @for (heading, text) in filled { div { dt { (label(heading)) } dd { (value(heading, &text)) } } } }
    }
}

/// A heading of the command line, which may be in capitals, as a page has it.
pub(super) fn label(heading: &str) -> String {
    if heading.bytes().any(|byte| byte.is_ascii_lowercase()) || heading.is_empty() {
        return heading.into();
    }
    let (first, rest) = heading.split_at(1);
    format!("{first}{}", rest.to_ascii_lowercase()).replace("Gpus", "GPUs")
}

/// Says what a listing of the history may lack.
pub(crate) fn gaps(gaps: &[Gap]) -> Markup {
    html! { @for gap in gaps { p.note { (sentence(&gap.to_string())) } } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_has_code_and_times_and_a_users_text_stays_as_it_is() {
        assert_eq!(
            sentence("wait until 2026-03-01T18:00:00.000Z: see `a <b>`").into_string(),
            "Wait until <time datetime=\"2026-03-01T18:00:00.000Z\">2026-03-01 18:00:00 UTC</time>: see <code>a &lt;b&gt;</code>."
        );
        assert_eq!(prose("é`é").into_string(), "é`é");
        assert_eq!(
            value("COMMAND", "echo '`a b`\n\u{202e}'").into_string(),
            "<code class=\"command\">echo '`a b`\n\\u{202e}'</code>"
        );
        assert_eq!([999, 1000, 10_020_003].map(count), ["999", "1,000", "10,020,003"]);
    }
}
