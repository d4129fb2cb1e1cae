//! Backups: all the records of either store as one JSON file, which either store can take in.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use offerd_cluster::StoredFramework;
use offerd_model::{Time, VERSION};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::watch;

use crate::data_dir::DataDir;
use crate::election::{Candidate, Member, View};
use crate::etcd::{Etcd, Patience, keys};
use crate::records::{self, Contents, Entries, Unreadable, Write};
use crate::store::{Extent, Fenced, read_etcd};
use crate::{Error, EtcdConfig};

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
struct File {
    /// The release that made it.
    offerd_backup: String,
    made_at: String,
    /// Of `records`, as JSON with no spaces and its keys in order.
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
}

impl Backup {
    /// Reads the bytes of a backup file. `path` is for messages.
    pub fn parse(bytes: &[u8], path: &Path) -> Result<Self, Error> {
        let not_a_backup = |problem: String| Error::NotABackup { path: path.into(), problem };
        let file: File =
            serde_json::from_slice(bytes).map_err(|error| not_a_backup(error.to_string()))?;
        if checksum(&file.records) != file.sha256 {
            return Err(not_a_backup("it does not match its checksum".into()));
        }
        let entries =
            file.records.into_iter().map(|(key, value)| (key, value.to_string().into())).collect();
        let (stored, jobs) = match Contents::decode(&entries) {
            Ok(contents) => (contents.cluster, contents.jobs),
            Err(Unreadable::Damaged(problem)) => return Err(not_a_backup(problem)),
            Err(newer) => return Err(Error::unreadable(format!("the backup {path:?}"), newer)),
        };
        let frameworks =
            stored.frameworks.values().filter(|&framework| *framework != StoredFramework::Removed);
        let counts =
            [stored.policy.roles.len(), stored.agents.len(), frameworks.count(), jobs.len()];
        Ok(Self { entries, made_at: file.made_at, counts })
    }

    /// Puts it in a store that no master is running on. Only with `force` does it replace a cluster
    /// that is there. It then returns where it has kept the old file of an embedded store.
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

    /// It takes the leader's seat, so that a master which starts meanwhile waits.
    async fn restore_etcd(self, mut etcd: Etcd, force: bool) -> Result<(), Error> {
        let place = etcd.place();
        if !etcd.read(keys::ELECTION, Patience::FULL).await?.is_empty() {
            return Err(Error::MastersRunning(place));
        }
        let (mut candidate, view) =
            (Candidate::new(etcd.clone(), &Member::default()), watch::Sender::default());
        let write = async {
            let mut views = view.subscribe();
            let seen = views
                .wait_for(|view: &View| view.seat.is_some() || view.trouble.is_some())
                .await
                .map(|view| view.clone());
            let View { seat, trouble, .. } = seen.unwrap_or_default();
            let Some(seat) = seat.filter(|seat| seat.own_until.is_some()) else {
                return Err(trouble.map_or(Error::MastersRunning(place), Error::Election));
            };
            let mut store = Fenced::new(etcd, seat.revision);
            let old = store.read_all(Extent::Whole).await?;
            if !old.is_empty() && !force {
                return Err(Error::Occupied(place));
            }
            store.write(&self.writes(&old)).await
        };
        let outcome = tokio::select! {
            outcome = write => outcome,
            never = candidate.stand(&view) => match never {},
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
            encode(&read_etcd(&mut etcd, Extent::Whole).await?, etcd.place())
        }
    }
}

pub(crate) fn encode(entries: &Entries, place: String) -> Result<Vec<u8>, Error> {
    if entries.is_empty() {
        return Err(Error::NoCluster(place));
    }
    let damaged = |error: serde_json::Error| {
        Error::unreadable(place.clone(), Unreadable::Damaged(error.to_string()))
    };
    Contents::decode(entries).map_err(|problem| Error::unreadable(place.clone(), problem))?;
    let records =
        entries.iter().map(|(key, value)| Ok((key.clone(), serde_json::from_slice(value)?)));
    let records = records.collect::<Result<_, _>>().map_err(damaged)?;
    let made_at = Time::from(SystemTime::now()).to_string();
    let file = File { offerd_backup: VERSION.into(), made_at, sha256: checksum(&records), records };
    Ok((serde_json::to_string_pretty(&file).map_err(damaged)? + "\n").into())
}

fn checksum(records: &BTreeMap<String, Value>) -> String {
    let mut sorted = Value::from_iter(records.clone());
    sorted.sort_all_objects();
    offerd_proto::sha256(&sorted.to_string())
}
