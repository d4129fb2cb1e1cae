//! Setting, listing and removing secrets.

use offerd_proto::v1::secret_service_client::SecretServiceClient as Service;
use offerd_proto::{convert, v1};

use crate::operator::decode;
use crate::{Client, Error, Listing, RoleName, SecretName, SecretSpec, SecretView};

impl Client {
    /// Makes a secret or replaces it. It is durable when this returns, and tasks that start later have it.
    pub async fn set_secret(&self, spec: &SecretSpec) -> Result<SecretView, Error> {
        spec.validate()?;
        let request = &v1::SetSecretRequest::from(spec);
        let call =
            |connection| async move { Service::new(connection).set_secret(request.clone()).await };
        decode(self.route.call(call).await?)
    }

    /// The secrets of the roles that the credential covers, without their values.
    pub async fn secrets(&self) -> Result<Listing<SecretView>, Error> {
        let call = async |connection| {
            Service::new(connection).list_secrets(v1::ListSecretsRequest {}).await
        };
        Ok(Listing::new(self.route.call(call).await?, |page| page.secrets))
    }

    /// Removes a secret. Tasks that are running keep it. With no role it is in the credential's first, else `default`.
    pub async fn remove_secret(
        &self,
        name: &SecretName,
        role: Option<&RoleName>,
    ) -> Result<SecretView, Error> {
        let request =
            &v1::RemoveSecretRequest { name: name.to_string(), role: convert::put_optional(role) };
        let call = |connection| async move {
            Service::new(connection).remove_secret(request.clone()).await
        };
        decode(self.route.call(call).await?)
    }
}
