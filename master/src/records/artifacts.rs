//! The records of the artifact store. Each archive of files has one small record, and its bytes are
//! cut into *pieces* that each fit in a transaction of etcd, unless they are an object in a folder or in S3.

use std::collections::BTreeMap;
use std::error::Error as StdError;

use offerd_model::{FilesId, RoleName};
use serde::{Deserialize, Serialize};

use super::{Write, put, put_bytes};

/// What the keys of pieces start with. Pieces are large, so a master reads one only when it is wanted.
pub(crate) const PIECES: &str = "piece/";
const ROLE: &str = "files-role:";
const OBJECT: &str = "files-object:";
const RESULT: &str = "result:";

#[derive(Debug, Default)]
pub(crate) struct StoredArtifacts {
    pub(crate) files: BTreeMap<FilesId, FilesRecord>,
    /// By the key that each would have as an object.
    pub(crate) results: BTreeMap<String, ResultRecord>,
}

/// Points to the archive that has the bytes of a result, in a cluster with no folder or bucket for them.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct ResultRecord {
    pub(crate) files: String,
    pub(crate) bytes: u64,
    /// Microseconds since the Unix epoch.
    pub(crate) stored_at: u64,
}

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
    /// Whether its bytes are an object. The record then has another key, so that release 0.2 passes it over.
    #[serde(skip)]
    pub(crate) is_object: bool,
}

fn files_key(id: &FilesId, record: &FilesRecord) -> String {
    format!("{}{id}", if record.is_object { OBJECT } else { "files/" })
}

pub(crate) fn put_result(key: &str, record: Option<&ResultRecord>) -> Write {
    let key = format!("{RESULT}{}", key.replace('/', ":"));
    record.map_or((key.clone(), None), |record| put(key, record))
}

pub(crate) fn put_files(id: &FilesId, record: &FilesRecord) -> Vec<Write> {
    let role = record.role.as_ref().map(|role| put(format!("{ROLE}{id}"), &role.as_str()));
    [put(files_key(id, record), record)].into_iter().chain(role).collect()
}

/// Takes in an optional record, if it is one of these. They must come in order of key, so that a role follows its archive.
pub(super) fn decode(
    key: &str,
    value: &[u8],
    stored: &mut StoredArtifacts,
) -> Result<(), Box<dyn StdError>> {
    let StoredArtifacts { files, results } = stored;
    if let Some(id) = key.strip_prefix(OBJECT) {
        let record = FilesRecord { is_object: true, ..serde_json::from_slice(value)? };
        files.entry(id.parse()?).or_insert(record);
    } else if let Some(key) = key.strip_prefix(RESULT) {
        results.insert(key.replace(':', "/"), serde_json::from_slice(value)?);
    } else if let Some(id) = key.strip_prefix(ROLE)
        && let Some(record) = files.get_mut(&id.parse()?)
    {
        record.role = Some(serde_json::from_slice::<String>(value)?.parse()?);
    }
    Ok(())
}

pub(crate) fn delete_files(id: &FilesId, record: &FilesRecord) -> Vec<Write> {
    (0..record.pieces)
        .map(|number| piece_key(id, number))
        .chain([files_key(id, record), format!("{ROLE}{id}")])
        .map(|key| (key, None))
        .collect()
}

pub(crate) fn piece_key(id: &FilesId, number: usize) -> String {
    format!("{PIECES}{id}/{number:04}")
}

pub(crate) fn put_piece(id: &FilesId, number: usize, bytes: &[u8]) -> Write {
    put_bytes(piece_key(id, number), bytes)
}
