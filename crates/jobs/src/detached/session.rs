//! A detached job's side of the framework API. It notes each launch, to be stored.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use offerd_client::{Demand, DemandId, Error, LaunchId, Ledger, Offer, TaskSpec};
use offerd_model::framework::{Call, Reconcile};

use crate::saved::BLOCK;
use crate::scheduler::Session;

#[derive(Debug)]
pub(super) struct Recording {
    pub(super) ledger: Ledger,
    /// The attempt of each index that is under way.
    pub(super) launched: BTreeMap<u64, Reconcile>,
    /// The numbers of the blocks that have changed since they were stored.
    pub(super) changed: BTreeSet<u64>,
}

impl Session for Recording {
    fn set_demand(&mut self, demand: Demand) -> Result<(), Error> {
        self.ledger.set_demand(demand);
        Ok(())
    }

    fn accept(&mut self, offers: &[Offer], tasks: Vec<TaskSpec>) -> Result<(), Error> {
        if tasks.is_empty() {
            for offer in offers {
                self.decline(offer, Duration::ZERO);
            }
            return Ok(());
        }
        let accept = self
            .ledger
            .draft_accept(offers, tasks.into_iter().map(|task| (offers[0].demand.clone(), task)));
        self.ledger.accept(&accept, offers);
        for question in accept.launches.iter().filter_map(|launch| self.ledger.question(launch.id))
        {
            self.changed.insert(question.index / BLOCK);
            self.launched.insert(question.index, question.clone());
        }
        self.ledger.calls.push(Call::Accept(accept));
        Ok(())
    }

    fn withdraw_demand(&mut self, id: &DemandId) {
        self.ledger.withdraw_demand(id);
    }

    fn explain(&mut self, id: &DemandId) {
        self.ledger.calls.push(Call::Explain(id.clone()));
    }

    fn decline(&mut self, offer: &Offer, filter: Duration) {
        self.ledger.decline(offer.id, filter);
    }

    fn kill(&mut self, launch: LaunchId, grace: Option<Duration>) {
        self.ledger.kill(launch, grace);
    }

    fn open_launches(&self) -> Vec<LaunchId> {
        self.ledger.open_launches().collect()
    }
}
