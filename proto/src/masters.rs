//! Finding the leader among the masters, and noticing when another has taken its place.
//!
//! A standby passes connections on to the leader, so any address will do. What a peer must do itself is
//! refuse an older term, and not wait for ever on a leader that has frozen or been cut off.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::stream::{self, FuturesUnordered, StreamExt};
use offerd_model::{Capabilities, Term, limits};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Streaming};

use crate::connect::{CLOSES, CONNECT_TIMEOUT, connect_to};
use crate::v1::leader_service_client::LeaderServiceClient;
use crate::{Access, Backoff, ConnectError, Connection, MasterAddress, describe, v1};

/// How often an elected leader shows that it is there.
pub const HEARTBEAT_EVERY: Duration = Duration::from_secs(1);
/// After this long with no heartbeat, the other masters are tried.
const SILENCE: Duration = Duration::from_secs(2);
/// The pauses between those tries grow to this, as they can go on for as long as etcd is down.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The head start of each address over the next.
const HEAD_START: Duration = Duration::from_millis(200);
/// A connection through a standby is kept if the leader does not answer directly in this time.
const SHORTCUT_TIMEOUT: Duration = Duration::from_secs(1);

/// The masters of a cluster, and the highest term heard from any. Clones share both.
#[derive(Clone)]
pub struct Masters(Arc<Shared>);

/// Leaves the token out.
impl std::fmt::Debug for Masters {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Masters").field(&self.0.access).finish()
    }
}

struct Shared {
    access: Access,
    /// The access file's token, until an agent trades it for its own.
    token: Mutex<String>,
    /// The access file's addresses, and then those that leaders have named.
    addresses: Mutex<Vec<MasterAddress>>,
    term: watch::Sender<Term>,
}

/// A connection that reached the leader.
#[derive(Debug, Clone)]
pub struct Leader {
    /// For any of the generated clients.
    pub connection: Connection,
    /// `None` from a release that does not say, or if the token is refused.
    pub term: Option<Term>,
    /// Its release of offerd, where it gives its term.
    pub version: String,
    /// The needs of a task that it knows. It would ignore the field behind any other.
    pub capabilities: Capabilities,
    dialled: MasterAddress,
    own_address: Option<MasterAddress>,
    is_elected: bool,
}

impl Masters {
    /// The masters that an access file names.
    pub fn new(access: Access) -> Self {
        Self(Arc::new(Shared {
            addresses: Mutex::new(access.masters.clone()),
            token: Mutex::new(access.token.clone()),
            access,
            term: watch::Sender::default(),
        }))
    }

    /// The access that this was made from.
    pub fn access(&self) -> &Access {
        &self.0.access
    }

    /// Makes later connections use another token.
    pub fn use_token(&self, token: &str) {
        token.clone_into(&mut self.token());
    }

    /// Notes a term. Returns false if it is below one that has been heard.
    pub fn admit(&self, term: Term) -> bool {
        self.0
            .term
            .send_if_modified(|highest| std::mem::replace(highest, term.max(*highest)) < term);
        self.term() <= term
    }

    /// The highest term that has been heard.
    pub fn term(&self) -> Term {
        *self.0.term.borrow()
    }

    /// Waits until a higher term than `term` has been heard.
    pub async fn passed(&self, term: Term) {
        _ = self.0.term.subscribe().wait_for(|&highest| highest > term).await;
    }

    /// Connects to the leader, by the first address that leads to it.
    pub async fn dial(&self) -> Result<Leader, ConnectError> {
        self.dial_from(Term::default()).await
    }

    /// Waits until a leader with a higher term than this one's answers.
    pub async fn successor(&self, leader: &Leader) -> Leader {
        let Some(term) = leader.term.filter(|_| leader.is_elected) else {
            return std::future::pending().await;
        };
        let heartbeats =
            stream::once(watch_leader(leader.connection.clone())).flat_map(stream::iter).flatten();
        let mut heartbeats = std::pin::pin!(
            heartbeats.map(Result::ok).flat_map(stream::iter).chain(stream::pending())
        );
        let mut ask_at = None;
        loop {
            let search = async {
                sleep(SILENCE).await;
                self.later_than(term).await
            };
            let heartbeat = tokio::select! {
                Some(heartbeat) = heartbeats.next() => heartbeat,
                successor = search => return successor,
            };
            self.learn(&leader.dialled, &heartbeat);
            // All its peers hear this at once, and their tries all land on it while etcd is down.
            let later = || Instant::now() + LONGEST_PAUSE.mul_f64(0.1 + fastrand::f64());
            ask_at = heartbeat.suspended.then(|| ask_at.unwrap_or_else(later));
            if ask_at.take_if(|at| *at <= Instant::now()).is_some()
                && let Ok(successor @ Leader { term: Some(_), .. }) =
                    self.dial_from(Term(term.0 + 1)).await
            {
                return successor;
            }
        }
    }

    /// Tries the masters until one with a higher term than `term` answers.
    pub async fn later_than(&self, term: Term) -> Leader {
        let mut backoff = Backoff::up_to(LONGEST_PAUSE);
        loop {
            if let Ok(leader @ Leader { term: Some(_), .. }) =
                self.dial_from(Term(term.0 + 1)).await
            {
                return leader;
            }
            sleep(backoff.next_pause()).await;
        }
    }

