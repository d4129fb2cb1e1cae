//! What a task, a role and the cluster have had over time.

use serde_json::Value;

use crate::harness::{Cluster, number, until, until_eq};

#[test]
fn a_tasks_use_over_time_outlasts_the_task_a_restart_and_a_restore() {
    let mut cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let (task, history) = crate::harness::workloads::grow_and_end(&cluster);
    assert!(cluster.json("task list --all")[0].get("usage_history").is_none());
    for restart in [Cluster::restart_master, Cluster::restart_from_backup] {
        restart(&mut cluster);
        assert_eq!(cluster.json(&format!("task show {task}"))["usage_history"], history);
    }
}

#[tokio::test]
async fn each_sample_of_the_cluster_has_the_capacity_of_its_time() {
    let mut cluster = Cluster::with_agents(1, "cpus=1");
    let client = cluster.client().await;
    let capacities = async || {
        let samples = client.cluster_samples().await.unwrap().all().await.unwrap();
        let mut all = Vec::from_iter(
            samples.iter().map(|sample| sample.capacity.get(&offerd_client::Kind::CPUS)),
        );
        all.dedup();
        all
    };
    let until_are = async |wanted: &[u64]| {
        let wait = async {
            while capacities().await != wanted {
                tokio::time::sleep(std::time::Duration::from_millis(100)).await
            }
        };
        tokio::time::timeout(crate::harness::PATIENCE, wait).await.unwrap();
    };
    until_are(&[1000]).await;
    cluster.agents.push(cluster.start_agent("late --tethered --resources cpus=3"));
    until_are(&[1000, 4000]).await;
}

#[test]
fn a_roles_periods_have_its_share_and_no_holes() {
    let cluster = Cluster::with_agents(1, "cpus=4,mem=4GiB");
    cluster.submit("--role a -- sleep 600");
    until_eq([1], || cluster.running(["a"]));
    let is_steady = |past: &Value| {
        past["periods"].as_array().unwrap().last().is_some_and(|last| last["share"] == 0.25)
    };
    let past = until(|| Some(cluster.json("explain a --since 7d")).filter(is_steady));
    let periods = past["periods"].as_array().unwrap();
    let mut end = &past["from"];
    for period in periods {
        assert_eq!(&period["from"], std::mem::replace(&mut end, &period["until"]));
        assert!(number(&period["share"]) <= 0.25 && number(&period["fair_share"]) <= 0.25);
    }
    assert_eq!(end, &past["until"]);
}
