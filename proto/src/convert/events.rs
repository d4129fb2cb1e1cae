//! The cluster's events.

use offerd_model::events::{EventFilter, EventFilterParts, EventKind, EventView, EventViewParts};
use offerd_model::{Invalid, Term, limits};

use super::{non_empty, optional, optional_time, put_optional, put_time, time};
use crate::v1;

fn kind(code: i32) -> EventKind {
    EventKind::from_code(code).unwrap_or(EventKind::Other)
}

impl From<EventView> for v1::ClusterEvent {
    fn from(view: EventView) -> Self {
        let EventViewParts { at, term, serial, kind, by, summary, role, agent, task } = view.into();
        Self {
            at: put_time(at),
            term: term.0,
            serial,
            kind: kind.code(),
            by: by.unwrap_or_default(),
            summary,
            role: put_optional(role),
            agent: put_optional(agent),
            task_id: put_optional(task),
        }
    }
}

impl TryFrom<v1::ClusterEvent> for EventView {
    type Error = Invalid;

    fn try_from(wire: v1::ClusterEvent) -> Result<Self, Invalid> {
        let v1::ClusterEvent { at, term, serial, kind, by, summary, role, agent, task_id } = wire;
        let view = EventViewParts {
            at: time(at),
            term: Term(term),
            serial,
            kind: self::kind(kind),
            by: non_empty(by),
            summary,
            role: optional(&role)?,
            agent: optional(&agent)?,
            task: optional(&task_id)?,
        };
        Ok(view.into())
    }
}

impl From<&EventFilter> for v1::ListEventsRequest {
    fn from(filter: &EventFilter) -> Self {
        let EventFilterParts { since, kinds, role, last, follow } = filter.clone().into();
        Self {
            since: since.and_then(put_time),
            kinds: kinds.iter().map(|kind| kind.code()).collect(),
            role: put_optional(role),
            last: Some(last),
            follow,
        }
    }
}

impl TryFrom<v1::ListEventsRequest> for EventFilter {
    type Error = Invalid;

    fn try_from(wire: v1::ListEventsRequest) -> Result<Self, Invalid> {
        let v1::ListEventsRequest { since, kinds, role, last, follow } = wire;
        let last = last.unwrap_or(Self::default().last);
        if last as usize > limits::EVENTS {
            let most = limits::EVENTS;
            return Err(Invalid::new(format!(
                "a listing has {most} events at most: ask for fewer"
            )));
        }
        let named = |known: &EventKind| kinds.iter().any(|&code| kind(code) == *known);
        let filter = EventFilterParts {
            since: optional_time(since),
            kinds: EventKind::ALL.iter().copied().filter(named).collect(),
            role: optional(&role)?,
            last,
            follow,
        };
        Ok(filter.into())
    }
}
