//! Endpoints as Traefik's HTTP provider and Prometheus's HTTP discovery read them. A copy that has no port is in neither.

use offerd_client::{Endpoint, ServiceEndpoints};
use serde_json::{Map, Value, json};

/// Each service is both an HTTP and a TCP service of Traefik's, named `ROLE/NAME`. A service's name has no `/`, so no
/// team can take the name of another's. There are no routers, since only the proxy's owner may say who gets a host name.
pub(crate) fn traefik(services: &[ServiceEndpoints]) -> Value {
    let balancers = |server: fn(String) -> Value| {
        let balancer = |service: &ServiceEndpoints| {
            let servers = Vec::from_iter(addresses(service).map(|(address, _)| server(address)));
            (
                format!("{}/{}", service.role, service.name),
                json!({"loadBalancer": {"servers": servers}}),
            )
        };
        json!({"services": Map::from_iter(services.iter().map(balancer))})
    };
    // Traefik refuses a section that is empty.
    if services.is_empty() {
        return json!({});
    }
    json!({
        "http": balancers(|address| json!({"url": format!("http://{address}")})),
        "tcp": balancers(|address| json!({"address": address})),
    })
}

/// Each copy is a target, at its first port.
pub(crate) fn prometheus(services: &[ServiceEndpoints]) -> Value {
    let target = |service: &ServiceEndpoints, address, endpoint: &Endpoint| {
        let mut labels = json!({
            "service": service.name,
            "role": service.role,
            "__meta_offerd_task": endpoint.task,
            "__meta_offerd_agent": endpoint.agent,
            "__meta_offerd_version": endpoint.version.to_string(),
        });
        for (number, &port) in endpoint.ports.iter().enumerate() {
            labels[format!("__meta_offerd_address_{number}")] = endpoint.address(port).into();
        }
        json!({"targets": [address], "labels": labels})
    };
    let targets = |service| {
        addresses(service).map(move |(address, endpoint)| target(service, address, endpoint))
    };
    services.iter().flat_map(targets).collect()
}

fn addresses(service: &ServiceEndpoints) -> impl Iterator<Item = (String, &Endpoint)> {
    service
        .endpoints
        .iter()
        .filter_map(|endpoint| Some((endpoint.address(endpoint.port?), endpoint)))
}
