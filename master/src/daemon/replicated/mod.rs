//! One of several masters on etcd. It stands by, leads when it is elected, and stands by again.
//!
//! A leader that cannot renew its lease is *suspended*: it keeps its connections and answers questions,
//! but starts nothing and takes no changes. So a short outage of etcd costs the cluster nothing. The
//! leader steps down when it learns, from etcd or from the other masters, that another has taken over. It
//! also steps down if etcd has gone back in time, and then begins a new term if it still has the leader key.
//!
//! A snapshot of etcd can give the key back to a leader that had been replaced and had not noticed. To that leader
//! nothing seems to have happened but an outage. So each master announces the latest term that it has seen.

mod elected_term;
mod membership;
mod standby;

use std::convert::Infallible;
use std::pin::pin;

use offerd_model::Term;
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};
use tracing::{info, warn};

use self::elected_term::ElectedTerm;
use self::membership::Membership;
use self::standby::Standby;
use super::LocalMaster;
use crate::election::{
    Candidate, ConnectionQueue, Destination, ElectionView, LeaderKey, LeaderProxy, Member,
};
use crate::error::Error;
use crate::etcd::Etcd;
use crate::records::Position;
use crate::services;
use crate::tls::Authority;

pub(super) async fn run(
    mut etcd: Etcd,
    local: LocalMaster,
    listener: TcpListener,
    ready: impl FnOnce(),
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let mut stop = pin!(stop);
    let proxy = LeaderProxy::start(listener);
    let membership = tokio::select! {
        found = Membership::discover(&mut etcd, local.data_dir()) => found?,
        () = &mut stop => return Ok(()),
    };
    let member = Member {
        address: local.addresses().advertised().to_string(),
        version: offerd_model::VERSION.into(),
        credentials: membership.credentials(),
        ..Member::default()
    };
    let mut candidate = Candidate::new(etcd.clone(), member, Some(local.high_water().clone()));
    let (view, views) = watch::channel(ElectionView::default());
    let (resign, resigning) = oneshot::channel::<()>();
    // The candidate has a task of its own, since loading a large store must not hold up its lease.
    let campaign = tokio::spawn(async move {
        tokio::select! {
            _ = resigning => {}
            never = candidate.campaign(&view) => match never {},
        }
        candidate.resign().await;
    });

    let mut replica = Replica {
        etcd,
        local,
        membership,
        proxy,
        refusal: watch::Sender::default(),
        term: None,
        standby: Standby::default(),
    };
    let outcome = tokio::select! {
        () = stop => Ok(()),
        Err(error) = replica.follow_election(views, ready) => Err(error),
    };
    if let Some(term) = &replica.term {
        term.store_last().await;
    }
    // The term must have stopped acting before the leader key is given up.
    replica.proxy.stop_accepting();
    let draining = replica.term.take().map(ElectedTerm::end);
    drop(resign);
    _ = campaign.await;
    if let Some(draining) = draining {
        draining.await;
    }
    outcome
}

/// Makes this master lead or stand by, as the election says.
struct Replica {
    etcd: Etcd,
    local: LocalMaster,
    membership: Membership,
    proxy: LeaderProxy,
    /// What a peer is told when the proxy has no leader for it.
    refusal: watch::Sender<String>,
    term: Option<ElectedTerm>,
    standby: Standby,
}

impl Replica {
    async fn follow_election(
        &mut self,
        mut views: watch::Receiver<ElectionView>,
        ready: impl FnOnce(),
    ) -> Result<Infallible, Error> {
        let mut ready = Some(ready);
        self.publish(&ElectionView::default());
        if let Some(authority) = self.membership.found_authority() {
            self.serve_refusals(authority)?;
        }
        loop {
            let is_replaced = match self.wait_for_change(&mut views).await {
                Err(error @ Error::WentBack(_)) => {
                    warn!("{error}");
                    true
                }
                outcome => outcome?,
            };
            let mut view = views.borrow_and_update().clone();
            let latest = self.membership.cluster_id().and_then(|id| view.latest_term_in(id));
            if let Some(term) = latest {
                self.note_term(term);
            }
            let is_over = |term: &mut ElectedTerm| {
                is_replaced
                    || view.own_key() != Some(term.leader_key())
                    || latest > Some(term.number())
            };
            if let Some(term) = self.term.take_if(is_over) {
                warn!(term = term.number().0, "this master no longer leads");
                tokio::spawn(term.end());
            }
            // Acting can take seconds, so peers are told what is known both before and after.
            self.publish(&view);
            match self.act(&view).await {
                Ok(()) => {}
                Err(
                    error @ (Error::EtcdAway { .. }
                    | Error::EtcdRefused { .. }
                    | Error::EtcdFull
                    | Error::Deposed
                    | Error::WentBack(_)),
                ) => {
                    let error = error.to_string();
                    if *self.refusal.borrow() != no_leader(&error) {
                        warn!("{error}");
                    }
                    view.etcd_error = Some(error);
                }
                Err(error) => return Err(error),
            }
            self.standby.follow(&view, &self.etcd, &self.membership, &self.local);
            self.publish(&view);
            if let Some(ready) = ready.take_if(|_| self.membership.has_joined()) {
                let (address, data_dir) = (self.local.addresses().bound(), self.local.data_dir());
                info!(%address, data_dir = ?data_dir.path(""), "master is ready");
                ready();
            }
        }
    }

