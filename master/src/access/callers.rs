//! The credentials in a leader's memory, and the rules for adding and revoking them. There is no I/O here.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use offerd_model::credential::CredentialView;
use offerd_model::{AgentName, Time, limits};
use tonic::Status;

use super::Caller;
use crate::records::{self, Credential, Credentials, Kind, Write};

const PAGE_ENTRIES: usize = 1000;

/// One [`Caller`] for each token, by the token's hash.
#[derive(Debug, Default)]
pub(super) struct Callers {
    by_hash: HashMap<String, Arc<Caller>>,
    /// The hashes of each name. Only a built-in name has several.
    by_name: BTreeMap<String, Vec<String>>,
    /// How many of the credentials are agents' own.
    agents: usize,
    /// The hashes that were added or removed since [`Callers::take_changes`].
    changed: BTreeSet<String>,
}

/// Changes on their way to the store.
#[derive(Debug)]
pub(super) struct Changes {
    hashes: BTreeSet<String>,
    pub(super) writes: Vec<Write>,
}

impl Callers {
    pub(super) fn load(stored: Credentials) -> Self {
        let mut callers = Self::default();
        for (hash, credential) in stored {
            callers.insert(hash, credential);
        }
        callers.changed.clear();
        callers
    }

    pub(super) fn get(&self, hash: &str) -> Option<&Arc<Caller>> {
        self.by_hash.get(hash)
    }

    /// The next credentials in order of name, and none after the last. Of several with one name it shows
    /// the newest that is live.
    pub(super) fn page(&self, after: Option<String>) -> Vec<CredentialView> {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        let names = self.by_name.range((start, Bound::Unbounded)).take(PAGE_ENTRIES);
        let newest = |name| self.named(name).max_by_key(|each| (each.is_live(), each.created_at()));
        names.filter_map(|(name, _)| newest(name)).map(Credential::view).collect()
    }

    /// Adds a credential of a master's own access files, and returns the write that stores it. One
    /// that is already known stays as it is, so a master cannot bring back a token that was revoked.
    pub(super) fn add_built_in(&mut self, hash: &str, credential: Credential) -> Option<Write> {
        if self.by_hash.contains_key(hash) {
            return None;
        }
        let write = records::put_credential(hash, &credential);
        self.insert(hash.into(), credential);
        Some(write)
    }

    /// Adds a credential that an operator has asked for. It replaces one of the same name that has expired.
    pub(super) fn add_named(&mut self, hash: String, credential: Credential) -> Result<(), Status> {
        let (name, now) = (credential.name(), credential.created_at().unwrap_or_default());
        if self.named(name).any(|old| old.has_expired(now)) {
            self.remove_named(name);
        }
        if Credential::BUILT_IN_NAMES.contains(&name) || self.by_name.contains_key(name) {
            return Err(Status::failed_precondition(format!(
                "there is a credential {name:?} already: choose another name, or revoke that one first"
            )));
        }
        self.insert_within_limit(hash, credential)
    }

    /// Adds an agent's own credential, in place of any that it had. `by` is who asks for it.
    pub(super) fn add_agent(
        &mut self,
        hash: String,
        agent: &AgentName,
        by: &Caller,
        now: Time,
    ) -> Result<(), Status> {
        self.check_agent(agent, by)?;
        for (_, old) in self.remove_named(&Credential::name_for(agent)) {
            old.cut_off();
        }
        if self.agents >= limits::AGENTS {
            return Err(Status::failed_precondition(format!(
                "{} agents have joined, which is the most: remove or revoke some",
                limits::AGENTS
            )));
        }
        self.insert_within_limit(hash, Credential::of_agent(agent).created(now))
    }

    /// Fails unless `caller` may be this agent. A revoked agent may still have the token that it joined
    /// with, so only a token that was made after the revocation lets it in again.
    pub(super) fn check_agent(&self, agent: &AgentName, caller: &Caller) -> Result<(), Status> {
        caller.check_agent(agent)?;
        let created_at = caller.credential().created_at();
        if self.named(&Credential::name_for(agent)).any(|own| own.revoked_at() > created_at) {
            return Err(Status::permission_denied(format!(
                "agent {agent} has been revoked: to let it in again, give it a new file from `offerd access create --join`"
            )));
        }
        Ok(())
    }

    /// Removes an agent's credential, unless it is revoked: that record is what keeps the agent out.
    pub(super) fn remove_agent(&mut self, agent: &AgentName) {
        let name = Credential::name_for(agent);
        if self.named(&name).all(Credential::is_live) {
            self.remove_named(&name);
        }
    }

