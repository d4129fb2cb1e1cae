use offerd_cluster::StoredAgent;
use offerd_jobs::saved::{Block, Summary};
use offerd_model::agent::{AgentSpec, Isolation};
use offerd_model::{Attributes, TaskSpec};
use offerd_proto::v1;
use offerd_resources::Resources;
use prost::Message;
use serde_json::json;

use super::*;

fn store_with(records: &[Write]) -> Entries {
    let mut entries = Entries::new();
    apply(&mut entries, Contents::new().unwrap().begin_term(Time::default()));
    apply(&mut entries, records.to_vec());
    entries
}

fn raw(key: &str, value: &str) -> Write {
    (key.into(), Some(value.into()))
}

#[test]
fn a_policy_is_read_as_it_was_written() {
    let records = [
        raw(
            "role/eng/a",
            r#"{"weight":"3.2","max-grace":"5s","guarantee":"cpus=4,gpus=0","limit":"mem=1GiB","min-run":"1m","reservations":{"n1":"gpus=2"}}"#,
        ),
        raw("setting/revoke-after", r#""2s""#),
    ];
    let policy = Contents::decode(&store_with(&records)).unwrap().cluster.policy;
    let (name, role) = policy.roles.into_iter().next().unwrap();
    assert_eq!(
        format!("{name}: {role}"),
        "eng/a: weight 3.2, guarantee cpus=4,gpus=0, limit mem=1GiB, min-run 1m, max-grace 5s, gpus=2 reserved on n1"
    );
    assert_eq!(policy.settings.revoke_after.as_secs(), 2);
    assert_eq!(encode_main(&Record::Role(name, Some(role))), records[0]);
}

#[test]
fn credentials_and_owners_are_read_as_they_were_written() {
    let records = [
        raw("credential/1", r#"{"kind":"agent"}"#),
        raw("credential/2", r#"{"kind":"host","name":"agent/n1","created-at":1,"revoked-at":2}"#),
        raw(
            "credential/3",
            r#"{"kind":"team","name":"ml","roles":["ml/a"],"users":["ml"],"created-at":1}"#,
        ),
        raw(
            "framework/f1-1",
            r#"{"state":"present","name":"a","failover-timeout":"1s","incarnation":1,"owner":["ml/a"]}"#,
        ),
    ];
    let Contents { credentials, cluster, .. } = Contents::decode(&store_with(&records)).unwrap();
    let credentials = credentials.iter().map(|(hash, each)| put_credential(hash, each));
    let frameworks = cluster
        .frameworks
        .into_iter()
        .map(|(id, each)| encode_main(&Record::Framework(id, Some(each))));
    assert_eq!(Vec::from_iter(credentials.chain(frameworks)), records);
}

#[test]
fn every_field_of_an_agent_survives_the_store() {
    let capacity = "cpus=0.001,mem=1000000007B,ports=65535,licences=2.5".parse().unwrap();
    let spec = AgentSpec {
        instance: u64::MAX,
        memory: 2,
        boot: 3,
        keeper_version: "0.0.1".into(),
        ports: "1-65535".parse().unwrap(),
        attributes: Attributes::new([("rack".into(), "é \"a\"".into())]).unwrap(),
        cpu_speed: "1.25".parse().unwrap(),
        isolation: Isolation::Cgroup,
        isolation_reason: "why".into(),
        ..AgentSpec::new("n1.example".parse().unwrap(), capacity)
    };
    let silent_since = Some(Time::from_micros(7));
    let agent = StoredAgent {
        spec,
        joined: "t5-6".parse().unwrap(),
        remembers_since: Term(4),
        silent_since,
    };
    let write = encode_main(&Record::Agent(agent.spec.name.clone(), Some(agent.clone().into())));
    let agents = Contents::decode(&store_with(&[write])).unwrap().cluster.agents;
    assert_eq!(Vec::from_iter(agents.into_values()), [agent]);
}

#[test]
fn a_term_is_above_the_last_even_if_the_clock_has_gone_back_or_a_backup_is_restored() {
    let later = store_with(&[raw("term", "99000000000")]);
    for entries in [for_restore(store_with(&[]), &later), later] {
        let mut contents = Contents::decode(&entries).unwrap();
        contents.begin_term(Time::default());
        assert_eq!(contents.term.0, 99_000_000_001);
    }
}

#[test]
fn a_store_that_cannot_be_read_whole_is_refused() {
    let refusal = |key, value| Contents::decode(&store_with(&[raw(key, value)])).unwrap_err();
    assert_eq!(refusal("format", "4"), Unreadable::Newer(4));
    for (key, value) in [("role/a", "{"), ("later/1", "{}"), ("drain/a", r#"{"later":1}"#)] {
        assert!(matches!(refusal(key, value), Unreadable::Damaged(why) if why.starts_with(key)));
    }
}

/// The limits of release 0.2 are written out here, so that tightening a parser fails this test.
#[test]
fn the_most_extreme_values_that_a_release_has_accepted_still_load() {
    let name = format!("_A.-{}", "9".repeat(249));
    let role = format!("a/b/c/d/e/f/g/{}", "h".repeat(114));
    let (ten_years, most) = ("3650d", "1152921504606846975B");
    // These look like slips for built-in kinds, but have been accepted as kinds of their own.
    let kinds = "core,vcpu,vcpus,threads,swap,vram,storage,scratch,nodes,net,io,tpus,fpga,a_-.9";
    let amounts = format!("{}=0.001,{}=1,mem={most}", kinds.replace(',', "=1,"), "k".repeat(32));
    let constraints = [
        format!("{name}={name},é 1"),
        format!("agent!={name}"),
        "cpu-speed>=0.001".into(),
        format!("has {name}"),
        format!("same {name}"),
        format!("max 4294967295 per {name}"),
        format!("near {name}"),
        format!("away from {name} in {name}"),
    ];
    let longest = Some(prost_types::Duration { seconds: 315_360_000, nanos: 0 });
    let placement = v1::Placement {
        constraints: constraints.map(|rule| v1::Constraint { rule, preferred_for: longest }).into(),
        labels: vec![name.clone()],
        ..Default::default()
    };
    let demand = v1::Demand {
        role: role.clone(),
        shape: Some((&amounts.parse::<Resources>().unwrap()).into()),
        count: Some(u64::MAX),
        placement: Some(placement),
        ..Default::default()
    };
    let task = v1::TaskSpec { grace: longest, timeout: longest, ..Default::default() };
    let job = v1::JobSpec {
        task: Some(task),
        demand: Some(demand),
        retries: u32::MAX,
        give_up_after: longest,
        submitted_by: name.clone(),
        ..Default::default()
    };
    let agent = json!({
        "instance": 1, "memory": 1, "boot": 1, "host": "", "version": "", "keeper-version": "",
        "capacity": amounts, "ports": [[1, 65535]], "attributes": {}, "cpu-speed": "1000",
        "isolation": 1, "isolation-reason": "", "joined": "t1-1", "remembers-since": 1,
    });
    let policy = json!({
        "weight": "1000000", "guarantee": amounts, "limit": "cpus=0", "min-run": ten_years,
        "max-grace": "0s", "reservations": { &name: amounts },
    });
    let framework = json!({
        "state": "present", "name": "", "failover-timeout": ten_years, "incarnation": 1,
        "owner": [role],
    });
    let records = [
        put(format!("agent/{name}"), &agent),
        put(format!("role/{role}"), &policy),
        put("role/light", &json!({ "weight": "0.001" })),
        put("framework/f1-1", &framework),
        put("credential/1", &json!({ "kind": "team", "name": name, "roles": [role] })),
        put("setting/history-age", &ten_years),
        put("setting/history-size", &most),
        put("setting/fair-resources", &format!("{kinds},cpus,mem")),
        put_bytes("job/j1-1/spec".into(), &job.encode_to_vec()),
        put("job/j1-1/standing", &Summary::default()),
    ];
    let Contents { cluster, jobs, credentials, .. } =
        Contents::decode(&store_with(&records)).unwrap();
    assert_eq!(
        [cluster.agents.len(), cluster.policy.roles.len(), cluster.frameworks.len()],
        [1, 2, 1]
    );
    assert_eq!([jobs.len(), credentials.len()], [1, 1]);
}

#[test]
fn a_job_that_is_garbled_or_incomplete_is_damage() {
    let id = "j1-1".parse().unwrap();
    let job = offerd_jobs::Job::new(TaskSpec::new(["true"]), "cpus=1".parse().unwrap(), 1);
    let whole = [jobs::put_job_spec(id, &job), put("job/j1-1/standing", &Summary::default())];
    assert!(Contents::decode(&store_with(&whole)).is_ok());
    for damage in [
        ("job/j1-1/standing".into(), None),
        put_bytes("job/j1-1/spec".into(), b""),
        put_bytes("job/j1-1/spec".into(), b"\x0a\x7f"),
        raw("job/j1-1/0", r#"{"launched":[[0,1,1,"no/agent"]]}"#),
    ] {
        let outcome = Contents::decode(&store_with(&[&whole[..], &[damage]].concat()));
        assert!(matches!(outcome, Err(Unreadable::Damaged(why)) if why.contains("j1-1")));
    }
}

#[test]
fn the_progress_of_a_job_that_is_not_there_is_deleted_and_stops_no_master() {
    let progress =
        [put("job/j1-1/standing", &Summary::default()), put("job/j1-1/0", &Block::default())];
    let mut entries = store_with(&progress);
    let mut contents = Contents::decode(&entries).unwrap();
    assert_eq!(contents.orphans, ["job/j1-1/0", "job/j1-1/standing"]);
    apply(&mut entries, contents.begin_term(Time::default()));
    assert!(contents.jobs.is_empty() && !entries.keys().any(|key| key.starts_with("job/")));
}
