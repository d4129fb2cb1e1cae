//! The flags of `offerd agent start` that concern containers.

use std::path::PathBuf;
use std::str::FromStr;

use offerd_agent::{AllowedMount, ContainerConfig, Mirror};
use offerd_client::{Invalid, Kind};
use offerd_model::files::Text;
use serde::Deserialize;

use crate::configuration;

#[derive(Debug, clap::Args, Deserialize)]
#[command(next_help_heading = "Containers")]
pub(super) struct ContainerFlags {
    /// The OCI runtime: crun, runc, a path to either, or none [default: crun if it is installed, else runc]
    #[arg(long, value_name = "PROGRAM")]
    #[serde(deserialize_with = "configuration::path")]
    runtime: Option<PathBuf>,
    /// Let containers mount this path of the host, and all beneath it. Can be repeated
    #[arg(long, value_name = "PATH[:ro]")]
    allow_mount: Vec<Text<AllowedMount>>,
    /// The most disk that unpacked images take together. Idle ones are deleted to keep within it [default: a fifth of the disk]
    #[arg(long, value_name = "SIZE")]
    image_cache: Option<Text<DiskSize>>,
    /// A server to ask before a registry, as `docker.io=https://mirror.example.org`. Can be repeated
    #[arg(long, value_name = "REGISTRY=URL")]
    registry_mirror: Vec<Text<Mirror>>,
    /// A file of CA certificates to trust for registries, besides the system's. Can be repeated
    #[arg(long, value_name = "FILE")]
    registry_ca: Vec<String>,
    /// The proxy through which to reach registries [default: HTTPS_PROXY or HTTP_PROXY]
    #[arg(long, value_name = "URL")]
    registry_proxy: Option<String>,
    /// A folder of CDI specifications, which say how a container gets a GPU. Can be repeated [default: /etc/cdi and /var/run/cdi]
    #[arg(long, value_name = "DIR")]
    cdi_dir: Vec<String>,
}

#[derive(Debug, Clone)]
pub(super) struct DiskSize(pub(super) u64);

impl FromStr for DiskSize {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Ok(Self(Kind::DISK.parse_amount(text)?))
    }
}

impl ContainerFlags {
    pub(super) fn resolve(self) -> ContainerConfig {
        let mut config = ContainerConfig::default();
        config.runtime = self.runtime;
        config.allowed_mounts = self.allow_mount.into_iter().map(|Text(mount)| mount).collect();
        config.cache_bytes = self.image_cache.map(|Text(DiskSize(bytes))| bytes);
        config.registries.mirrors =
            self.registry_mirror.into_iter().map(|Text(mirror)| mirror).collect();
        config.registries.authorities = self.registry_ca.into_iter().map(Into::into).collect();
        config.registries.proxy = self.registry_proxy;
        if !self.cdi_dir.is_empty() {
            config.cdi_folders = self.cdi_dir.into_iter().map(Into::into).collect();
        }
        config
    }
}