    /// Revokes all credentials of this name, and cuts their calls off. `None` if there is none.
    pub(super) fn revoke(&mut self, name: &str, now: Time) -> Option<CredentialView> {
        let mut last = None;
        for (hash, caller) in self.remove_named(name) {
            caller.cut_off();
            let credential = caller.credential().clone().revoked(now);
            last = Some(credential.view());
            // These two kinds are kept, marked as revoked. Otherwise a master would add its own token
            // again, and an agent would join again.
            if credential.is_built_in() || credential.kind() == Kind::Agent {
                self.insert(hash, credential);
            }
        }
        self.forget_agents_that_cannot_return();
        last
    }

    pub(super) fn remove(&mut self, hash: &str) -> Option<Arc<Caller>> {
        let caller = self.by_hash.remove(hash)?;
        if let Some(hashes) = self.by_name.get_mut(caller.name()) {
            hashes.retain(|other| other != hash);
            if hashes.is_empty() {
                self.by_name.remove(caller.name());
            }
        }
        self.agents -= usize::from(caller.credential().kind() == Kind::Agent);
        self.changed.insert(hash.into());
        Some(caller)
    }

    pub(super) fn take_changes(&mut self) -> Changes {
        let hashes = std::mem::take(&mut self.changed);
        Changes { writes: hashes.iter().flat_map(|hash| self.writes(hash)).collect(), hashes }
    }

    /// For changes that could not be stored. They come out of [`Callers::take_changes`] again.
    pub(super) fn put_back(&mut self, changes: Changes) {
        self.changed.extend(changes.hashes);
    }

    fn insert_within_limit(&mut self, hash: String, credential: Credential) -> Result<(), Status> {
        if self.by_hash.len() >= limits::CREDENTIALS {
            return Err(Status::failed_precondition(format!(
                "the cluster has {} credentials, which is the most: revoke some",
                limits::CREDENTIALS
            )));
        }
        self.insert(hash, credential);
        Ok(())
    }

    fn insert(&mut self, hash: String, credential: Credential) {
        self.by_name.entry(credential.name().into()).or_default().push(hash.clone());
        self.agents += usize::from(credential.kind() == Kind::Agent);
        self.changed.insert(hash.clone());
        self.by_hash.insert(hash, Arc::new(credential.into()));
    }

    fn remove_named(&mut self, name: &str) -> Vec<(String, Arc<Caller>)> {
        let hashes = self.by_name.get(name).cloned().unwrap_or_default();
        let remove = |hash: String| self.remove(&hash).map(|caller| (hash, caller));
        hashes.into_iter().filter_map(remove).collect()
    }

    fn named<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Credential> + use<'a> {
        self.by_name.get(name).into_iter().flatten().map(|hash| self.by_hash[hash].credential())
    }

    fn writes(&self, hash: &str) -> Vec<Write> {
        match self.by_hash.get(hash) {
            Some(caller) => vec![records::put_credential(hash, caller.credential())],
            None => records::delete_credential(hash).into(),
        }
    }

    /// The record of a revoked agent is needed only while some live join token is older than the revocation.
    fn forget_agents_that_cannot_return(&mut self) {
        let all = || self.by_hash.iter().map(|(hash, caller)| (hash, caller.credential()));
        let joins = all().filter(|(_, each)| each.kind() == Kind::Join && each.is_live());
        let oldest_join = joins.map(|(_, each)| each.created_at()).min();
        let is_needless = |each: &Credential| {
            each.kind() == Kind::Agent
                && !each.is_live()
                && oldest_join.is_none_or(|at| at >= each.revoked_at())
        };
        let needless: Vec<_> =
            all().filter(|(_, each)| is_needless(each)).map(|(hash, _)| hash.clone()).collect();
        for hash in needless {
            self.remove(&hash);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_agent_joins_past_the_limit_but_one_that_has_joined_can_again() {
        let name = |number: usize| format!("n{number}").parse::<AgentName>().unwrap();
        let joined = (1..limits::AGENTS).map(|n| (n.to_string(), Credential::of_agent(&name(n))));
        let mut callers = Callers::load(joined.collect());
        let join_token = Caller::from(Credential::built_in(Kind::Join));
        let join = |callers: &mut Callers, hash: &str, number| {
            callers.add_agent(hash.into(), &name(number), &join_token, Time::default())
        };

        join(&mut callers, "last", limits::AGENTS).unwrap();
        let refusal = join(&mut callers, "extra", 0).unwrap_err();
        assert!(refusal.message().starts_with("100000 agents have joined"), "{refusal}");
        assert!(callers.get("extra").is_none());

        join(&mut callers, "again", 1).unwrap();
        callers.remove_agent(&name(2));
        join(&mut callers, "extra", 0).unwrap();
    }
}
