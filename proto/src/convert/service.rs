//! The messages of `service.proto`.

use offerd_model::service::{
    CopyFailure, CopyFailureParts, CopyState, CopyView, CopyViewParts, Endpoint, EndpointParts,
    ServiceChange, ServiceChangeParts, ServiceEndpoints, ServiceEndpointsParts, ServiceSpec,
    ServiceSpecParts, ServiceState, ServiceView, ServiceViewParts, VersionState, VersionView,
    VersionViewParts,
};
use offerd_model::{Capabilities, Classes, Demand, Invalid};

use super::placement::placement_to_show;
use super::{
    duration, each, field, names, non_empty, optional, port, port_list, put_duration, put_each,
    put_names, put_optional, put_port_list, put_time, time,
};
use crate::v1;

impl From<ServiceSpec> for v1::ServiceSpec {
    fn from(spec: ServiceSpec) -> Self {
        let demand = spec.demand();
        // The demand has the fields that are ignored here.
        let ServiceSpecParts {
            name,
            task,
            surge,
            min_healthy,
            role: _,
            copies: _,
            shape: _,
            placement: _,
        } = spec.into();
        Self {
            name: name.to_string(),
            task: Some(task.into()),
            demand: Some(demand.into()),
            surge: Some(surge),
            min_healthy: put_duration(min_healthy),
        }
    }
}

/// Decodes a service, and applies no rule to it. It also returns the needs that the message states. If one of those is
/// unknown, this release has dropped a field of the task, and must not run it.
pub fn decode_service(wire: v1::ServiceSpec) -> Result<(ServiceSpec, Capabilities), Invalid> {
    let v1::ServiceSpec { name, task, demand, surge, min_healthy } = wire;
    let (name, demand) =
        (name.parse()?, v1::Demand { id: "unused".into(), ..demand.unwrap_or_default() });
    let Demand { role, shape, count, classes, placement, needs, .. } = demand.try_into()?;
    if classes != Classes::default() {
        return Err(Invalid::new(
            "copies take their role's guarantee first, and then revocable resources: state no classes",
        ));
    }
    let copies = count.ok_or_else(|| Invalid::new("a service's demand needs a count of copies"))?;
    let spec = ServiceSpecParts {
        name,
        role,
        copies: copies.try_into().unwrap_or(u32::MAX),
        task: field(task)?,
        shape,
        placement,
        surge: surge.unwrap_or(1),
        min_healthy: duration(min_healthy)?.unwrap_or(ServiceSpec::DEFAULT_MIN_HEALTHY),
    };
    Ok((spec.into(), needs))
}

impl From<ServiceView> for v1::Service {
    fn from(view: ServiceView) -> Self {
        let ServiceViewParts {
            name,
            role,
            state,
            message,
            version,
            copies,
            healthy,
            up_to_date,
            image,
            command,
            user,
            shape,
            placement,
            health_check,
            volumes,
            secrets,
            framework,
            created_by,
            created_at,
            last_failure,
            tasks,
            versions,
        } = view.into();
        Self {
            name: name.to_string(),
            role: role.to_string(),
            state: state.code(),
            message,
            version,
            copies,
            healthy,
            up_to_date,
            image: put_optional(image),
            command,
            user: user.unwrap_or_default(),
            shape: Some((&shape).into()),
            placement: Some(placement.into()),
            health_check: health_check.map(Into::into),
            volumes: put_each(volumes),
            secrets: put_names(&secrets),
            framework_id: put_optional(framework),
            created_by,
            created_at: put_time(created_at),
            last_failure: last_failure.map(Into::into),
            tasks: put_each(tasks),
            versions: put_each(versions),
        }
    }
}

impl TryFrom<v1::Service> for ServiceView {
    type Error = Invalid;

    fn try_from(wire: v1::Service) -> Result<Self, Invalid> {
        let v1::Service {
            name,
            role,
            state,
            message,
            version,
            copies,
            healthy,
            up_to_date,
            image,
            command,
            user,
            shape,
            placement,
            health_check,
            volumes,
            secrets,
            framework_id,
            created_by,
            created_at,
            last_failure,
            tasks,
            versions,
        } = wire;
        let view = ServiceViewParts {
            name: name.parse()?,
            role: role.parse()?,
            state: ServiceState::from_code(state).unwrap_or(ServiceState::Other),
            message,
            version,
            copies,
            healthy,
            up_to_date,
            image: optional(&image)?,
            command,
            user: non_empty(user),
            shape: field(shape)?,
            placement: placement_to_show(placement),
            health_check: health_check.and_then(|check| check.try_into().ok()),
            volumes: each(volumes)?,
            secrets: names(&secrets)?,
            framework: optional(&framework_id)?,
            created_by,
            created_at: time(created_at),
            last_failure: last_failure.map(TryInto::try_into).transpose()?,
            tasks: each(tasks)?,
            versions: each(versions)?,
        };
        Ok(view.into())
    }
}

impl From<CopyView> for v1::ServiceCopy {
    fn from(view: CopyView) -> Self {
        let CopyViewParts { id, index, version, state, message, agent, host, ports } = view.into();
        let (task_id, agent, ports) = (put_optional(id), agent.to_string(), put_port_list(&ports));
        Self { task_id, index, version, state: state.code(), message, agent, host, ports }
    }
}

