//! The records of the artifact store. Each archive of files has one small record, and its bytes are
//! cut into *pieces* that each fit in a transaction of etcd.

use std::collections::BTreeMap;
use std::error::Error as StdError;

use offerd_model::{FilesId, RoleName};
use serde::{Deserialize, Serialize};

use super::{Write, put, put_bytes};

/// What the keys of pieces start with. Pieces are large, so a master reads one only when it is wanted.
pub(crate) const PIECES: &str = "piece/";
const ROLE: &str = "files-role:";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) struct FilesRecord {
    pub(crate) bytes: usize,
    pub(crate) pieces: usize,
    /// Whether all the pieces are in the store.
    pub(crate) is_whole: bool,
    /// The frameworks that uploaded the archive. It is kept while one of them exists, or a job needs it.
    pub(crate) frameworks: Vec<String>,
    /// The role whose quota it counts toward, unless release 0.2 stored it. That release refuses a field that it does
    /// not know, so this is an optional record of its own.
    #[serde(skip)]
    pub(crate) role: Option<RoleName>,
}

pub(crate) fn put_files(id: &FilesId, record: &FilesRecord) -> Vec<Write> {
    let role = record.role.as_ref().map(|role| put(format!("{ROLE}{id}"), &role.as_str()));
    [put(format!("files/{id}"), record)].into_iter().chain(role).collect()
}

/// Adds its role to an archive, if this is such a record.
pub(super) fn decode_role(
    key: &str,
    value: &[u8],
    files: &mut BTreeMap<FilesId, FilesRecord>,
) -> Result<(), Box<dyn StdError>> {
    if let Some(id) = key.strip_prefix(ROLE)
        && let Some(record) = files.get_mut(&id.parse()?)
    {
        record.role = Some(serde_json::from_slice::<String>(value)?.parse()?);
    }
    Ok(())
}

pub(crate) fn delete_files(id: &FilesId, record: &FilesRecord) -> Vec<Write> {
    (0..record.pieces)
        .map(|number| piece_key(id, number))
        .chain([format!("files/{id}"), format!("{ROLE}{id}")])
        .map(|key| (key, None))
        .collect()
}

pub(crate) fn piece_key(id: &FilesId, number: usize) -> String {
    format!("{PIECES}{id}/{number:04}")
}

pub(crate) fn put_piece(id: &FilesId, number: usize, bytes: &[u8]) -> Write {
    put_bytes(piece_key(id, number), bytes)
}
