//! The shared memory that a task without a cgroup has filled.
//!
//! Such memory belongs to a file, and to no process. A task is charged for what it has mapped or has open for writing.
//! What it can only read, such as a data set that another has put in `/dev/shm`, is free.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// How the names of such files begin. The first is that of an anonymous shared mapping.
const NAMES: [&str; 5] = ["/dev/zero", "/dev/shm/", "/memfd:", "/SYSV", "[anon_shmem:"];
/// The unit of `st_blocks`.
const BLOCK_BYTES: u64 = 512;

/// The bytes of each file, by its inode.
#[derive(Debug, Default)]
pub(super) struct SharedMemory {
    mapped: HashMap<u64, u64>,
    open: HashMap<u64, u64>,
}

fn is_shared_memory(name: &str) -> bool {
    NAMES.iter().any(|start| name.starts_with(start))
}

impl SharedMemory {
    /// Adds what the process with this folder in `/proc` has open. Only names are read of other files, which could hang.
    pub(super) fn add_open(&mut self, process: &Path) {
        for link in fs::read_dir(process.join("fd")).into_iter().flatten().flatten() {
            let is_ours =
                link.path().read_link().is_ok_and(|to| is_shared_memory(&to.to_string_lossy()));
            // The mode of the link says how the file was opened.
            if is_ours
                && link.metadata().is_ok_and(|link| link.mode() & 0o200 != 0)
                && let Ok(file) = link.path().metadata()
            {
                self.open.insert(file.ino(), file.blocks() * BLOCK_BYTES);
            }
        }
    }

    /// Adds the process's part of what it has mapped. This is slow.
    pub(super) fn add_mapped(&mut self, process: &Path) {
        let (maps, mut inode) = (fs::read(process.join("smaps")).unwrap_or_default(), None);
        for line in String::from_utf8_lossy(&maps).lines() {
            match Vec::from_iter(line.split_whitespace())[..] {
                ["Pss:", kib, _] if let Some(inode) = inode => {
                    *self.mapped.entry(inode).or_default() += kib.parse::<u64>().unwrap_or(0) << 10;
                }
                [figure, ..] if figure.ends_with(':') => {}
                [_, "rw-s" | "rwxs" | "-w-s", _, _, number, name, ..] if is_shared_memory(name) => {
                    inode = number.parse().ok();
                }
                _ => inode = None,
            }
        }
    }

    /// A file that is both mapped and open counts once.
    pub(super) fn bytes(&self) -> u64 {
        let only_mapped = self.mapped.iter().filter(|(inode, _)| !self.open.contains_key(inode));
        only_mapped.chain(&self.open).map(|(_, bytes)| bytes).sum()
    }
}
