//! What people ask of a service, and whether they may.

use std::collections::BTreeMap;
use std::sync::Arc;

use offerd_model::service::{ServiceChange, ServiceChangeParts};
use offerd_model::{Demand, Time, limits};
use offerd_services::{Change, Head, Saved, Service};
use tonic::Status;

use crate::access::Caller;
use crate::quota::Tally;
use crate::records::services::ServiceKey;

#[derive(Debug)]
pub(crate) struct ServiceRequest {
    pub(crate) key: ServiceKey,
    pub(crate) change: Change,
    pub(crate) by: Arc<Caller>,
    pub(crate) is_dry_run: bool,
}

/// A request that has been checked.
pub(super) struct Planned {
    pub(super) head: Head,
    pub(super) outcome: ServiceChange,
    /// What the copies of a new version need.
    pub(super) demand: Option<Demand>,
    /// Whether a copy that serves would be stopped before its successor starts.
    pub(super) stops_first: bool,
}

impl ServiceRequest {
    pub(super) fn plan(
        &self,
        services: &BTreeMap<ServiceKey, Service>,
        date: Time,
    ) -> Result<Planned, Status> {
        let Self { key: key @ (role, name), change, by, .. } = self;
        let old = services.get(key);
        let (head, changed) = match (old, change.clone()) {
            (Some(old), change) => {
                by.check_own(Some(&old.head().created_by), format_args!("service {name}"))?;
                let refusal = |why| Status::failed_precondition(format!("service {name}: {why}"));
                old.head().changed(change, by.name(), date).map_err(refusal)?
            }
            (None, Change::Apply(spec)) => {
                let tally = Tally::of_each(services.keys().map(|(role, _)| role));
                tally.check_one_more(&by.quota_role(role), limits::SERVICES, "services")?;
                (Head::new(*spec, by.name(), date), Vec::new())
            }
            (None, _) => {
                return Err(Status::not_found(format!("service {name} has just been removed")));
            }
        };
        let created = !head.is_removed && old.is_none_or(|old| old.head().is_removed);
        let replaces_copies =
            old.is_some_and(|old| old.head().versions.wanted() != head.versions.wanted());
        let spec = &head.versions.current().spec;
        if created || replaces_copies || old.is_some_and(|old| old.head().copies < head.copies) {
            by.check_user(spec.task.user.as_deref())?;
        }
        let stops_first = old.is_some_and(|old| old.stops_first(&head) && old.view().healthy > 0);
        let demand = ((created || replaces_copies) && head.copies > 0).then(|| spec.demand());
        let service = match old {
            Some(old) if *old.head() == head => old.view(),
            _ => {
                let copies = old.map(|old| old.saved().copies).unwrap_or_default();
                Service::load(Saved { head: head.clone(), copies }, 0).view()
            }
        };
        let outcome =
            ServiceChangeParts { service, created, replaces_copies, changed, is_ruled_out: false };
        Ok(Planned { head, outcome: outcome.into(), demand, stops_first })
    }
}
