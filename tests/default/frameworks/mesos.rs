//! The Mesos gateway, call by call. `tests/engines` has it with real clients.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::mesos_scheduler::{Gateway, JSON, basic, task};
use crate::harness::{Cluster, http, string, until_eq};

fn one_cpu() -> (Cluster, Gateway) {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB,gpus=0,ports=31000-31009");
    let gateway = Gateway::start(&cluster, "");
    (cluster, gateway)
}

#[test]
fn a_task_gets_the_port_that_it_chose_and_its_sandbox() {
    let (cluster, gateway) = one_cpu();
    let mut scheduler = gateway.subscribe(json!({"name": "m", "roles": ["web"]}));
    let offer = scheduler.offer();
    let ports = offer["resources"].as_array().unwrap().iter().find(|it| it["name"] == "ports");
    assert_eq!(ports.unwrap()["ranges"]["range"], json!([{"begin": 31000, "end": 31009}]));

    let mut task = task("t", "test $MESOS_SANDBOX -ef . && echo $OFFERD_PORTS");
    let port = json!({"name": "ports", "ranges": {"range": {"begin": 31007, "end": 31007}}});
    task["resources"].as_array_mut().unwrap().push(port);
    scheduler.accept(&offer, task);
    scheduler.status_in("TASK_FINISHED");
    let task = cluster.last_task();
    assert_eq!([&task["role"], &task["name"]], ["web", "t"]);
    assert_eq!(cluster.ok(&format!("task logs {}", task["id"].as_str().unwrap())), "31007\n");
}

#[test]
fn a_task_without_a_shell_gets_every_variable() {
    let (cluster, gateway) = one_cpu();
    let mut scheduler = gateway.subscribe(json!({"name": "m"}));
    let (offer, mut task) = (scheduler.offer(), task("t", ""));
    task["limits"] = json!({"mem": {"value": 64}});
    task["command"] = json!({
        "shell": false, "value": "printenv", "arguments": ["printenv", "app.mode"],
        "environment": {"variables": [{"name": "app.mode", "value": "fast"}]},
    });
    scheduler.accept(&offer, task);
    scheduler.status_in("TASK_FINISHED");
    assert_eq!(cluster.ok(&format!("task logs {}", string(&cluster.last_task()["id"]))), "fast\n");
}

#[test]
fn a_tasks_uris_are_in_its_sandbox_before_it_starts() {
    let (cluster, gateway) = one_cpu();
    let mut scheduler = gateway.subscribe(json!({"name": "m"}));
    let (offer, mut task) = (scheduler.offer(), task("t", ""));
    let uri = json!({"value": cluster.write("hello", "#!/bin/sh\necho $1\n"), "executable": true});
    task["command"] =
        json!({"shell": false, "value": "./hello", "arguments": ["hello", "fetched"], "uris": uri});
    scheduler.accept(&offer, task);
    scheduler.status_in("TASK_FINISHED");
    assert_eq!(
        cluster.ok(&format!("task logs {}", string(&cluster.last_task()["id"]))),
        "fetched\n"
    );
}

#[test]
fn a_suppressed_framework_has_no_demand_until_it_revives() {
    let (cluster, gateway) = one_cpu();
    let mut scheduler = gateway.subscribe(json!({"name": "m"}));
    let offer = scheduler.offer();
    scheduler.call("SUPPRESS", Value::Null);
    scheduler.call(
        "DECLINE",
        json!({"offer_ids": offer["id"], "filters": {"refuse_seconds": 4294967295u32}}),
    );
    until_eq(json!([]), || cluster.list("framework")[0]["demands"].clone());
    scheduler.call("REVIVE", Value::Null);
    assert_ne!(scheduler.offer()["id"], offer["id"]);
}

#[test]
fn revocation_arrives_as_the_state_that_frameworks_retry() {
    let (cluster, gateway) = one_cpu();
    cluster.ok("role set prod --guarantee cpus=1");
    let aware = json!({"type": "PARTITION_AWARE"});
    for (capabilities, state) in [(Value::Null, "TASK_LOST"), (aware, "TASK_GONE")] {
        let mut scheduler = gateway.subscribe(json!({"name": "m", "capabilities": capabilities}));
        scheduler.launch("t", "sleep 600");
        scheduler.status_in("TASK_RUNNING");
        cluster.ok("run --role prod -- true");
        assert_eq!(scheduler.status_in(state)["reason"], "REASON_CONTAINER_PREEMPTED");
        scheduler.call("TEARDOWN", Value::Null);
    }
}

