//! Offers: giving the allocator's decisions ids, and telling the frameworks.

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_allocator::{AgentKey, Decision, DemandKey, GrantKey, Grounds};
use offerd_model::framework::Event;
use offerd_model::{Class, FrameworkId, Offer, OfferId, OfferParts, Reason, Time};
use offerd_resources::{Ports, Resources};

use crate::{Cluster, Error, next};

#[derive(Debug, Clone)]
pub(crate) struct OpenOffer {
    pub(crate) grant: GrantKey,
    pub(crate) framework: FrameworkId,
    pub(crate) demand: DemandKey,
    pub(crate) agent: AgentKey,
    pub(crate) resources: Resources,
    pub(crate) ports: Ports,
    pub(crate) class: Class,
    made_at: Time,
}

impl Cluster {
    /// Takes an offer back, for an operator.
    pub fn rescind(&mut self, id: OfferId, now: Time) -> Result<(), Error> {
        let offer = self.offers.get(&id).ok_or_else(|| Error::no_such("offer", id))?;
        self.allocator.rescind(offer.grant, now);
        self.carry_out_decisions(now);
        Ok(())
    }

    /// An offer that is gone has lost a race with its rescinding, and needs no answer.
    pub(crate) fn decline(
        &mut self,
        id: FrameworkId,
        offers: &[OfferId],
        filter: Duration,
        now: Time,
    ) {
        for offer in offers {
            if self.offers.get(offer).is_some_and(|offer| offer.framework == id) {
                let grant = self.close_offer(*offer).grant;
                self.allocator.answer(&[grant], &[], filter, now).expect("no task is too large");
                // The rest of a gang's offers have gone with it.
                self.carry_out_decisions(now);
            }
        }
    }

    /// To be called after anything that can make the allocator decide, and before the next look at
    /// the offers.
    pub(crate) fn carry_out_decisions(&mut self, now: Time) {
        let mut batches: BTreeMap<FrameworkId, Vec<Offer>> = BTreeMap::new();
        let mut broken_gangs = BTreeMap::new();
        for decision in self.allocator.take_decisions() {
            match decision {
                Decision::Offer { offer: grant, demand, agent, resources, class } => {
                    let id = OfferId::new(self.term, next(&mut self.serials.offer));
                    let framework = self.demand_owners[&demand].0;
                    let offer = OpenOffer {
                        grant,
                        framework,
                        demand,
                        agent,
                        ports: self.reserve_ports(demand, agent, &resources),
                        resources,
                        class,
                        made_at: now,
                    };
                    batches.entry(framework).or_default().push(self.describe_offer(id, &offer));
                    self.offers.insert(id, offer);
                    self.offer_ids.insert(grant, id);
                    self.record_wait(demand, None, now);
                }
                Decision::Rescind { offer, reason } => {
                    let offer = self.offer_ids[&offer];
                    let framework = self.close_offer(offer).framework;
                    self.tell(framework, Event::Rescinded { offer, reason });
                }
                Decision::Revoke { task, grounds } => {
                    let id = self.task_ids[&task];
                    let (reason, why) = match grounds {
                        Grounds::Fairness(role) if role == self.tasks[&id].record.role => (
                            Reason::Fairness,
                            format!("another framework of role {role} is owed the room"),
                        ),
                        Grounds::Fairness(role) => {
                            (Reason::Fairness, format!("role {role} is owed the room"))
                        }
                        Grounds::Guarantee(role) => {
                            (Reason::Guarantee, format!("role {role} is guaranteed the room"))
                        }
                        Grounds::Limit(role) => {
                            (Reason::Limit, format!("role {role} is over its limit"))
                        }
                    };
                    self.stop_task(id, reason, why, None, now);
                    broken_gangs.extend(self.tasks[&id].record.gang.map(|gang| (gang, id)));
                }
                Decision::Reclass { task, class } => self.set_class(self.task_ids[&task], class),
            }
        }
        // The allocator does not know of the tasks on unreachable agents.
        broken_gangs.into_values().for_each(|id| self.revoke_rest_of_gang(id, "was revoked", now));
        for (framework, offers) in batches {
            self.tell(framework, Event::Offers(offers));
        }
    }

    fn reserve_ports(&mut self, demand: DemandKey, agent: AgentKey, offered: &Resources) -> Ports {
        let (framework, name) = &self.demand_owners[&demand];
        if !self.frameworks[framework].demands[name].names_ports {
            return Ports::default();
        }
        let agent = &mut self.agents[agent.index()];
        let ports = agent.ports.choose(&agent.spec.ports, offered, self.serials.offer);
        agent.ports.take(ports.iter().copied());
        ports.into_iter().map(|port| port..=port).collect()
    }

    pub(crate) fn close_offer(&mut self, id: OfferId) -> OpenOffer {
        let offer = self.offers.remove(&id).expect("the offer is open");
        self.offer_ids.remove(&offer.grant);
        self.agents[offer.agent.index()].ports.release(offer.ports.iter());
        offer
    }

    pub(crate) fn describe_offer(&self, id: OfferId, offer: &OpenOffer) -> Offer {
        let demand_id = &self.demand_owners[&offer.demand].1;
        let demand = &self.frameworks[&offer.framework].demands[demand_id];
        let agent = &self.agents[offer.agent.index()].spec;
        OfferParts {
            id,
            framework: offer.framework,
            demand: demand_id.clone(),
            role: demand.role.clone(),
            agent: agent.name.clone(),
            host: agent.host.clone(),
            attributes: agent.attributes.clone(),
            cpu_speed: agent.cpu_speed,
            resources: offer.resources.clone(),
            ports: offer.ports.clone(),
            slots: offer.resources.count_of(&demand.shape),
            class: offer.class,
            expires_at: offer.made_at + self.policy.settings.offer_timeout,
        }
        .into()
    }
}
