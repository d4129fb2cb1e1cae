//! The highest [`Position`] that this master has seen its store at, in a file of the data folder.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use offerd_model::Term;
use serde::{Deserialize, Serialize};

use crate::records::Position;

/// The file is padded to this length and overwritten in place, which needs no room on a full disk.
const FILE_BYTES: usize = 256;

/// Clones share the mark.
#[derive(Debug, Clone)]
pub(crate) struct HighWaterMark(Arc<Mutex<MarkFile>>);

#[derive(Debug)]
struct MarkFile {
    path: PathBuf,
    mark: Mark,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Mark {
    /// The id of the cluster, since a data folder can be given to another.
    cluster: String,
    position: Position,
}

impl HighWaterMark {
    /// If the file is missing or garbled, nothing has been seen.
    pub(crate) fn load(path: PathBuf) -> Self {
        let mark = fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Self(Arc::new(Mutex::new(MarkFile { path, mark: mark.unwrap_or_default() })))
    }

    pub(crate) fn of(&self, cluster: &str) -> Position {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).mark.of(cluster)
    }

    /// The id of the cluster that the mark is for, and its term.
    pub(crate) fn latest_term(&self) -> (String, Term) {
        let mark = &self.0.lock().unwrap_or_else(PoisonError::into_inner).mark;
        (mark.cluster.clone(), mark.position.term())
    }

    /// The store must have reached `position` durably. If the file cannot be written, the mark still
    /// holds for as long as this process runs.
    pub(crate) fn raise(&self, cluster: &str, position: Position) {
        let mut file = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let old = file.mark.of(cluster);
        if position <= old {
            return;
        }
        file.mark = Mark { cluster: cluster.into(), position };
        // Only a new term is worth waiting for the disk, since only a term must never be used twice.
        let is_new_term = position.term() > old.term();
        if let Err(error) = file.save(is_new_term)
            && is_new_term
        {
            tracing::warn!(%error, path = ?file.path, "cannot note the term in the data folder");
        }
    }
}

impl Mark {
    fn of(&self, cluster: &str) -> Position {
        if self.cluster == cluster { self.position } else { Position::default() }
    }
}

impl MarkFile {
    fn save(&self, durably: bool) -> io::Result<()> {
        let text = format!("{:FILE_BYTES$}", serde_json::to_string(&self.mark)?);
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(&self.path)?;
        file.write_all_at(text.as_bytes(), 0)?;
        if durably { file.sync_all() } else { Ok(()) }
    }
}
