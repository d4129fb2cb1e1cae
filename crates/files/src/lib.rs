//! Files for the sandboxes of tasks, as a gzipped tar archive that is named by its SHA-256.
//!
//! An archive has only folders and plain files, each under a relative path with no `..`. With no links,
//! nothing in it can lead out of the folder that it is unpacked in. The master checks that when it
//! takes one in, and an agent again as it unpacks.

mod pack;
#[cfg(test)]
mod tests;
mod unpack;

use std::sync::Arc;

use offerd_model::{FilesId, Invalid, limits};

/// Files and folders, packed.
#[derive(Clone)]
pub struct Files {
    id: FilesId,
    bytes: Arc<[u8]>,
}

impl Files {
    /// Names them, as in [`TaskSpec::files`](offerd_model::TaskSpec::files).
    pub fn id(&self) -> &FilesId {
        &self.id
    }

    #[doc(hidden)]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Takes the bytes of an archive, without checking them.
    #[doc(hidden)]
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        let hash = hex::encode(ring::digest::digest(&ring::digest::SHA256, &bytes));
        Self { id: hash.parse().expect("it is a SHA-256"), bytes: bytes.into() }
    }
}

impl std::fmt::Debug for Files {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Files").field("id", &self.id).finish_non_exhaustive()
    }
}

/// Counts what an archive holds against the limits.
#[derive(Default)]
struct Tally {
    entries: usize,
    bytes: u64,
}

impl Tally {
    fn add(&mut self, bytes: u64) -> Result<(), Invalid> {
        (self.entries, self.bytes) = (self.entries + 1, self.bytes.saturating_add(bytes));
        if self.entries > limits::FILES_ENTRIES {
            Err(too_large(&format!("more than {} files and folders", limits::FILES_ENTRIES)))
        } else if self.bytes > limits::FILES_UNPACKED_BYTES {
            Err(too_large(&format!("over {} MiB", limits::FILES_UNPACKED_BYTES >> 20)))
        } else {
            Ok(())
        }
    }
}

/// The error for an archive that is over [`limits::FILES_BYTES`].
#[doc(hidden)]
pub fn too_large_packed() -> Invalid {
    too_large(&format!("over {} MiB even when compressed", limits::FILES_BYTES >> 20))
}

fn too_large(how: &str) -> Invalid {
    Invalid::new(format!(
        "the files to copy are {how}: name fewer, and have the task fetch large data itself"
    ))
}
