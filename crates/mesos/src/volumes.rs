//! One of a container's `volumes`, as a mount of the host or a volume of offerd.

use offerd_client::{Invalid, Mount, TaskSpec, VolumeMount};
use serde::Deserialize;

use crate::json::IsSet;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Volume {
    mode: String,
    container_path: String,
    host_path: Option<String>,
    source: Source,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Source {
    host_path: Option<HostPath>,
    docker_volume: Option<DockerVolume>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct HostPath {
    path: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct DockerVolume {
    name: String,
    driver: String,
    driver_options: IsSet,
}

impl Volume {
    pub(crate) fn add_to(self, spec: &mut TaskSpec) -> Result<(), String> {
        let Self { mode, container_path, host_path, source } = self;
        let host_path = source.host_path.map(|own| own.path).or(host_path);
        // Docker's own driver keeps a named folder on one machine, as offerd does.
        let is_local =
            |own: &DockerVolume| ["", "local"].contains(&&*own.driver) && !own.driver_options.0;
        if let Some(path) = host_path.filter(|path| path.starts_with('/')) {
            let mut mount = Mount::new(path, container_path);
            mount.read_only = mode == "RO";
            spec.mounts.push(mount);
        } else if let Some(DockerVolume { name, .. }) = source.docker_volume.filter(is_local) {
            let name = name.parse().map_err(|invalid: Invalid| invalid.to_string())?;
            let mut volume = VolumeMount::new(name, container_path);
            volume.read_only = mode == "RO";
            spec.volumes.push(volume);
        } else {
            return Err("offerd does not support volumes other than an absolute host_path, or a DOCKER_VOLUME \
                that names a volume of `offerd volume create`"
                .into());
        }
        Ok(())
    }
}
