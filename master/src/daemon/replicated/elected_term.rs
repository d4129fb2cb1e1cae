//! A term of a master that etcd has elected, and how it finds out that the term is over.

use futures_util::future::{BoxFuture, FutureExt, OptionFuture};
use offerd_model::Term;
use offerd_proto::Masters;
use tokio::sync::watch;

use super::Membership;
use crate::daemon::LocalMaster;
use crate::daemon::leadership::Leadership;
use crate::election::{ConnectionQueue, ElectionView, LeaderKeyId, LeaderStatus};
use crate::error::Error;
use crate::etcd::Etcd;
use crate::records::Contents;
use crate::stores::{Extent, Fenced, Store};

pub(super) struct ElectedTerm {
    leadership: Leadership,
    leader_key: LeaderKeyId,
    status: watch::Sender<LeaderStatus>,
    connections: ConnectionQueue,
    /// A suspended leader cannot ask etcd whether it has been replaced, so it asks the other masters.
    /// This future ends when one of them answers with a later term.
    successor: Option<BoxFuture<'static, ()>>,
}

impl ElectedTerm {
    /// Loads the store, or starts a new cluster if it is empty.
    pub(super) async fn begin(
        etcd: &Etcd,
        leader_key: LeaderKeyId,
        view: &ElectionView,
        membership: &Membership,
        local: &LocalMaster,
    ) -> Result<Self, Error> {
        let mut store = Store::Etcd(Fenced::new(etcd.clone(), leader_key).into());
        let entries = store.read_all(Extent::WithoutPieces).await?;
        let stored = if entries.is_empty() {
            None
        } else {
            Some(Contents::decode(&entries).map_err(|problem| problem.at(etcd.place()))?)
        };
        let authority = stored.as_ref().map(|contents| &contents.authority);
        membership.check_cluster(authority, etcd, local.data_dir())?;

        let status = watch::Sender::new(status_of(view, local));
        let (connections, incoming) = ConnectionQueue::new();
        let leadership = Leadership::begin(
            store,
            stored.map_or_else(Contents::new, Ok)?,
            &membership.credentials(),
            status.subscribe(),
            local,
            incoming,
        )
        .await?;
        tracing::info!(term = leadership.term().0, "this master leads");
        Ok(Self { leadership, leader_key, status, connections, successor: None })
    }

    pub(super) fn number(&self) -> Term {
        self.leadership.term()
    }

    pub(super) fn leader_key(&self) -> LeaderKeyId {
        self.leader_key
    }

    /// The way in to this term's server.
    pub(super) fn connections(&self) -> ConnectionQueue {
        self.connections.clone()
    }

    pub(super) fn add_standby_credentials(&self, view: &ElectionView) {
        for standby in &view.others {
            self.leadership.add_standby_credentials(&standby.credentials);
        }
    }

    /// Tells the term's tasks how the lease stands, and looks for a successor while it has run out.
    pub(super) fn update(
        &mut self,
        view: &ElectionView,
        membership: &Membership,
        local: &LocalMaster,
    ) {
        let status = status_of(view, local);
        if status.suspension().is_none() {
            self.successor = None;
        } else if self.successor.is_none()
            && let Some(access) = membership.access(view.other_addresses())
        {
            let term = self.number();
            self.successor =
                Some(async move { drop(Masters::new(access).later_than(term).await) }.boxed());
        }
        self.status.send_replace(status);
    }

    /// Waits until another master is found to lead. It fails as [`Leadership::failure`] does. Safe to cancel.
    pub(super) async fn replaced(&mut self) -> Result<(), Error> {
        tokio::select! {
            Some(()) = OptionFuture::from(self.successor.as_mut()) => Ok(()),
            error = self.leadership.failure() => Err(error),
        }
    }

    /// See [`Leadership::store_last`].
    pub(super) fn store_last(&self) -> impl Future<Output = ()> {
        self.leadership.store_last()
    }

    /// See [`Leadership::end`].
    pub(super) fn end(self) -> impl Future<Output = ()> {
        self.leadership.end()
    }
}

fn status_of(view: &ElectionView, local: &LocalMaster) -> LeaderStatus {
    LeaderStatus::elected(local.addresses().advertised().clone(), view)
}