impl TryFrom<v1::ServiceCopy> for CopyView {
    type Error = Invalid;

    fn try_from(wire: v1::ServiceCopy) -> Result<Self, Invalid> {
        let v1::ServiceCopy { task_id, index, version, state, message, agent, host, ports } = wire;
        let (id, agent, ports) = (optional(&task_id)?, agent.parse()?, port_list(ports)?);
        let state = CopyState::from_code(state).unwrap_or(CopyState::Other);
        Ok(CopyViewParts { id, index, version, state, message, agent, host, ports }.into())
    }
}

impl From<CopyFailure> for v1::CopyFailure {
    fn from(failure: CopyFailure) -> Self {
        let CopyFailureParts { task, version, status } = failure.into();
        Self { task_id: task.to_string(), version, status: Some(status.into()) }
    }
}

impl TryFrom<v1::CopyFailure> for CopyFailure {
    type Error = Invalid;

    fn try_from(
        v1::CopyFailure { task_id, version, status }: v1::CopyFailure,
    ) -> Result<Self, Invalid> {
        Ok(CopyFailureParts { task: task_id.parse()?, version, status: field(status)? }.into())
    }
}

impl From<VersionView> for v1::ServiceVersion {
    fn from(view: VersionView) -> Self {
        let VersionViewParts {
            version,
            state,
            message,
            image,
            command,
            files,
            changed,
            applied_by,
            applied_at,
        } = view.into();
        let (image, files, applied_at) =
            (put_optional(image), put_optional(files), put_time(applied_at));
        Self {
            version,
            state: state.code(),
            message,
            image,
            command,
            files,
            changed,
            applied_by,
            applied_at,
        }
    }
}

impl TryFrom<v1::ServiceVersion> for VersionView {
    type Error = Invalid;

    fn try_from(wire: v1::ServiceVersion) -> Result<Self, Invalid> {
        let v1::ServiceVersion {
            version,
            state,
            message,
            image,
            command,
            files,
            changed,
            applied_by,
            applied_at,
        } = wire;
        let (image, files, applied_at) = (optional(&image)?, optional(&files)?, time(applied_at));
        let state = VersionState::from_code(state).unwrap_or(VersionState::Other);
        Ok(VersionViewParts {
            version,
            state,
            message,
            image,
            command,
            files,
            changed,
            applied_by,
            applied_at,
        }
        .into())
    }
}

impl From<ServiceChange> for v1::ServiceChange {
    fn from(change: ServiceChange) -> Self {
        let ServiceChangeParts {
            service,
            created,
            replaces_copies,
            changed,
            is_ruled_out: ruled_out,
        } = change.into();
        Self { service: Some(service.into()), created, replaces_copies, changed, ruled_out }
    }
}

impl TryFrom<v1::ServiceChange> for ServiceChange {
    type Error = Invalid;

    fn try_from(wire: v1::ServiceChange) -> Result<Self, Invalid> {
        let v1::ServiceChange {
            service,
            created,
            replaces_copies,
            changed,
            ruled_out: is_ruled_out,
        } = wire;
        Ok(ServiceChangeParts {
            service: field(service)?,
            created,
            replaces_copies,
            changed,
            is_ruled_out,
        }
        .into())
    }
}

impl From<Endpoint> for v1::Endpoint {
    fn from(endpoint: Endpoint) -> Self {
        let EndpointParts { host, port, ports, task, agent, version } = endpoint.into();
        let (port, ports) = (port.map_or(0, u32::from), put_port_list(&ports));
        Self { host, port, ports, task_id: task.to_string(), agent: agent.to_string(), version }
    }
}

impl TryFrom<v1::Endpoint> for Endpoint {
    type Error = Invalid;

    fn try_from(wire: v1::Endpoint) -> Result<Self, Invalid> {
        let v1::Endpoint { host, port: first, ports, task_id, agent, version } = wire;
        let (port, ports) = (Some(port(first)?).filter(|&port| port > 0), port_list(ports)?);
        Ok(EndpointParts {
            host,
            port,
            ports,
            task: task_id.parse()?,
            agent: agent.parse()?,
            version,
        }
        .into())
    }
}

impl From<ServiceEndpoints> for v1::ServiceEndpoints {
    fn from(service: ServiceEndpoints) -> Self {
        let ServiceEndpointsParts { name, role, endpoints } = service.into();
        Self {
            name: name.to_string(),
            role: role.to_string(),
            endpoints: put_each(endpoints),
            gone: false,
        }
    }
}

/// The caller looks at `gone` first.
impl TryFrom<v1::ServiceEndpoints> for ServiceEndpoints {
    type Error = Invalid;

    fn try_from(wire: v1::ServiceEndpoints) -> Result<Self, Invalid> {
        let v1::ServiceEndpoints { name, role, endpoints, gone: _ } = wire;
        Ok(ServiceEndpointsParts {
            name: name.parse()?,
            role: role.parse()?,
            endpoints: each(endpoints)?,
        }
        .into())
    }
}
