//! Health checks, as any framework has them.

use offerd_client::{
    Demand, Event, Framework, HealthCheck, Probe, Subscription, TaskHealth, TaskSpec,
};
use rustix::process::Signal;
use serde_json::json;
use std::time::Duration;

use crate::default::frameworks::mesos_scheduler::{Gateway, task};
use crate::harness::services::with_ports;
use crate::harness::{Cluster, UNTIL_GO, next_where};

async fn launch(
    cluster: &Cluster,
    script: &str,
    probe: Probe,
    start_within: Duration,
) -> Framework {
    let mut framework = cluster.client().await.subscribe(Subscription::new("test")).await.unwrap();
    let shape = "cpus=0.5,ports=1".parse().unwrap();
    framework.set_demand(Demand::counted("d".parse().unwrap(), shape, 1)).unwrap();
    let offers = |event| if let Event::Offers(mut offers) = event { offers.pop() } else { None };
    let offer = next_where(&mut framework, offers).await;
    let (mut task, mut check) = (TaskSpec::new(["sh", "-c", script]), HealthCheck::new(probe));
    (check.interval, check.start_within) = (Duration::from_millis(100), start_within);
    task.env.insert("T".into(), cluster.path("").display().to_string());
    task.health_check = Some(check);
    framework.accept(&offer, [task]).unwrap();
    framework
}

/// Returns the task's id, and the message of its status.
async fn until_it_is(framework: &mut Framework, health: TaskHealth) -> (String, String) {
    let verdict = |event| match event {
        Event::TaskUpdated(task) if task.status.health == Some(health) => {
            Some((task.id.to_string(), task.status.message))
        }
        Event::TaskEnded(task) => panic!("{task:?}"),
        _ => None,
    };
    next_where(framework, verdict).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_is_healthy_then_unhealthy_then_healthy_again_through_a_restart_of_its_agent() {
    let mut cluster = Cluster::with_agents(0, "");
    let line = format!("a --resources {}", with_ports(1));
    cluster.agents.push(cluster.start_agent(&format!("{line} --until-eof")));
    let (script, probe) =
        (format!("{} 1 & {UNTIL_GO}", cluster.web_server()), Probe::Http("/ready".into()));
    let mut framework = launch(&cluster, &script, probe, Duration::from_secs(60)).await;
    let (id, _) = until_it_is(&mut framework, TaskHealth::Healthy).await;
    let sick = cluster.write(&format!("sick-{id}"), "");
    let (_, why) = until_it_is(&mut framework, TaskHealth::Unhealthy).await;
    assert!(why.contains("/ready") && why.contains("503"), "{why}");
    assert_eq!(cluster.column("task", "health"), ["unhealthy"]);

    cluster.agents[0].end_with(Signal::KILL);
    std::fs::remove_file(sick).unwrap();
    cluster.agents[0] = cluster.start_agent(&format!("{line} --tethered"));
    assert_eq!(until_it_is(&mut framework, TaskHealth::Healthy).await.0, id);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_kind_of_probe_says_why_it_fails_and_passes_later() {
    let cluster = Cluster::for_services(&["a"]);
    let command = ["sh", "-c", "test -e $T/go || { echo not yet; exit 3; }"].map(String::from);
    let script = format!("{UNTIL_GO}; exec {} 1", cluster.web_server());
    let mut frameworks = Vec::new();
    for (probe, cause) in
        [(Probe::Tcp, "nothing listens"), (Probe::Command(command.into()), "not yet")]
    {
        let mut framework = launch(&cluster, &script, probe, Duration::from_secs(1)).await;
        let (_, why) = until_it_is(&mut framework, TaskHealth::Unhealthy).await;
        assert!(why.contains(cause), "{why}");
        frameworks.push(framework);
    }
    cluster.write("go", "");
    for framework in &mut frameworks {
        until_it_is(framework, TaskHealth::Healthy).await;
    }
}

#[test]
fn a_mesos_task_is_told_its_health_and_killed_when_it_fails_as_mesos_would() {
    let cluster = Cluster::for_services(&["a"]);
    let gateway = Gateway::start(&cluster, "");
    let mut scheduler = gateway.subscribe(json!({"name": "m"}));
    let (offer, mut task) = (scheduler.offer(), task("t", "sleep 600"));
    task["health_check"] = json!({
        "type": "COMMAND", "command": {"value": format!("test ! -e {}", cluster.path("sick").display())},
        "interval_seconds": 0.1, "consecutive_failures": 2,
    });
    scheduler.accept(&offer, task);
    while scheduler.status_in("TASK_RUNNING")["healthy"] != true {}
    cluster.write("sick", "");
    assert_eq!(scheduler.status_in("TASK_KILLED")["healthy"], false);
}
