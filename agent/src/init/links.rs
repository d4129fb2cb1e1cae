//! Follows a path's links within an image, without ever leaving it.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// The runtime mounts these first, so what the image has beneath them does not matter.
pub(super) const SYSTEM: [&str; 3] = ["/dev", "/proc", "/sys"];
/// As many as Linux follows.
const MOST_LINKS: u32 = 40;

pub(super) struct Resolved {
    /// It has no link in it. Its last parts need not exist.
    pub(super) path: PathBuf,
    /// Each folder, link and file that lay on the way.
    steps: Vec<PathBuf>,
}

impl Resolved {
    pub(super) fn new(root: &Path, path: &Path) -> io::Result<Self> {
        let parts = |path: &Path| Vec::from_iter(path.iter().rev().map(OsString::from));
        let (mut done, mut left, mut links, mut steps) =
            (PathBuf::from("/"), parts(path), 0, Vec::new());
        while let Some(part) = left.pop() {
            if part == ".." {
                done.pop();
            } else if part == "/" || is_of_system(&done) {
                done.push(part);
            } else if part != "." {
                let next = done.join(&part);
                match on_host(root, &next).read_link() {
                    Ok(_) if links == MOST_LINKS => return Err(rustix::io::Errno::LOOP.into()),
                    Ok(target) => {
                        links += 1;
                        left.extend(parts(&target));
                    }
                    Err(error)
                        if [ErrorKind::NotFound, ErrorKind::InvalidInput]
                            .contains(&error.kind()) =>
                    {
                        done.push(part)
                    }
                    Err(error) => return Err(error),
                }
                steps.push(next);
            }
        }
        Ok(Self { path: done, steps })
    }

    /// Its file, if the way there is the same in the container, since it meets neither the system's mounts nor these.
    pub(super) fn file_clear_of(&self, root: &Path, mounts: &[&Path]) -> Option<PathBuf> {
        let is_covered = |step: &PathBuf| {
            is_of_system(step) || mounts.iter().any(|mount| step.starts_with(mount))
        };
        (!self.steps.iter().any(is_covered)).then(|| on_host(root, &self.path))
    }
}

pub(super) fn is_of_system(path: &Path) -> bool {
    SYSTEM.iter().any(|system| path.starts_with(system))
}

fn on_host(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}
