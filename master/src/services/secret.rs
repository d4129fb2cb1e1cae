//! `SecretService`: setting, listing and removing secrets.

use std::sync::Arc;

use futures_util::stream;
use offerd_model::events::EventKind;
use offerd_model::secret::{SecretSpec, SecretView};
use offerd_proto::v1;
use offerd_proto::v1::secret_service_server::SecretService;
use tokio::task::block_in_place;
use tonic::{Request, Status};

use super::Backend;
use super::audit::Audit;
use super::replies::{Replies, Reply, listing, own_role, parse, reply, to_completion};
use crate::access::{Caller, caller};
use crate::error::status::invalid;
use crate::history::event;
use crate::secrets::Vault;

#[derive(Debug, Clone)]
pub(super) struct SecretApi {
    vault: Arc<Vault>,
    audit: Audit,
}

impl SecretApi {
    pub(super) fn new(backend: &Backend) -> Self {
        Self { vault: backend.vault.clone(), audit: Audit::new(backend) }
    }

    fn conclude(&self, secret: SecretView, by: &Caller, done: &str) -> Reply<v1::Secret> {
        let summary = format!("secret {} of {} {done}", secret.name, secret.role);
        let mut event = event(EventKind::Access, summary);
        event.role = Some(secret.role.clone());
        self.audit.record(by, event);
        reply(secret)
    }
}

#[tonic::async_trait]
impl SecretService for SecretApi {
    type ListSecretsStream = Replies<v1::SecretPage>;

    async fn set_secret(&self, request: Request<v1::SetSecretRequest>) -> Reply<v1::Secret> {
        let (this, by) = (self.clone(), caller(&request));
        let mut spec = SecretSpec::try_from(request.into_inner()).map_err(invalid)?;
        by.admit_role(&mut spec.role)?;
        let payer = by.quota_role(&spec.role.clone().unwrap_or_default());
        to_completion(async move {
            this.conclude(this.vault.set(spec, &payer, by.name()).await?, &by, "set")
        })
        .await
    }

    async fn list_secrets(
        &self,
        request: Request<v1::ListSecretsRequest>,
    ) -> Reply<Self::ListSecretsStream> {
        let secrets = self.vault.list(caller(&request).reach());
        listing(stream::iter([Ok(secrets)]), |secrets| v1::SecretPage { secrets })
    }

    async fn remove_secret(&self, request: Request<v1::RemoveSecretRequest>) -> Reply<v1::Secret> {
        let (this, by) = (self.clone(), caller(&request));
        let v1::RemoveSecretRequest { name, role } = request.into_inner();
        let (role, name) = (own_role(&role, &by)?, parse(&name)?);
        to_completion(
            async move { this.conclude(this.vault.remove(role, name).await?, &by, "removed") },
        )
        .await
    }

    async fn share_secret_keys(&self, request: Request<v1::SecretKeys>) -> Reply<v1::SecretKeys> {
        let (by, keys) = (caller(&request), self.vault.keys());
        if !by.is_built_in() {
            return Err(by.denied("is not a master's own, and only masters share keys"));
        }
        let added =
            block_in_place(|| keys.add(&request.get_ref().keys).and_then(|()| keys.ensure_one()));
        added.map_err(|error| Status::unavailable(error.to_string()))?;
        reply(v1::SecretKeys { keys: keys.all() })
    }
}
