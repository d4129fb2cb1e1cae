//! What it costs a framework to leave offers unanswered, or to waste a hold.

use std::time::Duration;

use offerd_model::{RescindReason, Time};

use crate::amounts::Amounts;
use crate::books::Grant;
use crate::timers::Timer;
use crate::{AgentKey, Allocator, FrameworkKey, GrantKey};

/// A framework has this long to answer an offer, however short `revoke-after` is.
const LEAST_PATIENCE: Duration = Duration::from_secs(1);
const LONGEST_SILENCE_BACK_OFF: Duration = Duration::from_secs(120);
const LONGEST_WASTE_BACK_OFF: Duration = Duration::from_secs(600);

/// A framework's record of wasting what it is given.
#[derive(Debug, Clone, Default)]
pub(crate) struct Conduct {
    /// Rounds of offers in a row that it left unanswered, and when the last was counted.
    silences: u32,
    last_silence: Time,
    /// Holds in a row that it wasted.
    wastes: u32,
    pub(crate) no_offers_until: Option<Time>,
    pub(crate) no_claims_until: Time,
}

impl Conduct {
    pub(crate) fn note_answer(&mut self, used_a_hold: bool) {
        self.silences = 0;
        if used_a_hold {
            self.wastes = 0;
        }
    }
}

/// `first`, doubled for each time after the first.
pub(crate) fn doubling(first: Duration, times: u32, longest: Duration) -> Duration {
    offerd_model::doubled(first, times.saturating_sub(1), longest)
}

impl Allocator {
    /// How long an offer is safe from being taken back for going unanswered.
    pub(crate) fn patience(&self) -> Duration {
        self.settings.revoke_after.max(LEAST_PATIENCE)
    }

    /// Takes back the overdue offers that another framework is waiting for, whatever its rank, and
    /// says whether there were any.
    pub(crate) fn rescind_unanswered(&mut self, now: Time) -> bool {
        let patience = self.patience();
        let overdue = self.offers.iter().take_while(|&&(since, _)| since + patience <= now);
        let mut by_agent: Vec<_> =
            overdue.map(|&(_, offer)| (self.grants[offer].agent, offer)).collect();
        by_agent.sort_unstable();
        let wanted = by_agent.chunk_by(|a, b| a.0 == b.0).flat_map(|offers| {
            let (agent, free) = (offers[0].0, self.agents[offers[0].0].free());
            let room =
                offers.iter().fold(free, |room, &(_, offer)| room + &self.grants[offer].amounts);
            let this = &*self;
            offers.iter().map(|&(_, offer)| offer).filter(move |&offer| {
                this.is_awaited(agent, &room, this.demands[this.grants[offer].demand].framework)
            })
        });
        let wanted: Vec<_> = wanted.collect();
        for &offer in &wanted {
            // The offers of a gang go with the first.
            if self.grants.contains_key(offer) {
                self.take_back_unanswered(offer, RescindReason::Unanswered, now);
            }
        }
        !wanted.is_empty()
    }

    /// Whether a framework other than `holder` waits for something that fits in `room`.
    fn is_awaited(&self, agent: AgentKey, room: &Amounts, holder: FrameworkKey) -> bool {
        self.shapes
            .following()
            .filter(|(_, shape)| shape.fits_in(room) && shape.capable.contains(agent))
            .any(|(key, shape)| {
                let queues = shape.roles.iter().map(|&(_, role)| self.roles[role].queues.of(key));
                let queued = queues.flatten().map(|entry| entry.demand);
                queued
                    .chain(shape.parked.iter().copied())
                    .chain(shape.entitled.iter().map(|&(_, demand)| demand))
                    .filter(|&demand| self.limit_in_the_way(demand).is_none())
                    .any(|demand| {
                        self.demands[demand].framework != holder && !self.refuses(demand, agent)
                    })
            })
    }

    pub(crate) fn take_back_unanswered(
        &mut self,
        offer: GrantKey,
        reason: RescindReason,
        now: Time,
    ) {
        let &Grant { demand, since, from_hold, .. } = &self.grants[offer];
        let framework = self.demands[demand].framework;
        self.note_offer_declined(offer, Duration::ZERO, now);
        self.take_back_offer(offer, reason);
        if from_hold {
            self.note_wasted_hold(framework, now);
        }
        self.note_silence(framework, since, now);
    }

    /// The first silence may be a hiccup, and only keeps the framework from revoking. From the
    /// second on it gets no offers for a while.
    fn note_silence(&mut self, key: FrameworkKey, offered_at: Time, now: Time) {
        let patience = self.patience();
        let conduct = &mut self.frameworks[key].conduct;
        if conduct.silences > 0 && offered_at < conduct.last_silence {
            return;
        }
        conduct.silences = conduct.silences.saturating_add(1);
        conduct.last_silence = now;
        let until = now + doubling(patience, conduct.silences, LONGEST_SILENCE_BACK_OFF);
        conduct.no_claims_until = conduct.no_claims_until.max(until);
        if conduct.silences > 1 {
            if let Some(old) = conduct.no_offers_until.replace(until) {
                self.timers.remove(&(old, Timer::EndBackOff(key)));
            }
            self.timers.insert((until, Timer::EndBackOff(key)));
            self.demands_of(key).into_iter().for_each(|demand| self.settle(demand));
        }
    }

    /// Tasks were revoked for nothing, so the framework revokes no more for a while.
    pub(crate) fn note_wasted_hold(&mut self, key: FrameworkKey, now: Time) {
        let first = 2 * self.patience();
        let conduct = &mut self.frameworks[key].conduct;
        if conduct.no_claims_until <= now {
            conduct.wastes = conduct.wastes.saturating_add(1);
            conduct.no_claims_until = now + doubling(first, conduct.wastes, LONGEST_WASTE_BACK_OFF);
        }
    }
}
