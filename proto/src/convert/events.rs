//! The cluster's events.

use offerd_model::events::{EventFilter, EventKind, EventView, EventViewParts};
use offerd_model::{Invalid, Term, limits};

use super::{non_empty, optional, optional_time, put_optional, put_time, time};
use crate::v1;

fn kind(code: i32) -> EventKind {
    EventKind::from_code(code).unwrap_or(EventKind::Other)
}

impl From<EventView> for v1::ClusterEvent {
    fn from(view: EventView) -> Self {
        Self {
            at: put_time(view.at),
            term: view.term.0,
            kind: view.kind.code(),
            by: view.by.unwrap_or_default(),
            summary: view.summary,
            role: put_optional(view.role),
            agent: put_optional(view.agent),
            task_id: put_optional(view.task),
        }
    }
}

impl TryFrom<v1::ClusterEvent> for EventView {
    type Error = Invalid;

    fn try_from(wire: v1::ClusterEvent) -> Result<Self, Invalid> {
        let view = EventViewParts {
            at: time(wire.at),
            term: Term(wire.term),
            kind: kind(wire.kind),
            by: non_empty(wire.by),
            summary: wire.summary,
            role: optional(&wire.role)?,
            agent: optional(&wire.agent)?,
            task: optional(&wire.task_id)?,
        };
        Ok(view.into())
    }
}

impl From<&EventFilter> for v1::ListEventsRequest {
    fn from(filter: &EventFilter) -> Self {
        Self {
            since: filter.since.and_then(put_time),
            kinds: filter.kinds.iter().map(|kind| kind.code()).collect(),
            role: put_optional(filter.role.as_ref()),
            last: Some(filter.last),
            follow: filter.follow,
        }
    }
}

impl TryFrom<v1::ListEventsRequest> for EventFilter {
    type Error = Invalid;

    fn try_from(wire: v1::ListEventsRequest) -> Result<Self, Invalid> {
        let mut filter = Self::default();
        (filter.since, filter.role) = (optional_time(wire.since), optional(&wire.role)?);
        (filter.last, filter.follow) = (wire.last.unwrap_or(filter.last), wire.follow);
        let named = |known: &EventKind| wire.kinds.iter().any(|&code| kind(code) == *known);
        filter.kinds = EventKind::ALL.iter().copied().filter(named).collect();
        if filter.last as usize > limits::EVENTS {
            let most = limits::EVENTS;
            return Err(Invalid::new(format!(
                "a listing has {most} events at most: ask for fewer"
            )));
        }
        Ok(filter)
    }
}
