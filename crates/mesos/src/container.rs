//! A task's `container`. offerd runs a task on its host, so it takes only one that asks for nothing.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::json::{IsSet, Loose};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Container {
    r#type: String,
    docker: Option<IgnoredAny>,
    mesos: MesosContainer,
    volumes: Vec<IgnoredAny>,
    hostname: IsSet,
    network_infos: Vec<Network>,
    linux_info: Linux,
    rlimit_info: IsSet,
    tty_info: Option<IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
struct MesosContainer {
    image: Option<IgnoredAny>,
}

/// With none of these, Mesos too leaves the task on its host's network, and maps no ports.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Network {
    name: IsSet,
    ip_addresses: IsSet,
    groups: IsSet,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Linux {
    // An empty set of capabilities is not nothing: it drops them all.
    capability_info: Option<IgnoredAny>,
    effective_capabilities: Option<IgnoredAny>,
    bounding_capabilities: Option<IgnoredAny>,
    share_pid_namespace: Option<Loose<bool>>,
    seccomp: IsSet,
    ipc_mode: IsSet,
    shm_size: IsSet,
}

impl Container {
    /// What it asks for that offerd lacks, with the next step.
    pub(crate) fn unsupported(&self) -> Option<&'static str> {
        let has_image =
            self.r#type == "DOCKER" || self.docker.is_some() || self.mesos.image.is_some();
        let has_network =
            self.network_infos.iter().any(|it| it.name.0 || it.ip_addresses.0 || it.groups.0);
        let features = [
            (has_image, "container images: install the program on the agents"),
            (!self.volumes.is_empty(), "volumes: use the sandbox, or a path on the agents"),
            (has_network, "network_infos: use the agent's network, with ports from the offer"),
            (self.hostname.0, "a container's hostname: leave it out"),
            (self.rlimit_info.0, "rlimit_info: call ulimit in the command"),
            (self.linux_info.is_set(), "linux_info: leave it out, and choose the task's user"),
            (self.tty_info.is_some(), "tty_info: leave it out"),
        ];
        features.into_iter().find_map(|(is_used, feature)| is_used.then_some(feature))
    }
}

impl Linux {
    fn is_set(&self) -> bool {
        self.capability_info.is_some()
            || self.effective_capabilities.is_some()
            || self.bounding_capabilities.is_some()
            || self.share_pid_namespace.is_some_and(|Loose(shares)| !shares)
            || self.seccomp.0
            || self.ipc_mode.0
            || self.shm_size.0
    }
}
