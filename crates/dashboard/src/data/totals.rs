//! The cluster's totals over the last hour, for the charts.
//!
//! A master loses its samples when it stops, so the dashboard takes its own. It uses the master's samples only for the
//! time before the dashboard started.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use offerd_client::{Client, ClusterSample, Error, ErrorKind, Time};
use offerd_model::limits;
use offerd_model::usage_views::ClusterSampleParts;

const EVERY: Duration = Duration::from_secs(2);
const KEPT_FOR: Duration = Duration::from_hours(1);
/// A sample stands for the time since the one before, if that is less than this many of their intervals. Otherwise
/// nothing is known of that time.
const LATE_FACTOR: f64 = 2.5;

/// Oldest first. Each sample has the time that it stands for.
#[derive(Debug, Default)]
pub(crate) struct Totals(Mutex<VecDeque<(Range<Time>, ClusterSample)>>);

impl Totals {
    pub(crate) async fn keep_up(&self, client: &Client) -> Infallible {
        let mut was_failing = false;
        loop {
            tokio::time::sleep(EVERY).await;
            let failure = self.sample(client).await.err();
            if let Some(error) = failure.as_ref().filter(|_| !was_failing) {
                tracing::warn!("the charts of the cluster have a gap: {error}");
            }
            was_failing = failure.is_some();
        }
    }

    pub(crate) async fn sample(&self, client: &Client) -> Result<(), Error> {
        let is_first = self.samples().is_empty();
        if is_first {
            let earlier = match client.cluster_samples().await {
                // A master of release 0.2 has none.
                Err(error) if error.kind() == ErrorKind::Other => Vec::new(),
                listing => listing?.all().await?,
            };
            for sample in earlier {
                self.add(sample, limits::USAGE_EVERY);
            }
        }
        let cluster = client.status().await?;
        let (at, used) = (SystemTime::now().into(), cluster.used.into());
        let interval = if is_first { limits::USAGE_EVERY } else { EVERY };
        self.add(
            ClusterSampleParts {
                at,
                capacity: cluster.capacity,
                allocated: cluster.allocated,
                used,
            }
            .into(),
            interval,
        );
        Ok(())
    }

    pub(crate) fn samples(&self) -> MutexGuard<'_, VecDeque<(Range<Time>, ClusterSample)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, sample: ClusterSample, interval: Duration) {
        let mut samples = self.samples();
        // This also drops those that are in the future, after the clock has been set back.
        samples.retain(|(time, _)| time.end < sample.at && sample.at - time.end < KEPT_FOR);
        let last = samples.back().map(|(time, _)| time.end);
        let last = last.filter(|&last| sample.at - last < interval.mul_f64(LATE_FACTOR));
        samples.push_back((last.unwrap_or(sample.at)..sample.at, sample));
    }
}
