//! `AccessService`: making, listing and revoking credentials.

use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use offerd_model::credential::{CredentialSpec, CredentialView};
use offerd_model::events::EventKind;
use offerd_proto::v1;
use offerd_proto::v1::access_service_server::AccessService;
use tonic::Request;

use super::Backend;
use super::audit::Audit;
use super::replies::{Replies, Reply, listing, reply, to_completion};
use crate::access::{Keyring, caller};
use crate::error::status::{invalid, unstored};
use crate::history::event;

#[derive(Debug, Clone)]
pub(super) struct AccessApi {
    keyring: Arc<Keyring>,
    audit: Audit,
}

impl AccessApi {
    pub(super) fn new(backend: &Backend) -> Self {
        Self { keyring: backend.keyring.clone(), audit: Audit::new(backend) }
    }
}

#[tonic::async_trait]
impl AccessService for AccessApi {
    type ListCredentialsStream = Replies<v1::CredentialPage>;

    async fn get_credential(
        &self,
        request: Request<v1::GetCredentialRequest>,
    ) -> Reply<v1::Credential> {
        reply(caller(&request).view())
    }

    async fn create_credential(
        &self,
        request: Request<v1::CreateCredentialRequest>,
    ) -> Reply<v1::CreateCredentialResponse> {
        let (this, by) = (self.clone(), caller(&request));
        let spec = CredentialSpec::try_from(request.into_inner()).map_err(invalid)?;
        to_completion(async move {
            let (view, token) = this.keyring.create(spec).await?;
            let summary = format!("credential {} made: {}", view.name, describe(&view));
            this.audit.record(&by, event(EventKind::Access, summary));
            reply(v1::CreateCredentialResponse { credential: Some(view.into()), token })
        })
        .await
    }

    async fn list_credentials(
        &self,
        _: Request<v1::ListCredentialsRequest>,
    ) -> Reply<Self::ListCredentialsStream> {
        let keyring = self.keyring.clone();
        let after = move |page: &Vec<CredentialView>| {
            page.last().map(|last| keyring.page(Some(last.name.clone())))
        };
        let pages = std::iter::successors(Some(self.keyring.page(None)), after);
        listing(stream::iter(pages).map(Ok), |credentials| v1::CredentialPage { credentials })
    }

    async fn revoke_credential(
        &self,
        request: Request<v1::RevokeCredentialRequest>,
    ) -> Reply<v1::Credential> {
        let by = caller(&request);
        let view = self.keyring.revoke(request.get_ref().name.trim(), &by)?;
        self.audit
            .record(&by, event(EventKind::Access, format!("credential {} revoked", view.name)));
        self.keyring.stored().await.map_err(unstored)?;
        reply(view)
    }
}

fn describe(view: &CredentialView) -> String {
    let roles = view.roles.iter().map(|role| format!(", role {role}"));
    let users = view.users.iter().map(|user| format!(", user {user}"));
    let own = view.own_jobs_only.then(|| ", own jobs only".into());
    let expiry = view.expires_at.map(|at| format!(", expires at {at}"));
    [view.kind.to_string()].into_iter().chain(roles).chain(users).chain(own).chain(expiry).collect()
}
