//! One of several masters on etcd. It stands by, leads when it is elected, and stands by again.
//!
//! A leader that cannot renew its lease is *suspended*: it keeps its connections and answers
//! questions, but starts nothing and takes no changes. So a hiccup of etcd's costs the cluster nothing. It steps
//! down when it learns, from etcd or from the other masters, that another has taken over.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, OptionFuture};
use futures_util::stream::{self, Stream};
use offerd_model::views::MasterViewParts;
use offerd_proto::{Access, MasterAddress, Masters, sha256};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use crate::access::{Tokens, Trust};
use crate::authority::Authority;
use crate::data_dir::DataDir;
use crate::door::{self, Entrance, Route, Way};
use crate::election::{Candidate, Member, Seat, View};
use crate::etcd::Etcd;
use crate::leadership::{Leadership, Office};
use crate::records::{self, Contents, Entries};
use crate::site::Site;
use crate::store::{Extent, Fenced, Store, read_some_of_etcd};
use crate::{Error, history, server};

/// How long a master that has never joined waits for etcd. Its flags are more likely wrong than etcd down.
const FIRST_CONTACT: Duration = Duration::from_secs(10);

pub(crate) async fn run(
    mut etcd: Etcd,
    site: Site,
    listener: TcpListener,
    ready: impl FnOnce(),
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let (mut stop, route, mut door) =
        (std::pin::pin!(stop), watch::Sender::default(), JoinSet::new());
    // Until there is a certificate to answer with, it closes each connection, so that peers try the next master.
    door.spawn(door::admit(listener, route.subscribe()));
    let (cluster, tokens) = tokio::select! {
        found = first_contact(&mut etcd, &site.data_dir) => found?,
        () = &mut stop => return Ok(()),
    };
    let member = Member {
        address: site.addresses.advertised.to_string(),
        version: offerd_model::VERSION.into(),
        credentials: tokens.credentials(),
    };
    let (mut candidate, view) = (Candidate::new(etcd.clone(), &member), watch::Sender::default());
    let mut master = Master {
        etcd,
        site,
        tokens,
        cluster,
        trust: None,
        route,
        why_not: watch::Sender::default(),
        reign: None,
        last_seat: 0,
        copying: None,
        filed: None,
    };
    let (views, (resign, resigning)) = (view.subscribe(), oneshot::channel::<()>());
    // In a task of its own, since loading a large store must not hold up the lease.
    let standing = tokio::spawn(async move {
        tokio::select! {
            _ = resigning => {}
            never = candidate.stand(&view) => match never {},
        }
        candidate.resign().await;
    });
    let outcome = tokio::select! {
        () = stop => Ok(()),
        Err(error) = master.follow(views, ready) => Err(error),
    };
    drop(door);
    let ending = master.reign.take().map(|reign| reign.leadership.end());
    drop(resign);
    _ = standing.await;
    OptionFuture::from(ending).await;
    outcome
}

/// The cluster in etcd, if there is one yet, and this master's tokens. It must be the cluster of the data folder.
async fn first_contact(
    etcd: &mut Etcd,
    data_dir: &DataDir,
) -> Result<(Option<String>, Tokens), Error> {
    let (deadline, mut has_warned) = (Instant::now() + FIRST_CONTACT, false);
    let (files, key_of) =
        (Tokens::filed_in(data_dir), |file: &Access| records::credential_key(&sha256(&file.token)));
    let keys: Vec<_> =
        records::IDENTITY.map(String::from).into_iter().chain(files.iter().map(key_of)).collect();
    let entries = loop {
        match read_some_of_etcd(etcd, &keys).await {
            Err(error @ Error::EtcdAway { .. })
                if data_dir.is_on_etcd() || Instant::now() < deadline =>
            {
                (!std::mem::replace(&mut has_warned, true)).then(|| warn!("{error}; trying again"));
                sleep(Duration::from_millis(200)).await;
            }
            found => break found?,
        }
    };
    let cluster = authority(etcd, &entries)?.map(|authority| sha256(&authority.certificate));
    check_cluster(etcd, data_dir, files.first().map(Access::cluster).as_ref(), cluster.as_ref())?;
    let is_valid = |file: &Access, kind| {
        records::credential(&entries, &key_of(file))
            .is_some_and(|stored| stored.is_masters_own(kind))
    };
    Tokens::kept_or_new(data_dir, is_valid).map(|tokens| (cluster, tokens))
}

fn authority(etcd: &Etcd, entries: &Entries) -> Result<Option<Authority>, Error> {
    let found =
        entries.contains_key(records::IDENTITY[0]).then(|| records::identify(entries)).transpose();
    Ok(found
        .map_err(|problem| Error::unreadable(etcd.place(), problem))?
        .map(|(_, authority)| authority))
}

