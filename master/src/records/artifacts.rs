//! The records of the artifact store. Each archive of files has one small record, and its bytes are
//! cut into *pieces* that each fit in a transaction of etcd.

use offerd_model::FilesId;
use serde::{Deserialize, Serialize};

use super::{Write, put, put_bytes};

/// What the keys of pieces start with. Pieces are large, so a master reads one only when it is wanted.
pub(crate) const PIECES: &str = "piece/";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) struct FilesRecord {
    pub(crate) bytes: usize,
    pub(crate) pieces: usize,
    /// Whether all the pieces are in the store.
    pub(crate) is_whole: bool,
    /// The frameworks that uploaded the archive. It is kept while one of them exists, or a job needs it.
    pub(crate) frameworks: Vec<String>,
}

pub(crate) fn put_files(id: &FilesId, record: &FilesRecord) -> Write {
    put(format!("files/{id}"), record)
}

pub(crate) fn delete_files(id: &FilesId, record: &FilesRecord) -> Vec<Write> {
    (0..record.pieces)
        .map(|number| piece_key(id, number))
        .chain([format!("files/{id}")])
        .map(|key| (key, None))
        .collect()
}

pub(crate) fn piece_key(id: &FilesId, number: usize) -> String {
    format!("{PIECES}{id}/{number:04}")
}

pub(crate) fn put_piece(id: &FilesId, number: usize, bytes: &[u8]) -> Write {
    put_bytes(piece_key(id, number), bytes)
}
