//! Which agents the Mesos gateway offers to a framework, and how it describes them.

use serde_json::{Value, json};

use super::mesos_scheduler::{Gateway, Scheduler};
use crate::harness::{Cluster, string, until_eq};

/// Starts an agent of one cpu. `line` is its name, and then any flags.
fn add_agent(cluster: &mut Cluster, line: &str, more_resources: &str) {
    let flags = format!("--tethered --resources cpus=1,mem=1GiB{more_resources}");
    cluster.agents.push(cluster.start_agent(&format!("{line} {flags}")));
    cluster.until_connected(cluster.agents.len());
}

/// The agents of the next batch of offers, in order of name.
fn offered(scheduler: &mut Scheduler) -> Vec<String> {
    let offers = scheduler.next("OFFERS")["offers"].take();
    let agents =
        offers.as_array().unwrap().iter().map(|it| string(&it["agent_id"]["value"]).into());
    let mut agents = Vec::from_iter(agents);
    agents.sort();
    agents
}

/// The constraints of the only demand in the cluster. The master revokes nothing where they fail.
fn constraints(cluster: &Cluster) -> Value {
    cluster.list("framework")[0]["demands"][0]["placement"]["constraints"].clone()
}

fn excluding(agents: &str) -> Value {
    json!([{"rule": format!("agent!={agents}"), "preferred_for": null}])
}

#[test]
fn an_agent_with_gpus_is_offered_only_with_the_capability_even_when_its_gpus_are_busy() {
    let mut cluster = Cluster::with_agents(0, "");
    add_agent(&mut cluster, "early", ",gpus=1");
    cluster.submit("--cpus 0.1 --mem 64MiB --gpus 1 -- sleep 600");
    cluster.only_task();
    let gateway = Gateway::start(&cluster, "");
    let mut plain = gateway.subscribe(json!({"name": "plain"}));
    add_agent(&mut cluster, "late", ",gpus=1");
    until_eq(true, || cluster.json("framework list").to_string().contains("agent!=early,late"));
    add_agent(&mut cluster, "without", ",gpus=0");
    assert_eq!(offered(&mut plain), ["without"]);
    plain.call("TEARDOWN", Value::Null);
    until_eq(0, || cluster.list("offer").len());

    let mut able =
        gateway.subscribe(json!({"name": "able", "capabilities": {"type": "GPU_RESOURCES"}}));
    assert_eq!(offered(&mut able), ["early", "late", "without"]);
}

#[test]
fn offer_constraints_choose_the_agents() {
    let mut cluster = Cluster::with_agents(0, "");
    for line in ["a --attribute rack=a", "b --attribute rack=b", "c --host 127.0.0.3"] {
        add_agent(&mut cluster, line, ",gpus=0");
    }
    let gateway = Gateway::start(&cluster, "");
    let groups = [
        json!({"selector": {"attribute_name": "rack"}, "predicate": {"text_equals": {"value": "a"}}}),
        json!({"selector": {"pseudoattribute_type": "HOSTNAME"}, "predicate": {"text_matches": {"regex": ".*\\.3"}}}),
    ]
    .map(|constraint| json!({"attribute_constraints": [constraint]}));
    let subscribe = |constrained: &str| {
        gateway.subscribe_with(json!({
            "framework_info": {"name": "m", "roles": ["tasks"]},
            "offer_constraints": {"role_constraints": {constrained: {"groups": groups}}},
        }))
    };
    let (code, why) = subscribe("other").err().unwrap();
    assert!(code == 400 && why.contains("not among the framework's roles"), "{why}");

    let mut scheduler = subscribe("tasks").unwrap();
    assert_eq!(offered(&mut scheduler), ["a", "c"]);
    assert_eq!(constraints(&cluster), excluding("b"));
    add_agent(&mut cluster, "d", ",gpus=0");
    until_eq(excluding("b,d"), || constraints(&cluster));
}

#[test]
fn offer_filters_set_the_least_that_is_offered() {
    let mut cluster = Cluster::with_agents(0, "");
    add_agent(&mut cluster, "large", ",gpus=0,disk=2GiB");
    add_agent(&mut cluster, "small", ",gpus=0,disk=1GiB");
    let gateway = Gateway::start(&cluster, "");
    let least = json!({"quantities": [{"quantities": {"disk": {"value": 1500}}}]});
    let filters = json!({"web": {"min_allocatable_resources": least}});
    let mut scheduler =
        gateway.subscribe(json!({"name": "m", "role": "web", "offer_filters": filters}));
    assert_eq!(offered(&mut scheduler), ["large"]);
}

#[test]
fn a_multi_role_framework_with_no_roles_wants_nothing() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB,gpus=0");
    let gateway = Gateway::start(&cluster, "");
    let mut scheduler =
        gateway.subscribe(json!({"name": "m", "capabilities": {"type": "MULTI_ROLE"}}));
    scheduler.call("REVIVE", Value::Null);
    // Calls take effect in order, and this one is answered only after a word with the master.
    scheduler.call("RECONCILE", json!({"tasks": {"task_id": {"value": "never"}}}));
    scheduler.status_in("TASK_LOST");
    assert_eq!(cluster.values("framework", "demands"), [json!([])]);
}

#[test]
fn an_attribute_has_the_type_that_mesos_would_give_it() {
    let mut cluster = Cluster::with_agents(0, "");
    add_agent(
        &mut cluster,
        "n --attribute rack=7 --attribute slots=[1-4] --attribute zone=7a",
        ",gpus=0",
    );
    let gateway = Gateway::start(&cluster, "");
    assert_eq!(
        gateway.subscribe(json!({"name": "m"})).offer()["attributes"],
        json!([
            {"name": "rack", "type": "SCALAR", "scalar": {"value": 7.0}},
            {"name": "slots", "type": "RANGES", "ranges": {"range": [{"begin": 1, "end": 4}]}},
            {"name": "zone", "type": "TEXT", "text": {"value": "7a"}},
        ])
    );
}