/// Otherwise a mistyped prefix would start a new cluster, and overwrite the access files of the old.
fn check_cluster(
    etcd: &Etcd,
    data_dir: &DataDir,
    own: Option<&String>,
    stored: Option<&String>,
) -> Result<(), Error> {
    let (path, place) = (data_dir.path(""), etcd.place());
    match (own, stored) {
        (Some(_), None) => Err(Error::NotInEtcd { path, place }),
        (Some(own), Some(stored)) if own != stored => Err(Error::OtherCluster { path, place }),
        _ => Ok(()),
    }
}

struct Master {
    etcd: Etcd,
    site: Site,
    tokens: Tokens,
    /// See [`Access::cluster`]. `None` until there is one.
    cluster: Option<String>,
    /// `None` until the leader honours this master's tokens.
    trust: Option<Trust>,
    route: watch::Sender<Route>,
    /// What a peer is told when there is no leader for it.
    why_not: watch::Sender<String>,
    reign: Option<Reign>,
    /// The last seat in which it has led. It leads only once in each.
    last_seat: i64,
    /// The seat of the master whose history it copies.
    copying: Option<(i64, JoinSet<()>)>,
    /// The other masters in the access files, once those are written.
    filed: Option<Vec<MasterAddress>>,
}

struct Reign {
    leadership: Leadership,
    office: watch::Sender<Office>,
    entrance: Entrance,
    /// While it is suspended: ends when another master answers with a later term.
    search: Option<BoxFuture<'static, ()>>,
}

impl Master {
    async fn follow(
        &mut self,
        mut views: watch::Receiver<View>,
        ready: impl FnOnce(),
    ) -> Result<Infallible, Error> {
        let mut ready = Some(ready);
        loop {
            let is_replaced = match &mut self.reign {
                Some(Reign { leadership, search, .. }) => tokio::select! {
                    seen = views.changed() => seen.map(|()| false),
                    Some(()) = OptionFuture::from(search.as_mut()) => Ok(true),
                    error = leadership.failure() => return Err(error),
                },
                None => views.changed().await.map(|()| false),
            };
            let is_replaced =
                is_replaced.map_err(|_| Error::Internal("the election has ended".into()))?;
            let mut view = views.borrow_and_update().clone();
            let own = view
                .seat
                .as_ref()
                .filter(|seat| seat.own_until.is_some())
                .map(|seat| seat.revision);
            if let Some(reign) = self.reign.take_if(|_| is_replaced || own != Some(self.last_seat))
            {
                warn!(term = reign.leadership.term.0, "this master no longer leads");
                tokio::spawn(reign.leadership.end());
            }
            self.publish(&view);
            match self.act(&view, own).await {
                Ok(()) => {}
                Err(
                    error @ (Error::EtcdAway { .. } | Error::EtcdRefused { .. } | Error::Deposed),
                ) => {
                    (*self.why_not.borrow() != no_leader(&error.to_string()))
                        .then(|| warn!("{error}"));
                    view.trouble = Some(error.to_string());
                }
                Err(error) => return Err(error),
            }
            self.stand_by(&view);
            self.publish(&view);
            if let Some(ready) = ready.take_if(|_| self.filed.is_some()) {
                info!(address = %self.site.addresses.bound, data_dir = ?self.site.data_dir.path(""), "master is ready");
                ready();
            }
        }
    }

    /// All that needs etcd.
    async fn act(&mut self, view: &View, own: Option<i64>) -> Result<(), Error> {
        if view.trouble.is_some() {
            return Ok(());
        }
        if let Some(seat) = own.filter(|&seat| seat != self.last_seat) {
            self.lead(seat, view).await?;
        }
        if let Some(reign) = &self.reign {
            for other in &view.others {
                reign.leadership.honour(&other.credentials);
            }
        }
        self.file_access(view).await
    }

    async fn lead(&mut self, seat: i64, view: &View) -> Result<(), Error> {
        let mut store = Store::Etcd(Fenced::new(self.etcd.clone(), seat).into());
        let entries = store.read_all(Extent::WithoutPieces).await?;
        let stored = (!entries.is_empty()).then(|| Contents::decode(&entries)).transpose();
        let stored = stored.map_err(|problem| Error::unreadable(self.etcd.place(), problem))?;
        let found = stored.as_ref().map(|contents| sha256(&contents.authority.certificate));
        check_cluster(&self.etcd, &self.site.data_dir, self.cluster.as_ref(), found.as_ref())?;

        let (office, (entrance, incoming)) = (watch::Sender::new(self.office(view)), entrance());
        let contents = stored.map_or_else(Contents::new, Ok)?;
        let leadership = Leadership::begin(
            store,
            contents,
            &self.tokens.credentials(),
            office.subscribe(),
            &self.site,
            incoming,
        )
        .await?;
        info!(term = leadership.term.0, "this master leads");
        (self.reign, self.last_seat) =
            (Some(Reign { leadership, office, entrance, search: None }), seat);
        Ok(())
    }

