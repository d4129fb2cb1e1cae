//! One master's part in the election: it keeps its lease, and creates the leader key if there is none.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::{ElectionView, LeaderKey, LeaderKeyId, Member};
use crate::error::Error;
use crate::etcd::wire::{Compare, Op, TxnRequest};
use crate::etcd::{Etcd, Timeouts, keys};
use crate::high_water::HighWaterMark;

const POLL_EVERY: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub(crate) struct Candidate {
    etcd: Etcd,
    member: Member,
    /// Has the latest term, which the member announces. `offerd master restore` has none.
    high_water: Option<HighWaterMark>,
    lease: Option<i64>,
}

impl Candidate {
    pub(crate) fn new(etcd: Etcd, member: Member, high_water: Option<HighWaterMark>) -> Self {
        Self { etcd, member, high_water, lease: None }
    }

    /// Takes part in the election, and keeps `view` up to date, until the future is dropped.
    pub(crate) async fn campaign(&mut self, view: &watch::Sender<ElectionView>) -> Infallible {
        loop {
            let was_failing = view.borrow().etcd_error.is_some();
            match self.poll().await {
                Ok(seen) => {
                    if was_failing {
                        tracing::info!("etcd is back");
                    }
                    view.send_replace(seen);
                }
                Err(error) => {
                    if !was_failing {
                        tracing::warn!("{error}");
                    }
                    view.send_modify(|view| view.etcd_error = Some(error.to_string()));
                }
            }
            sleep(POLL_EVERY).await;
        }
    }

    /// Gives up the lease, so that another master can take over without waiting for it to run out.
    pub(crate) async fn resign(&mut self) {
        if let Some(lease) = self.lease.take() {
            _ = self.etcd.revoke_lease(lease).await;
        }
    }

    /// Renews the lease, and creates the leader key if no master holds it.
    async fn poll(&mut self) -> Result<ElectionView, Error> {
        let (lease, until) = self.hold_lease().await?;
        let member_key = format!("{}{lease:x}", keys::MASTERS);
        let mut found = self.etcd.read(keys::ELECTION, Timeouts::SHORT).await?;
        let own = self.announcement();
        let put = |etcd: &Etcd, name| Op::put(etcd.key(keys::ELECTION, name), own.clone(), lease);
        let announced = found.get(&member_key).map(|key| &key.value);
        if announced != Some(&own) {
            let request =
                TxnRequest { compare: Vec::new(), success: vec![put(&self.etcd, &member_key)] };
            match self.etcd.transact(|| request.clone(), Timeouts::LONG).await {
                // A member goes on with an old announcement, or a full etcd would hide the leader from it.
                Err(Error::EtcdFull) if announced.is_some() => {}
                outcome => drop(outcome?),
            }
        }
        if !found.contains_key(keys::LEADER) {
            let request = TxnRequest {
                compare: vec![Compare::created_at(self.etcd.key(keys::ELECTION, keys::LEADER), 0)],
                success: vec![
                    put(&self.etcd, keys::LEADER),
                    Op::put(self.etcd.key("", keys::COUNTER), keys::count(0), 0),
                ],
            };
            self.etcd.transact(|| request.clone(), Timeouts::LONG).await?;
            found = self.etcd.read(keys::ELECTION, Timeouts::SHORT).await?;
        }
        found.remove(&member_key);
        let member = |value: &[u8]| serde_json::from_slice::<Member>(value).unwrap_or_default();
        let leader_key = found.remove(keys::LEADER).map(|key| LeaderKey {
            id: LeaderKeyId { revision: key.create_revision, lease: key.lease },
            holder: member(&key.value),
            own_until: (key.lease == lease).then_some(until),
        });
        Ok(ElectionView {
            leader_key,
            others: found.values().map(|key| member(&key.value)).collect(),
            etcd_error: None,
        })
    }

    /// This master's [`Member`] as it is now, in JSON.
    fn announcement(&mut self) -> Vec<u8> {
        if let Some((cluster, term)) = self.high_water.as_ref().map(HighWaterMark::latest_term) {
            (self.member.cluster, self.member.term) = (cluster, term.0);
        }
        serde_json::to_vec(&self.member).expect("it has only text keys")
    }

    /// Returns the lease's id and when it runs out. That is counted from before the request, so this
    /// master stops trusting the lease before etcd ends it.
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
