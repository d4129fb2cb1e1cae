//! Why a master cannot start or go on. [`status`] has the failures of single calls.

pub(crate) mod status;

use std::io;
use std::path::{Path, PathBuf};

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
        "{place} is damaged ({problem}), and has been left as it is: replace it with `offerd master restore FILE --force`"
    )]
    Damaged { place: String, problem: String },

    #[error(
        "{place} has format {found}, and this release knows {known} at most: run a later offerd"
    )]
    NewerFormat { place: String, found: u32, known: u32 },

    #[error(
        "cannot write to the store {path:?} ({problem}): check its disk, make room there if it is full, and try again"
    )]
    Unwritable { path: PathBuf, problem: String },

    #[error(
        "etcd cannot be reached ({url}: {problem}): check that most of its members are up, and the --etcd flags"
    )]
    EtcdAway { url: String, problem: String },

    #[error(
        "etcd refuses the master ({url}: {problem}): check etcd's users and alarms, and the --etcd flags"
    )]
    EtcdRefused { url: String, problem: String },

    #[error(
        "the store in etcd is full, so etcd takes no writes (its alarm NOSPACE): run `etcdctl compact REVISION`, `etcdctl defrag --cluster` and `etcdctl alarm disarm`, and from now on give the masters --etcd-compact"
    )]
    EtcdFull,

    #[error(
        "line {line} of {path:?} is not a key of 64 hexadecimal digits: put back the copy of the file, or one from another master"
    )]
    SecretKeys { path: PathBuf, line: usize },

    #[error("{0}")]
    Election(String),

    #[error(
        "peers would refuse this certificate ({0}): check --tls-cert, --tls-key, --tls-ca and --tls-name"
    )]
    Certificate(String),

    #[error(
        "cannot serve metrics on {address} ({source}): choose another address with --metrics-listen"
    )]
    MetricsListen { address: MasterAddress, source: io::Error },

    #[error("another master has taken over: try again")]
    Deposed,

    #[error(
        "{0} has been replaced or has gone back in time, so this master writes no more to it: a master that starts anew goes on from what it now has"
    )]
    WentBack(String),

    #[error(
        "the data folder {0:?} belongs to a cluster on etcd: give --etcd, or bring the cluster back here with `offerd master restore`"
    )]
    OnEtcd(PathBuf),

    #[error(
        "the data folder {path:?} belongs to a cluster, and {place} is empty: move the cluster there with `offerd master backup` and `restore`, or choose another folder with --data-dir"
    )]
    NotInEtcd { path: PathBuf, place: String },

    #[error(
        "the data folder {path:?} belongs to another cluster than {place}: choose another with --data-dir or --etcd-prefix"
    )]
    OtherCluster { path: PathBuf, place: String },

    #[error("{0} holds no cluster: check --data-dir or --etcd-prefix")]
    NoCluster(String),

    #[error("{0} already holds a cluster: add --force to replace it")]
    Occupied(String),

    #[error("a master is running on {0}: stop them all first")]
    MastersRunning(String),

    #[error("{path:?} is not a whole backup ({problem}): name a file from `offerd master backup`")]
    NotABackup { path: PathBuf, problem: String },

    #[error(transparent)]
    Invalid(#[from] Invalid),

    #[error("{0}: this is a bug in offerd, please report it")]
    Internal(String),
}

impl Error {
    /// For `map_err` on the result of a file operation.
    pub(crate) fn file(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::File { path: path.into(), source }
    }
}
