//! Brings the layers of one image into the cache.
//!
//! A layer is never stored as it comes. Its bytes go from the network to a thread that hashes, decompresses and writes
//! them as they arrive, and the folder counts only if the hash turns out right.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use bytes::{Buf, Bytes};
use futures_util::{StreamExt, TryStreamExt, stream};
use offerd_model::Image;
use offerd_model::agent::PullFailure;
use offerd_resources::Kind;
use reqwest::StatusCode;
use tokio::sync::mpsc;

use super::cache::{Cache, Lease};
use super::catalog::{ImageKey, LayerKey};
use super::manifest::{Blob, Description, check_digest, written};
use super::registry::{Repository, cause};
use super::unpack::unpack;
use super::{bad, passing};
use crate::pool::Pool;

/// The layers of one image that are fetched side by side.
const AT_ONCE: usize = 4;
/// The chunks that wait for a layer's thread. One is some hundreds of KiB at most.
const CHUNKS_AHEAD: usize = 8;
/// How often a download can break without having got any further.
const BREAKS: u32 = 3;

/// What all pulls share.
#[derive(Debug)]
pub(super) struct Puller {
    cache: Arc<Cache>,
    pool: Pool,
    is_privileged: bool,
    transfers: Mutex<BTreeMap<LayerKey, Weak<Transfer>>>,
}

/// A layer that some pulls need. Images can share a layer, and only the pull that has the turn fetches it.
#[derive(Debug, Default)]
struct Transfer {
    turn: tokio::sync::Mutex<()>,
    received: AtomicU64,
}

/// How far a pull has come: each layer's transfer, with its size.
#[derive(Debug, Default)]
pub(super) struct Progress(Mutex<Vec<(Arc<Transfer>, u64)>>);

impl Progress {
    /// The bytes that have come, and all that there are. `None` until the manifest has been read.
    pub(super) fn bytes(&self) -> Option<(u64, u64)> {
        let layers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let each = layers.iter().map(|(transfer, size)| (transfer.received.load(Relaxed), *size));
        each.reduce(|sum, one| (sum.0 + one.0, sum.1 + one.1))
    }
}

impl Puller {
    pub(super) fn new(cache: Arc<Cache>, pool: Pool, is_privileged: bool) -> Self {
        Self { cache, pool, is_privileged, transfers: Mutex::default() }
    }

    /// Dropping the future stops the pull. The layers that are whole by then stay for the next.
    pub(super) async fn pull(
        &self,
        repository: &Repository,
        image: &Image,
        description: Arc<Description>,
        progress: &Progress,
    ) -> Result<Arc<Lease>, PullFailure> {
        let keys: Arc<[_]> =
            description.layers.iter().map(|blob| LayerKey::of(image, &blob.digest)).collect();
        let key = ImageKey::of(image, &description.digest);
        let lease = Arc::new(self.cache.lease_ahead(key, description.clone(), keys.clone()));
        let mut blobs = Vec::from_iter(BTreeMap::from_iter(
            keys.iter().cloned().zip(description.layers.iter().cloned()),
        ));
        let most = self.cache.most_bytes();
        if blobs.iter().fold(0, |sum: u64, (_, blob)| sum.saturating_add(blob.size)) > most {
            return Err(too_large(most));
        }
        // The largest takes longest, so it must not be the last to begin.
        blobs.sort_by_key(|(_, blob)| std::cmp::Reverse(blob.size));
        let layers: Vec<_> =
            blobs.into_iter().map(|(key, blob)| (self.transfer(&key), key, blob)).collect();
        *progress.0.lock().unwrap_or_else(PoisonError::into_inner) =
            layers.iter().map(|(transfer, _, blob)| (transfer.clone(), blob.size)).collect();

        let size = Arc::new(ImageSize { bytes: 0.into(), most });
        let fetches = stream::iter(layers)
            .map(|(transfer, key, blob)| self.fetch(repository, key, blob, transfer, size.clone()));
        fetches.buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        let cache = self.cache.clone();
        self.pool.run(move || cache.add_image(&lease).map(|()| lease)).await
    }

    fn transfer(&self, key: &LayerKey) -> Arc<Transfer> {
        let mut transfers = self.transfers.lock().unwrap_or_else(PoisonError::into_inner);
        transfers.retain(|_, transfer| transfer.strong_count() > 0);
        let transfer = transfers.get(key).and_then(Weak::upgrade).unwrap_or_default();
        transfers.insert(key.clone(), Arc::downgrade(&transfer));
        transfer
    }