#[test]
fn what_cannot_be_launched_is_answered_with_a_status() {
    let (_cluster, gateway) = one_cpu();
    let mut scheduler = gateway.subscribe(json!({"name": "m"}));
    let (offer, mut image) = (scheduler.offer(), task("image", "true"));
    image["container"] =
        json!({"type": "DOCKER", "docker": {"image": "debian", "network": "BRIDGE"}});
    scheduler.accept(&offer, image);
    let status = scheduler.status_in("TASK_ERROR");
    assert!(status["message"].as_str().unwrap().contains("other than HOST"), "{status}");

    scheduler.accept(&offer, task("late", "true"));
    assert_eq!(scheduler.status_in("TASK_LOST")["reason"], "REASON_INVALID_OFFERS");
}

#[test]
fn an_end_outlasts_the_gateway_until_it_is_acknowledged() {
    let (cluster, mut gateway) = one_cpu();
    let mut first = gateway.subscribe(json!({"name": "m", "failover_timeout": 600}));
    let id = first.next("SUBSCRIBED")["framework_id"].take();
    first.launch("t", "exit 3");
    let end = first.status_in("TASK_FAILED");
    gateway.process.end_with(Signal::KILL);

    let (gateway, again) =
        (Gateway::start(&cluster, ""), json!({"name": "m", "id": id, "failover_timeout": 600}));
    let mut second = gateway.subscribe(again.clone());
    assert_eq!(second.status()["uuid"], string(&end["uuid"]));
    second.call("ACKNOWLEDGE", json!({"task_id": end["task_id"], "uuid": end["uuid"]}));
    // Calls take effect in order.
    second.launch("next", "sleep 600");
    second.status_in("TASK_RUNNING");

    let mut third = gateway.subscribe(again);
    assert!(second.next("ERROR")["message"].as_str().unwrap().contains("taken"));
    assert_eq!(third.status()["task_id"]["value"], "next");
}

#[test]
fn a_framework_with_no_failover_timeout_ends_with_its_connection() {
    let (cluster, gateway) = one_cpu();
    let mut scheduler = gateway.subscribe(json!({"name": "m"}));
    let id = scheduler.next("SUBSCRIBED")["framework_id"].take();
    scheduler.launch("t", "sleep 600");
    cluster.only_task();
    drop(scheduler);
    until_eq("killed", || cluster.last_task()["state"].clone());

    for id in [id, json!({"value": "8d9d2d4e-0a0e-4e4b-9c7e-3f6f3c1d7a55-0001"})] {
        let mut late = gateway.subscribe(json!({"name": "m", "id": id}));
        assert_eq!(late.next("ERROR")["message"], "Framework has been removed");
    }
}

#[test]
fn a_framework_with_no_failover_timeout_keeps_its_tasks_if_it_is_soon_back() {
    let (cluster, gateway) = one_cpu();
    let mut first = gateway.subscribe(json!({"name": "m"}));
    let id = first.next("SUBSCRIBED")["framework_id"].take();
    first.launch("t", "sleep 600");
    first.status_in("TASK_RUNNING");
    drop(first);
    until_eq(true, || gateway.process.stderr().contains("disconnected"));
    until_eq([json!([])], || <[_; 1]>::try_from(cluster.values("framework", "demands")).unwrap());

    let mut second = gateway.subscribe(json!({"name": "m", "id": id}));
    assert_eq!(second.status()["state"], "TASK_RUNNING");
}

#[test]
fn a_request_that_cannot_be_served_is_told_why() {
    let (cluster, gateway) = one_cpu();
    let mut scheduler = gateway.subscribe(json!({"name": "m"}));
    let subscribe = json!({"type": "SUBSCRIBE", "subscribe": {"framework_info": {}}}).to_string();
    let (right, wrong) = (("authorization", &*gateway.password), basic("guess"));
    let protobuf = "application/x-protobuf";
    let cases = [
        (vec![JSON], &*subscribe, 401, "as the Basic password"),
        (vec![JSON, ("authorization", &wrong)], &subscribe, 401, "does not know this token"),
        (vec![("content-type", protobuf), right], "", 415, "JSON only"),
        (vec![JSON, ("accept", protobuf), right], &subscribe, 406, "JSON only"),
        (vec![JSON, right], "{", 400, "not JSON"),
        (vec![JSON, right], r#"{"type": "REVIVE"}"#, 400, "no Mesos-Stream-Id"),
    ];
    for (headers, body, code, why) in cases {
        let answer = http::fetch(&gateway.url(), &headers, Some(body));
        assert!(answer.0 == code && answer.1.contains(why), "{answer:?}");
    }
    let (code, why) = scheduler.try_call("ACCEPT", json!({"operations": {"type": "CREATE"}}));
    assert!(code == 400 && why.contains("volumes"), "{why}");

    let (code, why) =
        scheduler.post(&json!({"type": "TEARDOWN", "framework_id": {"value": "f1-9"}}));
    assert!(code == 400 && why.contains("not that of its stream"), "{why}");

    scheduler.password = wrong;
    assert_eq!(scheduler.try_call("TEARDOWN", Value::Null).0, 403);
    assert_eq!(cluster.column("framework", "name"), ["m"]);
}
