//! `ServiceService`: changing and showing services.

use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use offerd_model::events::EventKind;
use offerd_model::service::{ServiceChange, ServiceView};
use offerd_model::{RoleName, ServiceName};
use offerd_proto::v1::service_service_server::ServiceService;
use offerd_proto::{convert, v1};
use offerd_services::Change;
use tonic::{Request, Status};

use super::admission::Admission;
use super::audit::Audit;
use super::replies::{
    Replies, Reply, listing, own_role, parse, reply, role_of_named, to_completion, while_leading,
};
use super::{Backend, service_watch};
use crate::access::{Caller, caller};
use crate::controllers::{ServiceRequest, Services};
use crate::driver::DriverHandle;
use crate::error::status::invalid;
use crate::history::event;
use crate::records::services::ServiceKey;

/// How many services are copied for a listing at a time.
const PAGE: usize = 16;

#[derive(Debug)]
pub(super) struct ServiceApi {
    services: Services,
    driver: DriverHandle,
    admission: Admission,
    audit: Audit,
}

impl ServiceApi {
    pub(super) fn new(backend: &Backend) -> Self {
        Self {
            services: backend.services.clone(),
            driver: backend.driver.clone(),
            admission: Admission::new(backend),
            audit: Audit::new(backend),
        }
    }

    fn find(
        &self,
        v1::ServiceRequest { name, role }: v1::ServiceRequest,
        by: &Caller,
    ) -> Result<ServiceKey, Status> {
        let (name, directory): (ServiceName, _) = (parse(&name)?, self.services.directory());
        let roles = directory
            .borrow()
            .keys()
            .filter(|(_, own)| *own == name)
            .map(|(role, _)| role.clone())
            .collect();
        Ok((role_of_named(("service", "service"), name.as_str(), &role, roles, by)?, name))
    }

    async fn change_named(
        &self,
        named: Option<v1::ServiceRequest>,
        change: Change,
        by: Arc<Caller>,
    ) -> Reply<v1::ServiceChange> {
        let key = self.find(named.unwrap_or_default(), &by)?;
        self.change(ServiceRequest { key, change, by, is_dry_run: false }).await
    }

    async fn change(&self, request: ServiceRequest) -> Reply<v1::ServiceChange> {
        let (services, audit, by) = (self.services.clone(), self.audit.clone(), request.by.clone());
        let (is_dry_run, is_removal) =
            (request.is_dry_run, matches!(request.change, Change::Remove));
        to_completion(async move {
            let outcome = services.request(request).await?;
            let done = if is_removal { Some("removed".into()) } else { describe(&outcome) };
            if let Some(done) = done.filter(|_| !is_dry_run) {
                let ServiceView { name, role, .. } = &outcome.service;
                let mut event =
                    event(EventKind::Service, format!("service {name} of {role} {done}"));
                event.role = Some(role.clone());
                audit.record(&by, event);
            }
            reply(outcome)
        })
        .await
    }
}

/// What was done, in words that follow the service's name. `None` if nothing was.
fn describe(
    ServiceChange { service, created, replaces_copies, changed, .. }: &ServiceChange,
) -> Option<String> {
    let (version, copies) = (service.version, service.copies);
    let verb = match (created, replaces_copies) {
        (true, _) => "made, at",
        (_, true) => "set to",
        _ if changed.is_empty() => return None,
        _ => "changed, at",
    };
    let keys =
        if changed.is_empty() { String::new() } else { format!(" ({})", changed.join(", ")) };
    Some(format!("{verb} version {version} with copies = {copies}{keys}"))
}

#[tonic::async_trait]
impl ServiceService for ServiceApi {
    type ListServicesStream = Replies<v1::ServicePage>;
    type WatchServiceStream = Replies<v1::Service>;
    type WatchEndpointsStream = Replies<v1::EndpointNews>;

