//! `release-0.2.0.hex` holds messages as the code of release 0.2.0 encoded them. Never change it.

use std::fmt::Debug;
use std::time::Duration;

use offerd_model::{Capability, Reason};
use offerd_proto::v1;
use prost::Message;

use super::*;

fn sample(name: &str) -> Vec<u8> {
    let mut lines = include_str!("release-0.2.0.hex").lines();
    let hex = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    hex::decode(hex.expect("there is such a sample")).unwrap()
}

/// The sample reads as `message`, and `message` is written as the sample.
#[track_caller]
fn assert_same<M: Message + Default + PartialEq + Debug>(name: &str, message: M) {
    assert_eq!(M::decode(&*sample(name)).unwrap(), message);
    assert_eq!(message.encode_to_vec(), sample(name));
}

fn envelope(request: Request) -> Envelope {
    Envelope { request: Some(request) }
}

fn full_spawn() -> Spawn {
    let mut spec = TaskSpec::new(["sleep", "9"]);
    spec.cwd = Some("/tmp".into());
    spec.timeout = Some(Duration::from_millis(1500));
    spec.grace = Duration::from_millis(250);
    spec.signal_first_only = true;
    Spawn {
        task: "t1-2".into(),
        record: b"record".into(),
        spec,
        env: vec![b"A=b".into(), b"C=\xff".into()],
        account: Some(Account { uid: 1000, gid: 100, groups: vec![4, 300] }),
        sandbox: "/w/tasks/t1-2".into(),
        staged: Some("/w/staged".into()),
        output: [Some("/w/out".into()), Some("/w/err".into())],
        max_output: 4096,
        cgroup: Some("/cg/t1-2".into()),
        limits: Limits { cpus: 500, cap_cpus: true, mem: 1 << 30, pids: 64 },
        yields: true,
        start_timeout: None,
        sandbox_mount: None,
        volumes: Vec::new(),
        container: None,
    }
}

fn plain_spawn() -> Spawn {
    let mut spec = TaskSpec::new(["true"]);
    spec.grace = Duration::ZERO;
    Spawn {
        task: "t1-3".into(),
        record: Vec::new(),
        spec,
        env: Vec::new(),
        account: None,
        sandbox: "/w/tasks/t1-3".into(),
        staged: None,
        output: [None, None],
        max_output: 0,
        cgroup: None,
        limits: Limits::default(),
        yields: false,
        start_timeout: None,
        sandbox_mount: None,
        volumes: Vec::new(),
        container: None,
    }
}

#[test]
fn a_request_to_spawn_is_that_of_0_2_with_one_more_field() {
    for (name, request) in [("spawn", full_spawn()), ("plain-spawn", plain_spawn())] {
        let of_0_2 = wire::Spawn { spec: None, ..request.clone().into() };
        assert_same(name, envelope(Request::Spawn(of_0_2.clone())));
        assert_eq!(Spawn::decode(of_0_2), Ok(request));
    }
}

#[test]
fn the_other_requests_are_those_of_0_2() {
    let task = || "t1-2".to_owned();
    let reason = Reason::Evicted.code();
    let stop = Stop { task: task(), reason, grace_micros: 3_000_000, message: "why".into() };
    let amend =
        Amend { task: task(), record: b"record".into(), cpus: 2000, mem: 1 << 20, paused: false };
    assert_same("attach", envelope(Request::Attach(Attach { tethered: true })));
    assert_same("stop", envelope(Request::Stop(stop)));
    assert_same("forget", envelope(Request::Forget(task())));
    assert_same("amend", envelope(Request::Amend(amend)));
}

#[test]
fn what_a_keeper_says_is_what_one_of_0_2_said() {
    let own = greeting(u64::MAX - 1, 2);
    assert_same("greeting", Greeting { version: "0.2.0".into(), capabilities: vec![], ..own });
    let (reason, why) = (Reason::Evicted.code(), || "why".to_owned());
    let end = End {
        at: 40,
        output_bytes: 50,
        outcome: Some(Outcome::Signaled(9)),
        consumed: Some(v1::Consumed { cpu_time: None, peak_mem: 60, read: 70, written: 80 }),
        out_of_memory: OutOfMemory::Limit.into(),
        hint: String::new(),
    };
    let progress = Progress {
        task: "t1-2".into(),
        record: b"record".into(),
        pid: 4321,
        started_at: 10,
        stop: Some(Stopping { reason, since: 20, kill_at: 30, message: why() }),
        end: Some(end),
        cgroup: b"/cg/t1-2".into(),
        ..Progress::default()
    };
    assert_same("progress", progress);
    for (name, outcome) in [
        ("exited", Outcome::Exited(0)),
        ("not-found", Outcome::NotFound(why())),
        ("not-runnable", Outcome::NotRunnable(why())),
        ("fault", Outcome::Fault(why())),
    ] {
        let out_of_memory = OutOfMemory::Machine.into();
        assert_same(name, End { outcome: Some(outcome), out_of_memory, ..End::default() });
    }
}

#[test]
fn an_agent_has_only_the_capabilities_that_its_keeper_has_too() {
    let of_0_2 = Greeting::decode(&*sample("greeting")).unwrap();
    assert_eq!(shared_capabilities(&of_0_2).names(), ["files", "signal-first-only"]);
    assert_eq!(shared_capabilities(&greeting(1, 0)), Capabilities::KNOWN);
    let of_0_1 = Greeting { takes_files: false, ..of_0_2 };
    assert_eq!(shared_capabilities(&of_0_1), Capabilities::default());
    let later = Greeting { capabilities: vec!["files".into(), "teleport".into()], ..of_0_1 };
    assert_eq!(shared_capabilities(&later), Capability::Files.into());
}

#[test]
fn a_spec_that_cannot_be_read_still_names_its_task() {
    let spec = v1::TaskSpec { ports: vec![1 << 16], ..v1::TaskSpec::default() };
    let refused = Spawn::decode(wire::Spawn { spec: Some(spec), ..full_spawn().into() });
    let Unreadable { task, record, error } = refused.unwrap_err();
    assert_eq!((task.as_str(), record.as_slice()), ("t1-2", &b"record"[..]));
    assert_eq!(error.to_string(), "65536 is not a port number");
}

#[test]
fn reflection_does_not_serve_the_keepers_protocol() {
    let served = String::from_utf8_lossy(offerd_proto::DESCRIPTORS);
    assert!(served.contains("offerd/v1/agent.proto") && !served.contains("offerd.keeper"));
}
