//! Applying, changing and following services.

use std::collections::BTreeMap;

use offerd_proto::v1::service_service_client::ServiceServiceClient as Service;
use offerd_proto::{convert, v1};
use tonic::Streaming;

use crate::operator::decode;
use crate::route::{call, replaced};
use crate::{
    Client, Error, ErrorKind, Listing, RoleName, ServiceChange, ServiceEndpoints, ServiceName,
    ServiceSpec, ServiceView, Term,
};

/// A call that names a service needs its role only if the credential covers several services of that name.
impl Client {
    /// Makes a service or changes it, unless it is as described already. It is durable when this returns, and the copies follow.
    pub async fn apply_service(&self, spec: &ServiceSpec) -> Result<ServiceChange, Error> {
        self.send_service(spec, false).await
    }

    /// Says what [`Client::apply_service`] would do, and changes nothing.
    pub async fn check_service(&self, spec: &ServiceSpec) -> Result<ServiceChange, Error> {
        self.send_service(spec, true).await
    }

    async fn send_service(
        &self,
        spec: &ServiceSpec,
        dry_run: bool,
    ) -> Result<ServiceChange, Error> {
        spec.validate()?;
        decode(call!(
            self,
            Service::apply_service,
            v1::ApplyServiceRequest { spec: Some(spec.clone().into()), dry_run }
        )?)
    }

    /// Sets the number of its copies.
    pub async fn scale_service(
        &self,
        name: &ServiceName,
        role: Option<&RoleName>,
        copies: u32,
    ) -> Result<ServiceChange, Error> {
        decode(call!(
            self,
            Service::scale_service,
            v1::ScaleServiceRequest { service: Some(request(name, role)), copies }
        )?)
    }

    /// Updates it to a version that is kept. `None` is the last one that succeeded, other than the present one.
    pub async fn roll_back_service(
        &self,
        name: &ServiceName,
        role: Option<&RoleName>,
        version: Option<u32>,
    ) -> Result<ServiceChange, Error> {
        let request = v1::RollBackServiceRequest {
            service: Some(request(name, role)),
            version: version.unwrap_or(0),
        };
        decode(call!(self, Service::roll_back_service, request.clone())?)
    }

    /// Updates it to a new version that is like the present one. The new copies have the secrets as they are now, and
    /// whatever the image's tag means now.
    pub async fn restart_service(
        &self,
        name: &ServiceName,
        role: Option<&RoleName>,
    ) -> Result<ServiceChange, Error> {
        decode(call!(self, Service::restart_service, request(name, role))?)
    }

    /// Removes it with all its versions. It is listed until its copies have stopped. Its volumes stay.
    pub async fn remove_service(
        &self,
        name: &ServiceName,
        role: Option<&RoleName>,
    ) -> Result<ServiceChange, Error> {
        decode(call!(self, Service::remove_service, request(name, role))?)
    }

    /// One service.
    pub async fn service(
        &self,
        name: &ServiceName,
        role: Option<&RoleName>,
    ) -> Result<ServiceView, Error> {
        decode(call!(self, Service::get_service, request(name, role))?)
    }

    /// The services of the roles that the credential covers, by role and name.
    pub async fn services(&self) -> Result<Listing<ServiceView>, Error> {
        Ok(Listing::new(call!(self, Service::list_services, v1::ListServicesRequest {})?, |page| {
            page.services
        }))
    }

    /// Follows a service.
    pub fn watch_service(&self, name: &ServiceName, role: Option<&RoleName>) -> ServiceWatch {
        ServiceWatch(Watch { client: self.clone(), request: request(name, role), stream: None })
    }

    /// Follows the endpoints of a service. With no name, it follows those of every service in `role` and beneath it, or
    /// of every service that the credential covers.
    pub fn watch_endpoints(
        &self,
        name: Option<&ServiceName>,
        role: Option<&RoleName>,
    ) -> EndpointWatch {
        let request = v1::ServiceRequest {
            name: convert::put_optional(name),
            role: convert::put_optional(role),
        };
        EndpointWatch {
            watch: Watch { client: self.clone(), request, stream: None },
            known: BTreeMap::new(),
        }
    }
}

fn request(name: &ServiceName, role: Option<&RoleName>) -> v1::ServiceRequest {
    v1::ServiceRequest { name: name.to_string(), role: convert::put_optional(role) }
}

/// From [`Client::watch_service`].
#[derive(Debug)]
pub struct ServiceWatch(Watch<v1::Service>);

impl ServiceWatch {
    /// Returns the service: at once the first time, and then when it has changed. Once it has gone, the error is of the
    /// kind [`ErrorKind::NotFound`]. After one of the kind [`ErrorKind::Unavailable`], call this again to reconnect.
    pub async fn next(&mut self) -> Result<ServiceView, Error> {
        let Watch { client, request, stream } = &mut self.0;
        if stream.is_none() {
            let term = client.route.leader().await?.term;
            *stream = Some((call!(client, Service::watch_service, request.clone())?, term));
        }
        decode(self.0.message().await?)
    }
}

/// From [`Client::watch_endpoints`].
#[derive(Debug)]
pub struct EndpointWatch {
    watch: Watch<v1::EndpointNews>,
    known: BTreeMap<(RoleName, ServiceName), ServiceEndpoints>,
}

impl EndpointWatch {
    /// Returns all the endpoints, by role and name: at once the first time, and then when any has changed. After an error
    /// of the kind [`ErrorKind::Unavailable`], keep using the last ones, and call this again to reconnect.
    pub async fn next(&mut self) -> Result<Vec<ServiceEndpoints>, Error> {
        let Watch { client, request, stream } = &mut self.watch;
        if stream.is_none() {
            let term = client.route.leader().await?.term;
            *stream = Some((call!(client, Service::watch_endpoints, request.clone())?, term));
            self.known.clear();
        }
        loop {
            let v1::EndpointNews { services, more } = self.watch.message().await?;
            for service in services {
                let (is_gone, service): (_, ServiceEndpoints) = (service.gone, decode(service)?);
                let key = (service.role.clone(), service.name.clone());
                if is_gone {
                    self.known.remove(&key)
                } else {
                    self.known.insert(key, service)
                };
            }
            if !more {
                return Ok(self.known.values().cloned().collect());
            }
        }
    }
}

#[derive(Debug)]
struct Watch<Message> {
    client: Client,
    request: v1::ServiceRequest,
    /// With the term of the master at its other end.
    stream: Option<(Streaming<Message>, Option<Term>)>,
}

impl<Message> Watch<Message> {
    /// Any error drops the stream.
    async fn message(&mut self) -> Result<Message, Error> {
        let (stream, term) = self.stream.as_mut().expect("the caller has opened it");
        let message = tokio::select! {
            message = stream.message() => message.map_err(Error::from_status),
            () = self.client.route.masters.passed(term.unwrap_or(Term(u64::MAX))) => Err(replaced()),
        };
        let ended = || Error::new(ErrorKind::Unavailable, "the master has no more news");
        message.and_then(|message| message.ok_or_else(ended)).inspect_err(|_| self.stream = None)
    }
}
