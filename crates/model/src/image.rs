//! The names of container images, as Docker and the OCI distribution specification write them.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::Invalid;

const DOCKER_HUB: &str = "docker.io";
/// The distribution specification's bounds on a name with its registry, and on a tag.
const NAME_BYTES: usize = 255;
const TAG_BYTES: usize = 128;

/// A container image: `[REGISTRY/]REPOSITORY[:TAG][@DIGEST]`.
///
/// A short name means what it does to Docker, so `python:3.12` is `docker.io/library/python:3.12`. With a digest, the
/// tag is only for people to read.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Image(Arc<Parts>);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Parts {
    registry: Registry,
    repository: String,
    tag: Option<String>,
    digest: Option<Digest>,
}

/// The `HOST` or `HOST:PORT` of a registry of images.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Registry(String);

/// The SHA-256 that names a manifest or a layer, written as `sha256:` and 64 digits.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(Arc<str>);

impl Image {
    /// The registry that has it.
    pub fn registry(&self) -> &Registry {
        &self.0.registry
    }

    /// Its path in the registry, such as `library/python`.
    pub fn repository(&self) -> &str {
        &self.0.repository
    }

    /// The digest of its manifest, if the name fixes that.
    pub fn digest(&self) -> Option<&Digest> {
        self.0.digest.as_ref()
    }

    /// What to ask its registry for: the digest, or else the tag.
    #[doc(hidden)]
    pub fn version(&self) -> &str {
        self.digest().map(Digest::as_str).or(self.0.tag.as_deref()).unwrap_or("latest")
    }

    /// The same name with a digest, so that it always means the same bytes.
    #[must_use]
    pub fn pinned_to(&self, digest: Digest) -> Self {
        Self(Arc::new(Parts { digest: Some(digest), ..Parts::clone(&self.0) }))
    }
}

impl FromStr for Image {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid =
            |why: &str| Invalid::text(text.trim(), format!("cannot name an image: {why}"));
        // Apptainer, Snakemake and skopeo put this in front.
        let name = text.trim().trim_start_matches("docker://");
        if name.contains("://") {
            return Err(invalid("leave out what comes before the host"));
        }
        let (name, digest) = match name.split_once('@') {
            Some((name, digest)) => (name, Some(digest.parse()?)),
            None => (name, None),
        };
        let (name, tag) = match name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')) {
            Some((name, tag)) => (name, Some(tag)),
            None => (name, digest.is_none().then_some("latest")),
        };
        let (registry, repository) = match name.split_once('/') {
            Some((host, rest)) if host.contains(['.', ':']) || host == "localhost" => {
                (host.parse()?, rest)
            }
            _ => (Registry(DOCKER_HUB.into()), name),
        };
        if name.len() > NAME_BYTES || !repository.split('/').all(is_path_part) {
            return Err(invalid(
                "write it as python:3.12 or registry.example.org/team/name:tag, with the name in lower case",
            ));
        }
        if tag.is_some_and(|tag| !is_tag(tag)) {
            return Err(invalid("a tag has up to 128 letters, digits, '_', '-' and '.'"));
        }
        let is_official = registry.is_docker_hub() && !repository.contains('/');
        let repository = format!("{}{repository}", if is_official { "library/" } else { "" });
        Ok(Self(Arc::new(Parts { registry, repository, tag: tag.map(Into::into), digest })))
    }
}

fn is_path_part(part: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    part.starts_with(is_plain)
        && part.ends_with(is_plain)
        && part.chars().all(|c| is_plain(c) || "._-".contains(c))
}

fn is_tag(tag: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
    tag.len() <= TAG_BYTES
        && tag.starts_with(is_plain)
        && tag.chars().all(|c| is_plain(c) || ".-".contains(c))
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Parts { registry, repository, tag, digest } = &*self.0;
        write!(f, "{registry}/{repository}")?;
        if let Some(tag) = tag {
            write!(f, ":{tag}")?;
        }
        digest.as_ref().map_or(Ok(()), |digest| write!(f, "@{digest}"))
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Registry {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    #[doc(hidden)]
    pub fn is_docker_hub(&self) -> bool {
        self.0 == DOCKER_HUB
    }
}

impl FromStr for Registry {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim().to_ascii_lowercase();
        let (host, port) = match text.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
            Some((host, port)) => (host, Some(port)),
            None => (&*text, None),
        };
        let is_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
            None => host.split('.').all(|label| {
                !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
            }),
        };
        let is_port = |port: &str| !port.starts_with('+') && port.parse::<u16>().is_ok();
        if !is_host || !port.is_none_or(is_port) || text.len() > NAME_BYTES {
            return Err(Invalid::text(&text, "cannot name a registry: write HOST or HOST:PORT"));
        }
        Ok(match &*text {
            "index.docker.io" | "registry-1.docker.io" => Self(DOCKER_HUB.into()),
            _ => Self(text),
        })
    }
}

impl fmt::Display for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl Digest {
    const PREFIX: &str = "sha256:";

    /// The digest as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Its 64 digits.
    #[doc(hidden)]
    pub fn hex(&self) -> &str {
        &self.0[Self::PREFIX.len()..]
    }

    /// Its first 64 bits, by which an agent says which images it has.
    #[doc(hidden)]
    pub fn short(&self) -> u64 {
        u64::from_str_radix(&self.hex()[..16], 16).expect("it has only hexadecimal digits")
    }
}

impl FromStr for Digest {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        match text.strip_prefix(Self::PREFIX) {
            Some(hex) if hex.len() == 64 && hex.bytes().all(is_digit) => Ok(Self(text.into())),
            _ => Err(Invalid::text(
                text,
                "is not a digest: write sha256: and 64 hexadecimal digits, in lower case",
            )),
        }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serialize_as_text!(Image);
serialize_as_text!(Registry);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_means_what_it_does_to_docker_and_reads_back() {
        let digest = format!("sha256:{}", "0f".repeat(32));
        for (text, whole) in [
            ("python", "docker.io/library/python:latest"),
            (" docker://python:3.12\r\n", "docker.io/library/python:3.12"),
            ("index.docker.io/apache/spark:v3", "docker.io/apache/spark:v3"),
            ("localhost/a", "localhost/a:latest"),
            ("Registry.Example.org:5000/ml/train_2", "registry.example.org:5000/ml/train_2:latest"),
            ("[::1]:5000/a:B", "[::1]:5000/a:B"),
            (&format!("a/b@{digest}"), &format!("docker.io/a/b@{digest}")),
            (&format!("q.io/b:1@{digest}"), &format!("q.io/b:1@{digest}")),
        ] {
            let image: Image = text.parse().unwrap();
            assert_eq!((image.to_string(), whole.parse()), (whole.into(), Ok(image)));
        }
    }

    #[test]
    fn no_name_can_change_the_url_that_is_made_of_it() {
        for text in [
            "",
            "Python",
            "a b",
            "a:",
            "a/../b",
            "a//b",
            "q.io/",
            "a?x=1",
            "a:b#c",
            "u@q.io/a",
            "https://q.io/a",
            "q.io:http/a",
            "q_io.org/a",
            "a@sha256:0f",
            "a:..",
        ] {
            assert!(text.parse::<Image>().is_err(), "{text:?}");
        }
    }
}
