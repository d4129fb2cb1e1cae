//! Making, listing and removing volumes.

use offerd_proto::v1::volume_service_client::VolumeServiceClient as Service;
use offerd_proto::{convert, v1};

use crate::operator::decode;
use crate::{Client, Error, Listing, RoleName, VolumeName, VolumeSpec, VolumeView};

impl Client {
    /// Makes a volume, which is durable when this returns. Its role's offers on its agent then list it.
    pub async fn create_volume(&self, spec: &VolumeSpec) -> Result<VolumeView, Error> {
        spec.validate()?;
        let request = &v1::CreateVolumeRequest::from(spec);
        let call = |connection| async move {
            Service::new(connection).create_volume(request.clone()).await
        };
        decode(self.route.call(call).await?)
    }

    /// The volumes of the roles that the credential covers, oldest first.
    pub async fn volumes(&self) -> Result<Listing<VolumeView>, Error> {
        let call = async |connection| {
            Service::new(connection).list_volumes(v1::ListVolumesRequest {}).await
        };
        Ok(Listing::new(self.route.call(call).await?, |page| page.volumes))
    }

    /// Has a volume's files deleted, unless a task has it. With no role it is in the credential's first, else `default`.
    pub async fn remove_volume(
        &self,
        name: &VolumeName,
        role: Option<&RoleName>,
    ) -> Result<VolumeView, Error> {
        let request =
            &v1::RemoveVolumeRequest { name: name.to_string(), role: convert::put_optional(role) };
        let call = |connection| async move {
            Service::new(connection).remove_volume(request.clone()).await
        };
        decode(self.route.call(call).await?)
    }
}
