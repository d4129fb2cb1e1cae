//! The event log: who changed what, and why each task was revoked. The latest events are in memory,
//! and all are in an archive.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::stream::{self, Stream, StreamExt};
use offerd_model::events::{EventFilter, EventKind, EventView, EventViewParts};
use offerd_model::gap::{Gap, GapCause};
use offerd_model::{Settings, Term, Time, limits};
use offerd_proto::v1;
use tokio::sync::watch;
use tonic::Status;

use super::event_quota::EventQuota;
use super::{Archive, ArchiveKind, Archived, Archives, Recorder, Scan, Scanned};
use crate::error::status::stopping;

/// If the last event is dated this far ahead, the clock has been set back.
const CLOCK_STEP: Duration = Duration::from_secs(60);

/// A new event. It has no time, term or serial until it is passed to [`EventLog::add`].
pub(crate) fn event(kind: EventKind, mut summary: String) -> EventView {
    summary.truncate(summary.floor_char_boundary(limits::STATUS_MESSAGE_BYTES));
    let (at, term, serial) = Default::default();
    EventViewParts {
        at,
        term,
        serial,
        kind,
        by: None,
        summary,
        role: None,
        agent: None,
        task: None,
    }
    .into()
}

impl Archived for EventView {
    type Message = v1::ClusterEvent;

    fn at(&self) -> Time {
        self.at
    }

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
    /// For the events that are beyond a team's quota.
    excess_recorder: Arc<Recorder<EventView>>,
    archives: Archives,
    term: Term,
    latest: watch::Sender<Latest>,
}

/// The last events of this term.
#[derive(Debug, Default)]
struct Latest {
    events: VecDeque<EventView>,
    /// How many events this term has had, with those that are no longer in `events`.
    count: usize,
    quota: EventQuota,
}

impl EventLog {
    pub(crate) fn new(archives: &Archives, term: Term, settings: &Settings) -> Self {
        let recorder = |kind| Arc::new(Recorder::new(archives, kind, term, settings));
        Self {
            recorder: recorder(ArchiveKind::Events),
            excess_recorder: recorder(ArchiveKind::ExcessEvents),
            archives: archives.clone(),
            term,
            latest: watch::Sender::default(),
        }
    }

    /// See [`Recorder::keep_writing`].
    pub(crate) async fn keep_writing<S: Stream<Item = Settings>>(
        self: Arc<Self>,
        settings: impl Fn() -> S,
    ) {
        tokio::join!(
            self.recorder.clone().keep_writing(settings()),
            self.excess_recorder.clone().keep_writing(settings())
        );
    }

    /// See [`Recorder::flush`].
    pub(crate) async fn flush(&self) {
        tokio::join!(self.recorder.clone().flush(), self.excess_recorder.clone().flush());
    }

    /// Dates the event, and adds it. Each is dated later than the one before, so that a follower can ask again from
    /// the last that it saw. Only a clock that has been set back is followed.
    pub(crate) fn add(&self, mut event: EventView) {
        self.latest.send_modify(|Latest { events, count, quota }| {
            let now = Time::from(SystemTime::now());
            let next = events.back().map(|last| last.at + Duration::from_micros(1));
            event.at =
                next.filter(|&next| next - now < CLOCK_STEP).map_or(now, |next| next.max(now));
            (event.term, event.serial) = (self.term, *count as u64 + 1);
            let recorder = if quota.admit(&event) { &self.recorder } else { &self.excess_recorder };
            recorder.add(event.clone());
            if events.len() == limits::EVENTS {
                events.pop_front();
            }
            events.push_back(event);
            *count += 1;
        });
    }

    /// Lists events, oldest first. The first batch has the past ones and their gaps, and may be empty. With
    /// `filter.follow`, new events come in further batches, none of which is empty.
    pub(crate) fn list<F>(
        &self,
        filter: EventFilter,
        may_see: F,
    ) -> impl Stream<Item = Result<Scanned<EventView>, Status>> + use<F>
    where
        F: Fn(&EventView) -> bool + Clone + Send + Sync + 'static,
    {
        let (since, last, follow) =
            (filter.since.unwrap_or_default(), filter.last as usize, filter.follow);
        let wanted = move |event: &EventView| filter.chooses(event) && may_see(event);
        let mut latest = self.latest.subscribe();
        let (recent, count, first_in_memory) = {
            let Latest { events, count, .. } = &*latest.borrow_and_update();
            let found: Vec<_> = events
                .iter()
                .rev()
                .filter(|&event| wanted(event))
                .take(last + 1)
                .cloned()
                .collect();
            (found, *count, (count - events.len()) as u64 + 1)
        };
        let (term, is_wanted) = (self.term, wanted.clone());
        let is_earlier =
            move |event: &EventView| event.term < term || event.serial < first_in_memory;
        let earlier = move |event: &EventView| is_earlier(event) && is_wanted(event);
        // One more than was asked for shows whether there are more.
        let (archives, lacking) = (self.archives.clone(), last + 1 - recent.len());
        let past = async move {
            let mut found = Scanned { entries: recent, gaps: Vec::new() };
            for kind in [ArchiveKind::Events, ArchiveKind::ExcessEvents] {
                let archive = archives.get(kind);
                let Scanned { entries, gaps } =
                    read_back(&archive, since, term, earlier.clone(), lacking).await;
                found.entries.extend(entries);
                found.gaps.extend(gaps.into_iter().map(|gap| match (kind, gap.cause) {
                    (ArchiveKind::ExcessEvents, GapCause::Retention) => {
                        Gap::new(GapCause::Quota, gap.from, gap.until)
                    }
                    _ => gap,
                }));
            }
            Ok(keep_last(found, since, last))
        };
        let coming = stream::try_unfold((latest, count), move |(latest, count)| {
            next_after(latest, count, wanted.clone())
        });
        stream::once(past).chain(coming.take(if follow { usize::MAX } else { 0 }))
    }
}

