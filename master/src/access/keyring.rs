//! The credentials that a leader accepts, and the task that stores them.
//!
//! A change takes effect in memory at once, so that a revocation works even on a full disk. One task stores
//! all that has changed, so ten thousand agents that join together cost a few writes.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use offerd_model::credential::{CredentialSpec, CredentialView};
use offerd_model::{AgentName, Invalid, Time};
use offerd_proto::sha256;
use tokio::sync::{Notify, oneshot};
use tonic::Status;

use super::callers::Callers;
use super::{Caller, mint_token};
use crate::error::status::{internal, stopping};
use crate::records::{Credential, Credentials, Write};
use crate::stores::SharedStore;

const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Keyring {
    state: Mutex<State>,
    /// Wakes [`Keyring::keep_stored`].
    changed: Notify,
}

#[derive(Debug)]
struct State {
    callers: Callers,
    /// Those who wait for the next write. `None` once the keyring is closed.
    waiting: Option<Vec<oneshot::Sender<Result<(), String>>>>,
}

impl Keyring {
    pub(crate) fn new(stored: Credentials) -> Self {
        let state = State { callers: Callers::load(stored), waiting: Some(Vec::new()) };
        Self { state: state.into(), changed: Notify::new() }
    }

    /// Accepts the tokens of a master's own access files, except any that has been revoked.
    ///
    /// The new ones are stored in due course. A caller that needs them stored sooner can use the result.
    pub(crate) fn add_built_in(&self, credentials: &Credentials) -> Vec<Write> {
        let callers = &mut self.lock().callers;
        let writes: Vec<_> = credentials
            .iter()
            .filter_map(|(hash, each)| callers.add_built_in(hash, each.clone().created(now())))
            .collect();
        if !writes.is_empty() {
            self.changed.notify_one();
        }
        writes
    }

    pub(super) fn authenticate(&self, token: &str) -> Result<Arc<Caller>, Status> {
        let hash = sha256(token);
        match self.lock().callers.get(&hash) {
            Some(caller)
                if caller.credential().is_live() && !caller.credential().has_expired(now()) =>
            {
                Ok(caller.clone())
            }
            Some(caller) => Err(caller.revoked()),
            None => Err(Status::unauthenticated(
                "the master does not know this token, which is revoked or another cluster's: use an access file from its data folder or its operator",
            )),
        }
    }

    /// Makes a credential, and returns it with its token once it is stored.
    pub(crate) async fn create(
        &self,
        spec: CredentialSpec,
    ) -> Result<(CredentialView, String), Status> {
        let (now, lasts) = (now(), spec.expires_after);
        let credential =
            Credential::from(spec).created(now).expiring(lasts.map(|lasts| now + lasts));
        let view = credential.view();
        let token = self.issue(|callers, hash| callers.add_named(hash, credential)).await?;
        Ok((view, token))
    }

    /// Gives an agent a token of its own, in place of any that it had.
    pub(crate) async fn join(&self, agent: &AgentName, by: &Caller) -> Result<String, Status> {
        self.issue(|callers, hash| callers.add_agent(hash, agent, by, now())).await
    }

    /// Fails unless the caller may be this agent.
    pub(crate) fn check_agent(&self, agent: &AgentName, caller: &Caller) -> Result<(), Status> {
        self.lock().callers.check_agent(agent, caller)
    }

    /// Forgets the credential of an agent that has been removed. If it was revoked, it stays revoked.
    pub(crate) fn remove_agent(&self, agent: &AgentName) {
        self.lock().callers.remove_agent(agent);
        self.changed.notify_one();
    }

    /// The revocation is in force at once. [`Keyring::stored`] makes it durable.
    pub(crate) fn revoke(&self, name: &str, by: &Caller) -> Result<CredentialView, Status> {
        if name == by.name() {
            return Err(Status::failed_precondition(format!(
                "{name:?} is the credential of this very call: make another with `offerd access create --operator`, and revoke it with that"
            )));
        }
        self.lock().callers.revoke(name, now()).ok_or_else(|| {
            let problem = "is no credential: `offerd access list --agents` shows those there are";
            Status::not_found(Invalid::text(name, problem).to_string())
        })
    }

    /// See [`Callers::page`].
    pub(crate) fn page(&self, after: Option<String>) -> Vec<CredentialView> {
        self.lock().callers.page(after)
    }

    /// Waits until all changes so far are durable, and says why if they are not.
    pub(crate) async fn stored(&self) -> Result<(), String> {
        let (sender, outcome) = oneshot::channel();
        match &mut self.lock().waiting {
            Some(waiting) => waiting.push(sender),
            None => drop(sender),
        }
        self.changed.notify_one();
        outcome.await.unwrap_or_else(|_| Err(stopping().message().into()))
    }

    /// Call this when the term ends. Nothing more will be stored, so it fails all who wait for a write,
    /// now or later.
    pub(crate) fn close(&self) {
        self.lock().waiting = None;
    }

    /// Stores changes until the future is dropped.
    pub(crate) async fn keep_stored(self: Arc<Self>, store: SharedStore) {
        loop {
            self.changed.notified().await;
            let (changes, waiting) = {
                let State { callers, waiting } = &mut *self.lock();
                (callers.take_changes(), waiting.as_mut().map(std::mem::take).unwrap_or_default())
            };
            let outcome = store.write(&changes.writes).await;
            for sender in waiting {
                _ = sender.send(outcome.clone());
            }
            if outcome.is_err() {
                self.lock().callers.put_back(changes);
                tokio::time::sleep(RETRY_AFTER).await;
                self.changed.notify_one();
            }
        }
    }

    /// Mints a token, and has `add` enter its hash. The token is returned only once that is stored.
    async fn issue(
        &self,
        add: impl FnOnce(&mut Callers, String) -> Result<(), Status>,
    ) -> Result<String, Status> {
        let token = mint_token().map_err(internal)?;
        let hash = sha256(&token);
        add(&mut self.lock().callers, hash.clone())?;
        if let Err(why) = self.stored().await {
            self.lock().callers.remove(&hash);
            return Err(Status::unavailable(why));
        }
        Ok(token)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn now() -> Time {
    SystemTime::now().into()
}
