//! Backups: all the records of either store as one JSON file, which either store can take in.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use offerd_cluster::StoredFramework;
use offerd_model::{Time, VERSION};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::watch;

use super::{DataDir, Extent, Fenced, fenced};
use crate::election::{Candidate, ElectionView, Member};
use crate::error::Error;
use crate::etcd::{Etcd, EtcdConfig, Timeouts, keys};
use crate::records::{self, Contents, Entries, Unreadable, Write};

/// Where a cluster's state is kept.
#[derive(Debug, Clone)]
pub enum Place {
    /// In the embedded store of this data folder.
    DataDir(PathBuf),
    /// In etcd.
    Etcd(EtcdConfig),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct BackupFile {
    /// The release that made it.
    offerd_backup: String,
    made_at: String,
    /// The hash of `records`, as JSON with no spaces and with its keys in order.
    sha256: String,
    records: BTreeMap<String, Value>,
}

/// A backup that has been checked.
#[derive(Debug)]
pub struct Backup {
    entries: Entries,
    /// When it was made, in RFC 3339.
    pub made_at: String,
    /// How many roles with a policy, agents, frameworks and jobs it has.
    pub counts: [usize; 4],
    secrets: usize,
}

impl Backup {
    /// Reads the bytes of a backup file. `path` is for messages.
    pub fn parse(bytes: &[u8], path: &Path) -> Result<Self, Error> {
        let not_a_backup = |problem: String| Error::NotABackup { path: path.into(), problem };
        let file: BackupFile =
            serde_json::from_slice(bytes).map_err(|error| not_a_backup(error.to_string()))?;
        if checksum(&file.records) != file.sha256 {
            return Err(not_a_backup("it does not match its checksum".into()));
        }
        let entries =
            file.records.into_iter().map(|(key, value)| (key, value.to_string().into())).collect();
        let (stored, jobs, secrets) = match Contents::decode(&entries) {
            Ok(contents) => (contents.cluster, contents.jobs, contents.secrets.len()),
            Err(Unreadable::Damaged(problem)) => return Err(not_a_backup(problem)),
            Err(newer) => return Err(newer.at(format!("the backup {path:?}"))),
        };
        let frameworks =
            stored.frameworks.values().filter(|&framework| *framework != StoredFramework::Removed);
        let counts =
            [stored.policy.roles.len(), stored.agents.len(), frameworks.count(), jobs.len()];
        Ok(Self { entries, made_at: file.made_at, counts, secrets })
    }

    /// How many secrets it has. They are encrypted, and their key is not in it.
    pub fn secrets(&self) -> usize {
        self.secrets
    }

    /// Writes the backup to a store that no master is running on. A store that holds a cluster is
    /// replaced only with `force`. If that is an embedded store, the result is the path of a copy of it.
    pub async fn restore(self, place: Place, force: bool) -> Result<Option<PathBuf>, Error> {
        match place {
            Place::DataDir(path) => self.restore_embedded(&DataDir::create(&path)?, force),
            Place::Etcd(config) => {
                self.restore_etcd(Etcd::new(config)?, force).await.map(|()| None)
            }
        }
    }

    fn restore_embedded(self, data_dir: &DataDir, force: bool) -> Result<Option<PathBuf>, Error> {
        let mut store = data_dir.store();
        let old = store.read_all(Extent::Whole);
        let is_occupied = !old.as_ref().is_ok_and(Entries::is_empty);
        if is_occupied && !force {
            return Err(Error::Occupied(store.place()));
        }
        let seconds = (Time::from(SystemTime::now()) - Time::default()).as_secs();
        let kept = is_occupied
            .then(|| data_dir.copy_store(&format!("store.replaced-{seconds}.redb")))
            .transpose()?;
        store.replace(&self.writes(&old.unwrap_or_default()))?;
        data_dir.unmark_on_etcd().map(|()| kept)
    }

    /// This holds the leader key while it writes, so that a master which starts meanwhile waits.
    async fn restore_etcd(self, mut etcd: Etcd, force: bool) -> Result<(), Error> {
        let place = etcd.place();
        if !etcd.read(keys::ELECTION, Timeouts::LONG).await?.is_empty() {
            return Err(Error::MastersRunning(place));
        }
        let (mut candidate, view) =
            (Candidate::new(etcd.clone(), Member::default(), None), watch::Sender::default());
        let write = async {
            let mut views = view.subscribe();
            let is_decided =
                |view: &ElectionView| view.leader_key.is_some() || view.etcd_error.is_some();
            let seen =
                views.wait_for(is_decided).await.map(|view| view.clone()).unwrap_or_default();
            let Some(leader_key) = seen.own_key() else {
                return Err(seen.etcd_error.map_or(Error::MastersRunning(place), Error::Election));
            };
            let mut store = Fenced::new(etcd, leader_key);
            let old = store.read_all(Extent::Whole).await?;
            if !old.is_empty() && !force {
                return Err(Error::Occupied(place));
            }
            store.write(&self.writes(&old)).await
        };
        let outcome = tokio::select! {
            outcome = write => outcome,
            never = candidate.campaign(&view) => match never {},
        };
        candidate.resign().await;
        outcome
    }

    fn writes(self, old: &Entries) -> Vec<Write> {
        let mut writes: BTreeMap<_, _> = old.keys().map(|key| (key.clone(), None)).collect();
        writes.extend(
            records::for_restore(self.entries, old)
                .into_iter()
                .map(|(key, value)| (key, Some(value))),
        );
        writes.into_iter().collect()
    }
}

/// The bytes of a backup file, straight from a store. No master may be running on an embedded one.
pub async fn back_up(place: Place) -> Result<Vec<u8>, Error> {
    match place {
        Place::DataDir(path) => {
            let data_dir = DataDir::lock_if_present(&path)?
                .ok_or_else(|| Error::NoCluster(format!("the folder {path:?}")))?;
            data_dir.check_not_on_etcd()?;
            encode(&data_dir.store().read_all(Extent::Whole)?, data_dir.store().place())
        }
        Place::Etcd(config) => {
            let mut etcd = Etcd::new(config)?;
            encode(&fenced::read_all(&mut etcd, Extent::Whole).await?, etcd.place())
        }
    }
}

/// The bytes of a backup file of these records. `place` describes their store in an error.
pub(crate) fn encode(entries: &Entries, place: String) -> Result<Vec<u8>, Error> {
    if entries.is_empty() {
        return Err(Error::NoCluster(place));
    }
    let damaged = |error: serde_json::Error| Error::Damaged {
        place: place.clone(),
        problem: error.to_string(),
    };
    Contents::decode(entries).map_err(|problem| problem.at(place.clone()))?;
    let records =
        entries.iter().map(|(key, value)| Ok((key.clone(), serde_json::from_slice(value)?)));
    let records = records.collect::<Result<_, _>>().map_err(damaged)?;
    let made_at = Time::from(SystemTime::now()).to_string();
    let file =
        BackupFile { offerd_backup: VERSION.into(), made_at, sha256: checksum(&records), records };
    Ok((serde_json::to_string_pretty(&file).map_err(damaged)? + "\n").into())
}

fn checksum(records: &BTreeMap<String, Value>) -> String {
    let mut sorted = Value::from_iter(records.clone());
    sorted.sort_all_objects();
    offerd_proto::sha256(&sorted.to_string())
}