    async fn apply_service(
        &self,
        request: Request<v1::ApplyServiceRequest>,
    ) -> Reply<v1::ServiceChange> {
        let (by, v1::ApplyServiceRequest { spec, dry_run }) =
            (caller(&request), request.into_inner());
        let (mut spec, needs) =
            convert::decode_service(spec.unwrap_or_default()).map_err(invalid)?;
        needs.validate_as_needs().and_then(|()| spec.validate()).map_err(invalid)?;
        by.admit_role(&mut spec.role)?;
        let is_default = spec.task.user_is_default || spec.task.user.is_none();
        by.admit_task(&mut spec.task)?;
        // A later caller, who may have another default, then finds the service unchanged.
        spec.task.user_is_default = is_default;
        let role = spec.role.get_or_insert_default().clone();
        self.admission.check_provisions(role.clone(), &spec.task).await?;
        if !dry_run {
            self.admission.check_files(&spec.task)?;
        }
        let key = (role, spec.name.clone());
        self.change(ServiceRequest {
            key,
            change: Change::Apply(spec.into()),
            by,
            is_dry_run: dry_run,
        })
        .await
    }

    async fn scale_service(
        &self,
        request: Request<v1::ScaleServiceRequest>,
    ) -> Reply<v1::ServiceChange> {
        let (by, v1::ScaleServiceRequest { service, copies }) =
            (caller(&request), request.into_inner());
        self.change_named(service, Change::Scale(copies), by).await
    }

    async fn roll_back_service(
        &self,
        request: Request<v1::RollBackServiceRequest>,
    ) -> Reply<v1::ServiceChange> {
        let (by, v1::RollBackServiceRequest { service, version }) =
            (caller(&request), request.into_inner());
        self.change_named(service, Change::RollBack(Some(version).filter(|&number| number > 0)), by)
            .await
    }

    async fn restart_service(
        &self,
        request: Request<v1::ServiceRequest>,
    ) -> Reply<v1::ServiceChange> {
        let by = caller(&request);
        self.change_named(Some(request.into_inner()), Change::Restart, by).await
    }

    async fn remove_service(
        &self,
        request: Request<v1::ServiceRequest>,
    ) -> Reply<v1::ServiceChange> {
        let by = caller(&request);
        self.change_named(Some(request.into_inner()), Change::Remove, by).await
    }

    async fn get_service(&self, request: Request<v1::ServiceRequest>) -> Reply<v1::Service> {
        let by = caller(&request);
        let key = self.find(request.into_inner(), &by)?;
        reply((*service_watch::view_of(&self.services.directory().borrow(), &key)?).clone())
    }

    async fn list_services(
        &self,
        request: Request<v1::ListServicesRequest>,
    ) -> Reply<Self::ListServicesStream> {
        let (by, directory) = (caller(&request), self.services.directory());
        let all = Vec::from_iter(
            directory
                .borrow()
                .values()
                .map(|(view, _)| view.clone())
                .filter(|view| by.reach().covers(&view.role)),
        );
        let pages = stream::iter(all).map(Arc::unwrap_or_clone).chunks(PAGE).map(Ok);
        listing(pages, |services| v1::ServicePage { services })
    }

    async fn watch_service(
        &self,
        request: Request<v1::ServiceRequest>,
    ) -> Reply<Self::WatchServiceStream> {
        let by = caller(&request);
        let key = self.find(request.into_inner(), &by)?;
        while_leading(&self.driver, service_watch::views(self.services.directory(), key))
    }

    async fn watch_endpoints(
        &self,
        request: Request<v1::ServiceRequest>,
    ) -> Reply<Self::WatchEndpointsStream> {
        let (by, named) = (caller(&request), request.into_inner());
        let (role, only): (Option<RoleName>, _) =
            match (named.name.is_empty(), named.role.is_empty()) {
                (true, true) => (None, None),
                (true, false) => (Some(own_role(&named.role, &by)?), None),
                (false, _) => (None, Some(self.find(named, &by)?)),
            };
        let is_wanted = move |key: &ServiceKey| {
            by.reach().covers(&key.0)
                && role.as_ref().is_none_or(|role| key.0.is_within(role))
                && only.as_ref().is_none_or(|only| only == key)
        };
        while_leading(&self.driver, service_watch::endpoints(self.services.directory(), is_wanted))
    }
}
