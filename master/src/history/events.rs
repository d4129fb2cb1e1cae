//! The event log: who changed what, and why each task was revoked. The latest events are in memory,
//! and all are in an archive.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::stream::{self, Stream, StreamExt};
use offerd_model::events::{EventFilter, EventKind, EventView, EventViewParts};
use offerd_model::{Settings, Term, Time, limits};
use offerd_proto::v1;
use tokio::sync::watch;
use tonic::Status;

use super::{Archive, ArchiveKind, Archived, Archives, Recorder};
use crate::error::status::stopping;

/// A new event. It has no time or term until it is passed to [`EventLog::add`].
pub(crate) fn event(kind: EventKind, mut summary: String) -> EventView {
    summary.truncate(summary.floor_char_boundary(limits::STATUS_MESSAGE_BYTES));
    let (at, term) = Default::default();
    EventViewParts { at, term, kind, by: None, summary, role: None, agent: None, task: None }.into()
}

impl Archived for EventView {
    const KIND: ArchiveKind = ArchiveKind::Events;
    type Message = v1::ClusterEvent;

    fn encode(self) -> v1::ClusterEvent {
        self.into()
    }

    fn decode(message: v1::ClusterEvent) -> Option<Self> {
        message.try_into().ok()
    }
}

#[derive(Debug)]
pub(crate) struct EventLog {
    recorder: Arc<Recorder<EventView>>,
    archive: Archive,
    term: Term,
    latest: watch::Sender<Latest>,
}

/// The last events of this term.
#[derive(Debug, Default)]
struct Latest {
    events: VecDeque<EventView>,
    /// How many events this term has had, with those that are no longer in `events`.
    count: usize,
}

impl EventLog {
    pub(crate) fn new(archives: &Archives, term: Term, settings: &Settings) -> Self {
        Self {
            recorder: Arc::new(Recorder::new(archives, term, settings)),
            archive: archives.get(ArchiveKind::Events),
            term,
            latest: watch::Sender::default(),
        }
    }

    /// See [`Recorder::keep_writing`].
    pub(crate) async fn keep_writing(self: Arc<Self>, settings: impl Stream<Item = Settings>) {
        self.recorder.clone().keep_writing(settings).await;
    }

    /// See [`Recorder::flush`].
    pub(crate) async fn flush(&self) {
        self.recorder.clone().flush().await;
    }

    /// Dates the event, and adds it. Each event of a term is dated later than the one before, even if
    /// the clock goes back. That lets a listing tell where the archive ends and the memory begins.
    pub(crate) fn add(&self, mut event: EventView) {
        self.latest.send_modify(|Latest { events, count }| {
            let earliest =
                events.back().map_or(Time::default(), |last| last.at + Duration::from_micros(1));
            event.at = earliest.max(SystemTime::now().into());
            event.term = self.term;
            self.recorder.add(event.clone());
            if events.len() == limits::EVENTS {
                events.pop_front();
            }
            events.push_back(event);
            *count += 1;
        });
    }

    /// Lists events, oldest first. The first batch has the past ones, and may be empty. With
    /// `filter.follow`, new events come in further batches, none of which is empty.
    pub(crate) fn list<F>(
        &self,
        filter: EventFilter,
        may_see: F,
    ) -> impl Stream<Item = Result<Vec<EventView>, Status>> + use<F>
    where
        F: Fn(&EventView) -> bool + Clone + Send + Sync + 'static,
    {
        let (since, last, follow) =
            (filter.since.unwrap_or_default(), filter.last as usize, filter.follow);
        let wanted = move |event: &EventView| filter.chooses(event) && may_see(event);
        let mut latest = self.latest.subscribe();
        let (mut found, count, first_at) = {
            let Latest { events, count } = &*latest.borrow_and_update();
            let found: Vec<_> =
                events.iter().rev().filter(|&event| wanted(event)).take(last).cloned().collect();
            (found, *count, events.front().map(|first| first.at))
        };
        let (term, is_wanted) = (self.term, wanted.clone());
        let is_earlier =
            move |event: &EventView| event.term < term || first_at.is_some_and(|at| event.at < at);
        let earlier =
            self.archive.scan_back(since, move |event| is_earlier(event) && is_wanted(event));
        let past = async move {
            let mut earlier = pin!(earlier);
            while found.len() < last
                && let Some(events) = earlier.next().await
            {
                found.extend(events.into_iter().rev().take(last - found.len()));
            }
            found.reverse();
            Ok(found)
        };
        let coming = stream::try_unfold((latest, count), move |(latest, count)| {
            next_after(latest, count, wanted.clone())
        });
        stream::once(past).chain(coming.take(if follow { usize::MAX } else { 0 }))
    }
}

