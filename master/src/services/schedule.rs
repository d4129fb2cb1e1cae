//! `ScheduleService`: adding, listing and removing schedules.

use std::sync::Arc;
use std::time::SystemTime;

use futures_util::stream;
use offerd_jobs::schedule::Schedule;
use offerd_model::ScheduleName;
use offerd_model::events::EventKind;
use offerd_proto::v1::schedule_service_server::ScheduleService;
use offerd_proto::{convert, v1};
use tokio::task::spawn_blocking;
use tonic::Request;

use super::Backend;
use super::admission::Admission;
use super::audit::Audit;
use super::replies::{Replies, Reply, listing, parse, reply, role_of_named, to_completion};
use crate::access::{Caller, caller};
use crate::controllers::{Jobs, ScheduleRequest};
use crate::driver::{DriverHandle, DriverState};
use crate::error::status::{invalid, stopping};
use crate::history::event;

#[derive(Debug)]
pub(super) struct ScheduleApi {
    jobs: Jobs,
    driver: DriverHandle,
    admission: Admission,
    audit: Audit,
}

impl ScheduleApi {
    pub(super) fn new(backend: &Backend) -> Self {
        Self {
            jobs: backend.jobs.clone(),
            driver: backend.driver.clone(),
            admission: Admission::new(backend),
            audit: Audit::new(backend),
        }
    }

    /// `done` is the verb for the event.
    async fn change(
        &self,
        request: ScheduleRequest,
        by: Arc<Caller>,
        done: &'static str,
    ) -> Reply<v1::Schedule> {
        let (jobs, audit) = (self.jobs.clone(), self.audit.clone());
        to_completion(async move {
            let (schedule, has_changed) = jobs.change_schedule(request, by.clone()).await?;
            if has_changed {
                let mut event = event(
                    EventKind::Schedule,
                    format!("schedule {} of {} {done}", schedule.name, schedule.role),
                );
                event.role = Some(schedule.role.clone());
                audit.record(&by, event);
            }
            reply(schedule)
        })
        .await
    }
}

#[tonic::async_trait]
impl ScheduleService for ScheduleApi {
    type ListSchedulesStream = Replies<v1::SchedulePage>;

    async fn add_schedule(&self, request: Request<v1::AddScheduleRequest>) -> Reply<v1::Schedule> {
        let by = caller(&request);
        let v1::AddScheduleRequest { spec, replace } = request.into_inner();
        let (mut spec, needs) =
            convert::decode_schedule(spec.unwrap_or_default()).map_err(invalid)?;
        needs.validate_as_needs().and_then(|()| spec.validate()).map_err(invalid)?;
        let items = self.admission.detached_job(&mut spec.job, &by).await?;
        spec.job.quota_role = Some(by.quota_role(&spec.job.role.clone().unwrap_or_default()));
        let demand = spec.job.demand();
        // To find that an expression names only times that summer time leaves out takes seconds.
        let turn = by.take_turn().await;
        let find_first_time = move || {
            let _turn = turn;
            Schedule::new(spec, SystemTime::now().into())
        };
        let found = spawn_blocking(find_first_time).await.map_err(|_| stopping())?;
        let schedule = found.map_err(invalid)?.into();
        let mut added =
            self.change(ScheduleRequest::Add { schedule, items, replace }, by, "added").await?;
        let judge =
            move |state: &mut DriverState, now| state.cluster_mut().would_rule_out(&demand, now);
        added.get_mut().ruled_out = self.driver.ask(judge).await.unwrap_or(false);
        Ok(added)
    }

    async fn remove_schedule(
        &self,
        request: Request<v1::RemoveScheduleRequest>,
    ) -> Reply<v1::Schedule> {
        let (by, v1::RemoveScheduleRequest { name, role }) =
            (caller(&request), request.into_inner());
        let name: ScheduleName = parse(&name)?;
        let role = role_of_named(
            ("schedule", "cron"),
            name.as_str(),
            &role,
            self.jobs.roles_with_schedule(&name),
            &by,
        )?;
        self.change(ScheduleRequest::Remove((role, name)), by, "removed").await
    }

    async fn list_schedules(
        &self,
        request: Request<v1::ListSchedulesRequest>,
    ) -> Reply<Self::ListSchedulesStream> {
        let schedules = self.jobs.schedules(caller(&request).reach());
        listing(stream::iter([Ok(schedules)]), |schedules| v1::SchedulePage { schedules })
    }
}
