//! The keys beneath a cluster's prefix in etcd. They are part of the stored format.

/// The folder of all records but the pieces of files.
pub(crate) const RECORDS: &str = "records/";
/// The folder of the redo log, which holds a write that is too large for one transaction.
pub(crate) const REDO: &str = "redo/";
/// What [`RECORDS`] and [`REDO`] start with, and no other key does. One range reads both at one moment.
pub(crate) const RECORDS_AND_REDO: &str = "re";
/// A counter that rises with each of the leader's transactions.
pub(crate) const COUNTER: &str = "transactions";
/// The folder of the keys that last only as long as a master's lease.
pub(crate) const ELECTION: &str = "election/";
/// In [`ELECTION`]: the leader key. The master that created it leads.
pub(crate) const LEADER: &str = "leader";
/// In [`ELECTION`]: a folder with one key for each running master.
pub(crate) const MASTERS: &str = "masters/";

/// A value of [`COUNTER`]. It is padded with zeros, because etcd compares values as text.
pub(crate) fn count(transactions: u64) -> Vec<u8> {
    format!("{transactions:020}").into()
}