    /// Writes the access files once the leader honours them, and again when a master joins.
    async fn file_access(&mut self, view: &View) -> Result<(), Error> {
        if self.filed.is_none() {
            let keys: Vec<_> = self
                .tokens
                .credentials()
                .keys()
                .map(|hash| records::credential_key(hash))
                .collect();
            if read_some_of_etcd(&mut self.etcd, &keys).await?.len() < keys.len() {
                return Ok(());
            }
            let entries = read_some_of_etcd(&mut self.etcd, &records::IDENTITY).await?;
            let Some(authority) = authority(&self.etcd, &entries)? else { return Ok(()) };
            let (refusal, incoming) = entrance();
            let identity = self.site.identity(&authority)?;
            tokio::spawn(server::refuse(incoming, identity, self.why_not.subscribe()));
            self.route.send_modify(|route| route.refusal = Some(refusal));
            self.site.data_dir.mark_on_etcd()?;
            self.cluster = Some(sha256(&authority.certificate));
            self.trust = Some(self.site.trust(&authority.certificate));
        }
        let others = other_addresses(view);
        if let Some(trust) = self.trust.as_ref().filter(|_| self.filed.as_ref() != Some(&others)) {
            let written = self.tokens.write_files(
                &self.site.data_dir,
                trust,
                &self.site.addresses,
                Some(&others),
            );
            match self.filed.replace(others) {
                Some(_) => written.unwrap_or_else(|error| warn!("{error}")),
                None => written?,
            }
        }
        Ok(())
    }

    fn stand_by(&mut self, view: &View) {
        let seat = view.seat.as_ref().filter(|seat| seat.own_until.is_none());
        self.copying.take_if(|(revision, _)| seat.is_none_or(|seat| seat.revision != *revision));
        if let (None, Some(Seat { revision, holder, .. }), Some(trust)) =
            (&self.copying, seat, &self.trust)
        {
            info!(leader = holder.address, "this master stands by");
            let (access, mut task) = (
                self.tokens.access(holder.address.parse().into_iter().collect(), trust),
                JoinSet::new(),
            );
            task.spawn(history::copy_from(access, self.site.data_dir.archives()));
            self.copying = Some((*revision, task));
        }
    }

    fn publish(&mut self, view: &View) {
        let (office, own_address) = (self.office(view), self.site.addresses.advertised.to_string());
        let mut cause = "an election is under way: try again shortly".to_owned();
        let way = match (&mut self.reign, &view.seat) {
            (Some(reign), _) => {
                let search = || {
                    let access = self.tokens.access(other_addresses(view), self.trust.as_ref()?);
                    let term = reign.leadership.term;
                    Some(async move { drop(Masters::new(access).later_than(term).await) }.boxed())
                };
                reign.search = office.doubt().and_then(|_| reign.search.take().or_else(search));
                reign.office.send_replace(office);
                Some(Way::Here(reign.entrance.clone()))
            }
            (None, Some(Seat { revision, holder, own_until: None })) => {
                cause = format!(
                    "this one cannot reach it at {}: check that master, and its --advertise",
                    holder.address
                );
                (holder.address != own_address)
                    .then(|| Way::Onward(holder.address.clone(), *revision))
            }
            (None, _) => None,
        };
        self.why_not.send_replace(no_leader(view.trouble.as_ref().unwrap_or(&cause)));
        self.route.send_if_modified(|route| {
            let before = (route.seat(), route.is_hopeful);
            (route.way, route.is_hopeful) = (way, view.trouble.is_none());
            before != (route.seat(), route.is_hopeful)
        });
    }

    fn office(&self, view: &View) -> Office {
        let standby = |other: &Member| {
            MasterViewParts { address: other.address.clone(), version: other.version.clone() }
                .into()
        };
        Office {
            address: self.site.addresses.advertised.clone(),
            standbys: view.others.iter().map(standby).collect(),
            sure_until: Some(
                view.seat.as_ref().and_then(|seat| seat.own_until).unwrap_or_else(Instant::now),
            ),
            trouble: view.trouble.clone(),
        }
    }
}

fn no_leader(cause: &str) -> String {
    format!("tasks run on, but the cluster has no leader to be had, since {cause}")
}

fn other_addresses(view: &View) -> Vec<MasterAddress> {
    view.others.iter().filter_map(|other| other.address.parse().ok()).collect()
}

/// Each connection in the queue has a descriptor, which bounds it.
fn entrance() -> (Entrance, impl Stream<Item = std::io::Result<TcpStream>> + use<>) {
    let (entrance, mut queue) = mpsc::unbounded_channel();
    (entrance, stream::poll_fn(move |context| queue.poll_recv(context).map(|next| next.map(Ok))))
}
