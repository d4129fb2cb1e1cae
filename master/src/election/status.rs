//! Whether a leader may act, and who stands by.

use offerd_model::views::{MasterView, MasterViewParts};
use offerd_proto::MasterAddress;
use tokio::time::Instant;

use super::{ElectionView, Member};

#[derive(Debug, Clone)]
pub(crate) struct LeaderStatus {
    address: MasterAddress,
    standbys: Vec<MasterView>,
    /// No other master can lead before then. A standalone master has no lease.
    lease_until: Option<Instant>,
    etcd_error: Option<String>,
}

impl LeaderStatus {
    /// The status of a cluster's only master, which is never suspended.
    pub(crate) fn standalone(address: MasterAddress) -> Self {
        Self { address, standbys: Vec::new(), lease_until: None, etcd_error: None }
    }

    pub(crate) fn elected(address: MasterAddress, view: &ElectionView) -> Self {
        let standby = |other: &Member| {
            MasterViewParts { address: other.address.clone(), version: other.version.clone() }
                .into()
        };
        let own_until = view.leader_key.as_ref().and_then(|key| key.own_until);
        Self {
            address,
            standbys: view.others.iter().map(standby).collect(),
            lease_until: Some(own_until.unwrap_or_else(Instant::now)),
            etcd_error: view.etcd_error.clone(),
        }
    }

    pub(crate) fn address(&self) -> &MasterAddress {
        &self.address
    }

    pub(crate) fn standbys(&self) -> &[MasterView] {
        &self.standbys
    }

    pub(crate) fn is_elected(&self) -> bool {
        self.lease_until.is_some()
    }

    /// Why the leader is suspended, if its lease has run out and another master may be leading.
    ///
    /// This reads the clock, so it is right even if the process was frozen since the status was made.
    pub(crate) fn suspension(&self) -> Option<String> {
        if self.lease_until? > Instant::now() {
            return None;
        }
        let cause = self
            .etcd_error
            .as_deref()
            .unwrap_or("its lease in etcd has run out: try again shortly");
        Some(format!(
            "tasks run on, but the master starts nothing and takes no changes, since {cause}"
        ))
    }
}
