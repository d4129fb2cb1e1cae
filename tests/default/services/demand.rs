//! What an autoscaler is told.

use serde_json::json;

use crate::harness::metrics::metrics;
use crate::harness::{Cluster, UNTIL_GO, until_eq};

#[test]
fn demand_is_what_waits_within_its_limit_and_ends_when_that_is_added() {
    let mut cluster = Cluster::unstarted();
    cluster.start_master_with("--metrics-listen 127.0.0.1:0");
    cluster.agents.push(cluster.start_agent("a --tethered --resources cpus=1,mem=8GiB"));
    cluster.ok("role set lab --limit cpus=4");
    assert_eq!(cluster.json("demand"), json!([]));
    cluster.submit(&format!("--role lab -n 100 --mem 64 $ {UNTIL_GO}"));
    cluster.ok(&format!(
        "service apply {}",
        cluster.service_file("web", UNTIL_GO, "cpus = 2\nconstraints = ['rack=r2']")
    ));
    let demand = || {
        let rows = cluster.json("demand").as_array().unwrap().clone();
        json!(Vec::from_iter(rows.iter().map(|row| json!([
            row["role"],
            row["count"],
            row["shape"]["cpus"],
            row["constraints"][0]["rule"]
        ]))))
    };
    until_eq(json!([["default", 1, 2, "rack=r2"], ["lab", 3, 1, null]]), demand);
    let cpus =
        |cluster: &Cluster| metrics(cluster).get("offerd_demand{resource=\"cpus\"}").copied();
    until_eq(Some(5.0), || cpus(&cluster));

    cluster
        .agents
        .push(cluster.start_agent("b --tethered --resources cpus=5,mem=8GiB --attribute rack=r2"));
    until_eq((json!([]), Some(0.0)), || (cluster.json("demand"), cpus(&cluster)));
}
