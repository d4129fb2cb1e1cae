//! Adding, listing and removing schedules.

use offerd_proto::v1::schedule_service_client::ScheduleServiceClient as Service;
use offerd_proto::{convert, v1};

use crate::operator::decode;
use crate::route::call;
use crate::{Client, Error, Listing, RoleName, ScheduleName, ScheduleSpec, ScheduleView};

impl Client {
    /// Adds a schedule, which is durable when this returns. It is an error if its role has a different one of that name.
    pub async fn add_schedule(&self, spec: &ScheduleSpec) -> Result<ScheduleView, Error> {
        self.send_schedule(spec, false).await
    }

    /// As [`Client::add_schedule`], and takes the place of any schedule of that name.
    pub async fn replace_schedule(&self, spec: &ScheduleSpec) -> Result<ScheduleView, Error> {
        self.send_schedule(spec, true).await
    }

    async fn send_schedule(
        &self,
        spec: &ScheduleSpec,
        replace: bool,
    ) -> Result<ScheduleView, Error> {
        spec.validate()?;
        decode(call!(
            self,
            Service::add_schedule,
            v1::AddScheduleRequest { spec: Some(spec.clone().into()), replace }
        )?)
    }

    /// The schedules of the roles that the credential covers, by role and name.
    pub async fn schedules(&self) -> Result<Listing<ScheduleView>, Error> {
        Ok(Listing::new(
            call!(self, Service::list_schedules, v1::ListSchedulesRequest {})?,
            |page| page.schedules,
        ))
    }

    /// Removes a schedule. The jobs that it has submitted run on. It needs the role only if the credential covers
    /// several schedules of that name.
    pub async fn remove_schedule(
        &self,
        name: &ScheduleName,
        role: Option<&RoleName>,
    ) -> Result<ScheduleView, Error> {
        let request =
            v1::RemoveScheduleRequest { name: name.to_string(), role: convert::put_optional(role) };
        decode(call!(self, Service::remove_schedule, request.clone())?)
    }
}
