//! From the name of an image to its layers and its configuration, for this machine's platform.
//!
//! OCI's formats and version 2 of Docker's have the same fields where they are read here. Every document is checked
//! against the digest by which it was named.

use offerd_model::agent::PullFailure;
use offerd_model::{Digest, Image, limits};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

use super::bad;
use super::registry::{Repository, read_whole};

/// An index can list another index.
const INDEX_DEPTH: usize = 3;

/// All that a registry says of an image.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Description {
    /// Of the manifest or the index that its name means.
    #[serde(with = "digest")]
    pub(super) digest: Digest,
    /// The lowest comes first.
    pub(super) layers: Vec<Blob>,
    pub(super) config: RunConfig,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Blob {
    #[serde(with = "digest")]
    pub(super) digest: Digest,
    pub(super) size: u64,
}

/// How an image says that it is to be run.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct RunConfig {
    /// Each as `KEY=VALUE`.
    #[serde(deserialize_with = "or_default")]
    pub(crate) env: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub(crate) entrypoint: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub(crate) cmd: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub(crate) working_dir: String,
}

/// A manifest, or an index of them.
#[derive(Deserialize)]
struct Manifest {
    manifests: Option<Vec<Listed>>,
    config: Option<Blob>,
    #[serde(default, deserialize_with = "or_default")]
    layers: Vec<Blob>,
}

#[derive(Deserialize)]
struct Listed {
    #[serde(with = "digest")]
    digest: Digest,
    platform: Option<Platform>,
}

#[derive(Deserialize)]
struct Configuration {
    #[serde(flatten)]
    platform: Platform,
    #[serde(default, deserialize_with = "or_default")]
    config: RunConfig,
    rootfs: Option<serde::de::IgnoredAny>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

impl Platform {
    fn own() -> Self {
        let architecture = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "x86" => "386",
            "aarch64" => "arm64",
            "powerpc64" => "ppc64le",
            "loongarch64" => "loong64",
            same => same,
        };
        Self { os: "linux".into(), architecture: architecture.into(), variant: None }
    }

    /// Some tools leave the fields empty.
    fn runs_on(&self, own: &Self) -> bool {
        ["", &own.os].contains(&&*self.os) && ["", &own.architecture].contains(&&*self.architecture)
    }

    fn mismatch<'a>(found: impl Iterator<Item = &'a Self>, own: &Self) -> PullFailure {
        let name = |platform: &Self| format!("{}/{}", platform.os, platform.architecture);
        // An index lists its attestations under the platform "unknown".
        let mut names: Vec<_> =
            found.filter(|each| each.os != "unknown").take(16).map(name).collect();
        names.dedup();
        bad(format!("it is for the platform {}, and the agent is {}", names.join(", "), name(own)))
    }
}

pub(super) async fn describe(
    repository: &Repository,
    image: &Image,
) -> Result<Description, PullFailure> {
    let own = Platform::own();
    let bytes = repository.manifest(image.version()).await?;
    let digest = image.digest().cloned().unwrap_or_else(|| digest_of(&bytes));
    let mut manifest: Manifest = parse(&bytes, &digest, "manifest")?;
    for _ in 0..INDEX_DEPTH {
        let Some(listed) = &manifest.manifests else { break };
        let chosen = choose(listed, &own)?;
        manifest = parse(&repository.manifest(chosen.as_str()).await?, &chosen, "manifest")?;
    }
    let Manifest { config: Some(config), layers, .. } = manifest else {
        return Err(bad(
            "its manifest is neither OCI's nor version 2 of Docker's: push it again with a newer tool",
        ));
    };
    let bytes = read_whole(repository.blob(&config.digest, 0).await?).await?;
    let Configuration { platform, config, rootfs } =
        parse(&bytes, &config.digest, "configuration")?;
    let texts =
        config.env.iter().chain(&config.entrypoint).chain(&config.cmd).chain([&config.working_dir]);
    if rootfs.is_none() {
        Err(bad("it is some other artifact, and no container image"))
    } else if !platform.runs_on(&own) {
        Err(Platform::mismatch([&platform].into_iter(), &own))
    } else if layers.len() > limits::IMAGE_LAYERS {
        Err(bad(format!(
            "it has {} layers, and {} is the most",
            layers.len(),
            limits::IMAGE_LAYERS
        )))
    } else if texts.map(|text| text.len() + size_of::<String>()).sum::<usize>()
        > limits::COMMAND_BYTES
    {
        Err(bad(format!(
            "its command and environment are over {} KiB",
            limits::COMMAND_BYTES >> 10
        )))
    } else {
        Ok(Description { digest, layers, config })
    }
}

/// Of the variants for one architecture, the lowest runs on every machine.
fn choose(listed: &[Listed], own: &Platform) -> Result<Digest, PullFailure> {
    let runs = |each: &&Listed| each.platform.as_ref().is_none_or(|platform| platform.runs_on(own));
    let rank = |each: &&Listed| {
        (each.platform.is_none(), each.platform.clone().and_then(|own| own.variant))
    };
    let chosen = listed.iter().filter(runs).min_by_key(rank).map(|each| each.digest.clone());
    chosen.ok_or_else(|| {
        Platform::mismatch(listed.iter().filter_map(|each| each.platform.as_ref()), own)
    })
}

fn parse<T: DeserializeOwned>(bytes: &[u8], digest: &Digest, what: &str) -> Result<T, PullFailure> {
    check_digest(digest, &digest_of(bytes), what)?;
    serde_json::from_slice(bytes)
        .map_err(|error| bad(format!("its {what} cannot be read ({error})")))
}

pub(super) fn check_digest(
    expected: &Digest,
    found: &Digest,
    what: &str,
) -> Result<(), PullFailure> {
    if expected == found {
        return Ok(());
    }
    Err(bad(format!("its {what} has the wrong digest: the registry sent {found} for {expected}")))
}

fn digest_of(bytes: &[u8]) -> Digest {
    written(ring::digest::digest(&ring::digest::SHA256, bytes))
}

pub(super) fn written(hash: ring::digest::Digest) -> Digest {
    format!("sha256:{}", hex::encode(hash)).parse().expect("it is a SHA-256")
}

/// Go writes an empty list as `null`.
fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    from: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

mod digest {
    use offerd_model::Digest;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(digest: &Digest, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(digest.as_str())
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Digest, D::Error> {
        String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_gives_the_plainest_variant_for_this_machine_or_names_what_it_has() {
        let choose_among = |platforms: &[&str]| {
            let listed = |platform: &&str| {
                let parts: Vec<_> = platform.split('/').map(String::from).collect();
                let (os, architecture, variant) =
                    (parts[0].clone(), parts[1].clone(), parts.get(2).cloned());
                Listed {
                    digest: digest_of(platform.as_bytes()),
                    platform: Some(Platform { os, architecture, variant }),
                }
            };
            let own = Platform { os: "linux".into(), architecture: "amd64".into(), variant: None };
            choose(&Vec::from_iter(platforms.iter().map(listed)), &own)
                .map_err(|failure| failure.message)
        };
        let all =
            ["unknown/unknown", "windows/amd64", "linux/arm64/v8", "linux/amd64/v3", "linux/amd64"];
        assert_eq!(choose_among(&all), Ok(digest_of(b"linux/amd64")));
        assert_eq!(
            choose_among(&all[..3]).unwrap_err(),
            "it is for the platform windows/amd64, linux/arm64, and the agent is linux/amd64"
        );
    }
}
