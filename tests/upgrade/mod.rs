//! This release beside the one before it. `tests/upgrade/run` builds that one and runs these.

mod mixtures;
mod rolling;

use crate::harness::{Cluster, Process, string, until_eq};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Release {
    Old,
    New,
}

impl Release {
    fn program(self) -> String {
        match self {
            Self::Old => std::env::var("OFFERD_PREVIOUS").expect("run tests/upgrade/run"),
            Self::New => env!("CARGO_BIN_EXE_offerd").into(),
        }
    }

    fn version(self) -> String {
        let output = std::process::Command::new(self.program()).arg("--version").output().unwrap();
        let line = String::from_utf8(output.stdout).unwrap();
        let version = line.trim_end().strip_prefix("offerd ").unwrap();
        let is_new = version == env!("CARGO_PKG_VERSION");
        assert_eq!(is_new, self == Self::New, "OFFERD_PREVIOUS must be of another release");
        version.into()
    }

    /// Makes the cluster's next commands and daemons of this release.
    fn on(self, cluster: &mut Cluster) -> &mut Cluster {
        cluster.program = self.program();
        cluster
    }
}

const AGENT: &str = "a --resources cpus=4,mem=8GiB,gpus=2,ports=43000-43009";

/// Starts the cluster's one agent. When it stops, its keeper and its tasks stay for the next.
fn start_agent(cluster: &Cluster) -> Process {
    cluster.start_agent(&format!("{AGENT} --until-eof"))
}

/// Waits until the agent is connected, and the master, the agent and the keeper are of these releases.
#[track_caller]
fn until_running(cluster: &Cluster, releases: [Release; 3]) {
    until_eq(Some(releases.map(Release::version)), || {
        let agent = cluster.list("agent").pop().filter(|agent| agent["connected"] == true)?;
        let versions =
            [&cluster.json("status")["version"], &agent["version"], &agent["keeper_version"]];
        Some(versions.map(|version| string(version).to_owned()))
    });
}
