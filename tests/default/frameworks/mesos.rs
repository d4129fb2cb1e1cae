//! The Mesos gateway, call by call. `tests/engines` has it with real clients.

use std::io::{BufRead, BufReader, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::servers::start_mesos_gateway;
use crate::harness::{Cluster, Process, http, string, until_eq};

const JSON: (&str, &str) = ("content-type", "application/json");

struct Gateway {
    process: Process,
    address: String,
    password: String,
}

impl Gateway {
    fn start(cluster: &Cluster, flags: &str) -> Self {
        let (process, address) = start_mesos_gateway(cluster, flags);
        Self { process, address, password: basic(&cluster.access().token) }
    }

    fn url(&self) -> String {
        format!("http://{}/api/v1/scheduler", self.address)
    }

    fn subscribe(&self, info: Value) -> Scheduler {
        let call = json!({"type": "SUBSCRIBE", "subscribe": {"framework_info": info}}).to_string();
        let response =
            http::request(&self.url(), &[JSON, ("authorization", &self.password)], Some(&call));
        assert_eq!(response.status(), 200);
        Scheduler {
            url: self.url(),
            password: self.password.clone(),
            stream: response.headers()["mesos-stream-id"].to_str().unwrap().into(),
            records: BufReader::new(Box::new(response.into_body().into_reader())),
        }
    }
}

fn basic(token: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("anyone:{token}")))
}

struct Scheduler {
    url: String,
    password: String,
    stream: String,
    records: BufReader<Box<dyn Read>>,
}

impl Scheduler {
    /// The details of the next event of a type.
    fn next(&mut self, kind: &str) -> Value {
        loop {
            let mut length = String::new();
            self.records.read_line(&mut length).unwrap();
            let mut record = vec![0; length.trim_end().parse().unwrap()];
            self.records.read_exact(&mut record).unwrap();
            let mut event: Value = serde_json::from_slice(&record).unwrap();
            if event["type"] == kind {
                return event[kind.to_lowercase()].take();
            }
        }
    }

    fn status(&mut self) -> Value {
        self.next("UPDATE")["status"].take()
    }

    fn status_in(&mut self, state: &str) -> Value {
        std::iter::repeat_with(|| self.status()).find(|status| status["state"] == state).unwrap()
    }

    fn try_call(&self, kind: &str, details: Value) -> (u16, String) {
        let headers = [JSON, ("authorization", &self.password), ("mesos-stream-id", &self.stream)];
        http::fetch(
            &self.url,
            &headers,
            Some(&json!({"type": kind, kind.to_lowercase(): details}).to_string()),
        )
    }

    #[track_caller]
    fn call(&self, kind: &str, details: Value) {
        assert_eq!(self.try_call(kind, details), (202, String::new()));
    }

    fn offer(&mut self) -> Value {
        self.next("OFFERS")["offers"][0].take()
    }

    fn accept(&self, offer: &Value, tasks: Value) {
        let operation = json!({"type": "LAUNCH", "launch": {"task_infos": tasks}});
        self.call("ACCEPT", json!({"offer_ids": offer["id"], "operations": operation}));
    }

    /// Launches a task of one cpu on the next offer.
    fn launch(&mut self, id: &str, script: &str) {
        let offer = self.offer();
        self.accept(&offer, task(id, script));
    }
}

fn task(id: &str, script: &str) -> Value {
    let resources =
        json!([{"name": "cpus", "scalar": {"value": 1}}, {"name": "mem", "scalar": {"value": 64}}]);
    json!({"task_id": {"value": id}, "command": {"value": script}, "resources": resources})
}

fn one_cpu() -> (Cluster, Gateway) {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB,ports=31000-31009");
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
    image["container"] = json!({"type": "DOCKER", "docker": {"image": "debian"}});
    scheduler.accept(&offer, image);
    let status = scheduler.status_in("TASK_ERROR");
    assert!(status["message"].as_str().unwrap().contains("container images"), "{status}");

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

    scheduler.password = wrong;
    assert_eq!(scheduler.try_call("TEARDOWN", Value::Null).0, 403);
    assert_eq!(cluster.column("framework", "name"), ["m"]);
}
