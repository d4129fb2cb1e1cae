//! Events, metrics and `offerd top`.

use rustix::process::Signal;

use crate::harness::metrics::metrics;
use crate::harness::workloads::contested;
use crate::harness::{Cluster, until_eq};

fn summaries(cluster: &Cluster, flags: &str) -> Vec<String> {
    let events = cluster.json(&format!("events {flags}"));
    let line = |event: &serde_json::Value| {
        format!("{}: {}", event["by"].as_str().unwrap_or("-"), event["summary"].as_str().unwrap())
    };
    events.as_array().unwrap().iter().map(line).collect()
}

#[test]
fn events_say_who_changed_what_and_why_each_task_was_revoked() {
    let mut cluster = contested();
    cluster.ok(&format!("role set prod --min-run 1s {}", cluster.credential("second --operator")));
    cluster.master.take().unwrap().end_with(Signal::TERM);
    cluster.start_master();

    assert_eq!(
        summaries(&cluster, "--kind policy,access"),
        [
            "join: agent n1 joined",
            "operator: revoke-after = 200ms",
            "operator: role prod: weight 3",
            "operator: credential second made: operator",
            "second: role prod: weight 3, min-run 1s (was weight 3)"
        ]
    );
    let revoked = summaries(&cluster, "--role batch");
    assert!(
        revoked.len() == 3
            && revoked.iter().all(|why| why.starts_with("-: task ") && why.contains("prod")),
        "{revoked:?}"
    );
    assert_eq!(summaries(&cluster, "-n 1").len(), 1);
}

#[test]
fn a_follower_sees_each_event_once_across_a_restart() {
    let mut cluster = Cluster::with_agents(0, "");
    let follower = cluster.start("events -f --json");
    until_eq(1, || follower.stdout().lines().count());
    cluster.ok("role set a");
    cluster.master.take().unwrap().end_with(Signal::TERM);
    cluster.start_master();
    cluster.ok("role set b");
    let summary =
        |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["summary"].to_string();
    until_eq(true, || follower.stdout().contains("role b") && follower.stdout().ends_with('\n'));
    let seen = follower.stdout();
    assert_eq!(
        seen.lines().map(summary).collect::<String>(),
        r#""revoke-after = 200ms""role a: weight 1""role b: weight 1""#
    );
}

#[test]
fn metrics_have_the_clusters_figures() {
    let all = metrics(&contested());
    for (series, value) in [
        ("leader", 1.0),
        ("tasks", 4.0),
        ("revocations_total", 3.0),
        (r#"agents{state="active"}"#, 1.0),
        (r#"capacity{resource="cpus"}"#, 4.0),
        (r#"allocated{resource="mem"}"#, f64::from(1 << 30)),
        (r#"stranded{resource="mem"}"#, 3.0 * f64::from(1 << 30)),
        (r#"role_share{role="prod"}"#, 0.75),
        (r#"role_fair_share{role="batch"}"#, 0.25),
        (r#"role_waiting{role="prod"}"#, 2.0),
        (r#"role_allocated{role="batch",resource="cpus"}"#, 1.0),
    ] {
        let seen = all.get(&format!("offerd_{series}"));
        assert!(seen.is_some_and(|seen| (seen - value).abs() < 1e-6), "{series} is {seen:?}");
    }
}

#[test]
fn metrics_name_only_the_roles_with_the_largest_shares() {
    let cluster = contested();
    let idle: String = (0..500).map(|number| format!("[roles.a{number}]\n")).collect();
    cluster.ok(&format!(
        "role apply {}",
        cluster.write("roles.toml", &(idle + "[roles.prod]\nweight = 3"))
    ));
    let all = metrics(&cluster);
    assert_eq!(all.keys().filter(|series| series.starts_with("offerd_role_share")).count(), 200);
    assert_eq!(
        (all["offerd_roles_omitted"], all[r#"offerd_role_tasks{role="prod"}"#]),
        (302.0, 3.0)
    );
}

#[test]
fn the_manual_has_every_metric_and_the_alerts_no_other() {
    let cluster = contested();
    cluster.deploy(&cluster.service_file("web", "true", "copies = 0"));
    let all = metrics(&cluster);
    let names = Vec::from_iter(all.keys().map(|series| series.split('{').next().unwrap()));
    for name in &names {
        assert!(
            include_str!("../../../docs/monitoring.md")
                .contains(&format!("`{}`", &name["offerd_".len()..])),
            "{name}"
        );
    }
    let words =
        include_str!("../../../deploy/alerts.yml").split(|c: char| c != '_' && !c.is_alphabetic());
    let alerted = Vec::from_iter(words.filter(|word| word.starts_with("offerd_")));
    assert!(!alerted.is_empty());
    for name in alerted {
        assert!(names.contains(&name), "{name}");
    }
}

#[test]
fn top_shows_shares_waits_and_revocations() {
    let text = contested().ok("top");
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [
        "4 tasks, 3 revocations",
        "4 allocated of 4",
        "prod 3 75.0% 75.0% 3 2",
        "batch 1 25.0% 25.0% 1 4",
        "batch: no agent has cpus=1",
        "role prod is owed the room",
    ] {
        assert!(words.contains(part), "{part} is not in\n{text}");
    }
}
