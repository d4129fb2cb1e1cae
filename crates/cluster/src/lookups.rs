//! Finds out what the tags of demands' images mean.
//!
//! The master has no route to a registry, nor the CA and the proxy that one may need. An agent that could run the
//! demand's tasks has all of those, so it is asked. If it cannot reach the registry, a few others are.

use std::collections::BTreeMap;

use offerd_allocator::AgentKey;
use offerd_model::agent::{LookUp, Order, PullFailure, Secrets};
use offerd_model::{
    Capability, Constraint, Demand, DemandId, Digest, FrameworkId, Image, RoleName,
};

use crate::agents::Agents;
use crate::outbox::{Link, Outbox};

/// How many agents are asked before a lookup has failed.
const TRIES: usize = 3;

type DemandName = (FrameworkId, DemandId);

#[derive(Debug, Clone, Default)]
pub(crate) struct Lookups {
    all: BTreeMap<DemandName, Lookup>,
    last_request: u64,
}

#[derive(Debug, Clone)]
struct Lookup {
    image: Image,
    role: RoleName,
    /// What an agent must meet to run the demand's tasks. Another could be of the wrong platform, or cut off from the registry.
    rules: Vec<Constraint>,
    progress: Progress,
    /// The agents that have failed to find out, each with why.
    tried: Vec<(AgentKey, String)>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Progress {
    /// No agent has been asked, as none that could answer is connected.
    Due,
    Asked {
        request: u64,
        link: Link,
    },
    Done(Result<Image, String>),
}

impl Lookups {
    /// Starts or stops a demand's lookup, unless it is for this image and role already.
    pub(crate) fn set(&mut self, framework: FrameworkId, stated: &Demand) {
        let (demand, role) =
            ((framework, stated.id.clone()), stated.role.clone().unwrap_or_default());
        let Some(image) = stated.image.clone().filter(|image| image.digest().is_none()) else {
            return self.remove(&demand);
        };
        let musts = stated.placement.constraints.iter().filter(|each| each.wait().is_none());
        let rules = musts.cloned().collect();
        match self.all.get_mut(&demand).filter(|old| (&old.image, &old.role) == (&image, &role)) {
            Some(old) => old.rules = rules,
            None => {
                let (progress, tried) = (Progress::Due, Vec::new());
                self.all.insert(demand, Lookup { image, role, rules, progress, tried });
            }
        }
    }

    pub(crate) fn remove(&mut self, demand: &DemandName) {
        self.all.remove(demand);
    }

    pub(crate) fn progress(&self, demand: &DemandName) -> Option<&Progress> {
        Some(&self.all.get(demand)?.progress)
    }

    /// What a launch of this demand is to run, if it names `image`.
    pub(crate) fn pinned(&self, demand: &DemandName, image: Image) -> Image {
        match self.all.get(demand) {
            Some(Lookup { image: tag, progress: Progress::Done(Ok(found)), .. })
                if *tag == image =>
            {
                found.clone()
            }
            _ => image,
        }
    }

    /// Asks for all that nobody is working on. Returns the demands whose lookups have failed for want of another agent.
    pub(crate) fn ask(
        &mut self,
        agents: &Agents,
        outbox: &mut Outbox,
    ) -> Vec<(DemandName, String)> {
        let (mut able, mut failed) = (None, Vec::new());
        for (demand, Lookup { image, role, rules, progress, tried }) in &mut self.all {
            match progress {
                Progress::Asked { link, .. } if agents.on_link(*link).is_some() => continue,
                Progress::Done(_) => continue,
                Progress::Asked { .. } | Progress::Due => {}
            }
            let able: &Vec<_> = able.get_or_insert_with(|| able_agents(agents));
            // Each lookup begins at another agent, which spreads them out.
            let (before, after) = able.split_at(self.last_request as usize % able.len().max(1));
            let is_untried = |(key, _): &&(AgentKey, Link)| tried.iter().all(|(own, _)| own != key);
            let suits = |(key, _): &&(AgentKey, Link)| agents[*key].meets(rules);
            let next = after
                .iter()
                .chain(before)
                .filter(is_untried)
                .find(suits)
                .filter(|_| tried.len() < TRIES);
            *progress = match (next, tried.last()) {
                (Some(&(_, link)), _) => {
                    self.last_request += 1;
                    let (request, image, role) = (self.last_request, image.clone(), role.clone());
                    let order = LookUp { request, image, role, secrets: Secrets::default() };
                    outbox.order(Some(link), Order::LookUp(order));
                    Progress::Asked { request, link }
                }
                (None, Some((_, why))) => {
                    failed.push((demand.clone(), why.clone()));
                    Progress::Done(Err(why.clone()))
                }
                (None, None) => Progress::Due,
            };
        }
        failed
    }

    /// Takes in an agent's answer. Returns the demand and the outcome, if that ends a lookup.
    pub(crate) fn answer(
        &mut self,
        (agent, link): (AgentKey, Link),
        request: u64,
        answer: Result<Digest, PullFailure>,
    ) -> Option<(DemandName, Result<Image, String>)> {
        let asked = Progress::Asked { request, link };
        let (demand, lookup) = self.all.iter_mut().find(|(_, own)| own.progress == asked)?;
        let outcome = match answer {
            Ok(digest) => Ok(lookup.image.pinned_to(digest)),
            Err(PullFailure { message, is_final: true }) => Err(message),
            Err(PullFailure { message, is_final: false }) => {
                lookup.tried.push((agent, message));
                lookup.progress = Progress::Due;
                return None;
            }
        };
        lookup.progress = Progress::Done(outcome.clone());
        Some((demand.clone(), outcome))
    }
}

fn able_agents(agents: &Agents) -> Vec<(AgentKey, Link)> {
    let able = agents.list(None).map(|(_, key)| key);
    let able = able.filter(|&key| agents[key].spec().capabilities.has(Capability::Containers));
    able.filter_map(|key| Some((key, agents[key].link()?))).collect()
}
