//! Services for tests, and agents with ports that no other test has.

use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::Value;

use super::{Cluster, Process, string};

/// Keys that make a service's checks and updates quick.
pub(crate) const BRISK: &str = "shutdown-delay = '0s'\nupdate.min-healthy = '0s'\n\
    health = { http = '/ready', interval = '100ms', timeout = '30s' }";

/// The resources of an agent with so many cpus, and ten ports below the ephemeral ones.
pub(crate) fn with_ports(cpus: u32) -> String {
    static RANGES: AtomicU32 = AtomicU32::new(0);
    let first =
        10_000 + std::process::id() % 10 * 1000 + RANGES.fetch_add(1, Ordering::Relaxed) % 100 * 10;
    format!("cpus={cpus},mem=4GiB,ports={first}-{}", first + 9)
}

impl Cluster {
    /// A master, and an agent for each name, with two cpus and ports of its own.
    pub(crate) fn for_services(agents: &[&str]) -> Self {
        let mut cluster = Self::with_agents(0, "");
        cluster.agents = agents.iter().map(|name| cluster.start_agent_with_ports(name)).collect();
        cluster.until_connected(agents.len());
        cluster
    }

    pub(crate) fn start_agent_with_ports(&self, line: &str) -> Process {
        self.start_agent(&format!("{line} --tethered --resources {}", with_ports(2)))
    }

    /// The path of the server in `web.c`.
    pub(crate) fn web_server(&self) -> String {
        let program = self.path("web");
        if !program.exists() {
            let source = self.write("web.c", include_str!("web.c"));
            assert!(
                Command::new("cc").args([&source, "-o"]).arg(&program).status().unwrap().success()
            );
        }
        program.display().to_string()
    }

    /// Writes the file of a service `web`, whose copies run that server, and returns its path.
    pub(crate) fn web(&self, version: u32, keys: &str) -> String {
        let script = format!("exec {} {version}", self.web_server());
        self.service_file("web", &script, &format!("ports = 1\ncpus = 0.5\n{keys}"))
    }

    /// Writes the file of a service whose copies run a script, which finds the test's folder in `$T`. Returns its path.
    pub(crate) fn service_file(&self, name: &str, script: &str, keys: &str) -> String {
        let folder = self.path("").display().to_string();
        let head = format!(
            "name = '{name}'\ncommand = ['sh', '-c', '''{script} ''']\nmem = 64\nenv.T = '{folder}'"
        );
        self.write(&format!("{name}.toml"), &format!("{head}\n{keys}\n"))
    }

    /// Applies a file, and waits until the service is healthy.
    #[track_caller]
    pub(crate) fn deploy(&self, file: &str) {
        self.ok(&format!("service apply --wait {file}"));
    }

    #[track_caller]
    pub(crate) fn service(&self, name: &str) -> Value {
        self.json(&format!("service show {name}"))
    }

    /// One field of each endpoint of a service, as text.
    #[track_caller]
    pub(crate) fn endpoints(&self, name: &str, field: &str) -> Vec<String> {
        let text = |value: &Value| {
            if value.is_string() { string(value).into() } else { value.to_string() }
        };
        let all = self.json(&format!("service endpoints {name}"));
        all.as_array().unwrap().iter().map(|endpoint| text(&endpoint[field])).collect()
    }
}
