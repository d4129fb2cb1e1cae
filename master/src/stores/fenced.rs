//! The store of a cluster with several masters: keys in etcd, which only the leader can write.
//!
//! Each transaction is *fenced*: it succeeds only if the leader key is still the one that this master
//! created. It also raises a counter, so a transaction that timed out and arrives late cannot undo a
//! later one.
//!
//! The leader key alone does not show that the store is as the leader left it: a snapshot of etcd has the
//! key and its lease too. So a transaction also requires that the counter has not fallen.
//!
//! etcd limits the size of a transaction. A larger write goes into a redo log first, and is committed
//! by the log's last key. Whoever reads the store applies a committed log to what it has read, and the
//! leader applies it to the store and deletes it.

use std::sync::atomic::{AtomicU64, Ordering};

use prost::Message;

use super::Extent;
use crate::election::LeaderKeyId;
use crate::error::Error;
use crate::etcd::wire::{Compare, Op, TxnRequest};
use crate::etcd::{Etcd, Timeouts, keys};
use crate::records::artifacts::PIECES;
use crate::records::{self, Entries, Write};

/// These two stay within etcd's default limits, which are 128 operations and 1.5 MiB.
const TRANSACTION_OPS: usize = 120;
const TRANSACTION_BYTES: usize = 1 << 20;
const COMMITTED: &str = "committed";

/// The next value of the counter. It belongs to the process, because a master may need several tries
/// to begin a term, each with a new [`Fenced`], under one leader key.
static TRANSACTIONS: AtomicU64 = AtomicU64::new(1);

#[derive(Debug)]
pub(crate) struct Fenced {
    etcd: Etcd,
    leader_key: LeaderKeyId,
    /// The counter has had this value, so a lower one means that etcd has gone back.
    counted: u64,
    /// Once set, nothing more is sent. The next term raises the counter, and the fence would pass again.
    has_gone_back: bool,
    may_have_log: bool,
}

impl Fenced {
    pub(crate) fn new(etcd: Etcd, leader_key: LeaderKeyId) -> Self {
        Self { etcd, leader_key, counted: 0, has_gone_back: false, may_have_log: true }
    }

    pub(super) fn etcd(&self) -> &Etcd {
        &self.etcd
    }

    pub(super) async fn read_all(&mut self, extent: Extent) -> Result<Entries, Error> {
        let counter = self.etcd.read(keys::COUNTER, Timeouts::LONG).await?.remove("");
        let counted = counter.and_then(|pair| String::from_utf8(pair.value).ok()?.parse().ok());
        self.counted = self.counted.max(counted.unwrap_or(0));
        read_all(&mut self.etcd, extent).await
    }

    /// Fails if the fence would refuse a write. It writes nothing.
    pub(super) async fn check(&mut self) -> Result<(), Error> {
        let fence = self.fence()?;
        if self.holds(fence).await? { Ok(()) } else { Err(self.why_fenced().await) }
    }

    pub(super) async fn read(&mut self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        Ok(read_some(&mut self.etcd, &[key]).await?.remove(key))
    }

    pub(super) async fn write(&mut self, writes: &[Write]) -> Result<(), Error> {
        self.apply_log().await?;
        let op = |(key, value): &Write| {
            let key = self.etcd.key(folder_of(key), key);
            value.clone().map_or(Op::delete(key.clone()), |value| Op::put(key, value, 0))
        };
        let parts = split(writes.iter().map(op));
        if let [only] = &parts[..] {
            return self.transact(only).await;
        }
        let page = |(number, success)| {
            let key = self.etcd.key(keys::REDO, &format!("{number:08}"));
            Op::put(key, TxnRequest { compare: Vec::new(), success }.encode_to_vec(), 0)
        };
        let last = Op::put(self.etcd.key(keys::REDO, COMMITTED), Vec::new(), 0);
        let log = split(parts.into_iter().enumerate().map(page).chain([last]));
        self.may_have_log = true;
        for part in log {
            self.transact(&part).await?;
        }
        if let Err(error) = self.apply_log().await {
            tracing::warn!(%error, "a large write is stored, and is yet to be put in its place");
        }
        Ok(())
    }

    /// Applies the redo log to the store if it is committed, and deletes it either way.
    async fn apply_log(&mut self) -> Result<(), Error> {
        if self.may_have_log {
            let log = self.etcd.read(keys::REDO, Timeouts::LONG).await?;
            let log = log.into_iter().map(|(key, pair)| (key, pair.value)).collect();
            for part in committed(&self.etcd, &log)? {
                self.transact(&part).await?;
            }
            self.transact(&[Op::delete_beneath(self.etcd.key(keys::REDO, ""))]).await?;
            self.may_have_log = false;
        }
        Ok(())
    }

