//! Making, listing and revoking credentials, and where their tokens may be found.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::harness::{Cluster, UNTIL_GO, until_eq};

#[test]
fn a_credential_outlasts_the_master_and_so_does_its_revocation() {
    let mut cluster = Cluster::with_agents(0, "");
    let (ml, web) = (cluster.credential("ml --role ml --role lab/x"), cluster.team("web"));
    assert_eq!(fs::metadata(cluster.path("ml.access")).unwrap().mode() & 0o777, 0o600);
    cluster.ok("access revoke web");
    cluster.kill_master();
    cluster.start_master();

    assert_eq!(cluster.column("access", "name"), ["join", "ml", "operator"]);
    let shown = cluster.json(&format!("access show {ml}"));
    assert_eq!(
        format!("{} {} {}", shown["kind"], shown["roles"], shown["users"]),
        r#""team" ["ml","lab/x"] ["nobody"]"#
    );
    cluster.offerd(&format!("status {web}")).failed(1, &["revoked"]);
}

#[test]
fn a_mistake_makes_no_credential_and_loses_no_file() {
    let cluster = Cluster::with_agents(0, "");
    cluster.team("ml");
    let (before, out) =
        (cluster.access_of("ml"), |name: &str| format!("--out {}", cluster.path(name).display()));
    for (line, code, cause) in [
        (format!("create ml {}", out("new")), 1, "already"),
        (format!("create operator {}", out("new")), 1, "already"),
        (format!("create agent/a {}", out("new")), 2, "name"),
        (format!("create web {}", out("ml.access")), 1, "is there already"),
        (format!("create web {}", out("missing/new")), 1, "cannot write"),
        ("revoke web".into(), 1, "is no credential"),
        ("revoke operator".into(), 1, "this very call"),
    ] {
        cluster.offerd(&format!("access {line}")).failed(code, &[cause]);
    }
    assert_eq!((cluster.access_of("ml"), cluster.path("new").exists()), (before, false));
    assert_eq!(cluster.column("access", "name"), ["join", "ml", "operator"]);
}

#[test]
fn revoking_ends_open_streams_and_leaves_tasks_running() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let ml = cluster.team("ml");
    cluster.ok("role set seen");
    let (mut run, mut events) = (
        cluster.start(&format!("run {ml} $ echo started; {UNTIL_GO}")),
        cluster.start(&format!("events -f {ml}")),
    );
    let task = cluster.only_task();
    until_eq(true, || events.stdout().contains("role seen") && run.stdout() == "started\n");

    cluster.ok("access revoke ml");
    let outcomes = [run.wait(), events.wait()];
    for outcome in &outcomes {
        assert!(outcome.code == 1 && outcome.stderr.contains("revoked"), "{outcome:?}");
    }
    assert!(outcomes[0].stderr.contains("the tasks run on for up to 10m"), "{outcomes:?}");
    until_eq(["false"], || cluster.column("framework", "connected"));
    assert_eq!(cluster.only_task(), task);
}

#[test]
fn a_run_that_follows_a_submitted_job_says_that_it_goes_on_without_the_credential() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let ml = cluster.team("ml");
    let mut run = cluster.start(&format!("run {ml} --output out $ echo started; {UNTIL_GO}"));
    until_eq("started\n", || run.stdout());
    cluster.ok("access revoke ml");
    let outcome = run.wait();
    assert!(outcome.code == 1 && outcome.stderr.contains("has not been stopped"), "{outcome:?}");
    assert_eq!(cluster.column("job", "state"), ["running"]);
}

#[test]
fn the_masters_own_tokens_can_be_replaced() {
    let mut cluster = Cluster::with_agents(0, "");
    let second = cluster.credential("second --operator");
    fs::copy(cluster.path("data/operator.access"), cluster.path("leaked.access")).unwrap();
    cluster.ok(&format!("access revoke operator {second}"));
    cluster.offerd("status").failed(1, &["has been revoked"]);

    cluster.kill_master();
    cluster.start_master();
    cluster.ok("status");
    cluster
        .offerd(&format!("status --access {}", cluster.path("leaked.access").display()))
        .failed(1, &["has been revoked"]);
}

#[test]
fn no_token_is_logged_stored_or_listed() {
    let mut cluster = Cluster::unstarted();
    cluster.start_master_with("--log trace");
    cluster.agents.push(cluster.start_agent("a --tethered --log trace"));
    cluster.ok(&format!("run {} --mem 10 -- true", cluster.team("ml")));
    let texts = [
        cluster.master.as_ref().unwrap().stderr(),
        cluster.agents[0].stderr(),
        cluster.ok("master backup -"),
        cluster.ok("events --json"),
        cluster.ok("access list --agents --json"),
        String::from_utf8_lossy(&fs::read(cluster.path("data/store.redb")).unwrap()).into(),
    ];
    assert_eq!(texts.iter().position(|text| text.len() < 100), None, "there is nothing to search");
    for file in ["ml", "data/operator", "data/agent", "data/agents/a/private/a"] {
        let token = cluster.access_of(file).token;
        assert_eq!(texts.iter().position(|text| text.contains(&token)), None, "{file}");
        assert!(texts[2].contains(&offerd_proto::sha256(&token)));
    }
}
