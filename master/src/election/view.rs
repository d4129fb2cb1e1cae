//! What a master knows of the election.

use offerd_model::Term;
use offerd_proto::MasterAddress;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::records::Credentials;

/// Tells one leader key from all others. The revision alone would not do, since etcd uses its revisions
/// again after it is restored from a snapshot.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct LeaderKeyId {
    /// The revision of etcd at which the key was created.
    pub(crate) revision: i64,
    pub(crate) lease: i64,
}

/// What a master writes about itself in etcd. Later releases may add fields.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Member {
    /// Empty if the member is `offerd master restore`, which serves nothing.
    pub(crate) address: String,
    pub(crate) version: String,
    /// The credentials of its access files. Only the leader can write the store, so it stores them.
    pub(crate) credentials: Credentials,
    /// The latest term that it has seen, and the id of that term's cluster. Release 0.2 leaves them out.
    pub(crate) term: u64,
    pub(crate) cluster: String,
}

/// What a master last read from etcd. While etcd is away, only `etcd_error` changes.
#[derive(Debug, Clone, Default)]
pub(crate) struct ElectionView {
    pub(crate) leader_key: Option<LeaderKey>,
    /// The running masters, without this one.
    pub(crate) others: Vec<Member>,
    pub(crate) etcd_error: Option<String>,
}

#[derive(Debug, Clone)]
pub(crate) struct LeaderKey {
    pub(crate) id: LeaderKeyId,
    pub(crate) holder: Member,
    /// Set if this master holds the key: no other master can take it before then.
    pub(crate) own_until: Option<Instant>,
}

impl ElectionView {
    /// The leader key, if this master holds it.
    pub(crate) fn own_key(&self) -> Option<LeaderKeyId> {
        self.leader_key.as_ref().filter(|key| key.own_until.is_some()).map(|key| key.id)
    }

    /// As [`Self::own_key`], unless the view is so old that the key's lease may have run out.
    pub(crate) fn own_key_while_leased(&self) -> Option<LeaderKeyId> {
        let key = self.leader_key.as_ref()?;
        (key.own_until? > Instant::now()).then_some(key.id)
    }

    /// The latest term of this cluster that any other master has seen.
    pub(crate) fn latest_term_in(&self, cluster: &str) -> Option<Term> {
        self.others
            .iter()
            .filter(|other| other.cluster == cluster)
            .map(|other| Term(other.term))
            .max()
    }

    /// The leader key, if another master holds it.
    pub(crate) fn other_leader(&self) -> Option<&LeaderKey> {
        self.leader_key.as_ref().filter(|key| key.own_until.is_none())
    }

    pub(crate) fn other_addresses(&self) -> Vec<MasterAddress> {
        self.others.iter().filter_map(|other| other.address.parse().ok()).collect()
    }
}
