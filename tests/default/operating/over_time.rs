//! What a task, a role and the cluster have had over time.

use serde_json::Value;

use crate::harness::http::fetch;
use crate::harness::servers::start_dashboard;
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

#[test]
fn a_dashboard_that_starts_late_draws_the_capacity_of_each_time() {
    let mut cluster = Cluster::with_agents(1, "cpus=1");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let client = runtime.block_on(cluster.client());
    let samples =
        || runtime.block_on(async { client.cluster_samples().await.unwrap().all().await.unwrap() });
    until_eq(true, || samples().len() >= 2);
    cluster.agents.push(cluster.start_agent("late --tethered --resources cpus=3"));
    cluster.until_connected(2);

    let (_dashboard, url) = start_dashboard(&cluster, "");
    let page = until(|| {
        Some(fetch(&format!("{url}cluster"), &[], None)).filter(|(status, _)| *status == 200)
    })
    .1;
    // The top of the chart is at 2 and its bottom at 100, so one cpu of four is at 75.5.
    let line =
        page.split_once(r#"class="line capacity" d=""#).unwrap().1.split_once('"').unwrap().0;
    assert!(line.starts_with("M0.0 75.5V75.5H") && line.contains("V2.0H"), "{line}");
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
