//! Reading a master's metrics. The master must have been started with `--metrics-listen`.

use std::collections::BTreeMap;

use super::http::fetch;
use super::{Cluster, Process, until};

/// The page as Prometheus would fetch it.
pub(crate) fn scrape(master: &Process) -> String {
    let address = until(|| {
        Some(master.stderr().split_once("serving metrics address=")?.1.lines().next()?.to_owned())
    });
    fetch(&format!("http://{address}/metrics"), &[], None).1
}

/// The value of each series, by its name with its labels.
pub(crate) fn metrics_of(master: &Process) -> BTreeMap<String, f64> {
    let text = scrape(master);
    let series = text
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| line.rsplit_once(' ').unwrap());
    series.map(|(name, value)| (name.into(), value.parse().unwrap())).collect()
}

pub(crate) fn metrics(cluster: &Cluster) -> BTreeMap<String, f64> {
    metrics_of(cluster.master.as_ref().unwrap())
}
