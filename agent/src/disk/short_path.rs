//! A short path to the sandboxes, for `TMPDIR`.
//!
//! Programs put Unix sockets in `TMPDIR`, and a socket's path can have only 107 bytes. Python's `multiprocessing` adds
//! 32 of its own. So if the work folder's path is long, `TMPDIR` goes through a link in `/tmp`.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::geteuid;

/// The longest path of the folder of sandboxes that needs no link.
const SHORT_BYTES: usize = 50;

#[derive(Debug)]
pub(super) struct ShortPath {
    link: PathBuf,
    target: PathBuf,
    /// Whether the link is there, and is this agent's. Anyone can take a name in `/tmp`.
    is_sound: AtomicBool,
}

impl ShortPath {
    /// `None` if `target` is short enough. The same `target` and `instance` give the same link.
    pub(super) fn to(target: PathBuf, instance: u64) -> Option<Self> {
        let mut hasher = DefaultHasher::new();
        (&target, instance).hash(&mut hasher);
        let link = format!("/tmp/offerd-{:08x}", hasher.finish() as u32).into();
        (target.as_os_str().len() > SHORT_BYTES).then(|| Self {
            link,
            target,
            is_sound: false.into(),
        })
    }

    pub(super) fn get(&self) -> Option<&Path> {
        self.is_sound.load(Ordering::Relaxed).then_some(&self.link)
    }

    /// Makes the link if it is missing, and keeps it from seeming old to whatever cleans `/tmp`.
    pub(super) fn mend(&self) {
        _ = symlink(&self.target, &self.link);
        let is_own =
            self.link.symlink_metadata().is_ok_and(|link| link.uid() == geteuid().as_raw());
        let is_sound = is_own && self.link.read_link().is_ok_and(|target| target == self.target);
        self.is_sound.store(is_sound, Ordering::Relaxed);
        if is_sound {
            super::touch(&self.link);
        }
    }

    pub(super) fn remove(&self) {
        if self.is_sound.swap(false, Ordering::Relaxed) {
            _ = fs::remove_file(&self.link);
        }
    }
}
