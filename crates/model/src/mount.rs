//! Folders that a task sees besides its sandbox: those of its agent's host, and volumes.

use std::fmt;
use std::str::FromStr;

use crate::{Invalid, VolumeName};

/// The longest path, and the longest name in one, that Linux takes.
const PATH_BYTES: usize = 4095;
const FILE_NAME_BYTES: usize = 255;

record! {
    /// A file or folder of the agent's host, as a container sees it. The agent must allow it.
    #[derive(Eq, serde::Serialize)]
    pub struct Mount from MountParts {
        /// Its absolute path on the host.
        pub source: String,
        /// Its absolute path in the container.
        pub target: String,
        /// Whether the task may only read it.
        pub read_only: bool,
    }
}

record! {
    /// A volume of the task's role, and where the task sees it.
    #[derive(Eq, serde::Serialize)]
    pub struct VolumeMount from VolumeMountParts {
        /// The volume.
        pub name: VolumeName,
        /// An absolute path in the container, or a name in the sandbox. Without an image it must be the latter.
        pub path: String,
        /// Whether the task may only read it. Any number of tasks can do that at once. It needs an image.
        pub read_only: bool,
    }
}

impl Mount {
    /// A mount that the task may write to.
    pub fn new(source: impl Into<String>, target: impl Into<String>) -> Self {
        Self { source: source.into(), target: target.into(), read_only: false }
    }

    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        if !self.source.starts_with('/') || !is_path(&self.source) {
            return Err(Invalid::text(&self.source, "cannot be mounted: use an absolute path"));
        }
        check_target(&self.target)
    }
}

impl VolumeMount {
    /// A volume that the task may write to.
    pub fn new(name: VolumeName, path: impl Into<String>) -> Self {
        Self { name, path: path.into(), read_only: false }
    }

    /// Whether its path is a name in the sandbox.
    #[doc(hidden)]
    pub fn is_in_sandbox(&self) -> bool {
        !self.path.starts_with('/')
    }

    pub(crate) fn validate(&self, has_image: bool) -> Result<(), Invalid> {
        let Self { name, path, read_only } = self;
        if !has_image && (*read_only || !self.is_in_sandbox()) {
            return Err(Invalid::text(
                &self.to_string(),
                format!(
                    "needs an image. Without one, put the volume in the sandbox, as {name}:data"
                ),
            ));
        }
        if !self.is_in_sandbox() {
            return check_target(path);
        }
        if ["", ".", ".."].contains(&path.as_str())
            || path.contains('/')
            || !is_path(path)
            || path.len() > FILE_NAME_BYTES
        {
            return Err(Invalid::text(
                path,
                "cannot be the place of a volume: use an absolute path, or a plain name for one in the sandbox",
            ));
        }
        Ok(())
    }
}

fn is_path(path: &str) -> bool {
    path.len() <= PATH_BYTES && !path.contains(char::is_control)
}

/// A runtime trusts what it finds in `/proc` and `/dev`, so nothing of a task's may replace those. Nor may it
/// hide the sandbox.
fn check_target(target: &str) -> Result<(), Invalid> {
    let parts = Vec::from_iter(target.split('/').filter(|part| !["", "."].contains(part)));
    let is_reserved = matches!(parts[..], [] | ["proc" | "sys" | "sandbox", ..] | ["dev"]);
    if !target.starts_with('/') || !is_path(target) || is_reserved || parts.contains(&"..") {
        return Err(Invalid::text(
            target,
            "cannot be mounted on: use an absolute path without '..', that is not / or /dev, nor in /proc, /sys or /sandbox",
        ));
    }
    Ok(())
}

/// Splits `WHAT:WHERE[:ro]`.
fn split<'a>(text: &'a str, form: &str) -> Result<(&'a str, &'a str, bool), Invalid> {
    match Vec::from_iter(text.trim().split(':'))[..] {
        [what, place] | [what, place, "rw"] => Ok((what, place, false)),
        [what, place, "ro"] => Ok((what, place, true)),
        _ => Err(Invalid::text(text, format!("is not of the form {form} or {form}:ro"))),
    }
}

fn join(f: &mut fmt::Formatter<'_>, what: &str, place: &str, read_only: bool) -> fmt::Result {
    write!(f, "{what}:{place}{}", if read_only { ":ro" } else { "" })
}

/// `SOURCE:TARGET[:ro]`.
impl FromStr for Mount {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (source, target, read_only) = split(text, "SRC:DST")?;
        Ok(Self { read_only, ..Self::new(source, target) })
    }
}

/// `NAME:PATH[:ro]`.
impl FromStr for VolumeMount {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (name, path, read_only) = split(text, "NAME:PATH")?;
        if name.starts_with('/') {
            return Err(Invalid::text(name, "is a path and no volume's name: use --mount for it"));
        }
        let path = if path == "/" { path } else { path.trim_end_matches('/') };
        Ok(Self { read_only, ..Self::new(name.parse()?, path.trim_start_matches("./")) })
    }
}

impl fmt::Display for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        join(f, &self.source, &self.target, self.read_only)
    }
}

impl fmt::Display for VolumeMount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        join(f, self.name.as_str(), &self.path, self.read_only)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_goes_in_the_sandbox_or_anywhere_harmless_in_a_container() {
        let allowed = |text: &str| {
            let mount = text.parse::<VolumeMount>();
            [false, true].map(|image| mount.as_ref().is_ok_and(|own| own.validate(image).is_ok()))
        };
        assert_eq!(["v:data", "v:./data/", "v:data:rw"].map(allowed), [[true; 2]; 3]);
        assert_eq!(["v:/data", "v:data:ro", "v:/dev/shm"].map(allowed), [[false, true]; 3]);
        for text in [
            "v",
            "v:",
            "v:..",
            "v:a/b",
            "v:/",
            "v://proc/1",
            "v:/a/../proc",
            "v:/a:z",
            "v:/sandbox",
            &format!("v:{}", "x".repeat(256)),
        ] {
            assert_eq!(allowed(text), [false; 2], "{text}");
        }
    }
}
