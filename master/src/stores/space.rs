//! Measures how full a store is, and compacts etcd if the operator has asked for that.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use offerd_model::views::StoreState;
use rustix::process::{Resource, getrlimit};
use tokio::task::block_in_place;

use super::health::Space;
use crate::error::Error;
use crate::etcd::Etcd;
use crate::etcd::wire::MemberStatus;

/// A disk is nearly full once less than this is free, and also less than a tenth of it.
const AMPLE_DISK: u64 = 1 << 30;
/// The quota that is assumed if etcd's metrics cannot be read. It is etcd's default.
const DEFAULT_QUOTA: u64 = 2 << 30;
/// A quota changes only when etcd is restarted.
const READ_QUOTA_EVERY: Duration = Duration::from_secs(30);
/// etcd is called nearly full early, since mending a full one takes an outage.
const ETCD_WARNING_PERCENT: u64 = 70;
/// etcd uses the free pages in its file again, so the file's size matters only this close to the quota.
const ETCD_FILE_PERCENT: u64 = 95;
/// etcd is compacted each time that it has grown by this part of its quota.
const COMPACTION_PERCENT: u64 = 10;

#[derive(Debug)]
pub(super) enum SpaceGauge {
    /// For the embedded store in this file.
    Disk(PathBuf),
    Etcd(Box<EtcdGauge>),
}

impl SpaceGauge {
    pub(super) fn of_etcd(etcd: Etcd) -> Self {
        Self::Etcd(EtcdGauge { etcd, quota: None, least_in_use: 0 }.into())
    }

    /// `None` if the figures cannot be had now.
    pub(super) async fn measure(&mut self) -> Option<Space> {
        match self {
            Self::Disk(path) => block_in_place(|| measure_disk(path)),
            Self::Etcd(gauge) => gauge.measure().await,
        }
    }
}

fn measure_disk(path: &Path) -> Option<Space> {
    let disk = rustix::fs::statvfs(path).ok()?;
    let [size, free] = [disk.f_blocks, disk.f_bavail].map(|blocks| blocks * disk.f_frsize);
    let (used, capacity, what, remedy) = match getrlimit(Resource::Fsize).current {
        Some(limit) if limit < free => (
            path.metadata().ok()?.len(),
            limit,
            "its limit on the size of files",
            "raise that limit",
        ),
        _ => (size.saturating_sub(free), size, "its disk", "make room there"),
    };
    let left = capacity.saturating_sub(used);
    let trouble = (left < AMPLE_DISK.min(capacity / 10)).then(|| {
        let why = format!(
            "the store {path:?} has {} MiB left within {what}: {remedy}, or the cluster will take no changes and no jobs",
            left >> 20
        );
        (StoreState::NearlyFull, why)
    });
    Some(Space { used, capacity, trouble })
}

#[derive(Debug)]
pub(super) struct EtcdGauge {
    etcd: Etcd,
    /// The quota, and when it was read.
    quota: Option<(u64, Instant)>,
    /// The fewest bytes that have been in use since the last compaction.
    least_in_use: u64,
}

impl EtcdGauge {
    async fn measure(&mut self) -> Option<Space> {
        let status = self.etcd.status().await.ok()?;
        let quota = match self.quota {
            Some((quota, read_at)) if read_at.elapsed() < READ_QUOTA_EVERY => quota,
            old => {
                let read = self.etcd.quota().await.or(old.map(|(quota, _)| quota));
                self.quota.insert((read.unwrap_or(DEFAULT_QUOTA), Instant::now())).0
            }
        };
        if self.etcd.config().compacts {
            self.compact_if_grown(&status, quota).await;
        }
        Some(self.judge(&status, quota))
    }

    /// Going by growth, and not by how full etcd is, keeps compactions rare even if most of it is live data.
    /// That matters because a backup that is being read must start again after each.
    async fn compact_if_grown(&mut self, status: &MemberStatus, quota: u64) {
        let in_use = status.bytes_in_use as u64;
        self.least_in_use = self.least_in_use.min(in_use);
        if in_use - self.least_in_use < quota.min(DEFAULT_QUOTA) / 100 * COMPACTION_PERCENT {
            return;
        }
        match self.etcd.compact(status.header.clone().unwrap_or_default().revision).await {
            Ok(()) => tracing::info!(in_use, "compacted etcd"),
            Err(error) => tracing::warn!("cannot compact etcd: {error}"),
        }
        self.least_in_use = in_use;
    }

    fn judge(&self, status: &MemberStatus, capacity: u64) -> Space {
        let (file, percent) = (status.file_bytes as u64, (capacity / 100).max(1));
        let is_file_full = file / percent >= ETCD_FILE_PERCENT;
        let used = if is_file_full { file } else { status.bytes_in_use as u64 };
        let remedy = match (self.etcd.config().compacts, is_file_full) {
            (true, true) => "run `etcdctl defrag --cluster`",
            (true, false) => "remove what other programs keep there",
            (false, _) => {
                "give the masters --etcd-compact, or run `etcdctl compact REVISION`, and then `etcdctl defrag --cluster`"
            }
        };
        let trouble = if status.errors.iter().any(|error| error.contains("NOSPACE")) {
            Some((StoreState::Failing, Error::EtcdFull.to_string()))
        } else if used / percent >= ETCD_WARNING_PERCENT {
            let why = format!(
                "etcd has used {} of its quota of {} MiB, and takes no writes once it is full: {remedy}; or raise its --quota-backend-bytes",
                used >> 20,
                capacity >> 20
            );
            Some((StoreState::NearlyFull, why))
        } else {
            None
        };
        Space { used, capacity, trouble }
    }
}