    async fn dial_from(&self, least: Term) -> Result<Leader, ConnectError> {
        let mut untried = self.addresses().clone().into_iter();
        let (mut attempts, mut failures) = (FuturesUnordered::new(), Vec::new());
        loop {
            attempts.extend(untried.next().map(|address| self.attempt(address, least)));
            tokio::select! {
                outcome = attempts.next() => match outcome {
                    Some(Ok(leader)) => return Ok(self.connect_directly(leader, least).await),
                    Some(Err(failure)) => failures.push(failure),
                    None => return Err(sum_up(failures)),
                },
                () = sleep(HEAD_START), if untried.len() > 0 => {}
            }
        }
    }

    /// Replaces a connection through a standby with one straight to the leader, if it can. A standby
    /// in between is one more thing that can fail.
    async fn connect_directly(&self, leader: Leader, least: Term) -> Leader {
        let is_better = |own: &MasterAddress| {
            leader.is_elected && *own != leader.dialled && self.addresses().contains(own)
        };
        match leader.own_address.clone().filter(is_better) {
            Some(own) => timeout(SHORTCUT_TIMEOUT, self.attempt(own, least))
                .await
                .ok()
                .and_then(Result::ok)
                .unwrap_or(leader),
            None => leader,
        }
    }

    async fn attempt(&self, dialled: MasterAddress, least: Term) -> Result<Leader, ConnectError> {
        let greet = async {
            let token = self.token().clone();
            let connection = connect_to(&dialled, &self.0.access, &token).await?;
            let first = async { watch_leader(connection.clone()).await?.message().await };
            match first.await {
                Ok(greeting) => Ok((connection, greeting)),
                // The call that follows meets a bad token too, and reports it as usual.
                Err(status)
                    if matches!(status.code(), Code::Unimplemented | Code::Unauthenticated) =>
                {
                    Ok((connection, None))
                }
                Err(status) => Err(ConnectError::NoLeader(describe(&status))),
            }
        };
        let silent = |_| ConnectError::Unreachable(format!("{dialled} (no answer in 5 s)"));
        let (connection, greeting) = timeout(CONNECT_TIMEOUT, greet).await.map_err(silent)??;
        let term = greeting.as_ref().map(|greeting| Term(greeting.term));
        if let Some(term) = term.filter(|&term| term < least || !self.admit(term)) {
            return Err(ConnectError::NoLeader(format!(
                "the master at {dialled} has been replaced (its term is {}, and {} has been seen): stop it",
                term.0,
                self.term().0
            )));
        }
        let greeting = greeting.unwrap_or_default();
        self.learn(&dialled, &greeting);
        let v1::Master { address, version } = greeting.master.unwrap_or_default();
        Ok(Leader {
            connection,
            term,
            version,
            capabilities: crate::convert::flat::capabilities(&greeting.capabilities, true),
            dialled,
            own_address: address.parse().ok(),
            is_elected: greeting.elected,
        })
    }

    /// Learns the masters' addresses from the leader. A peer that dialled an address which the leader
    /// does not list, such as a proxy's, learns none, since it may not be able to reach them.
    fn learn(&self, dialled: &MasterAddress, leader: &v1::Leader) {
        let named = leader
            .master
            .iter()
            .chain(&leader.standbys)
            .filter_map(|master| master.address.parse().ok());
        let named: Vec<MasterAddress> = named.collect();
        if named.contains(dialled) {
            let mut addresses = self.addresses();
            addresses.retain(|old| !named.contains(old) || self.0.access.masters.contains(old));
            let stated = self.0.access.masters.len();
            addresses.splice(
                stated..stated,
                named.into_iter().filter(|new| !self.0.access.masters.contains(new)),
            );
            addresses.truncate(stated + limits::MASTERS);
        }
    }

    fn token(&self) -> MutexGuard<'_, String> {
        self.0.token.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn addresses(&self) -> MutexGuard<'_, Vec<MasterAddress>> {
        self.0.addresses.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn watch_leader(connection: Connection) -> tonic::Result<Streaming<v1::Leader>> {
    Ok(LeaderServiceClient::new(connection)
        .watch_leader(v1::WatchLeaderRequest {})
        .await?
        .into_inner())
}

/// Chooses the one error to report when no address led to the leader. A master's own answer says the
/// most. An untrusted peer is a final error only if no other address might work.
fn sum_up(failures: Vec<ConnectError>) -> ConnectError {
    let (mut causes, mut untrusted, mut any_is_down) = (Vec::new(), None, false);
    let mut closing = None;
    for failure in failures {
        match &failure {
            ConnectError::NoLeader(why) if why.ends_with(CLOSES) => closing = Some(failure),
            ConnectError::NoLeader(_) => return failure,
            ConnectError::Unreachable(cause) => {
                any_is_down = true;
                causes.push(cause.clone());
            }
            ConnectError::Untrusted(cause) => {
                causes.push(format!("where {cause}"));
                untrusted = Some(failure);
            }
        }
    }
    closing
        .or(untrusted.filter(|_| !any_is_down))
        .unwrap_or_else(|| ConnectError::Unreachable(causes.join(" or ")))
}