/// A follower's view of the log, and how many of the term's events it has seen.
type Follower = (watch::Receiver<Latest>, usize);

/// Waits for `wanted` events after the first `seen` of the term.
async fn next_after(
    mut latest: watch::Receiver<Latest>,
    mut seen: usize,
    wanted: impl Fn(&EventView) -> bool,
) -> Result<Option<(Vec<EventView>, Follower)>, Status> {
    let mut found = Vec::new();
    while found.is_empty() {
        latest.changed().await.map_err(|_| stopping())?;
        let Latest { events, count } = &*latest.borrow_and_update();
        let first_new = events.len().checked_sub(count - seen);
        let first_new = first_new.ok_or_else(|| {
            Status::unavailable("events came faster than they were read: ask again")
        })?;
        found.extend(events.range(first_new..).filter(|&event| wanted(event)).cloned());
        seen = *count;
    }
    Ok(Some((found, (latest, seen))))
}

#[cfg(test)]
mod tests {
    use futures_util::TryStreamExt;

    use super::*;

    fn new_log(folder: &tempfile::TempDir, term: u64) -> EventLog {
        EventLog::new(&Archives::in_folder(folder.path()), Term(term), &Settings::default())
    }

    fn add(log: &EventLog, kind: EventKind, numbers: std::ops::Range<usize>) {
        for number in numbers {
            log.add(event(kind, number.to_string()));
        }
    }

    #[tokio::test]
    async fn a_listing_reaches_past_the_memory_and_the_term_and_has_each_event_once() {
        let folder = tempfile::tempdir().unwrap();
        let (first, second) = (new_log(&folder, 1), new_log(&folder, 2));
        add(&first, EventKind::Policy, 0..2);
        add(&second, EventKind::Policy, 2..4);
        add(&second, EventKind::Revocation, 0..limits::EVENTS);
        add(&second, EventKind::Policy, 4..6);
        tokio::join!(first.flush(), second.flush());

        let mut filter = EventFilter::default();
        (filter.kinds, filter.last) = (vec![EventKind::Policy], 5);
        let events: Vec<_> = second.list(filter, |_| true).try_concat().await.unwrap();
        assert_eq!(
            Vec::from_iter(events.iter().map(|event| &event.summary)),
            ["1", "2", "3", "4", "5"]
        );
    }

    #[tokio::test]
    async fn a_follower_that_falls_behind_is_told_so() {
        let folder = tempfile::tempdir().unwrap();
        let (log, mut filter) = (new_log(&folder, 1), EventFilter::default());
        filter.follow = true;
        let mut events = pin!(log.list(filter, |_| true));
        assert_eq!(events.try_next().await.unwrap(), Some(Vec::new()));
        add(&log, EventKind::Stop, 0..limits::EVENTS);
        assert_eq!(events.try_next().await.unwrap().unwrap().len(), limits::EVENTS);
        add(&log, EventKind::Stop, 0..limits::EVENTS + 1);
        assert_eq!(events.try_next().await.unwrap_err().code(), tonic::Code::Unavailable);
    }
}
