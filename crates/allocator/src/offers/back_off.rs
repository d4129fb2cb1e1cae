//! Offer back-off: what it costs a framework to leave offers unanswered, or to waste room that was made for it.

use std::time::Duration;

use offerd_model::{Settings, Time};
use slotmap::SecondaryMap;

use crate::books::Books;
use crate::primitives::{FrameworkKey, GrantKey, Timer, Timers, doubling};
use crate::state::Change;

/// A framework has this long to answer an offer, however short `revoke-after` is.
const LEAST_PATIENCE: Duration = Duration::from_secs(1);
const LONGEST_AFTER_SILENCE: Duration = Duration::from_secs(120);
const LONGEST_AFTER_WASTE: Duration = Duration::from_secs(600);

/// How long an offer is safe from being taken back for going unanswered.
pub(crate) fn patience(settings: &Settings) -> Duration {
    settings.revoke_after.max(LEAST_PATIENCE)
}

/// What is known of an offer that its framework has not answered in time.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Silence {
    pub(super) framework: FrameworkKey,
    offered_at: Time,
    from_hold: bool,
}

impl Silence {
    /// `None` if the offer is no longer open.
    pub(crate) fn on(books: &Books, offer: GrantKey) -> Option<Self> {
        let offer = books.grants().get(offer)?;
        Some(Self {
            framework: offer.framework,
            offered_at: offer.since,
            from_hold: offer.from_hold,
        })
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct BackOff {
    records: SecondaryMap<FrameworkKey, Record>,
    timers: Timers,
}

#[derive(Debug, Clone, Default)]
struct Record {
    /// The batches of offers in a row that it left unanswered, and when the last was counted.
    silences: u32,
    last_silence: Time,
    /// The holds in a row that it wasted.
    wastes: u32,
    /// Whether it has left room unused, and has launched nothing since.
    has_only_wasted: bool,
    no_offers_until: Option<Time>,
    no_claims_until: Time,
}

impl BackOff {
    /// If a framework gets no offers for now: until when.
    pub(crate) fn no_offers_until(&self, framework: FrameworkKey) -> Option<Time> {
        self.records[framework].no_offers_until
    }

    /// If no room is made for a framework at `now`: until when.
    pub(crate) fn no_claims_until(&self, framework: FrameworkKey, now: Time) -> Option<Time> {
        Some(self.records[framework].no_claims_until).filter(|&until| until > now)
    }

    /// The same if the framework has also launched nothing since it last wasted room.
    pub(super) fn wastes_room_until(&self, framework: FrameworkKey, now: Time) -> Option<Time> {
        self.no_claims_until(framework, now).filter(|_| self.records[framework].has_only_wasted)
    }

    #[inline(always)]
    pub(super) fn observe(&mut self, change: &Change, books: &Books) {
        match *change {
            Change::Answered { framework, launched, used_hold } => {
                let record = &mut self.records[framework];
                (record.silences, record.has_only_wasted) = (0, !launched);
                if used_hold {
                    record.wastes = 0;
                }
            }
            Change::HoldWasted { framework, at } => self.note_waste(framework, at, books),
            Change::FrameworkAdded(framework) => {
                self.records.insert(framework, Record::default());
            }
            Change::FrameworkRemoved(framework) => self.end(framework),
            _ => {}
        }
    }

    /// The first silence may be a hiccup, and only keeps the framework from revoking. From the second on it
    /// also gets no offers for a while. Returns whether that is so.
    pub(super) fn note_silence(&mut self, silence: Silence, books: &Books) -> bool {
        let (Silence { framework, offered_at, from_hold }, now) = (silence, books.now());
        if from_hold {
            self.note_waste(framework, now, books);
        }
        let record = &mut self.records[framework];
        record.has_only_wasted = true;
        // The other offers that were open at the last silence are part of that one.
        if record.silences > 0 && offered_at < record.last_silence {
            return false;
        }
        (record.silences, record.last_silence) = (record.silences.saturating_add(1), now);
        let until =
            now + doubling(patience(books.settings()), record.silences, LONGEST_AFTER_SILENCE);
        record.no_claims_until = record.no_claims_until.max(until);
        if record.silences == 1 {
            return false;
        }
        self.end(framework);
        self.records[framework].no_offers_until = Some(until);
        self.timers.set(until, Timer::EndBackOff(framework));
        true
    }

    pub(super) fn next_timer(&self) -> Option<(Time, Timer)> {
        self.timers.first()
    }

    /// Lets a framework have offers again.
    pub(super) fn end(&mut self, framework: FrameworkKey) {
        if let Some(until) = self.records[framework].no_offers_until.take() {
            self.timers.cancel(until, Timer::EndBackOff(framework));
        }
    }

    /// Tasks were revoked for nothing, so no more are revoked for this framework for a while.
    fn note_waste(&mut self, framework: FrameworkKey, now: Time, books: &Books) {
        let (record, first) = (&mut self.records[framework], 2 * patience(books.settings()));
        if record.no_claims_until <= now {
            record.wastes = record.wastes.saturating_add(1);
            record.no_claims_until = now + doubling(first, record.wastes, LONGEST_AFTER_WASTE);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::books::fixture::demand;

    #[test]
    fn offers_stop_at_the_second_silence_and_one_batch_is_one_silence() {
        let (mut books, agents) = Books::with_agents(3, "cpus=1");
        let key = books.add_demand(&demand("a", "cpus=1", 3));
        let (framework, patience) = (books.demand(key).framework, patience(books.settings()));
        let mut back_off = BackOff::default();
        books.replay(|change, books| back_off.observe(change, books));

        let batch = [books.offer(key, agents[0]), books.offer(key, agents[1])];
        let now = books.pass(patience);
        for offer in batch {
            assert!(!back_off.note_silence(Silence::on(&books, offer).unwrap(), &books));
        }
        assert_eq!(back_off.no_claims_until(framework, now), Some(now + patience));
        assert_eq!(back_off.no_offers_until(framework), None);

        let (offer, now) = (books.offer(key, agents[2]), books.pass(patience));
        assert!(back_off.note_silence(Silence::on(&books, offer).unwrap(), &books));
        assert_eq!(back_off.next_timer(), Some((now + 2 * patience, Timer::EndBackOff(framework))));
    }
}
