//! Setting a policy, questioning it and trying a change out.

use serde_json::json;

use crate::harness::workloads::endless;
use crate::harness::{Cluster, until_eq};

#[test]
fn a_guarantee_is_lent_while_idle_and_taken_back_and_a_limit_holds() {
    let cluster = Cluster::with_agents(1, "cpus=10,mem=100GiB");
    cluster.ok("role set a --weight 100");
    cluster.ok("role set g --guarantee cpus=4");
    let _a = endless(&cluster, "a", "cpus=1");
    until_eq([10], || cluster.running(["a"]));

    for (shape, tasks) in [("cpus=3", [7, 1]), ("cpus=1", [6, 4])] {
        let _g = endless(&cluster, "g", shape);
        until_eq(tasks, || cluster.running(["a", "g"]));
        assert!(
            cluster
                .list("task")
                .iter()
                .all(|task| (task["role"] == "g") == (task["class"] == "guaranteed"))
        );
    }

    cluster.ok("role set a --limit cpus=3");
    until_eq([3, 0], || cluster.running(["a", "g"]));
    assert_eq!(cluster.json("explain a")["demands"][0]["wait"], "limit");
}

#[test]
fn a_policy_is_applied_whole_or_not_at_all_and_survives_a_restart() {
    let mut cluster = Cluster::with_agents(1, "cpus=8,mem=8GiB");
    cluster.ok("role set old --weight 2");
    let policy = "[roles.eng]\nweight = 2.5\nguarantee = \"cpus=4\"\nreservations.agent-0 = \"cpus=1\"\n\n[roles.\"eng/a\"]\nweight = 1\nlimit = \"mem=2GiB\"\nmin-run = \"1m\"\n";
    let apply =
        |text: &str| cluster.offerd(&format!("role apply {}", cluster.write("policy.toml", text)));

    apply(&policy.replace("min-run", "minrun"))
        .failed(1, &["policy.toml: line 9", "unknown field `minrun`"]);
    apply(&policy.replace("cpus=4", "cpus=40")).failed(1, &["the cluster has 8", "--force"]);
    assert_eq!(cluster.ok("role export"), "[roles.old]\nweight = 2\n");

    let diff = apply(policy).succeeded();
    assert_eq!(
        diff.lines().map(|line| line.split(':').next().unwrap()).collect::<Vec<_>>(),
        ["+ eng", "+ eng/a", "- old", "Changed 3 roles"]
    );
    cluster.kill_master();
    cluster.start_master();
    assert_eq!(cluster.ok("role export"), policy);
}

#[test]
fn a_dry_run_lists_what_would_be_revoked_and_changes_nothing() {
    let cluster = Cluster::with_agents(1, "cpus=10,mem=64GiB");
    let _jobs = ["a", "b"].map(|role| endless(&cluster, role, "cpus=1"));
    until_eq([5, 5], || cluster.running(["a", "b"]));

    let forecast = &cluster.json("role set a --weight 4 --dry-run")["forecast"];
    assert_eq!(
        [
            &forecast["roles"][0]["share_after"],
            &forecast["revocations"],
            &forecast["revoked"][0]["role"]
        ],
        [&json!(0.8), &json!(3), &json!("b")]
    );
    assert_eq!(cluster.ok("role export"), "[roles]\n");
}

#[test]
fn run_says_why_it_waits_and_starts_when_that_is_mended() {
    let cluster = Cluster::with_agents(1, "cpus=2,mem=8GiB");
    let huge = cluster.start("run --cpus 9 -- true");
    until_eq(true, || huge.stderr().contains("waiting: no agent could ever fit cpus=9"));

    let mut insisting = cluster.start("run --role g --guaranteed -- echo ran");
    until_eq(true, || insisting.stderr().contains("role g has no guarantee"));
    assert!(cluster.ok("explain echo").contains("offerd role set g --guarantee"));
    cluster.ok("agent reserve agent-0 --role g");
    assert_eq!(insisting.wait().succeeded(), "ran\n");

    cluster.ok("agent unreserve agent-0");
    assert_eq!(cluster.json("agent show agent-0")["reservations"], json!({}));
    cluster.offerd("explain nobody").failed(1, &["is no role or framework"]);
}
