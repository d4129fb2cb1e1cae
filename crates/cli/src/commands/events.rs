use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use offerd_client::{
    Client, ErrorKind, EventFilter, EventKind, EventView, Listing, RoleName, Time,
};
use offerd_model::limits;
use offerd_text::event::COLUMNS;

use super::usage_since::note_gap;
use super::{retry_while_unavailable, since};
use crate::render::{Format, printable, say};
use crate::target::Target;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Go on with each new event. With --json, each is then an object on a line of its own
    #[arg(short, long)]
    follow: bool,
    /// Only those since then, as 2h or 2026-01-31
    #[arg(long, value_name = "WHEN", value_parser = since)]
    since: Option<Time>,
    /// Only the last so many [default: 100, or with --since 10000]
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=limits::EVENTS as i64))]
    last: Option<u32>,
    /// Only those of this kind. Can be repeated
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = kind())]
    kind: Vec<EventKind>,
    /// Only those of this role, and of the roles beneath it
    #[arg(long, value_name = "R")]
    role: Option<RoleName>,
    #[command(flatten)]
    format: Format,
}

fn kind() -> impl TypedValueParser<Value = EventKind> {
    let known = || EventKind::ALL.iter().copied().filter(|&kind| kind != EventKind::Other);
    PossibleValuesParser::new(known().map(EventKind::as_str)).map(move |name| {
        known().find(|kind| kind.as_str().eq_ignore_ascii_case(&name)).unwrap_or(EventKind::Other)
    })
}

pub(crate) async fn execute(args: Args, target: &Target) -> Result<()> {
    let mut filter = EventFilter::default();
    filter.last = args.last.or(args.since.map(|_| limits::EVENTS as u32)).unwrap_or(filter.last);
    (filter.since, filter.kinds, filter.role, filter.follow) =
        (args.since, args.kind, args.role, args.follow);
    let client = target.connect().await?;
    let started_at = std::time::SystemTime::now().into();
    let events = client.events(&filter).await?.on_gap(note_gap);
    if args.follow {
        (filter.since, filter.last) = (Some(started_at), limits::EVENTS as u32);
        return follow(&client, events, filter, args.format).await;
    }
    args.format.list(events, COLUMNS, "No events.").await
}

/// If the stream breaks, it asks again with `filter`, from the last event that it has shown.
async fn follow(
    client: &Client,
    mut events: Listing<EventView>,
    mut filter: EventFilter,
    format: Format,
) -> Result<()> {
    loop {
        match events.next_page().await {
            Ok(Some(page)) => {
                for event in page {
                    filter.since = Some(event.at);
                    if format.json {
                        say!("{}", serde_json::to_string(&event)?)?;
                    } else {
                        let [at, kind, by, what] =
                            [0, 1, 2, 3].map(|column| printable(&COLUMNS[column].1(&event)));
                        say!("{at}  {kind:10}  {by:8}  {what}")?;
                    }
                }
            }
            Err(error) if error.kind() != ErrorKind::Unavailable => return Err(error.into()),
            Ok(None) | Err(_) => {
                events = retry_while_unavailable(async || client.events(&filter).await)
                    .await?
                    .on_gap(note_gap)
            }
        }
    }
}
