//! Records what callers have done.

use std::sync::Arc;

use offerd_model::events::{EventKind, EventView};

use super::Backend;
use crate::access::Caller;
use crate::history::EventLog;

#[derive(Debug, Clone)]
pub(super) struct Audit(Arc<EventLog>);

impl Audit {
    pub(super) fn new(backend: &Backend) -> Self {
        Self(backend.events.clone())
    }

    /// Adds the event under the caller's name. An operator's use of credentials and backups is logged too.
    pub(super) fn record(&self, by: &Caller, mut event: EventView) {
        if event.kind == EventKind::Access && by.is_operator() {
            tracing::info!(by = by.name(), "{}", event.summary);
        }
        event.by = Some(by.name().into());
        self.0.add(event);
    }
}
