//! Keeps each demand in step with its image and its volumes.

use offerd_allocator::AgentKey;
use offerd_model::agent::PullFailure;
use offerd_model::framework::{Event, ImageLookupParts};
use offerd_model::{DemandId, Digest, FrameworkId, Image, Time};

use super::Cluster;
use crate::outbox::Link;
use crate::prerequisites::Prerequisites;

impl Cluster {
    pub(super) fn prerequisites(&self) -> Prerequisites<'_> {
        Prerequisites { volumes: self.volume_rules(), lookups: &self.lookups }
    }

    /// Asks for the tags that are due, and states again each demand whose conditions have changed. It is called
    /// before each round, so nothing is offered on old conditions.
    pub(super) fn review_conditions(&mut self, now: Time) {
        let doubted = self.demands.take_doubted();
        if doubted.is_empty() {
            return;
        }
        for (demand, why) in self.lookups.ask(&self.agents, &mut self.outbox) {
            self.tell_of_image(demand, Err(why));
        }
        for key in doubted {
            let (demand, framework) = (&self.demands[key], self.demands[key].framework());
            let stated = demand.with_prerequisites().expect("only such demands are doubted");
            if self.prerequisites().conditions(framework, stated) != demand.spec().conditions {
                let stated = stated.clone();
                self.state_demand(framework, &stated, now).expect("it takes its own place");
            }
        }
    }

    pub(super) fn take_in_lookup(
        &mut self,
        from: (AgentKey, Link),
        request: u64,
        answer: Result<Digest, PullFailure>,
    ) {
        if let Some((demand, outcome)) = self.lookups.answer(from, request, answer) {
            self.tell_of_image(demand, outcome);
        }
        self.demands.doubt_conditions();
    }

    fn tell_of_image(
        &mut self,
        (framework, demand): (FrameworkId, DemandId),
        outcome: Result<Image, String>,
    ) {
        self.tell(framework, Event::ImageLookedUp(ImageLookupParts { demand, outcome }.into()));
    }
}
