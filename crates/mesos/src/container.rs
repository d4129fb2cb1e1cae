//! A task's `container`: its image and volumes, and the rest, which offerd takes only if it asks for nothing.

use offerd_client::{Image, TaskSpec};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::json::{IsSet, Loose};
use crate::volumes::Volume;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Container {
    r#type: String,
    docker: Docker,
    mesos: MesosContainer,
    volumes: Vec<Volume>,
    hostname: IsSet,
    network_infos: Vec<Network>,
    linux_info: Linux,
    rlimit_info: IsSet,
    tty_info: Option<IgnoredAny>,
}

/// Mesos had two ways to run an image, and each read a command in its own way.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Containerizer {
    Docker,
    Mesos,
}

/// Its `force_pull_image` is not read, since a tag is always looked up.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Docker {
    image: Option<String>,
    network: Option<String>,
    privileged: Loose<bool>,
    parameters: IsSet,
    volume_driver: IsSet,
}

#[derive(Debug, Default, Deserialize)]
struct MesosContainer {
    image: Option<MesosImage>,
}

#[derive(Debug, Deserialize)]
struct MesosImage {
    docker: Option<DockerImage>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct DockerImage {
    name: String,
    credential: IsSet,
    config: IsSet,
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
    /// The task's image, if it has one.
    pub(crate) fn image(&self) -> Result<Option<(Image, Containerizer)>, String> {
        let named = match (self.r#type.as_str(), &self.docker.image, &self.mesos.image) {
            ("DOCKER", name, _) | ("", name @ Some(_), _) => (name.as_ref(), Containerizer::Docker),
            (_, _, Some(image)) => (image.docker.as_ref().map(|it| &it.name), Containerizer::Mesos),
            (_, _, None) => return Ok(None),
        };
        let name = named.0.ok_or("the container names no image: give it a Docker or OCI image")?;
        let image = name.parse::<Image>().map_err(|invalid| invalid.to_string())?;
        Ok(Some((image, named.1)))
    }

    pub(crate) fn add_volumes(self, spec: &mut TaskSpec) -> Result<(), String> {
        self.volumes.into_iter().try_for_each(|volume| volume.add_to(spec))
    }

    /// What it asks for that offerd lacks, with the next step.
    pub(crate) fn unsupported(&self) -> Option<&'static str> {
        let Docker { network, privileged, parameters, volume_driver, .. } = &self.docker;
        let has_network =
            self.network_infos.iter().any(|it| it.name.0 || it.ip_addresses.0 || it.groups.0);
        let mut images = self.mesos.image.iter().flat_map(|image| &image.docker);
        let features = [
            (
                network.as_ref().is_some_and(|network| network != "HOST"),
                "Docker networks other than HOST: use ports from the offer",
            ),
            (privileged.0, "privileged containers: run the task without an image"),
            (parameters.0, "Docker parameters: leave them out"),
            (
                volume_driver.0,
                "volume drivers: mount the storage on the agents, and give a host_path",
            ),
            (
                images.any(|image| image.credential.0 || image.config.0),
                "a login in an image: give it to the role with `offerd secret set --registry`",
            ),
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
