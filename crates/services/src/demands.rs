//! What a service asks of the cluster, and why that waits.
//!
//! Each version has a demand of its own. So the new copies of an update spread evenly whatever the old ones do, and a cap
//! such as `max 1 per agent` leaves a new copy room beside the one that it replaces.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use offerd_client::Ledger;
use offerd_jobs::explain_timer::ExplainTimer;
use offerd_model::explanation::{DemandExplanation, Wait};
use offerd_model::framework::Call;
use offerd_model::{Constraint, Demand, DemandId, Time};

use crate::versions::Version;

/// How long copies wait for room, with no sign of it, before the service falls back on its last good version.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long to ask for nothing after an image could not be looked up, or the cluster refused a demand.
const RETRY_AFTER: Duration = Duration::from_secs(15);
/// The most agents or racks that a preference names.
const PREFERRED: usize = 8;

pub(crate) fn demand_id(version: u32) -> DemandId {
    format!("v{version}").parse().expect("it is a word")
}

pub(crate) fn version_of(demand: &DemandId) -> Option<u32> {
    demand.as_str().strip_prefix('v')?.parse().ok()
}

/// The copies of one version that are to start now.
#[derive(Debug)]
pub(crate) struct Want<'a> {
    pub(crate) number: u32,
    pub(crate) version: &'a Version,
    pub(crate) count: usize,
    /// The racks whose copies are being drained. Those still count when the cluster spreads the demand.
    pub(crate) racks: BTreeSet<&'a str>,
    /// Where these copies last failed.
    pub(crate) avoid: BTreeSet<&'a str>,
}

impl Want<'_> {
    /// Without its count.
    fn demand(&self) -> Demand {
        let mut plain = self.version.spec.demand();
        (plain.id, plain.count, plain.image) =
            (demand_id(self.number), Some(0), self.version.image().cloned());
        let preference = |(test, values): (&str, &BTreeSet<&str>)| {
            let values = Vec::from_iter(values.iter().copied().take(PREFERRED)).join(",");
            Some(
                format!("{test}{values}").parse::<Constraint>().ok()?.preferred_for(Duration::ZERO),
            )
        };
        let preferences = [("rack=", &self.racks), ("agent!=", &self.avoid)].into_iter();
        let preferences =
            preferences.filter(|(_, values)| !values.is_empty()).filter_map(preference);
        // The service's own constraints may leave no room for more.
        Some(preferences.fold(plain.clone(), Demand::constrained))
            .filter(|all| all.validate().is_ok())
            .unwrap_or(plain)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Demands {
    stated: BTreeMap<u32, Demand>,
    waiting: Option<Waiting>,
    /// A version that is not to be asked for until then, and why.
    set_back: Option<(u32, Time, String)>,
}

/// The wanted version has copies that have had no offer.
#[derive(Debug)]
struct Waiting {
    version: u32,
    since: Time,
    timer: ExplainTimer,
    why: Option<Box<DemandExplanation>>,
}

impl Demands {
    /// States these demands, and withdraws any other. The first is that of the wanted version.
    pub(crate) fn state(&mut self, wants: &[Want<'_>], ledger: &mut Ledger, now: Time) {
        self.set_back.take_if(|(_, until, _)| *until <= now);
        let is_open = |want: &&Want<'_>| {
            want.version.refusal.is_none() && self.why_set_back(want.number).is_none()
        };
        let (first, wants) =
            (wants.first().filter(is_open), Vec::from_iter(wants.iter().filter(is_open)));
        for (_, old) in
            self.stated.extract_if(.., |&number, _| wants.iter().all(|want| want.number != number))
        {
            ledger.withdraw_demand(&old.id);
        }
        for want in wants {
            let demand = want.demand();
            if self.stated.get(&want.number) != Some(&demand) {
                ledger.restate_demand(demand.clone(), want.count as u64);
            }
            ledger.demand_exactly(&demand.id, want.count as u64);
            self.stated.insert(want.number, demand);
        }

        let version = first.filter(|want| want.count > 0).map(|want| want.number);
        self.waiting.take_if(|waiting| Some(waiting.version) != version);
        let Some(version) = version else { return };
        let new = || Waiting { version, since: now, timer: ExplainTimer::new(now), why: None };
        let Waiting { timer, .. } = self.waiting.get_or_insert_with(new);
        if timer.next_at() <= now {
            ledger.calls.push(Call::Explain(demand_id(version)));
            timer.note_asked(now);
        }
    }

    pub(crate) fn note_offer(&mut self, version: u32) {
        self.waiting.take_if(|waiting| waiting.version == version);
    }

    pub(crate) fn hear(&mut self, why: Box<DemandExplanation>) {
        if let Some(waiting) =
            self.waiting.as_mut().filter(|own| Some(own.version) == version_of(&why.demand))
        {
            waiting.why = Some(why).filter(|why| why.wait != Wait::Nothing);
        }
    }

    pub(crate) fn set_back(&mut self, version: u32, why: String, now: Time) {
        self.set_back = Some((version, now + RETRY_AFTER, why));
    }

    pub(crate) fn why_set_back(&self, version: u32) -> Option<&str> {
        self.set_back.as_ref().filter(|(own, ..)| *own == version).map(|(.., why)| why.as_str())
    }

    /// Why copies of this version have had no offer, once the cluster has said.
    pub(crate) fn why_waiting(&self, version: u32) -> Option<&DemandExplanation> {
        self.waiting.as_ref().filter(|waiting| waiting.version == version)?.why.as_deref()
    }

    /// As [`Self::why_waiting`], once they have waited long and no room is on its way.
    pub(crate) fn why_starved(&self, version: u32, now: Time) -> Option<&DemandExplanation> {
        use Wait::{Claim, Image, Preference, Restart, Victims};
        self.waiting.as_ref().filter(|waiting| waiting.since + PATIENCE <= now)?;
        self.why_waiting(version)
            .filter(|why| !matches!(why.wait, Claim | Victims | Restart | Image | Preference))
    }

    pub(crate) fn deadlines(&self) -> impl Iterator<Item = Time> {
        let waiting = self
            .waiting
            .iter()
            .flat_map(|waiting| [waiting.timer.next_at(), waiting.since + PATIENCE]);
        waiting.chain(self.set_back.as_ref().map(|&(_, until, _)| until))
    }
}
