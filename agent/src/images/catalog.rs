//! What the cache holds, what of it is in use, and what goes first. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use offerd_model::{Digest, Image, limits};

use super::manifest::Description;

/// Names a layer by its digest *and* its registry.
///
/// By its digest alone, anyone could have a private layer that is in the cache: they would list the digest in a manifest
/// on a registry of their own.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LayerKey(pub(super) String);

/// Names an image by its digest and its repository.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ImageKey(pub(super) String);

impl LayerKey {
    pub(super) fn of(image: &Image, layer: &Digest) -> Self {
        Self(offerd_proto::sha256(&format!("{} {layer}", image.registry())))
    }
}

impl ImageKey {
    pub(super) fn of(image: &Image, digest: &Digest) -> Self {
        Self(offerd_proto::sha256(&format!("{}/{} {digest}", image.registry(), image.repository())))
    }
}

#[derive(Debug, Clone)]
pub(super) struct Layer {
    pub(super) folder: PathBuf,
    pub(super) bytes: u64,
    pub(super) is_opaque: bool,
    /// Whether its files are known to be on the disk, and not only in the kernel's memory.
    pub(super) is_durable: bool,
}

/// An image all of whose layers are there.
#[derive(Debug, Clone)]
pub(super) struct CachedImage {
    pub(super) description: Arc<Description>,
    pub(super) layers: Arc<[LayerKey]>,
    pub(super) used_at: SystemTime,
}

/// What has been taken out of the catalog, and is to be deleted.
#[derive(Debug)]
pub(super) enum Evicted {
    Layer(Layer),
    Image(ImageKey),
}

#[derive(Debug, Default)]
pub(super) struct Catalog {
    layers: BTreeMap<LayerKey, Layer>,
    images: BTreeMap<ImageKey, CachedImage>,
    /// The images that tasks or pulls are using, each with its layers and the number of its users.
    in_use: BTreeMap<ImageKey, (Arc<[LayerKey]>, usize)>,
    /// The bytes of the layers, with those that are being written or deleted.
    bytes: u64,
}

impl Catalog {
    pub(super) fn layer(&self, key: &LayerKey) -> Option<&Layer> {
        self.layers.get(key)
    }

    pub(super) fn layers_mut(&mut self) -> impl Iterator<Item = &mut Layer> {
        self.layers.values_mut()
    }

    pub(super) fn image_mut(&mut self, key: &ImageKey) -> Option<&mut CachedImage> {
        self.images.get_mut(key)
    }

    /// [`Digest::short`] of the images that were used last, in an order that does not change with their use.
    pub(super) fn stock(&self) -> Vec<u64> {
        let mut images: Vec<_> = self.images.values().collect();
        images.sort_by_key(|image| std::cmp::Reverse(image.used_at));
        let last =
            images.iter().take(limits::AGENT_IMAGES).map(|image| image.description.digest.short());
        BTreeSet::from_iter(last).into_iter().collect()
    }

    pub(super) fn image_count(&self) -> usize {
        self.images.len()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn reserve(&mut self, bytes: u64) {
        self.bytes += bytes;
    }

    pub(super) fn release(&mut self, bytes: u64) {
        self.bytes -= bytes;
    }

    /// Its bytes must have been reserved.
    pub(super) fn add_layer(&mut self, key: LayerKey, layer: Layer) -> Option<Layer> {
        self.layers.insert(key, layer)
    }

    /// Returns whether it has all the image's layers. Otherwise the image is not added.
    pub(super) fn add_image(&mut self, key: ImageKey, image: CachedImage) -> bool {
        let is_whole = image.layers.iter().all(|layer| self.layers.contains_key(layer));
        if is_whole {
            self.images.insert(key, image);
        }
        is_whole
    }

    pub(super) fn begin_use(&mut self, key: ImageKey, layers: Arc<[LayerKey]>) {
        self.in_use.entry(key).or_insert((layers, 0)).1 += 1;
    }

    pub(super) fn end_use(&mut self, key: &ImageKey) {
        if let Some((_, users)) = self.in_use.get_mut(key) {
            *users -= 1;
            if *users == 0 {
                self.in_use.remove(key);
            }
        }
    }

    /// Takes out a layer that no image needs, or else the idle image that was used longest ago. The bytes of a layer
    /// stay reserved until it has been deleted.
    pub(super) fn evict(&mut self) -> Option<Evicted> {
        let lists = self
            .images
            .values()
            .map(|image| &image.layers)
            .chain(self.in_use.values().map(|(layers, _)| layers));
        let needed: BTreeSet<_> = lists.flat_map(|layers| layers.iter()).collect();
        if let Some(key) = self.layers.keys().find(|key| !needed.contains(key)).cloned() {
            return self.layers.remove(&key).map(Evicted::Layer);
        }
        let idle = self.images.iter().filter(|(key, _)| !self.in_use.contains_key(key));
        let key = idle.min_by_key(|(_, image)| image.used_at)?.0.clone();
        self.images.remove(&key);
        Some(Evicted::Image(key))
    }

    /// Forgets a layer that someone has deleted, and the images that had it.
    pub(super) fn lose(&mut self, key: &LayerKey) {
        self.bytes -= self.layers.remove(key).map_or(0, |layer| layer.bytes);
        self.images.retain(|_, image| !image.layers.contains(key));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn idle_images_go_oldest_first_and_take_only_the_layers_that_no_other_has() {
        let mut catalog = Catalog::default();
        for name in ["base", "a", "b", "c", "stray"] {
            let layer = Layer { folder: name.into(), bytes: 1, is_opaque: false, is_durable: true };
            catalog.add_layer(LayerKey(name.into()), layer);
        }
        for (name, age) in [("a", 1), ("b", 2), ("c", 3)] {
            let digest = format!("sha256:{}", name.repeat(64)).parse().unwrap();
            let description =
                Description { digest, layers: Vec::new(), config: Default::default() }.into();
            let layers: Arc<[_]> = ["base", name].map(|name| LayerKey(name.into())).into();
            let used_at = SystemTime::now() - Duration::from_secs(age);
            assert!(catalog.add_image(
                ImageKey(name.into()),
                CachedImage { description, layers: layers.clone(), used_at }
            ));
            if name == "c" {
                catalog.begin_use(ImageKey(name.into()), layers);
            }
        }
        let evict_all = |catalog: &mut Catalog| {
            let name = |evicted| match evicted {
                Evicted::Layer(layer) => layer.folder.display().to_string(),
                Evicted::Image(key) => format!("image {}", key.0),
            };
            Vec::from_iter(std::iter::from_fn(|| catalog.evict()).map(name))
        };
        assert_eq!(evict_all(&mut catalog), ["stray", "image b", "b", "image a", "a"]);
        catalog.end_use(&ImageKey("c".into()));
        assert_eq!(evict_all(&mut catalog), ["image c", "base", "c"]);
    }
}