    async fn transact(&mut self, ops: &[Op]) -> Result<(), Error> {
        let (fence, counter) = (self.fence()?, self.etcd.key("", keys::COUNTER));
        let mut number = 0;
        let attempt = || {
            number = TRANSACTIONS.fetch_add(1, Ordering::Relaxed);
            let count = keys::count(number);
            let is_latest = Compare::below(counter.clone(), count.clone());
            TxnRequest {
                compare: fence.iter().cloned().chain([is_latest]).collect(),
                success: ops.iter().cloned().chain([Op::put(counter.clone(), count, 0)]).collect(),
            }
        };
        if !self.etcd.transact(attempt, Timeouts::LONG).await? {
            return Err(self.why_fenced().await);
        }
        self.counted = number;
        Ok(())
    }

    /// What holds while this master leads and the store has all that it has written.
    fn fence(&self) -> Result<Vec<Compare>, Error> {
        if self.has_gone_back {
            return Err(Error::WentBack(self.etcd.place()));
        }
        let mut fence = self.has_leader_key();
        if let Some(earlier) = self.counted.checked_sub(1) {
            fence.push(Compare::above(self.etcd.key("", keys::COUNTER), keys::count(earlier)));
        }
        Ok(fence)
    }

    fn has_leader_key(&self) -> Vec<Compare> {
        let LeaderKeyId { revision, lease } = self.leader_key;
        let key = self.etcd.key(keys::ELECTION, keys::LEADER);
        vec![Compare::created_at(key.clone(), revision), Compare::has_lease(key, lease)]
    }

    /// Finds out which part of the fence has failed.
    async fn why_fenced(&mut self) -> Error {
        match self.holds(self.has_leader_key()).await {
            Ok(true) => {
                self.has_gone_back = true;
                Error::WentBack(self.etcd.place())
            }
            Ok(false) => Error::Deposed,
            Err(error) => error,
        }
    }

    async fn holds(&mut self, compare: Vec<Compare>) -> Result<bool, Error> {
        let request = TxnRequest { compare, success: Vec::new() };
        self.etcd.transact(|| request.clone(), Timeouts::SHORT).await
    }
}

/// Reads the records as of one moment. It needs no leader key.
pub(super) async fn read_all(etcd: &mut Etcd, extent: Extent) -> Result<Entries, Error> {
    let start = if extent == Extent::Whole { "" } else { keys::RECORDS_AND_REDO };
    let (mut found, mut log) = (Entries::new(), Entries::new());
    for (rest, pair) in etcd.read(start, Timeouts::LONG).await? {
        let key = format!("{start}{rest}");
        match key.strip_prefix(keys::REDO) {
            Some(page) => log.insert(page.into(), pair.value),
            None => found.insert(key, pair.value),
        };
    }
    let prefix = etcd.key("", "");
    let writes = committed(etcd, &log)?.into_iter().flatten().filter_map(Op::into_write);
    records::apply(
        &mut found,
        writes.filter_map(|(key, value)| Some((key.strip_prefix(&prefix)?.into(), value))),
    );
    let record = |(key, value): (String, _)| {
        let piece =
            key.starts_with(PIECES).then_some(key.as_str()).filter(|_| extent == Extent::Whole);
        Some((piece.or(key.strip_prefix(keys::RECORDS))?.into(), value))
    };
    Ok(found.into_iter().filter_map(record).collect())
}

/// Pieces are kept apart, so that a new leader need not read them.
fn folder_of(key: &str) -> &'static str {
    if key.starts_with(PIECES) { "" } else { keys::RECORDS }
}

/// Reads those of the `wanted` records that exist. It does not look in the redo log.
pub(crate) async fn read_some(
    etcd: &mut Etcd,
    wanted: &[impl AsRef<str>],
) -> Result<Entries, Error> {
    let mut entries = Entries::new();
    for key in wanted.iter().map(AsRef::as_ref) {
        let found =
            etcd.read(&format!("{}{key}", folder_of(key)), Timeouts::LONG).await?.remove("");
        entries.extend(found.map(|pair| (key.into(), pair.value)));
    }
    Ok(entries)
}

/// The transactions in a redo log, or none if the log is not committed.
fn committed(etcd: &Etcd, log: &Entries) -> Result<Vec<Vec<Op>>, Error> {
    let pages = log.iter().filter(|(key, _)| *key != COMMITTED && log.contains_key(COMMITTED));
    let parts = pages.map(|(_, page)| TxnRequest::decode(page.as_slice()).map(|part| part.success));
    parts
        .collect::<Result<_, _>>()
        .map_err(|error| Error::Damaged { place: etcd.place(), problem: error.to_string() })
}

/// Groups operations, in order, so that each group fits in one transaction.
fn split(ops: impl Iterator<Item = Op>) -> Vec<Vec<Op>> {
    let (mut parts, mut bytes) = (Vec::<Vec<Op>>::new(), 0);
    for op in ops {
        bytes += op.encoded_len();
        match parts.last_mut() {
            Some(part) if part.len() < TRANSACTION_OPS && bytes <= TRANSACTION_BYTES => {
                part.push(op)
            }
            _ => {
                bytes = op.encoded_len();
                parts.push(vec![op]);
            }
        }
    }
    parts
}
