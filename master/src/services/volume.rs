//! `VolumeService`: making, listing and removing volumes.

use offerd_cluster::Cluster;
use offerd_model::volume::VolumeSpec;
use offerd_proto::v1;
use offerd_proto::v1::volume_service_server::VolumeService;
use tonic::Request;

use super::Backend;
use super::changes::PolicyChanges;
use super::replies::{Replies, Reply, listing, own_role, parse, reply};
use crate::access::caller;
use crate::driver::DriverHandle;
use crate::error::status::invalid;

#[derive(Debug)]
pub(super) struct VolumeApi {
    driver: DriverHandle,
    changes: PolicyChanges,
}

impl VolumeApi {
    pub(super) fn new(backend: &Backend, changes: PolicyChanges) -> Self {
        Self { driver: backend.driver.clone(), changes }
    }
}

#[tonic::async_trait]
impl VolumeService for VolumeApi {
    type ListVolumesStream = Replies<v1::VolumePage>;

    async fn create_volume(&self, request: Request<v1::CreateVolumeRequest>) -> Reply<v1::Volume> {
        let by = caller(&request);
        let mut spec = VolumeSpec::try_from(request.into_inner()).map_err(invalid)?;
        by.admit_role(&mut spec.role)?;
        let _turn = by.take_turn().await;
        let plan = move |cluster: &Cluster, now| cluster.plan_create_volume(&spec, now);
        reply(self.changes.make(by, plan, |_, volume| volume).await?)
    }

    async fn list_volumes(
        &self,
        request: Request<v1::ListVolumesRequest>,
    ) -> Reply<Self::ListVolumesStream> {
        let by = caller(&request);
        let pages = self.driver.pages(move |cluster, after, _| cluster.volumes(by.reach(), after));
        listing(pages, |volumes| v1::VolumePage { volumes })
    }

    async fn remove_volume(&self, request: Request<v1::RemoveVolumeRequest>) -> Reply<v1::Volume> {
        let by = caller(&request);
        let v1::RemoveVolumeRequest { name, role } = request.into_inner();
        let (role, name) = (own_role(&role, &by)?, parse(&name)?);
        let _turn = by.take_turn().await;
        let plan = move |cluster: &Cluster, _| cluster.plan_remove_volume(&role, &name);
        reply(self.changes.make(by, plan, |_, volume| volume).await?)
    }
}
