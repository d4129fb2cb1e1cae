//! The offers that are open. The allocator decides what to offer, and this table gives each offer its id and ports.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;

use offerd_allocator::{AgentKey, Allocator, DemandKey, GrantKey};
use offerd_model::{Class, FrameworkId, OfferId, Time};
use offerd_resources::{Ports, Resources};
use rustc_hash::FxHashMap;

use crate::error::Error;
use crate::page::entries_after;
use crate::ports::TakenPorts;

/// The table hands out only shared references, so an offer never changes while it is open.
#[derive(Debug, Clone)]
pub(crate) struct OpenOffer {
    pub(crate) grant: GrantKey,
    pub(crate) framework: FrameworkId,
    pub(crate) demand: DemandKey,
    pub(crate) agent: AgentKey,
    pub(crate) resources: Resources,
    /// Empty unless its demand asks for port numbers.
    pub(crate) ports: Ports,
    pub(crate) class: Class,
    pub(crate) made_at: Time,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Offers {
    open: BTreeMap<OfferId, OpenOffer>,
    by_grant: FxHashMap<GrantKey, OfferId>,
    /// Has an entry for each agent that has ever had an offer with port numbers.
    ports: FxHashMap<AgentKey, TakenPorts>,
}

impl Index<OfferId> for Offers {
    type Output = OpenOffer;

    fn index(&self, id: OfferId) -> &OpenOffer {
        &self.open[&id]
    }
}

impl Offers {
    /// For an id that an operator gave.
    pub(crate) fn find(&self, id: OfferId) -> Result<&OpenOffer, Error> {
        self.open.get(&id).ok_or_else(|| Error::no_such("offer", id))
    }

    /// Whether an offer is still open, and was made to this framework.
    pub(crate) fn is_open_to(&self, id: OfferId, framework: FrameworkId) -> bool {
        self.open.get(&id).is_some_and(|offer| offer.framework == framework)
    }

    /// Those of the `named` offers that are open to this framework, each once, and whether that is all of them.
    pub(crate) fn open_among(
        &self,
        mut named: Vec<OfferId>,
        framework: FrameworkId,
    ) -> (Vec<OfferId>, bool) {
        let mut distinct = BTreeSet::new();
        named.retain(|&id| distinct.insert(id) && self.is_open_to(id, framework));
        let are_all_open = named.len() == distinct.len();
        (named, are_all_open)
    }

    pub(crate) fn id_of(&self, grant: GrantKey) -> OfferId {
        self.by_grant[&grant]
    }

    /// The offers that follow `after`, or all of them, oldest first.
    pub(crate) fn list(
        &self,
        after: Option<OfferId>,
    ) -> impl Iterator<Item = (&OfferId, &OpenOffer)> {
        entries_after(&self.open, after)
    }

    /// The ports that the open offers on an agent list.
    pub(crate) fn ports_on(&self, agent: AgentKey) -> &TakenPorts {
        static NONE: TakenPorts = TakenPorts::new();
        self.ports.get(&agent).unwrap_or(&NONE)
    }

    pub(crate) fn open(&mut self, id: OfferId, offer: OpenOffer) {
        if offer.ports.count() > 0 {
            self.ports.entry(offer.agent).or_default().take(offer.ports.iter());
        }
        self.by_grant.insert(offer.grant, id);
        self.open.insert(id, offer);
    }

    /// Removes an offer that has been answered or rescinded.
    pub(crate) fn close(&mut self, id: OfferId) -> OpenOffer {
        let offer = self.open.remove(&id).expect("the offer is open");
        self.by_grant.remove(&offer.grant);
        if let Some(taken) = self.ports.get_mut(&offer.agent) {
            taken.release(offer.ports.iter());
        }
        offer
    }

    /// Checks the indexes, and that the allocator has set aside what is on offer.
    pub(crate) fn audit(&self, allocator: &Allocator) -> Result<(), String> {
        let mut ports = FxHashMap::<AgentKey, TakenPorts>::default();
        let mut offered = Resources::default();
        for offer in self.open.values() {
            ports.entry(offer.agent).or_default().take(offer.ports.iter());
            if offer.class != Class::Borrowed {
                offered = offered.saturating_add(&offer.resources);
            }
        }
        let none = TakenPorts::new();
        let mut agents = ports.keys().chain(self.ports.keys());
        if agents.any(|&agent| ports.get(&agent).unwrap_or(&none) != self.ports_on(agent)) {
            Err("an agent's offered ports are not those of its offers".into())
        } else if self.open.len() != self.by_grant.len() {
            Err("an offer has no grant".into())
        } else if !allocator.holdings().offered.contains(&offered) {
            Err("an offer is not in the allocator".into())
        } else {
            Ok(())
        }
    }
}
