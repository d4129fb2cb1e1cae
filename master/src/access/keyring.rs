//! The credentials that a leader honours.
//!
//! A change takes effect in memory at once, so that a revocation works even on a full disk. One task stores
//! all that has changed, so ten thousand agents that join together cost a few writes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use offerd_model::credential::{CredentialSpec, CredentialView};
use offerd_model::{AgentName, Time, limits};
use offerd_proto::sha256;
use tokio::sync::{Notify, oneshot};
use tonic::Status;

use super::credential::mint_token;
use super::{Caller, Credential, Credentials, Kind};
use crate::driver::stopping;
use crate::records::{self, Write};
use crate::store::SharedStore;

const RETRY_AFTER: Duration = Duration::from_secs(1);
const PAGE_ENTRIES: usize = 1000;

#[derive(Debug, Default)]
pub(crate) struct Keyring {
    keys: Mutex<Keys>,
    changed: Notify,
}

#[derive(Debug, Default)]
struct Keys {
    by_hash: HashMap<String, Arc<Caller>>,
    /// Only a built-in name has several hashes.
    by_name: BTreeMap<String, Vec<String>>,
    unstored: BTreeSet<String>,
    waiting: Vec<oneshot::Sender<Result<(), String>>>,
    is_closed: bool,
    /// How many are of agents.
    hosts: usize,
}

impl Keyring {
    pub(crate) fn new(stored: Credentials) -> Self {
        let mut keys = Keys::default();
        stored.into_iter().for_each(|(hash, credential)| keys.insert(hash, credential));
        keys.unstored.clear();
        Self { keys: keys.into(), changed: Notify::new() }
    }

    /// Takes in the tokens of a master's own access files, but not one that has been revoked. They are
    /// stored in due course. The writes are for a caller that must do so sooner.
    pub(crate) fn honour(&self, own: &Credentials) -> Vec<Write> {
        let mut keys = self.keys();
        let new: Vec<_> =
            own.iter().filter(|(hash, _)| !keys.by_hash.contains_key(*hash)).collect();
        for &(hash, credential) in &new {
            keys.insert(hash.clone(), born(credential.clone()));
            self.changed.notify_one();
        }
        new.into_iter().map(|(hash, _)| keys.write(hash)).collect()
    }

    pub(super) fn find(&self, token: &str) -> Result<Arc<Caller>, Status> {
        let hash = sha256(token);
        match self.keys().by_hash.get(&hash) {
            Some(caller) if caller.credential.is_live() => Ok(caller.clone()),
            Some(caller) => Err(revoked(caller)),
            None => Err(Status::unauthenticated(
                "the master does not know this token, which is revoked or another cluster's: use an access file from its data folder or its operator",
            )),
        }
    }

    /// Returns the token too.
    pub(crate) async fn create(
        &self,
        spec: CredentialSpec,
    ) -> Result<(CredentialView, String), Status> {
        let (name, credential) = (spec.name.clone(), born(spec.into()));
        let view = credential.view();
        let make_room = |keys: &mut Keys| {
            if Credential::BUILT_IN_NAMES.contains(&name.as_str())
                || keys.by_name.contains_key(&name)
            {
                return Err(Status::failed_precondition(format!(
                    "there is a credential {name:?} already: choose another name, or revoke that one first"
                )));
            }
            Ok(())
        };
        Ok((view, self.issue(credential, make_room).await?))
    }

    /// Gives an agent a token of its own, in place of any that it had.
    pub(crate) async fn join(&self, agent: &AgentName, by: &Caller) -> Result<String, Status> {
        let make_room = |keys: &mut Keys| {
            keys.check_agent(agent, by)?;
            keys.remove_named(&Credential::name_for(agent))
                .iter()
                .for_each(|old| old.revoked.cancel());
            if keys.hosts >= limits::AGENTS {
                return Err(Status::failed_precondition(format!(
                    "{} agents have joined, which is the most: remove or revoke some",
                    limits::AGENTS
                )));
            }
            Ok(())
        };
        self.issue(born(Credential::of_agent(agent)), make_room).await
    }

