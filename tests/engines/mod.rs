//! Software that others wrote, on a real cluster. `tests/engines/run` installs it and runs these.

mod dask;
mod grpcurl;
mod mesos;
mod spark;

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::harness::{Cluster, dying_with_the_test};

/// A dozen JVMs may be starting on two cores.
pub(crate) const LONG: Duration = Duration::from_secs(300);

pub(crate) fn tool(path: &str) -> String {
    let tools = std::env::var("OFFERD_ENGINES").expect("these are run by tests/engines/run");
    format!("{tools}/{path}")
}

pub(crate) fn script(name: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../tests/engines")
        .join(name)
        .display()
        .to_string()
}

/// A command that finds the cluster as a user's program would, and starts in the test's folder.
pub(crate) fn command(cluster: &Cluster, program: &str) -> Command {
    let mut command = dying_with_the_test(program);
    command.current_dir(cluster.path("")).env("TMPDIR", cluster.path(""));
    command.env("OFFERD_ACCESS", cluster.path("data/operator.access")).env("USER", "root");
    for proxy in ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"] {
        command.env_remove(proxy);
    }
    command
}

/// A cluster with an agent for each list of resources. They share a host, so each has its own
/// ports.
fn cluster_of(agents: &[&str]) -> Cluster {
    let mut cluster = Cluster::with_agents(0, "");
    for (index, resources) in agents.iter().enumerate() {
        let flags = format!(
            "--tethered --host 127.0.0.1 --lend-warmup 1s --resources {resources},ports=2{index}000-2{index}999"
        );
        cluster.agents.push(cluster.start_agent(&format!("agent-{index} {flags}")));
    }
    cluster.until_connected(agents.len());
    cluster
}
