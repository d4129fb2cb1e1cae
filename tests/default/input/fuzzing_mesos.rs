//! Sends a real gateway each type of call, with some fields changed. `PROPTEST_CASES=N` tries more.
//!
//! Changing bytes would mostly test the JSON parser. So this changes values and keeps the structure, and
//! launches on real offers. A call must be taken or refused in one line, and the session must live on.

use std::cell::Cell;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::default::frameworks::mesos_scheduler::{Gateway, Scheduler, task};
use crate::harness::{Cluster, string};

/// Which value of a call to change, and what it becomes if it is a number, a string or anything else.
type Edit = (Index, Value, Value, Value);

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    let numbers = json!([
        0,
        -1,
        -0.0,
        0.0004,
        1.5,
        65535,
        65536,
        4294967296u64,
        u64::MAX,
        i64::MIN,
        1e19,
        1e308,
        -1e308,
        5e-324,
        "1",
        "NaN",
        "Infinity",
        "-Infinity",
        "1e999",
        "",
        null,
        [],
        true
    ]);
    let strings = json!([
        "",
        " ",
        "*",
        "a/b",
        "a=b",
        "a,b=1",
        "..",
        "-",
        "\n",
        "\0",
        "\u{1b}[2J",
        "İ🦀",
        "(",
        "a{9999}",
        "ports",
        "PORTS",
        "gpus",
        "tasks",
        "OFFERD_CPUS",
        "IFS",
        "LAUNCH",
        "MULTI_ROLE",
        "f1-1",
        "é".repeat(127),
        "é".repeat(2000),
        "x".repeat(140_000),
        null,
        7,
        {}
    ]);
    let others = json!([null, [], {}, [[]], [null], [{}], "", "false", 0, true, {"value": {}}]);
    let [numbers, strings, others] =
        [numbers, strings, others].map(|values| select(values.as_array().unwrap().clone()));
    vec((any::<Index>(), numbers, strings, others), 0..3)
}

/// The JSON pointer of every value beneath this one.
fn pointers(value: &Value, at: &str) -> Vec<String> {
    let children = match value {
        Value::Array(items) => Vec::from_iter((0..).map(|n| format!("{at}/{n}")).zip(items)),
        Value::Object(fields) => fields.iter().map(|(k, v)| (format!("{at}/{k}"), v)).collect(),
        _ => Vec::new(),
    };
    children.into_iter().flat_map(|(at, child)| [pointers(child, &at), vec![at]].concat()).collect()
}

fn edited(mut value: Value, edits: &[Edit]) -> Value {
    for (place, number, string, other) in edits {
        let places = pointers(&value, "");
        let old = value.pointer_mut(place.get::<String>(&places)).unwrap();
        *old = match old {
            Value::Number(_) => number.clone(),
            Value::String(_) => string.clone(),
            _ => other.clone(),
        };
    }
    value
}

fn subscription() -> Value {
    let groups = [
        json!({"selector": {"attribute_name": "rack"}, "predicate": {"text_not_equals": {"value": "a"}}}),
        json!({"selector": {"pseudoattribute_type": "HOSTNAME"}, "predicate": {"text_matches": {"regex": ".*"}}}),
    ]
    .map(|constraint| json!({"attribute_constraints": [constraint]}));
    let least = json!({"quantities": [{"quantities": {"cpus": {"value": 0.5}}}]});
    json!({
        "framework_info": {
            "id": {"value": ""}, "name": "m", "user": "", "roles": ["web", "idle"], "failover_timeout": 30,
            "capabilities": [{"type": "MULTI_ROLE"}, {"type": "PARTITION_AWARE"}],
            "offer_filters": {"web": {"min_allocatable_resources": least}},
        },
        "suppressed_roles": ["idle"],
        "offer_constraints": {"role_constraints": {"web": {"groups": groups}}},
    })
}

fn full_task() -> Value {
    let seconds = json!({"nanoseconds": 1_000_000_000});
    json!({
        "task_id": {"value": "t0"},
        "agent_id": {"value": "agent-0"},
        "resources": [
            {"name": "cpus", "scalar": {"value": 0.1}},
            {"name": "mem", "scalar": {"value": 32}},
            {"name": "ports", "ranges": {"range": [{"begin": 31000, "end": 31001}]}},
        ],
        "limits": {"cpus": {"value": 0.1}, "mem": {"value": 32}},
        "command": {
            "shell": false, "value": "true", "arguments": ["true", "a"], "user": "",
            "environment": {"variables": [{"name": "app.mode", "value": "a"}]},
        },
        "container": {"type": "MESOS", "network_infos": [{"name": ""}], "rlimit_info": {"rlimits": []}},
        "kill_policy": {"grace_period": seconds},
        "max_completion_time": seconds,
    })
}

