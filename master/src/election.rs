//! Which of several masters leads. etcd decides: the leader is whoever has created one key, which
//! lasts as long as that master renews its lease.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::Error;
use crate::access::Credentials;
use crate::etcd::wire::{Compare, Op, TxnRequest};
use crate::etcd::{Etcd, Patience, keys};

const LOOK_EVERY: Duration = Duration::from_millis(200);

/// What a master says of itself. Later releases add fields.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Member {
    /// Empty for a restore.
    pub(crate) address: String,
    pub(crate) version: String,
    /// The hashes of the tokens in its access files, for the leader to store.
    pub(crate) credentials: Credentials,
}

/// What a master last saw. It stays as it was while etcd is away, but for `trouble`.
#[derive(Debug, Clone, Default)]
pub(crate) struct View {
    pub(crate) seat: Option<Seat>,
    /// Without this master.
    pub(crate) others: Vec<Member>,
    pub(crate) trouble: Option<String>,
}

#[derive(Debug, Clone)]
pub(crate) struct Seat {
    /// When it was taken, which tells it from every other.
    pub(crate) revision: i64,
    pub(crate) holder: Member,
    /// If it is this master's: no other can have it before then.
    pub(crate) own_until: Option<Instant>,
}

#[derive(Debug)]
pub(crate) struct Candidate {
    etcd: Etcd,
    member: Vec<u8>,
    lease: Option<i64>,
}

impl Candidate {
    pub(crate) fn new(etcd: Etcd, member: &Member) -> Self {
        Self {
            etcd,
            member: serde_json::to_vec(member).expect("it has only text keys"),
            lease: None,
        }
    }

    /// Stands for election for as long as it is polled.
    pub(crate) async fn stand(&mut self, view: &watch::Sender<View>) -> std::convert::Infallible {
        loop {
            let had_trouble = view.borrow().trouble.is_some();
            match self.look().await {
                Ok(seen) => {
                    had_trouble.then(|| tracing::info!("etcd is back"));
                    view.send_replace(seen);
                }
                Err(error) => {
                    (!had_trouble).then(|| tracing::warn!("{error}"));
                    view.send_modify(|view| view.trouble = Some(error.to_string()));
                }
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// Lets another take over at once.
    pub(crate) async fn resign(&mut self) {
        if let Some(lease) = self.lease.take() {
            _ = self.etcd.revoke_lease(lease).await;
        }
    }

    /// Renews the lease, and takes the seat if it is free.
    async fn look(&mut self) -> Result<View, Error> {
        let (lease, until) = self.hold_lease().await?;
        let own_key = format!("{}{lease:x}", keys::MASTERS);
        let mut found = self.etcd.read(keys::ELECTION, Patience::BRIEF).await?;
        let put =
            |etcd: &Etcd, name| Op::put(etcd.key(keys::ELECTION, name), self.member.clone(), lease);
        if !found.contains_key(&own_key) {
            let request =
                TxnRequest { compare: Vec::new(), success: vec![put(&self.etcd, &own_key)] };
            self.etcd.transact(|| request.clone()).await?;
        }
        if !found.contains_key(keys::LEADER) {
            let request = TxnRequest {
                compare: vec![Compare::created_at(self.etcd.key(keys::ELECTION, keys::LEADER), 0)],
                success: vec![
                    put(&self.etcd, keys::LEADER),
                    Op::put(self.etcd.key("", keys::COUNTER), keys::count(0), 0),
                ],
            };
            self.etcd.transact(|| request.clone()).await?;
            found = self.etcd.read(keys::ELECTION, Patience::BRIEF).await?;
        }
        found.remove(&own_key);
        let member = |value: &[u8]| serde_json::from_slice::<Member>(value).unwrap_or_default();
        let seat = found.remove(keys::LEADER).map(|key| Seat {
            revision: key.create_revision,
            holder: member(&key.value),
            own_until: (key.lease == lease).then_some(until),
        });
        Ok(View {
            seat,
            others: found.values().map(|key| member(&key.value)).collect(),
            trouble: None,
        })
    }

    /// Its time counts from before the request, so this master's clock runs out before etcd's.
    async fn hold_lease(&mut self) -> Result<(i64, Instant), Error> {
        let asked_at = Instant::now();
        let renewed = match self.lease {
            Some(id) => Some(self.etcd.renew_lease(id).await?).filter(|lease| lease.seconds > 0),
            None => None,
        };
        let lease = match renewed {
            Some(lease) => lease,
            None => self.etcd.grant_lease().await?,
        };
        self.lease = Some(lease.id);
        Ok((lease.id, asked_at + Duration::from_secs(lease.seconds as u64)))
    }
}
