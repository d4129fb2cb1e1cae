//! What a master does while another leads: it copies the leader's history and events.

use tokio::task::JoinSet;

use super::Membership;
use crate::daemon::LocalMaster;
use crate::election::{ElectionView, Revision};
use crate::history;

#[derive(Default)]
pub(super) struct Standby {
    /// The key of the leader that is being copied, and the task that does it. Dropping that stops it.
    copying: Option<(Revision, JoinSet<()>)>,
}

impl Standby {
    /// Starts, stops or redirects the copying, so that it is from the leader in `view`.
    pub(super) fn follow(
        &mut self,
        view: &ElectionView,
        membership: &Membership,
        local: &LocalMaster,
    ) {
        let leader = view.other_leader();
        if leader.map(|key| key.revision) == self.copying.as_ref().map(|&(revision, _)| revision) {
            return;
        }
        self.copying = None;
        if let Some(key) = leader
            && let Some(access) =
                membership.access(key.holder.address.parse().into_iter().collect())
        {
            tracing::info!(leader = key.holder.address, "this master stands by");
            let mut task = JoinSet::new();
            task.spawn(history::copy_from(access, local.archives()));
            self.copying = Some((key.revision, task));
        }
    }
}
