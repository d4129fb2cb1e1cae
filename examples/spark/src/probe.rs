//! Asks Spark's master what its workers are doing, and the driver how many executors it wants.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;

use crate::spark::Spark;

const TIMEOUT: Duration = Duration::from_secs(5);
const TARGET_GAUGE: &str = ".executors.numberTargetExecutors";

#[derive(Debug)]
pub(crate) struct Probe {
    http: Client<HttpConnector, Empty<Bytes>>,
    master: String,
    driver: String,
}

#[derive(Debug, Deserialize)]
pub(crate) struct SparkState {
    /// With those that have died lately.
    pub(crate) workers: Vec<SparkWorker>,
    /// `None` while the driver does not say.
    #[serde(skip)]
    pub(crate) wanted_executors: Option<u64>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct SparkWorker {
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) state: String,
    #[serde(rename = "coresused")]
    pub(crate) cores_used: u64,
}

#[derive(Debug, Deserialize)]
struct Metrics {
    gauges: BTreeMap<String, Value>,
}

impl Probe {
    pub(crate) fn new(spark: &Spark) -> Self {
        Self {
            http: Client::builder(TokioExecutor::new()).build_http(),
            master: format!("http://{}:{}/json/", spark.host, spark.master_ui_port),
            driver: format!("http://{}:{}/metrics/json/", spark.host, spark.driver_ui_port),
        }
    }

    /// `None` while the master does not answer.
    pub(crate) async fn look(&self) -> Option<SparkState> {
        let metrics = self.get::<Metrics>(&self.driver).await;
        let mut gauges = metrics.into_iter().flat_map(|metrics| metrics.gauges);
        let target = gauges.find(|(name, _)| name.ends_with(TARGET_GAUGE));
        let wanted_executors = target.and_then(|(_, gauge)| gauge["value"].as_u64());
        Some(SparkState { wanted_executors, ..self.get(&self.master).await? })
    }

    async fn get<T: DeserializeOwned>(&self, url: &str) -> Option<T> {
        let fetch = async { self.http.get(url.parse().ok()?).await.ok()?.collect().await.ok() };
        serde_json::from_slice(&timeout(TIMEOUT, fetch).await.ok()??.to_bytes()).ok()
    }
}
