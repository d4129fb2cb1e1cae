//! A task's output on a page. It comes with the page like all else, so no connection stays open for it.

use maud::{Markup, html};
use offerd_client::{OutputPosition, TaskState, TaskView};
use offerd_text::size;

use crate::data::{Excerpt, Part, Stream, Visit};
use crate::params::Params;
use crate::view::{sentence, when_read};

/// The end of each stream, with standard error first. With `alone`, only that stream, and up to that byte if one is given.
pub(super) async fn show(
    visit: &Visit,
    task: &TaskView,
    alone: Option<(Stream, Option<u64>)>,
) -> Markup {
    if let Some((stream, until @ Some(_))) = alone {
        return section(
            task,
            stream,
            &visit.part(visit.excerpt(task, stream, until)).await,
            true,
            until,
        );
    }
    let status = &task.status;
    // Nobody has counted the output of a task that was lost.
    if status.state.is_terminal() && status.state != TaskState::Lost && status.output_bytes == 0 {
        return html! { section #output { h2 { "Output" } p.faint { "It has none." } } };
    }
    // Only the two together tell whether any is missing.
    let read = |stream| visit.part(visit.excerpt(task, stream, None));
    let (stdout, stderr) = tokio::join!(read(Stream::Stdout), read(Stream::Stderr));
    let loss = match (&stdout, &stderr) {
        (Some(Ok(stdout)), Some(Ok(stderr))) => {
            let mut position = OutputPosition::default();
            (position.stdout, position.stderr) = (stdout.range.end, stderr.range.end);
            status.missing_output(position)
        }
        _ => None,
    };
    html! {
        @if let Some(why) = loss { p #loss .alert { (sentence(&format!("some output is missing: {why}"))) } }
        @for (stream, excerpt) in [(Stream::Stderr, &stderr), (Stream::Stdout, &stdout)] {
            @if alone.is_none_or(|(only, _)| only == stream) { (section(task, stream, excerpt, alone.is_some(), None)) }
        }
    }
}

fn section(
    task: &TaskView,
    stream: Stream,
    excerpt: &Part<Excerpt>,
    is_alone: bool,
    until: Option<u64>,
) -> Markup {
    let title = if stream == Stream::Stderr { "Standard error" } else { "Standard output" };
    let own = Params::default().with("id", task.record.id).with("stream", stream);
    let show = |Excerpt { range, missing, text }: &Excerpt| {
        let earlier = range.start - missing;
        html! {
            @if range.start > 0 {
                p.note data-key="before" {
                    @if *missing > 0 { "The " (size(*missing)) " before this are missing: its agent keeps only the last " code { "--max-output" } ", or could not store them. " }
                    @else { "The " (size(earlier)) " before this are left out. " }
                    @if earlier > 0 { a href=(own.with("until", earlier).link("log")) { "Earlier" } }
                }
            }
            @if range.end == 0 { p.faint { @if task.status.state.is_terminal() { "Its agent has none." } @else { "Nothing yet." } } }
            @else if !range.is_empty() {
                // A browser drops the first line end within a `pre`.
                pre.terminal.tall[is_alone] id={ (stream) "-text" } tabindex="0" role="region" aria-label=(title) { "\n" (text) }
                p.note.held data-key="held" { "It stands still while you read. Scroll to its end, with nothing selected, to follow it." }
            }
            @if until.is_some() { p.note data-key="after" { "This is up to byte " (range.end) ". " a href=(own.link("log")) { "The end" } } }
        }
    };
    html! {
        section.output id=(stream) {
            .title {
                h2 { (title) }
                @if !is_alone { a href=(own.link("log")) aria-label={ (title) " alone" } { "Alone" } }
                a href=(own.link("output")) download aria-label={ "Download " (title) } { "Download" }
            }
            @if excerpt.is_some() { (when_read(excerpt, show)) } @else { p.faint.pending { "Waiting for agent " (task.record.agent) "\u{2026}" } }
        }
    }
}