    /// Whether the caller may be this agent.
    pub(crate) fn check_agent(&self, agent: &AgentName, caller: &Caller) -> Result<(), Status> {
        self.keys().check_agent(agent, caller)
    }

    /// For an agent that has been removed. If it was revoked, it stays so.
    pub(crate) fn forget(&self, agent: &AgentName) {
        let (mut keys, name) = (self.keys(), Credential::name_for(agent));
        if keys.named(&name).all(|caller| caller.credential.is_live()) {
            keys.remove_named(&name);
            self.changed.notify_one();
        }
    }

    /// It is in force at once. [`Keyring::stored`] makes it durable.
    pub(crate) fn revoke(&self, name: &str, by: &Caller) -> Result<CredentialView, Status> {
        if name == by.name() {
            return Err(Status::failed_precondition(format!(
                "{name:?} is the credential of this very call: make another with `offerd access create --operator`, and revoke it with that"
            )));
        }
        let mut keys = self.keys();
        let mut last = None;
        for hash in keys.by_name.get(name).cloned().unwrap_or_default() {
            let Some(caller) = keys.remove(&hash) else { continue };
            caller.revoked.cancel();
            let mut credential = caller.credential.clone();
            credential.revoked_at.get_or_insert_with(now);
            last = Some(credential.view());
            // A master would bring its own token back, and an agent would join again.
            if credential.is_built_in() || credential.kind == Kind::Host {
                keys.insert(hash, credential);
            }
        }
        keys.drop_needless_bars();
        last.ok_or_else(|| {
            let problem = "is no credential: `offerd access list --agents` shows those there are";
            Status::not_found(offerd_model::Invalid::text(name, problem).to_string())
        })
    }

    /// The next few by name, or none after the last.
    pub(crate) fn page(&self, after: Option<String>) -> Vec<CredentialView> {
        let keys = self.keys();
        let names =
            keys.by_name.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        let newest = |name| {
            keys.named(name)
                .max_by_key(|each| (each.credential.is_live(), each.credential.created_at))
        };
        names.take(PAGE_ENTRIES).filter_map(|(name, _)| newest(name)).map(Caller::view).collect()
    }

    /// Waits until all changes so far are durable, and says why if they are not.
    pub(crate) async fn stored(&self) -> Result<(), String> {
        let (sender, outcome) = oneshot::channel();
        {
            let mut keys = self.keys();
            let sender = Some(sender).filter(|_| !keys.is_closed);
            keys.waiting.extend(sender);
        }
        self.changed.notify_one();
        outcome.await.unwrap_or_else(|_| Err(stopping().message().into()))
    }

    /// At the end of a term. Nothing more is stored, so nobody is kept waiting for that.
    pub(crate) fn close(&self) {
        let mut keys = self.keys();
        (keys.is_closed, keys.waiting) = (true, Vec::new());
    }

    pub(crate) async fn keep_stored(self: Arc<Self>, store: SharedStore) {
        loop {
            self.changed.notified().await;
            let (hashes, writes, waiting) = {
                let mut keys = self.keys();
                let hashes = std::mem::take(&mut keys.unstored);
                let writes: Vec<_> = hashes.iter().map(|hash| keys.write(hash)).collect();
                (hashes, writes, std::mem::take(&mut keys.waiting))
            };
            let outcome = store.write(&writes).await;
            waiting.into_iter().for_each(|each| drop(each.send(outcome.clone())));
            if outcome.is_err() {
                self.keys().unstored.extend(hashes);
                tokio::time::sleep(RETRY_AFTER).await;
                self.changed.notify_one();
            }
        }
    }

