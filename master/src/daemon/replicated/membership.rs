//! How a master becomes part of the cluster in etcd, and keeps its access files up to date.
//!
//! Each master has tokens of its own, which it announces in the election. It has *joined* once the leader
//! has stored them, and only then writes its access files.

use std::time::Duration;

use offerd_proto::{Access, MasterAddress, sha256};
use tokio::time::{Instant, sleep};
use tracing::warn;

use crate::access::OwnTokens;
use crate::daemon::LocalMaster;
use crate::error::Error;
use crate::etcd::Etcd;
use crate::records::{self, Credentials, Entries};
use crate::stores::{DataDir, read_from_etcd};
use crate::tls::{Authority, Trust};

/// How long a master that has never joined waits for etcd. It is likelier that its flags are wrong than
/// that etcd is down. A master that has joined before waits for ever.
const FIRST_CONTACT: Duration = Duration::from_secs(10);
const RETRY_EVERY: Duration = Duration::from_millis(200);

pub(super) struct Membership {
    tokens: OwnTokens,
    /// See [`Authority::cluster_id`]. `None` while neither etcd nor the data folder has had a cluster.
    cluster_id: Option<String>,
    /// The authority that etcd had when this master started.
    found: Option<Authority>,
    joined: Option<Joined>,
}

struct Joined {
    trust: Trust,
    /// The other masters, as of the last writing of the access files.
    others: Vec<MasterAddress>,
}

impl Membership {
    /// Waits for etcd, checks that it holds the cluster of the data folder, and chooses this master's tokens.
    pub(super) async fn discover(etcd: &mut Etcd, data_dir: &DataDir) -> Result<Self, Error> {
        let files = OwnTokens::existing_files(data_dir);
        let mut keys = Vec::from(records::IDENTITY.map(String::from));
        keys.extend(files.iter().map(|file| records::credential_key(&sha256(&file.token))));
        let entries = read_when_reachable(etcd, data_dir, &keys).await?;
        let authority = authority(etcd, &entries)?;
        check_cluster(files.first().map(Access::cluster), authority.as_ref(), etcd, data_dir)?;
        Ok(Self {
            tokens: OwnTokens::kept_or_new(data_dir, |hash| records::credential(&entries, hash))?,
            cluster_id: authority.as_ref().map(Authority::cluster_id),
            found: authority,
            joined: None,
        })
    }

    pub(super) fn credentials(&self) -> Credentials {
        self.tokens.credentials()
    }

    pub(super) fn cluster_id(&self) -> Option<&str> {
        self.cluster_id.as_deref()
    }

    pub(super) fn found_authority(&self) -> Option<&Authority> {
        self.found.as_ref()
    }

    pub(super) fn has_joined(&self) -> bool {
        self.joined.is_some()
    }

    /// The access with which to call these masters, once this one has joined.
    pub(super) fn access(&self, masters: Vec<MasterAddress>) -> Option<Access> {
        Some(self.tokens.access(masters, &self.joined.as_ref()?.trust))
    }

    /// Fails unless `stored`, the authority that etcd now holds, is that of this master's cluster.
    pub(super) fn check_cluster(
        &self,
        stored: Option<&Authority>,
        etcd: &Etcd,
        data_dir: &DataDir,
    ) -> Result<(), Error> {
        check_cluster(self.cluster_id.clone(), stored, etcd, data_dir)
    }

    /// Returns the cluster's authority if the leader has stored this master's tokens, so that it can join.
    pub(super) async fn confirm(&self, etcd: &mut Etcd) -> Result<Option<Authority>, Error> {
        let keys: Vec<_> =
            self.credentials().keys().map(|hash| records::credential_key(hash)).collect();
        if read_from_etcd(etcd, &keys).await?.len() < keys.len() {
            return Ok(None);
        }
        let entries = read_from_etcd(etcd, &records::IDENTITY).await?;
        authority(etcd, &entries)
    }

    /// Marks the data folder as part of the cluster, and writes the access files.
    pub(super) fn join(
        &mut self,
        authority: &Authority,
        local: &LocalMaster,
        others: Vec<MasterAddress>,
    ) -> Result<(), Error> {
        local.data_dir().mark_on_etcd()?;
        let joined = Joined { trust: local.trust(authority), others };
        joined.write_files(&self.tokens, local)?;
        self.cluster_id = Some(authority.cluster_id());
        self.joined = Some(joined);
        Ok(())
    }

    /// Writes the access files again if the other masters have changed. The old files still work, so a
    /// failure is only logged.
    pub(super) fn update_files(&mut self, local: &LocalMaster, others: Vec<MasterAddress>) {
        if let Some(joined) = &mut self.joined
            && joined.others != others
        {
            joined.others = others;
            if let Err(error) = joined.write_files(&self.tokens, local) {
                warn!("{error}");
            }
        }
    }
}

impl Joined {
    fn write_files(&self, tokens: &OwnTokens, local: &LocalMaster) -> Result<(), Error> {
        tokens.write_files(local.data_dir(), &self.trust, local.addresses(), Some(&self.others))
    }
}

async fn read_when_reachable(
    etcd: &mut Etcd,
    data_dir: &DataDir,
    keys: &[String],
) -> Result<Entries, Error> {
    let deadline = Instant::now() + FIRST_CONTACT;
    let mut has_warned = false;
    loop {
        match read_from_etcd(etcd, keys).await {
            Err(error @ Error::EtcdAway { .. })
                if data_dir.is_on_etcd() || Instant::now() < deadline =>
            {
                if !has_warned {
                    warn!("{error}; trying again");
                    has_warned = true;
                }
                sleep(RETRY_EVERY).await;
            }
            outcome => return outcome,
        }
    }
}

/// The authority among `entries`, or `None` if etcd holds no cluster yet.
fn authority(etcd: &Etcd, entries: &Entries) -> Result<Option<Authority>, Error> {
    if !entries.contains_key(records::IDENTITY[0]) {
        return Ok(None);
    }
    let (_, authority) = records::identify(entries).map_err(|problem| problem.at(etcd.place()))?;
    Ok(Some(authority))
}

/// Without this check, a mistyped prefix would start a new cluster and overwrite the access files of the old.
fn check_cluster(
    own_id: Option<String>,
    stored: Option<&Authority>,
    etcd: &Etcd,
    data_dir: &DataDir,
) -> Result<(), Error> {
    let (path, place) = (data_dir.path(""), etcd.place());
    match (own_id, stored.map(Authority::cluster_id)) {
        (Some(_), None) => Err(Error::NotInEtcd { path, place }),
        (Some(own), Some(stored)) if own != stored => Err(Error::OtherCluster { path, place }),
        _ => Ok(()),
    }
}
