//! The HTTP servers that are clients of a cluster.

use super::{Cluster, Process, until};

/// Starts `offerd dashboard`. Returns it with its URL, which ends in a slash.
pub(crate) fn start_dashboard(cluster: &Cluster, flags: &str) -> (Process, String) {
    let dashboard = cluster.start(&format!("dashboard {flags}"));
    let url = until(|| dashboard.stdout().strip_suffix('\n').map(String::from));
    (dashboard, url)
}

/// Starts `offerd mesos-gateway`. Returns it with its host and port.
pub(crate) fn start_mesos_gateway(cluster: &Cluster, flags: &str) -> (Process, String) {
    let gateway = cluster.start(&format!("mesos-gateway --listen 127.0.0.1:0 {flags}"));
    let address =
        until(|| Some(gateway.stdout().split_once("http://")?.1.strip_suffix('\n')?.into()));
    (gateway, address)
}

/// Starts `offerd service discovery`. Returns it with its URL, which has no path.
pub(crate) fn start_discovery(cluster: &Cluster, flags: &str) -> (Process, String) {
    let server = cluster.start(&format!("service discovery --listen 127.0.0.1:0 {flags}"));
    let url =
        until(|| Some(server.stdout().rsplit_once(' ')?.1.strip_suffix("/prometheus\n")?.into()));
    (server, url)
}

/// Writes a new certificate for `localhost` and its key, and returns the flags of `offerd dashboard` that name them.
pub(crate) fn certificate_flags(cluster: &Cluster, name: &str) -> String {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let cert = cluster.write(&format!("{name}.pem"), &made.cert.pem());
    let key = cluster.write(&format!("{name}.key"), &made.signing_key.serialize_pem());
    format!("--tls-cert {cert} --tls-key {key}")
}
