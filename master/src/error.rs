use std::io;
use std::path::PathBuf;

use offerd_model::Invalid;
use offerd_proto::MasterAddress;

/// Why a master cannot start or go on. Each message is one line, and ends with the next step.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(
        "cannot listen on {address} ({source}): stop what uses it, or choose another address with --listen"
    )]
    Listen { address: MasterAddress, source: io::Error },

    #[error(
        "another master is using the data folder {0:?}: stop it, or choose another folder with --data-dir or OFFERD_DATA_DIR"
    )]
    DataDirInUse(PathBuf),

    #[error("cannot use {path:?} ({source}): mend that, or choose another folder with --data-dir")]
    File { path: PathBuf, source: io::Error },

    #[error(
        "cannot use the store {path:?} ({problem}): check its disk, or restore the data folder from a backup"
    )]
    Store { path: PathBuf, problem: String },

    #[error(
        "the store {path:?} has format {found}, and this release knows {known} at most: run a later offerd"
    )]
    NewerFormat { path: PathBuf, found: u32, known: u32 },

    #[error(transparent)]
    Invalid(#[from] Invalid),

    #[error("{0}: this is a bug in offerd, please report it")]
    Internal(String),
}