    async fn fetch(
        &self,
        repository: &Repository,
        key: LayerKey,
        blob: Blob,
        transfer: Arc<Transfer>,
        size: Arc<ImageSize>,
    ) -> Result<(), PullFailure> {
        let turn = transfer.turn.lock().await;
        if let Some(bytes) = self.cache.size_of(&key) {
            drop(turn);
            transfer.received.store(blob.size, Relaxed);
            size.add(bytes)?;
            // It may have come from a private repository, so this one must show that it has the layer too.
            return repository.find_blob(&blob.digest).await;
        }
        let (sender, chunks) = mpsc::channel(CHUNKS_AHEAD);
        let (cache, is_privileged, expected) =
            (self.cache.clone(), self.is_privileged, blob.digest.clone());
        let write = self.pool.run(move || {
            cache.add_layer(key, |folder, charge| {
                let mut layer = Incoming {
                    chunks,
                    chunk: Bytes::new(),
                    hash: ring::digest::Context::new(&ring::digest::SHA256),
                };
                let mut is_refused = false;
                let mut charge = |bytes| {
                    size.add(bytes).and_then(|()| charge(bytes)).inspect_err(|_| is_refused = true)
                };
                let unpacked = unpack(&mut layer, folder, is_privileged, &mut charge);
                // A wrong digest explains a damaged layer best, so the rest is read unless the layer has no room.
                if !is_refused && unpacked.as_ref().err().is_none_or(|failure| failure.is_final) {
                    _ = io::copy(&mut layer, &mut io::sink());
                    check_digest(&expected, &written(layer.hash.finish()), "layer")?;
                }
                unpacked
            })
        });
        let (downloaded, written) =
            tokio::join!(download(repository, &blob, sender, &transfer.received), write);
        downloaded.and(written)
    }
}

/// Sends a blob's bytes until they end or nobody reads them. A broken connection is picked up where it was.
async fn download(
    repository: &Repository,
    blob: &Blob,
    to: mpsc::Sender<Bytes>,
    received: &AtomicU64,
) -> Result<(), PullFailure> {
    let (mut sent, mut breaks) = (0, 0);
    loop {
        let mut response = repository.blob(&blob.digest, sent).await?;
        let mut to_skip = if response.status() == StatusCode::PARTIAL_CONTENT { 0 } else { sent };
        let error = loop {
            let mut chunk = match response.chunk().await {
                Ok(Some(chunk)) => chunk,
                Ok(None) => return Ok(()),
                Err(error) => break error,
            };
            let skipped = to_skip.min(chunk.len() as u64);
            chunk.advance(skipped as usize);
            (to_skip, sent) = (to_skip - skipped, sent + chunk.len() as u64);
            if sent > blob.size {
                return Err(bad(format!(
                    "its layer {} is longer than its manifest says, so it cannot have that digest",
                    blob.digest
                )));
            }
            if !chunk.is_empty() {
                breaks = 0;
                received.store(sent, Relaxed);
                if to.send(chunk).await.is_err() {
                    return Ok(());
                }
            }
        };
        breaks += 1;
        if breaks == BREAKS {
            return Err(passing(format!(
                "the download of a layer keeps breaking off ({})",
                cause(error)
            )));
        }
    }
}

/// The bytes of a layer as they arrive, and their hash.
struct Incoming {
    chunks: mpsc::Receiver<Bytes>,
    chunk: Bytes,
    hash: ring::digest::Context,
}

impl BufRead for Incoming {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.chunk.is_empty() {
            self.chunk = self.chunks.blocking_recv().unwrap_or_default();
            self.hash.update(&self.chunk);
        }
        Ok(&self.chunk)
    }

    fn consume(&mut self, count: usize) {
        self.chunk.advance(count);
    }
}

impl Read for Incoming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

/// The bytes that one image's layers take, unpacked.
struct ImageSize {
    bytes: AtomicU64,
    most: u64,
}

impl ImageSize {
    fn add(&self, bytes: u64) -> Result<(), PullFailure> {
        let add = |sum: u64| sum.checked_add(bytes).filter(|&sum| sum <= self.most);
        self.bytes.fetch_update(Relaxed, Relaxed, add).map(drop).map_err(|_| too_large(self.most))
    }
}

fn too_large(most: u64) -> PullFailure {
    bad(format!(
        "it is too large: unpacked, it would pass the agent's --image-cache of {}",
        Kind::DISK.format_rounded(most)
    ))
}
