//! What a master does while another leads: it copies the leader's history and events, shares the keys for
//! secrets, and notes how far the store has come.

use std::time::Duration;

use tokio::task::JoinSet;

use super::Membership;
use crate::daemon::LocalMaster;
use crate::election::{ElectionView, LeaderKeyId};
use crate::etcd::Etcd;
use crate::high_water::HighWaterMark;
use crate::history;
use crate::records::{POSITION, Position};
use crate::secrets::share_keys_with;
use crate::stores::read_from_etcd;

const READ_POSITION_EVERY: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Standby {
    /// The key of the leader that is being copied, and the tasks that do it. Dropping them stops it.
    copying: Option<(LeaderKeyId, JoinSet<()>)>,
}

impl Standby {
    /// Starts, stops or redirects the copying, so that it is from the leader in `view`.
    pub(super) fn follow(
        &mut self,
        view: &ElectionView,
        etcd: &Etcd,
        membership: &Membership,
        local: &LocalMaster,
    ) {
        // A key with this master's own address is left from before it restarted.
        let own_address = local.addresses().advertised().to_string();
        let leader = view.other_leader().filter(|key| key.holder.address != own_address);
        if leader.map(|key| key.id) == self.copying.as_ref().map(|&(id, _)| id) {
            return;
        }
        self.copying = None;
        if let Some(key) = leader
            && let Some(access) =
                membership.access(key.holder.address.parse().into_iter().collect())
        {
            tracing::info!(leader = key.holder.address, "this master stands by");
            let mut tasks = JoinSet::new();
            tasks.spawn(note_positions(etcd.clone(), access.cluster(), local.high_water().clone()));
            tasks.spawn(share_keys_with(access.clone(), local.secret_keys().clone()));
            tasks.spawn(history::copy_from(access, local.archives()));
            self.copying = Some((key.id, tasks));
        }
    }
}

/// With this, whichever master is elected after etcd has been restored knows that the store went back.
async fn note_positions(mut etcd: Etcd, cluster: String, high_water: HighWaterMark) {
    loop {
        if let Ok(entries) = read_from_etcd(&mut etcd, &[POSITION]).await {
            high_water.raise(&cluster, Position::of(&entries));
        }
        tokio::time::sleep(READ_POSITION_EVERY).await;
    }
}