    /// Waits for a new view. Returns `true` if instead another master is found to lead in a later term.
    async fn wait_for_change(
        &mut self,
        views: &mut watch::Receiver<ElectionView>,
    ) -> Result<bool, Error> {
        let replaced = async {
            let Some(term) = &mut self.term else { return std::future::pending().await };
            term.replaced().await.map(|()| term.number())
        };
        tokio::select! {
            changed = views.changed() => {
                changed.map(|()| false).map_err(|_| Error::Internal("the election has ended".into()))
            }
            replaced = replaced => {
                self.note_term(Term(replaced?.0 + 1));
                Ok(true)
            }
        }
    }

    /// Notes that some master has begun this term or a later one. A store that is short of it has gone back.
    fn note_term(&self, term: Term) {
        if let Some(cluster) = self.membership.cluster_id() {
            self.local.high_water().raise(cluster, Position::start_of(term));
        }
    }

    /// Takes the steps that need etcd. After an error they are tried again with the next view.
    async fn act(&mut self, view: &ElectionView) -> Result<(), Error> {
        if view.etcd_error.is_some() {
            return Ok(());
        }
        // A master that has learned from the others that it was replaced may still have the old key in its view.
        if let Some(key) = view.own_key_while_leased()
            && self.term.is_none()
        {
            let term = ElectedTerm::begin(&self.etcd, key, view, &self.membership, &self.local);
            self.term = Some(term.await?);
        }
        if let Some(term) = &self.term {
            term.add_standby_credentials(view);
        }
        if self.membership.has_joined() {
            self.membership.update_files(&self.local, view.other_addresses());
        } else if let Some(authority) = self.membership.confirm(&mut self.etcd).await? {
            if self.membership.found_authority().is_none() {
                self.serve_refusals(&authority)?;
            }
            self.membership.join(&authority, &self.local, view.other_addresses())?;
        }
        Ok(())
    }

    /// A master needs the cluster's authority for a certificate, without which it can tell a peer nothing.
    fn serve_refusals(&self, authority: &Authority) -> Result<(), Error> {
        let ((queue, incoming), identity) =
            (ConnectionQueue::new(), self.local.identity(authority)?);
        tokio::spawn(services::serve_refusals(incoming, identity, self.refusal.subscribe()));
        self.proxy.set_fallback(queue);
        Ok(())
    }

    /// Brings the leader's status, the proxy's route and its refusal up to date.
    fn publish(&mut self, view: &ElectionView) {
        let mut cause = "an election is under way: try again shortly".to_owned();
        let mut destination = Destination::Unknown;
        if let Some(term) = &mut self.term {
            term.update(view, &self.membership, &self.local);
            destination = Destination::Local(term.connections());
        } else if let Some(LeaderKey { id, holder, .. }) = view.other_leader() {
            let address = holder.address.clone();
            cause = format!(
                "this one cannot reach it at {address}: check that master, and its --advertise"
            );
            // A key with this master's own address is left from before it restarted, and will expire.
            if address != self.local.addresses().advertised().to_string() {
                destination = Destination::Remote { address, leader_key: *id };
            }
        }
        self.refusal.send_replace(no_leader(view.etcd_error.as_ref().unwrap_or(&cause)));
        self.proxy.route_to(destination, view.etcd_error.is_none());
    }
}

fn no_leader(cause: &str) -> String {
    format!("tasks run on, but the cluster has no leader to be had, since {cause}")
}
