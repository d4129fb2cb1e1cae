//! The artifact store: the files that go into sandboxes, and the outputs and checkpoints that come out of them.
//!
//! Artifacts are in one of two places, which every master can reach.
//!
//! | | Files | Results |
//! |---|---|---|
//! | One master | the cluster's store, or if large a folder beside it | that folder |
//! | Several masters | the cluster's store | the cluster's store, and none may be large |
//! | With `--artifacts` | there | there |
//!
//! What was put in the cluster's store stays readable when a cluster gains `--artifacts`.

mod blobs;
mod files;
mod ledger;
mod objects;
mod results;

use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use self::blobs::Blob;
use self::blobs::Blobs;
pub(crate) use self::files::FileStore;
pub(crate) use self::ledger::Ledger;
pub use self::objects::ArtifactPlace;
pub(crate) use self::objects::{ObjectPlace, Objects};
pub(crate) use self::results::{Charge, ResultKey, Results};
use super::SharedStore;
use crate::records::artifacts::StoredArtifacts;

#[derive(Debug)]
pub(crate) struct ArtifactStore {
    pub(crate) files: Arc<FileStore>,
    pub(crate) results: Results,
    pub(crate) ledger: Arc<Ledger>,
    objects: Option<Arc<Objects>>,
    /// Where an upload waits while it is checked.
    spool: PathBuf,
}

impl ArtifactStore {
    pub(crate) fn new(
        store: SharedStore,
        objects: Option<Objects>,
        stored: StoredArtifacts,
        spool: PathBuf,
    ) -> Self {
        let (objects, ledger) = (objects.map(Arc::new), Arc::new(Ledger::default()));
        let files =
            Arc::new(FileStore::new(store.clone(), objects.clone(), ledger.clone(), stored.files));
        let blobs = Blobs::new(store, objects.clone(), files.clone(), stored.results);
        Self { results: Results::new(blobs, ledger.clone()), files, ledger, objects, spool }
    }

    /// Describes where results go.
    pub(crate) fn place(&self) -> String {
        self.objects
            .as_ref()
            .map_or("the cluster's own store".into(), |objects| objects.place().into())
    }

    pub(crate) fn takes_large(&self) -> bool {
        self.objects.is_some()
    }

    pub(crate) fn spool(&self) -> PathBuf {
        self.spool.clone()
    }
}
