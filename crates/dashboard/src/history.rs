//! The cluster's totals over the last hour, for the charts. It starts from the ten minutes that the
//! master has.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use offerd_client::{Client, ClusterView, Error, Kind, Resources, Time};

const EVERY: Duration = Duration::from_secs(2);
const SAMPLES: usize = 1800;

#[derive(Debug, Clone)]
pub(crate) struct Sample {
    pub(crate) at: Time,
    pub(crate) capacity: Resources,
    pub(crate) allocated: Resources,
    pub(crate) used: Resources,
}

impl From<ClusterView> for Sample {
    fn from(cluster: ClusterView) -> Self {
        Self {
            at: SystemTime::now().into(),
            capacity: cluster.capacity,
            allocated: cluster.allocated,
            used: cluster.used.into(),
        }
    }
}

#[derive(Debug)]
pub(crate) struct History(Mutex<VecDeque<Sample>>);

impl History {
    /// Reads the master's samples. They have only cpus and memory, and no capacity, so today's
    /// capacity is used.
    pub(crate) async fn recall(client: &Client) -> Result<Self, Error> {
        let (present, mut sums) = (Sample::from(client.status().await?), BTreeMap::new());
        let capacity = Resources::from_iter(
            [Kind::CPUS, Kind::MEM].map(|kind| (kind.clone(), present.capacity.get(&kind))),
        );
        for mut role in client.usage_by_role().await?.all().await? {
            // A role's last sample may be dated when its page was read. Other roles have no sample
            // at that time, so the sum would be too low.
            role.history.pop();
            for part in role.history.into_iter().filter(|part| part.at < present.at) {
                let (allocated, used) = Default::default();
                let sum = sums.entry(part.at).or_insert(Sample {
                    at: part.at,
                    capacity: capacity.clone(),
                    allocated,
                    used,
                });
                (sum.allocated, sum.used) = (
                    sum.allocated.saturating_add(&part.allocated),
                    sum.used.saturating_add(&part.used),
                );
            }
        }
        Ok(Self(Mutex::new(sums.into_values().chain([present]).collect())))
    }

    pub(crate) async fn keep_up(&self, client: &Client) -> Infallible {
        loop {
            tokio::time::sleep(EVERY).await;
            if let Ok(cluster) = client.status().await {
                let mut samples = self.samples();
                samples.push_back(cluster.into());
                let excess = samples.len().saturating_sub(SAMPLES);
                samples.drain(..excess);
            }
        }
    }

    /// The samples, oldest first. There is always at least one.
    pub(crate) fn samples(&self) -> MutexGuard<'_, VecDeque<Sample>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