    async fn issue(
        &self,
        credential: Credential,
        make_room: impl FnOnce(&mut Keys) -> Result<(), Status>,
    ) -> Result<String, Status> {
        let token = mint_token().map_err(crate::status::internal)?;
        let hash = sha256(&token);
        {
            let mut keys = self.keys();
            make_room(&mut keys)?;
            if keys.by_hash.len() >= limits::CREDENTIALS {
                return Err(Status::failed_precondition(format!(
                    "the cluster has {} credentials, which is the most: revoke some",
                    limits::CREDENTIALS
                )));
            }
            keys.insert(hash.clone(), credential);
        }
        let stored = self.stored().await.inspect_err(|_| drop(self.keys().remove(&hash)));
        stored.map(|()| token).map_err(Status::unavailable)
    }

    fn keys(&self) -> MutexGuard<'_, Keys> {
        self.keys.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Keys {
    fn insert(&mut self, hash: String, credential: Credential) {
        self.by_name.entry(credential.name().into()).or_default().push(hash.clone());
        self.unstored.insert(hash.clone());
        self.hosts += usize::from(credential.kind == Kind::Host);
        self.by_hash.insert(hash, Arc::new(credential.into()));
    }

    fn remove(&mut self, hash: &str) -> Option<Arc<Caller>> {
        let caller = self.by_hash.remove(hash)?;
        let mut hashes = self.by_name.remove(caller.name()).unwrap_or_default();
        hashes.retain(|other| other != hash);
        self.by_name.extend((!hashes.is_empty()).then(|| (caller.name().into(), hashes)));
        self.unstored.insert(hash.into());
        self.hosts -= usize::from(caller.credential.kind == Kind::Host);
        Some(caller)
    }

    fn remove_named(&mut self, name: &str) -> Vec<Arc<Caller>> {
        let hashes = self.by_name.get(name).cloned().unwrap_or_default();
        hashes.iter().filter_map(|hash| self.remove(hash)).collect()
    }

    fn named<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Caller> + use<'a> {
        self.by_name.get(name).into_iter().flatten().map(|hash| &*self.by_hash[hash])
    }

    fn write(&self, hash: &str) -> Write {
        records::put_credential(hash, self.by_hash.get(hash).map(|caller| &caller.credential))
    }

    /// A revoked agent may still have the token that it joined with, so it takes a newer one to let it in.
    fn check_agent(&self, agent: &AgentName, caller: &Caller) -> Result<(), Status> {
        caller.check_agent(agent)?;
        let mut earlier = self.named(&Credential::name_for(agent));
        if earlier.any(|own| own.credential.revoked_at > caller.credential.created_at) {
            return Err(Status::permission_denied(format!(
                "agent {agent} has been revoked: to let it in again, give it a new file from `offerd access create --join`"
            )));
        }
        Ok(())
    }

    /// Forgets the revoked agents that have no join token left to come back with.
    fn drop_needless_bars(&mut self) {
        let all = || self.by_hash.iter().map(|(hash, caller)| (hash, &caller.credential));
        let joins = all().filter(|(_, each)| each.kind == Kind::Join && each.is_live());
        let oldest = joins.map(|(_, each)| each.created_at).min();
        let is_needless = |each: &Credential| {
            each.kind == Kind::Host
                && !each.is_live()
                && oldest.is_none_or(|at| at >= each.revoked_at)
        };
        let needless: Vec<_> =
            all().filter(|(_, each)| is_needless(each)).map(|(hash, _)| hash.clone()).collect();
        needless.iter().for_each(|hash| drop(self.remove(hash)));
    }
}

pub(super) fn revoked(caller: &Caller) -> Status {
    Status::unauthenticated(format!(
        "the credential {:?} has been revoked: use an access file with another token",
        caller.name()
    ))
}

fn now() -> u64 {
    Time::from(SystemTime::now()).as_micros()
}

fn born(mut credential: Credential) -> Credential {
    credential.created_at = Some(now());
    credential
}
