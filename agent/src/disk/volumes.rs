//! The volumes on this agent.
//!
//! `volumes/ID/data` is what tasks see, and `about.json` beside it says whose it is. A volume's folder is made when a
//! task first mounts it, and is deleted only when the master orders that. Only the agent's user can enter `volumes`.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use offerd_model::agent::KeptVolume;
use offerd_model::volume::MountedVolume;
use offerd_model::{RoleName, VolumeId};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::tree;

const ABOUT: &str = "about.json";
/// A short task has ended before its growth is measured, so it cannot be stopped. Instead no writer starts for this long.
const CLOSED_FOR: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) struct Volumes {
    folder: PathBuf,
    kept: Mutex<BTreeMap<VolumeId, Entry>>,
    changed: Notify,
}

#[derive(Debug)]
struct Entry {
    volume: KeptVolume,
    /// Whether `used` has been measured at all.
    is_measured: bool,
    /// Whether a task may have written to it since.
    is_stale: bool,
    /// Whether the last writer began when it was over its size already.
    began_over: bool,
    /// When such a writer was last seen to make it grow.
    overran_at: Option<Instant>,
}

impl Entry {
    fn new(volume: KeptVolume, is_measured: bool) -> Self {
        Self { volume, is_measured, is_stale: true, began_over: false, overran_at: None }
    }
}

#[derive(Serialize, Deserialize)]
struct About {
    name: String,
    role: String,
    size: u64,
}

impl Volumes {
    /// This can block.
    pub(crate) fn load(folder: PathBuf) -> Self {
        let read = |path: PathBuf| {
            let About { name, role, size } =
                serde_json::from_slice(&fs::read(path.join(ABOUT)).ok()?).ok()?;
            let id = path.file_name()?.to_str()?.parse().ok()?;
            let volume = KeptVolume {
                id,
                name: name.parse().ok()?,
                role: role.parse().ok()?,
                size,
                used: 0,
            };
            Some((id, Entry::new(volume, false)))
        };
        let kept = fs::read_dir(&folder)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| read(entry.path()));
        Self { kept: Mutex::new(kept.collect()), folder, changed: Notify::new() }
    }

    pub(crate) fn list(&self) -> Vec<KeptVolume> {
        self.lock().values().map(|entry| entry.volume.clone()).collect()
    }

    /// Completes when [`Self::list`] may have changed since the last call. It is safe to cancel.
    pub(crate) async fn changed(&self) {
        self.changed.notified().await;
    }

    pub(crate) fn data(&self, id: VolumeId) -> PathBuf {
        self.folder.join(format!("{id}/data"))
    }

    /// Returns the folder for a task to mount. This can block.
    ///
    /// A writer is made its owner, since a role can have several users. What is in it keeps its owners.
    pub(crate) fn open(
        &self,
        volume: &MountedVolume,
        role: &RoleName,
        owner: (u32, u32),
    ) -> io::Result<PathBuf> {
        let (&MountedVolume { id, size, ref mount, .. }, data) = (volume, self.data(volume.id));
        let is_new = !self.lock().contains_key(&id);
        if is_new {
            let about = About { name: mount.name.to_string(), role: role.to_string(), size };
            let is_measured = !data.exists();
            create(&data, &about)?;
            let volume =
                KeptVolume { id, name: mount.name.clone(), role: role.clone(), size, used: 0 };
            self.lock().insert(id, Entry::new(volume, is_measured));
            self.changed.notify_one();
        }
        if mount.read_only {
            fs::metadata(&data)?;
        } else if self
            .lock()
            .get(&id)
            .and_then(|own| own.overran_at)
            .is_some_and(|at| at.elapsed() < CLOSED_FOR)
        {
            let why = format!(
                "volume {} is over its size and has kept growing, so it takes no writer for a minute: then clear it",
                mount.name
            );
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, why));
        } else {
            lchown(&data, Some(owner.0), Some(owner.1))?;
            self.lock().entry(id).and_modify(|entry| {
                (entry.is_stale, entry.began_over) = (true, entry.volume.used > size)
            });
        }
        Ok(data)
    }

    /// This can block.
    pub(crate) fn remove(&self, id: VolumeId) -> io::Result<()> {
        tree::remove(&self.data(id))?;
        tree::remove(&self.folder.join(id.to_string()))?;
        self.lock().remove(&id);
        Ok(())
    }

    /// Those that a task may have written to since they were measured.
    pub(crate) fn stale(&self) -> Vec<VolumeId> {
        self.lock().iter().filter(|(_, entry)| entry.is_stale).map(|(&id, _)| id).collect()
    }

    /// Takes in a measurement, and returns the volume if it is over its size and has grown. A writer must be able to
    /// start on a volume that is too full, in order to clear it.
    pub(crate) fn note_size(
        &self,
        id: VolumeId,
        used: u64,
        has_writer: bool,
    ) -> Option<KeptVolume> {
        let mut kept = self.lock();
        let entry = kept.get_mut(&id)?;
        let before = std::mem::replace(&mut entry.volume.used, used);
        let has_grown = std::mem::replace(&mut entry.is_measured, true) && used > before;
        entry.is_stale = has_writer;
        if has_grown && entry.began_over && used > entry.volume.size {
            entry.overran_at = Some(Instant::now());
        }
        if used != before {
            self.changed.notify_one();
        }
        (has_grown && used > entry.volume.size).then(|| entry.volume.clone())
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<VolumeId, Entry>> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The folders are synced, since a database that syncs its own files relies on the way to them.
fn create(data: &Path, about: &About) -> io::Result<()> {
    if !data.exists() {
        DirBuilder::new().recursive(true).mode(0o700).create(data)?;
        fs::set_permissions(data, Permissions::from_mode(0o755))?;
    }
    offerd_proto::write_secret(&data.with_file_name(ABOUT), &serde_json::to_vec(about)?)?;
    data.ancestors().skip(2).take(2).try_for_each(|folder| File::open(folder)?.sync_all())
}
