//! The unpacked layers on the agent's disk.
//!
//! ```text
//! KEY.RANDOM/files/       a layer
//! KEY.RANDOM/about.json   written last, and deleted first. A folder without it is rubbish
//! KEY.json                an image. Its time is that of its last use
//! ```
//!
//! Waiting for a layer's files to reach the disk would make a pull much slower. So `about.json` first names the present
//! boot of the machine, and counts only during that. A while later the file system is synced, and the boot is taken out.
//! A crash of the agent thus loses only the layers that it was writing, and a loss of power no more than the newest.
//!
//! Every method that touches the disk can block, and none holds the catalog's lock meanwhile.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use offerd_model::agent::PullFailure;
use offerd_model::limits;
use offerd_resources::Kind;
use serde::{Deserialize, Serialize};

use super::catalog::{CachedImage, Catalog, Evicted, ImageKey, Layer, LayerKey};
use super::manifest::{Description, RunConfig};
use super::passing;
use super::unpack::{Charge, Unpacked};
use crate::disk::{touch, tree};

const ABOUT: &str = "about.json";
const FILES: &str = "files";
/// The free space of the disk is looked at whenever a layer has grown by this much.
const CHECK_DISK_EVERY: u64 = 4 << 20;
/// An image's last use is written down no more often than this.
const TOUCH_EVERY: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct Cache {
    folder: PathBuf,
    bounds: Bounds,
    boot: u64,
    catalog: Mutex<Catalog>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Bounds {
    pub(super) most_bytes: u64,
    /// What must stay free on the disk.
    pub(super) least_free: u64,
}

#[derive(Serialize, Deserialize)]
struct About {
    bytes: u64,
    opaque: bool,
    /// Set until the files have been synced.
    boot: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct ImageFile {
    description: Arc<Description>,
    layers: Vec<String>,
}

/// Keeps an image's layers in the cache, for a task that runs on them or for a pull that is adding them.
#[derive(Debug)]
pub(crate) struct Lease {
    cache: Arc<Cache>,
    key: ImageKey,
    description: Arc<Description>,
    layers: Arc<[LayerKey]>,
}

impl Cache {
    /// Reads what an earlier agent has left. It also returns the paths of the rubbish, for the caller to delete.
    pub(super) fn load(folder: PathBuf, bounds: Bounds, boot: u64) -> (Self, Vec<PathBuf>) {
        let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        let mut paths: Vec<_> = entries
            .filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path())))
            .collect();
        // Layers come before the images that need them, and of two copies of a layer the newer comes last.
        paths.sort_by_cached_key(|(at, path)| (path.is_file(), *at));
        let (mut catalog, mut rubbish) = (Catalog::default(), Vec::new());
        for (used_at, path) in paths {
            let key = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            if let Some(about) = read::<About>(&path.join(ABOUT))
                .filter(|about| about.boot.is_none_or(|own| own == boot))
            {
                catalog.reserve(about.bytes);
                let layer = Layer {
                    folder: path,
                    bytes: about.bytes,
                    is_opaque: about.opaque,
                    is_durable: about.boot.is_none(),
                };
                if let Some(older) = catalog.add_layer(LayerKey(key), layer) {
                    catalog.release(older.bytes);
                    rubbish.push(older.folder);
                }
            } else if !read::<ImageFile>(&path).is_some_and(|ImageFile { description, layers }| {
                let layers = layers.into_iter().map(LayerKey).collect();
                catalog.add_image(ImageKey(key), CachedImage { description, layers, used_at })
            }) {
                rubbish.push(path);
            }
        }
        (Self { folder, bounds, boot, catalog: catalog.into() }, rubbish)
    }

    pub(super) fn most_bytes(&self) -> u64 {
        self.bounds.most_bytes
    }

    pub(super) fn stock(&self) -> Vec<u64> {
        self.catalog().stock()
    }

    /// The bytes of a layer, if it is there.
    pub(super) fn size_of(&self, key: &LayerKey) -> Option<u64> {
        Some(self.catalog().layer(key)?.bytes)
    }

    /// A lease on an image that is there.
    pub(super) fn lease(self: &Arc<Self>, key: &ImageKey) -> Option<Lease> {
        let mut catalog = self.catalog();
        let CachedImage { description, layers, .. } = catalog.image_mut(key)?.clone();
        catalog.begin_use(key.clone(), layers.clone());
        Some(Lease { cache: self.clone(), key: key.clone(), description, layers })
    }

    /// A lease on an image whose layers are yet to be added.
    pub(super) fn lease_ahead(
        self: &Arc<Self>,
        key: ImageKey,
        description: Arc<Description>,
        layers: Arc<[LayerKey]>,
    ) -> Lease {
        self.catalog().begin_use(key.clone(), layers.clone());
        Lease { cache: self.clone(), key, description, layers }
    }

    /// Adds the layer that `write` puts into a folder. After an error nothing of it is left.
    pub(super) fn add_layer(
        &self,
        key: LayerKey,
        write: impl FnOnce(&Path, Charge<'_>) -> Result<Unpacked, PullFailure>,
    ) -> Result<(), PullFailure> {
        let folder = self.folder.join(format!("{}.{:08x}", key.0, fastrand::u32(..)));
        let (mut bytes, mut checked_to) = (0, 0);
        let mut charge = |more: u64| {
            let ahead = (bytes + more > checked_to).then_some(more + CHECK_DISK_EVERY);
            self.make_room(more, ahead)?;
            checked_to = ahead.map_or(checked_to, |ahead| bytes + ahead);
            bytes += more;
            Ok(())
        };
        let made = fs::create_dir_all(folder.join(FILES)).map_err(unwritable);
        let written = made.and_then(|()| write(&folder.join(FILES), &mut charge)).and_then(
            |Unpacked { is_opaque }| {
                let about = About { bytes, opaque: is_opaque, boot: Some(self.boot) };
                replace(&folder.join(ABOUT), &about).map_err(unwritable)?;
                Ok(is_opaque)
            },
        );
        let layer = Layer { folder, bytes, is_opaque: written == Ok(true), is_durable: false };
        // Another pull can have added the layer while this one, which had been called off, was finishing.
        let mut catalog = self.catalog();
        if written.is_ok() && catalog.layer(&key).is_none() {
            catalog.add_layer(key, layer);
        } else {
            drop(catalog);
            self.delete(Evicted::Layer(layer));
        }
        written.map(drop)
    }

    /// Adds the image of a lease, all of whose layers have been added.
    pub(super) fn add_image(
        &self,
        Lease { key, description, layers, .. }: &Lease,
    ) -> Result<(), PullFailure> {
        let file = ImageFile {
            description: description.clone(),
            layers: layers.iter().map(|key| key.0.clone()).collect(),
        };
        fs::create_dir_all(&self.folder)
            .and_then(|()| replace(&self.image_file(key), &file))
            .map_err(unwritable)?;
        let image = CachedImage {
            description: description.clone(),
            layers: layers.clone(),
            used_at: SystemTime::now(),
        };
        let is_whole = self.catalog().add_image(key.clone(), image);
        // Images that share all their layers take no room on the disk, but each takes memory.
        let has_too_many = || self.catalog().image_count() > limits::AGENT_IMAGES;
        while has_too_many() && self.evict() {}
        if is_whole { Ok(()) } else { Err(deleted()) }
    }

    /// Makes the layers that have been added safe from a loss of power.
    pub(super) fn sync(&self) -> io::Result<()> {
        let new = Vec::from_iter(
            self.catalog()
                .layers_mut()
                .filter(|layer| !layer.is_durable)
                .map(|layer| layer.clone()),
        );
        if !new.is_empty() {
            rustix::fs::syncfs(File::open(&self.folder)?)?;
        }
        for Layer { folder, bytes, is_opaque, .. } in new {
            let mut catalog = self.catalog();
            let Some(layer) = catalog.layers_mut().find(|layer| layer.folder == folder) else {
                continue;
            };
            layer.is_durable = true;
            drop(catalog);
            // This opens the file and does not create it, so a layer that has been evicted meanwhile stays rubbish.
            let file = File::options().write(true).truncate(true).open(folder.join(ABOUT))?;
            serde_json::to_writer(
                io::BufWriter::new(file),
                &About { bytes, opaque: is_opaque, boot: None },
            )?;
        }
        Ok(())
    }

    /// Deletes idle images while the cache is over its bound, or `is_disk_low`.
    pub(super) fn trim(&self, is_disk_low: impl Fn() -> bool) {
        let is_over = || self.catalog().bytes() > self.bounds.most_bytes;
        while (is_over() || is_disk_low()) && self.evict() {}
    }

    /// Reserves `bytes`, and deletes idle images if that is needed. With `ahead`, the disk must have that much to spare.
    fn make_room(&self, bytes: u64, ahead: Option<u64>) -> Result<(), PullFailure> {
        let (Bounds { most_bytes, least_free }, size) =
            (self.bounds, |bytes| Kind::DISK.format_rounded(bytes));
        let free = || {
            rustix::fs::statvfs(&self.folder)
                .map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
        };
        while ahead.is_some_and(|ahead| free() < ahead.saturating_add(least_free)) {
            if !self.evict() {
                return Err(passing(format!(
                    "the agent's disk has no room for it, with {} kept free by --min-free-disk",
                    size(least_free)
                )));
            }
        }
        loop {
            let mut catalog = self.catalog();
            if catalog.bytes().saturating_add(bytes) <= most_bytes {
                catalog.reserve(bytes);
                return Ok(());
            }
            drop(catalog);
            if !self.evict() {
                return Err(passing(format!(
                    "images that are in use leave no room for it in the agent's --image-cache of {}",
                    size(most_bytes)
                )));
            }
        }
    }

    fn evict(&self) -> bool {
        let evicted = self.catalog().evict();
        evicted.map(|evicted| self.delete(evicted)).is_some()
    }

    fn delete(&self, evicted: Evicted) {
        match evicted {
            Evicted::Image(key) => _ = fs::remove_file(self.image_file(&key)),
            Evicted::Layer(Layer { folder, bytes, .. }) => {
                delete_rubbish(&folder);
                self.catalog().release(bytes);
            }
        }
    }

    fn image_file(&self, key: &ImageKey) -> PathBuf {
        self.folder.join(format!("{}.json", key.0))
    }

    fn catalog(&self) -> MutexGuard<'_, Catalog> {
        self.catalog.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Lease {
    /// With this a later agent can take the lease again.
    pub(crate) fn key(&self) -> &str {
        &self.key.0
    }

    pub(crate) fn config(&self) -> &RunConfig {
        &self.description.config
    }

    pub(super) fn description(&self) -> &Arc<Description> {
        &self.description
    }

    /// Notes a use of the image, and returns the folders for overlayfs, topmost first. This can block.
    ///
    /// Overlayfs refuses a folder that is listed twice. A layer's upper place hides all of its lower one, so that is left out.
    pub(crate) fn open(&self) -> Result<Vec<PathBuf>, PullFailure> {
        let (cache, now, mut folders) = (&self.cache, SystemTime::now(), Vec::new());
        for key in self.layers.iter().rev() {
            let layer = cache.catalog().layer(key).cloned();
            let Some(Layer { folder, is_opaque, .. }) =
                layer.filter(|layer| layer.folder.join(ABOUT).exists())
            else {
                // The others have most likely gone too.
                let is_gone = |key: &&LayerKey| {
                    let layer = cache.catalog().layer(key).cloned();
                    layer.is_none_or(|layer| !layer.folder.join(ABOUT).exists())
                };
                for key in self.layers.iter().filter(is_gone) {
                    cache.catalog().lose(key);
                }
                return Err(deleted());
            };
            if !folders.contains(&folder.join(FILES)) {
                folders.push(folder.join(FILES));
            }
            if is_opaque {
                break;
            }
        }
        let before = cache
            .catalog()
            .image_mut(&self.key)
            .map(|image| std::mem::replace(&mut image.used_at, now));
        let period = |at: SystemTime| {
            at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
                / TOUCH_EVERY.as_secs()
        };
        if before.is_some_and(|before| period(before) != period(now)) {
            touch(&cache.image_file(&self.key));
        }
        Ok(folders)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.cache.catalog().end_use(&self.key);
    }
}

pub(super) fn delete_rubbish(path: &Path) {
    _ = fs::remove_file(path.join(ABOUT));
    if let Err(error) = tree::remove(path) {
        tracing::warn!(?path, %error, "cannot delete a part of an image");
    }
}

fn read<T: serde::de::DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// A file that is cut short cannot be parsed, and so counts as missing.
fn replace(path: &Path, value: &impl Serialize) -> io::Result<()> {
    fs::write(path, serde_json::to_vec(value)?)
}

fn unwritable(error: io::Error) -> PullFailure {
    passing(format!("cannot write to the agent's cache ({error})"))
}

fn deleted() -> PullFailure {
    passing("someone has deleted its files from the agent's cache")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layer_that_was_never_synced_counts_only_until_the_machine_restarts() {
        let folder = tempfile::tempdir().unwrap();
        let load = |boot| {
            Cache::load(folder.path().into(), Bounds { most_bytes: 10, least_free: 0 }, boot)
        };
        let add = |cache: &Cache, name: &str, bytes| {
            cache.add_layer(LayerKey(name.into()), |_, charge| {
                charge(bytes).map(|()| Unpacked { is_opaque: false })
            })
        };
        let (cache, _) = load(1);
        add(&cache, "synced", 3).unwrap();
        cache.sync().unwrap();
        add(&cache, "fresh", 4).unwrap();
        fs::create_dir_all(folder.path().join("cut.0/files")).unwrap();
        let found = |boot| {
            let (cache, rubbish) = load(boot);
            (
                ["synced", "fresh", "cut"].map(|name| cache.size_of(&LayerKey(name.into()))),
                rubbish.len(),
            )
        };
        assert_eq!(found(1), ([Some(3), Some(4), None], 1));
        assert_eq!(found(2), ([Some(3), None, None], 2));
    }
}