/// The last `count` of the `wanted` events of an archive, in no order.
async fn read_back(
    archive: &Archive,
    since: Time,
    term: Term,
    wanted: impl Fn(&EventView) -> bool + Clone + Send + Sync + 'static,
    count: usize,
) -> Scanned<EventView> {
    let mut found = Scanned::default();
    if count == 0 {
        return found;
    }
    let scan = Scan { since, terms: Term::default()..=term, is_backwards: true };
    let mut segments = pin!(archive.scan(scan, |_, _| true, wanted));
    while found.entries.len() < count
        && let Some(Scanned { entries, gaps }) = segments.next().await
    {
        found.entries.extend(entries.into_iter().rev().take(count - found.entries.len()));
        found.gaps.extend(gaps);
    }
    found.gaps.extend(archive.marked_gaps().await);
    found
}

/// Keeps the `last` events in order, and the gaps that are not earlier than all of those.
fn keep_last(found: Scanned<EventView>, since: Time, last: usize) -> Scanned<EventView> {
    let Scanned { mut entries, mut gaps } = found;
    entries.sort_by_key(|event| (event.term, event.serial, event.at));
    let has_more = entries.len() > last;
    entries.drain(..entries.len().saturating_sub(last));
    let from = match entries.first() {
        _ if entries.len() < last => since,
        Some(first) => first.at,
        None => return Scanned::default(),
    };
    gaps.retain(|gap| gap.until > from);
    if has_more && last == limits::EVENTS {
        gaps.push(Gap::new(GapCause::TooMany, since, from));
    }
    Scanned { entries, gaps: Gap::merge(gaps) }
}

/// A follower's view of the log, and how many of the term's events it has seen.
type Follower = (watch::Receiver<Latest>, usize);

/// Waits for `wanted` events after the first `seen` of the term.
async fn next_after(
    mut latest: watch::Receiver<Latest>,
    mut seen: usize,
    wanted: impl Fn(&EventView) -> bool,
) -> Result<Option<(Scanned<EventView>, Follower)>, Status> {
    let mut found = Vec::new();
    while found.is_empty() {
        latest.changed().await.map_err(|_| stopping())?;
        let Latest { events, count, .. } = &*latest.borrow_and_update();
        let first_new = events.len().checked_sub(count - seen);
        let first_new = first_new.ok_or_else(|| {
            Status::unavailable("events came faster than they were read: ask again")
        })?;
        found.extend(events.range(first_new..).filter(|&event| wanted(event)).cloned());
        seen = *count;
    }
    Ok(Some((Scanned { entries: found, gaps: Vec::new() }, (latest, seen))))
}

#[cfg(test)]
mod tests {
    use futures_util::TryStreamExt;

    use super::*;
    use crate::history::Retention;

    fn new_log(folder: &tempfile::TempDir, term: u64) -> EventLog {
        EventLog::new(&Archives::in_folder(folder.path()), Term(term), &Settings::default())
    }

    fn add(log: &EventLog, kind: EventKind, numbers: std::ops::Range<usize>) {
        for number in numbers {
            log.add(event(kind, number.to_string()));
        }
    }

    async fn past(log: &EventLog, filter: EventFilter) -> Scanned<EventView> {
        pin!(log.list(filter, |_| true)).try_next().await.unwrap().unwrap()
    }

    #[tokio::test]
    async fn a_team_that_floods_the_log_from_made_up_roles_pushes_out_only_its_own_events() {
        let folder = tempfile::tempdir().unwrap();
        let (log, archives) = (new_log(&folder, 1), Archives::in_folder(folder.path()));
        let add = |role: String| {
            let noise = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(200));
            let mut event = event(EventKind::Revocation, noise);
            event.role = Some(role.parse().unwrap());
            log.add(event);
        };
        add("quiet".into());
        for number in 0..2 * limits::EVENTS {
            add(format!("loud/{number}"));
        }
        log.flush().await;
        let of = async |role: &str| {
            let mut filter = EventFilter::default();
            (filter.role, filter.last) = (Some(role.parse().unwrap()), limits::EVENTS as u32);
            let Scanned { entries, gaps } = past(&new_log(&folder, 2), filter).await;
            (entries.len(), Vec::from_iter(gaps.iter().map(|gap| gap.cause)))
        };
        assert_eq!(of("loud").await, (limits::EVENTS, vec![GapCause::TooMany]));

        // Both archives are now given room for little more than one team's quota.
        let retention = Retention { age: limits::DURATION, bytes: limits::TEAM_EVENT_BYTES as u64 };
        for kind in ArchiveKind::ALL {
            archives.get(kind).prune(retention);
        }
        assert_eq!(of("quiet").await, (1, vec![GapCause::Quota]));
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
        let events = past(&second, filter).await.entries;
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
        assert_eq!(events.try_next().await.unwrap().unwrap().entries, []);
        add(&log, EventKind::Stop, 0..limits::EVENTS);
        assert_eq!(events.try_next().await.unwrap().unwrap().entries.len(), limits::EVENTS);
        add(&log, EventKind::Stop, 0..limits::EVENTS + 1);
        assert_eq!(events.try_next().await.unwrap_err().code(), tonic::Code::Unavailable);
    }
}
