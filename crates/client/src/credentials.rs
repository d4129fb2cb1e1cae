//! Making and revoking credentials.

use offerd_proto::v1::access_service_client::AccessServiceClient as Service;
use offerd_proto::{convert, v1};

use crate::operator::decode;
use crate::{Access, Client, CredentialSpec, CredentialView, Error, Listing};

impl Client {
    /// The credential that this client calls with.
    pub async fn credential(&self) -> Result<CredentialView, Error> {
        let call = async |connection| {
            Service::new(connection).get_credential(v1::GetCredentialRequest {}).await
        };
        decode(self.route.call(call).await?)
    }

    /// Makes a credential, which is durable when this returns. Its token is in the access, and cannot be had again.
    pub async fn create_credential(
        &self,
        spec: &CredentialSpec,
    ) -> Result<(CredentialView, Access), Error> {
        spec.validate()?;
        if spec.expires_after.is_some() || spec.own_jobs_only {
            self.check_release("a credential that expires or is kept to its own jobs").await?;
        }
        let request = &v1::CreateCredentialRequest::from(spec);
        let call = |connection| async move {
            Service::new(connection).create_credential(request.clone()).await
        };
        let (made, mut access) =
            (self.route.call(call).await?, self.route.masters.access().clone());
        access.token = made.token;
        Ok((convert::field(made.credential).map_err(Error::garbled)?, access))
    }

    /// The credentials, with those of agents, by name.
    pub async fn credentials(&self) -> Result<Listing<CredentialView>, Error> {
        let call = async |connection| {
            Service::new(connection).list_credentials(v1::ListCredentialsRequest {}).await
        };
        Ok(Listing::new(self.route.call(call).await?, |page| page.credentials))
    }

    /// Ends its open calls and streams, and refuses new ones. Its tasks and jobs run on.
    pub async fn revoke_credential(&self, name: &str) -> Result<CredentialView, Error> {
        let call = |connection| async move {
            Service::new(connection)
                .revoke_credential(v1::RevokeCredentialRequest { name: name.into() })
                .await
        };
        decode(self.route.call(call).await?)
    }
}