/// One call of each type but SUBSCRIBE and TEARDOWN.
fn calls(framework: &Value, offer: &Value) -> Vec<Value> {
    let (id, filters) = (json!({"value": "t0"}), json!({"refuse_seconds": 0}));
    let launch = json!({"type": "LAUNCH", "launch": {"task_infos": [full_task()]}});
    let calls = [
        ("ACCEPT", json!({"offer_ids": [offer], "operations": [launch], "filters": filters})),
        ("DECLINE", json!({"offer_ids": [offer], "filters": filters})),
        ("KILL", json!({"task_id": id, "kill_policy": {"grace_period": {"nanoseconds": 5}}})),
        ("ACKNOWLEDGE", json!({"task_id": id, "uuid": "AAAA"})),
        ("RECONCILE", json!({"tasks": [{"task_id": id}]})),
        ("SUPPRESS", json!({"roles": ["web"]})),
        ("REVIVE", json!({"roles": ["web"]})),
        ("REQUEST", json!({"requests": [{"resources": []}]})),
        ("ACCEPT_INVERSE_OFFERS", json!({"inverse_offer_ids": [offer]})),
        ("DECLINE_INVERSE_OFFERS", json!({"inverse_offer_ids": [offer]})),
        ("MESSAGE", json!({"executor_id": id, "data": ""})),
        ("SHUTDOWN", json!({"executor_id": id})),
        ("UPDATE_FRAMEWORK", subscription()),
        ("RECONCILE_OPERATIONS", json!({"operations": [{"operation_id": id}]})),
        ("ACKNOWLEDGE_OPERATION_STATUS", json!({"operation_id": id, "uuid": ""})),
    ];
    let call = |(kind, details): (&str, _)| json!({"type": kind, "framework_id": framework, kind.to_lowercase(): details});
    calls.map(call).into()
}

#[track_caller]
fn check((code, text): (u16, String)) {
    let is_one_line = text.strip_suffix('\n').is_some_and(|line| !line.contains(char::is_control));
    assert!(code == 202 || (code == 400 && is_one_line), "{code}: {text:?}");
}

/// Checks that the session has dealt with all earlier calls and is alive, and then ends it.
fn finish(mut scheduler: Scheduler) {
    scheduler.accept(&json!({"id": {"value": "none"}}), task("probe", "true"));
    loop {
        let event = scheduler.event();
        assert_ne!(event["type"], "ERROR", "{event}");
        if event["update"]["status"]["task_id"]["value"] == "probe" {
            return scheduler.call("TEARDOWN", Value::Null);
        }
    }
}

/// Each case is a whole subscription, so there are fewer cases than for a parser.
fn config(divisor: u32) -> ProptestConfig {
    let usual = ProptestConfig::default();
    let (rng_seed, cases) = (RngSeed::Fixed(1), usual.cases.div_ceil(divisor));
    ProptestConfig { failure_persistence: None, max_shrink_iters: 200, rng_seed, cases, ..usual }
}

fn start() -> (Cluster, Gateway) {
    let cluster = Cluster::with_agents(1, "cpus=64,mem=64GiB,gpus=0,ports=31000-31099");
    let gateway = Gateway::start(&cluster, "");
    (cluster, gateway)
}

#[test]
fn subscriptions() {
    let (_cluster, gateway) = start();
    proptest!(config(2), |(edits in edits())| {
        match gateway.subscribe_with(edited(subscription(), &edits)) {
            Ok(mut scheduler) => match scheduler.event() {
                event if event["type"] == "SUBSCRIBED" => finish(scheduler),
                event => assert_eq!(event["error"]["message"], "Framework has been removed"),
            },
            Err(refusal) => check(refusal),
        }
    });
    assert!(!gateway.process.stderr().contains("panicked"));
}

#[test]
fn each_task_is_refused_or_gets_a_status() {
    let (_cluster, gateway) = start();
    let started = Cell::new(0);
    proptest!(config(2), |(edits in edits())| {
        let mut scheduler = gateway.subscribe_with(subscription()).unwrap();
        let launch = json!({"type": "LAUNCH", "launch": {"task_infos": [edited(full_task(), &edits)]}});
        let accept = json!({"offer_ids": [scheduler.offer()["id"]], "operations": [launch]});
        let answer = scheduler.try_call("ACCEPT", accept);
        if answer.0 == 202 {
            let status = scheduler.status();
            let (state, message) = (string(&status["state"]), string(&status["message"]));
            assert!(state != "TASK_ERROR" || !message.is_empty(), "{status}");
            assert!(!message.contains(char::is_control), "{status}");
            started.set(started.get() + u32::from(status["source"] == "SOURCE_AGENT"));
        }
        check(answer);
        finish(scheduler);
    });
    assert!(started.get() > 0, "no task got as far as an agent");
    assert!(!gateway.process.stderr().contains("panicked"));
}

#[test]
fn calls_of_each_type() {
    let (_cluster, gateway) = start();
    let each_call = vec(edits(), calls(&Value::Null, &Value::Null).len());
    proptest!(config(4), |(each_call in each_call, first in any::<Index>())| {
        let mut scheduler = gateway.subscribe_with(subscription()).unwrap();
        let framework = scheduler.next("SUBSCRIBED")["framework_id"].take();
        let mut calls = calls(&framework, &scheduler.offer()["id"]);
        // Only the first answer finds the offer open.
        calls.swap(0, first.index(2));
        for (call, edits) in calls.into_iter().zip(&each_call) {
            check(scheduler.post(&edited(call, edits)));
        }
        finish(scheduler);
    });
    assert!(!gateway.process.stderr().contains("panicked"));
}
