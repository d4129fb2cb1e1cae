//! Turns the cluster's times into dates, as they leave it.
//!
//! The cluster runs on a steady clock, so that setting the machine's clock fires no timer and delays none. The two
//! agree until someone does set it. From then on, each time that is shown, sent or stored must be moved by the
//! difference, and each date that comes in must be moved back. Keeping two kinds of time in every table would
//! spread that over the whole crate, so it is done here, at the edge.

use std::sync::Arc;

use offerd_model::agent::Order;
use offerd_model::explanation::{DemandExplanation, Explanation};
use offerd_model::framework::Event;
use offerd_model::history::{Entry, Happening};
use offerd_model::past::PastExplanation;
use offerd_model::usage_views::UsageView;
use offerd_model::views::{AgentView, ClusterView, FrameworkView, TaskView};
use offerd_model::{ClockOffset, Offer, Status, TaskRecord, Term, Time};

use crate::outbox::{Notice, Output};
use crate::page::Page;
use crate::policy::{Change, Drain};
use crate::store::Record;

/// Moves times in one direction.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Shift {
    offset: ClockOffset,
    convert: fn(ClockOffset, Time) -> Time,
    term: Term,
}

impl Shift {
    pub(crate) fn to_dates(offset: ClockOffset, term: Term) -> Self {
        Self { offset, convert: ClockOffset::date, term }
    }

    pub(crate) fn to_steady(offset: ClockOffset, term: Term) -> Self {
        Self { offset, convert: ClockOffset::steady, term }
    }

    /// This costs nothing while the clocks agree.
    pub(crate) fn of<T: HasTimes>(self, mut value: T) -> T {
        if self.offset != ClockOffset::default() {
            value.shift(self);
        }
        value
    }
}

pub(crate) trait HasTimes {
    fn shift(&mut self, by: Shift);
}

impl HasTimes for Time {
    fn shift(&mut self, by: Shift) {
        *self = (by.convert)(by.offset, *self);
    }
}

impl<T: HasTimes> HasTimes for Option<T> {
    fn shift(&mut self, by: Shift) {
        if let Some(value) = self {
            value.shift(by);
        }
    }
}

impl<T: HasTimes> HasTimes for Vec<T> {
    fn shift(&mut self, by: Shift) {
        for value in self {
            value.shift(by);
        }
    }
}

/// Implements [`HasTimes`] for structs, from the fields of each that have times.
macro_rules! times_in {
    ($($type:ty { $($field:ident),* })*) => {$(
        impl HasTimes for $type {
            fn shift(&mut self, by: Shift) {
                $(self.$field.shift(by);)*
            }
        }
    )*};
}

times_in! {
    AgentView { drain_deadline, drain_at, drain_until, retry_at, last_heard }
    ClusterView { started_at }
    DemandExplanation { until, expected_start }
    Drain { at, deadline, until }
    offerd_model::explanation::ExpectedStart { at }
    Explanation { demands }
    FrameworkView { removed_at }
    Offer { expires_at }
    PastExplanation { from, until, whole_from, periods }
    offerd_model::past::PastPeriod { from, until }
    offerd_model::usage_views::ClusterSample { at }
    Status { since, kill_at }
    TaskView { record, status }
    offerd_model::usage_views::UsageSample { at }
    UsageView { history }
}

impl<T: HasTimes, Key> HasTimes for Page<T, Key> {
    fn shift(&mut self, by: Shift) {
        self.items.shift(by);
    }
}

/// A task of an earlier term came from its agent with the date that its own master gave it.
impl HasTimes for Arc<TaskRecord> {
    fn shift(&mut self, by: Shift) {
        let record = Arc::make_mut(self);
        record.pauses.since.shift(by);
        if record.id.term() == by.term {
            record.launched_at.shift(by);
        }
    }
}

impl HasTimes for Entry {
    fn shift(&mut self, by: Shift) {
        self.until.shift(by);
        match &mut self.event {
            Happening::Task { record, status, .. } => {
                record.shift(by);
                status.shift(by);
                self.from = record.launched_at.min(self.until);
            }
            Happening::Wait { .. } => self.from.shift(by),
        }
    }
}

impl HasTimes for Change {
    fn shift(&mut self, by: Shift) {
        if let Self::Drain(_, drain) = self {
            drain.shift(by);
        }
    }
}

/// What roles have had stays on the steady clock, since its periods must keep to their grid. To the next master
/// it then looks as if the clock was set between the two terms.
impl HasTimes for Record {
    fn shift(&mut self, by: Shift) {
        match self {
            Self::Drain(_, drain) => drain.shift(by),
            Self::Agent(_, Some(agent)) => agent.silent_since.shift(by),
            Self::Stop(_, _, Some(stop)) => stop.kill_at.shift(by),
            _ => {}
        }
    }
}

/// A write is not among these, since its records are dated as they are read.
impl HasTimes for Output {
    fn shift(&mut self, by: Shift) {
        match self {
            Self::Order(_, Order::Start(start)) => start.record.shift(by),
            Self::Order(_, Order::Amend(record)) => record.shift(by),
            Self::Event(_, Event::Offers(offers)) => offers.shift(by),
            Self::Event(_, Event::Update(update)) => update.status.shift(by),
            Self::Event(_, Event::Waiting(explanation)) => explanation.shift(by),
            Self::Notice(Notice::AgentSetAside { until, .. }) => until.shift(by),
            Self::History(entry) => entry.shift(by),
            _ => {}
        }
    }
}
