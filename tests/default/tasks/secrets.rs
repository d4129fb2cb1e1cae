//! Secrets reach the tasks of their role, and nothing else.

use std::fs;
use std::path::Path;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Cluster, UNTIL_GO, until_eq};

const VALUE: &str = "open-sesame";
/// Prints the secret `TOKEN` in capitals, so that the task's own output does not count as a leak.
const SHOW: &str = "--secret TOKEN $ echo $TOKEN | tr a-z A-Z";
const SHOWN: &str = "OPEN-SESAME\n";

fn cluster() -> Cluster {
    Cluster::with_agents(1, "cpus=2,mem=2GiB")
}

#[test]
fn a_variable_has_the_text_as_it_was_meant_and_a_file_has_the_very_bytes() {
    let cluster = cluster();
    for typed in ["a b\nc", "a b\nc\n", "\u{feff}a b\nc\r\n"] {
        cluster.set_secret("db.pass", typed);
        let line = "run --secret db.pass=A --secret-file db.pass=B $ printf %s/ \"$A\"; cat $B";
        assert_eq!(cluster.ok(line), format!("a b\nc/{typed}"));
    }
    cluster.set_secret("KEY", b"\xff\0");
    assert_eq!(cluster.ok("run --secret-file KEY $ od -An -tx1 $KEY_FILE"), " ff 00\n");
    cluster.offerd("run --secret KEY -- true").failed(1, &["is not text", "--secret-file"]);
}

#[test]
fn a_value_that_cannot_be_right_is_refused_and_the_old_one_stays() {
    let cluster = cluster();
    cluster.set_secret("TOKEN", VALUE);
    for (flags, value, cause) in [
        ("", "\n".into(), "is empty"),
        ("", "x".repeat((64 << 10) + 1), "64 KiB"),
        ("--registry r.test", "no-colon".into(), "USER:PASSWORD"),
    ] {
        cluster.start(&format!("secret set TOKEN {flags}")).feed(value).wait().failed(2, &[cause]);
    }
    assert_eq!(cluster.ok(&format!("run {SHOW}")), SHOWN);
}

#[test]
fn it_is_in_no_listing_log_file_or_backup_and_its_file_goes_with_the_task() {
    let mut cluster = Cluster::unstarted();
    cluster.start_master_with("--log trace");
    let agent = "a --log trace --resources cpus=1,mem=1GiB";
    let mut first = cluster.start_agent(&format!("{agent} --until-eof"));
    cluster.set_secret("TOKEN", VALUE);
    let job = cluster.submit(&format!(
        "--secret TOKEN --secret-file TOKEN $ echo $TOKEN_FILE >$T/file; {UNTIL_GO}"
    ));
    let (task, _) = (cluster.only_task(), cluster.number_in("pid0"));
    let file = fs::read_to_string(cluster.path("file")).unwrap();
    first.end_with(Signal::KILL);
    cluster.until_connected(0);
    cluster.agents.push(cluster.start_agent(&format!("{agent} --tethered")));
    cluster.until_connected(1);
    assert_eq!(fs::read_to_string(file.trim()).unwrap(), VALUE);
    cluster.ok(&format!("master backup {}", cluster.path("backup").display()));
    cluster.write("go", "");
    cluster.ok(&format!("job wait {job}"));
    until_eq(false, || Path::new(file.trim()).parent().unwrap().exists());

    let listings = [
        "secret list",
        "task list --all",
        "events",
        &format!("job show {job}"),
        &format!("task show {task}"),
    ];
    let listed =
        listings.map(|line| cluster.ok(line) + &cluster.ok(&format!("{line} --json"))).concat();
    let logged = [&first, &cluster.agents[0], cluster.master.as_ref().unwrap()]
        .map(|daemon| daemon.stderr())
        .concat();
    assert_eq!(cluster.job(&job)["secrets"], serde_json::json!(["TOKEN"]));
    let as_bytes = format!("{:?}", VALUE.as_bytes());
    assert!(listed.contains("TOKEN") && !listed.contains(VALUE), "{listed}");
    assert!(!logged.contains(VALUE) && !logged.contains(as_bytes.trim_matches(['[', ']'])));
    // These are the value as it is, in hexadecimal and in base 64.
    for form in [VALUE, "6f70656e2d736573616d65", "b3Blbi1zZXNhbW"] {
        assert_eq!(cluster.files_with(form), [""; 0]);
    }
}

#[test]
fn another_role_can_neither_see_use_nor_change_it() {
    let cluster = cluster();
    let (ml, web) = (cluster.team("ml"), cluster.team("web"));
    cluster.set_secret(&format!("TOKEN {ml}"), VALUE);
    assert_eq!(cluster.ok(&format!("run {ml} {SHOW}")), SHOWN);
    assert_eq!(cluster.json(&format!("secret list {web}")), Value::Array(vec![]));
    for (line, cause) in [
        (format!("run {web} {SHOW}"), "role web has no secret TOKEN"),
        (format!("run -d {web} {SHOW}"), "role web has no secret TOKEN"),
        (format!("run {web} --role ml {SHOW}"), "role ml"),
        (format!("secret remove TOKEN --role ml {web}"), "role ml"),
    ] {
        cluster.offerd(&line).failed(1, &[cause]);
    }
    cluster
        .start(&format!("secret set TOKEN --role ml {web}"))
        .feed("other")
        .wait()
        .failed(1, &["role ml"]);
    assert_eq!(cluster.ok(&format!("run {ml} {SHOW}")), SHOWN);
}

#[test]
fn a_job_whose_secret_is_removed_fails_at_once_and_says_so() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    cluster.set_secret("TOKEN", VALUE);
    let job = cluster.submit(&format!("-n 20 --retries 5 --secret TOKEN $ {UNTIL_GO}"));
    cluster.number_in("pid0");
    cluster.ok("secret remove TOKEN");
    cluster.write("go", "");
    assert_eq!(cluster.offerd(&format!("job wait {job}")).code, 1);
    assert!(cluster.ok(&format!("job show {job}")).contains("has no secret TOKEN"));
    assert_eq!(cluster.json("task list --all").as_array().unwrap().len(), 2);
}

#[test]
fn it_outlasts_a_restart_and_comes_back_from_a_backup_only_with_its_key() {
    let mut cluster = cluster();
    cluster.set_secret("TOKEN", VALUE);
    cluster.set_secret("GONE", VALUE);
    cluster.ok("secret remove GONE");
    cluster.kill_master();
    cluster.start_master();
    assert_eq!(cluster.ok(&format!("run {SHOW}")), SHOWN);

    let backup = cluster.path("backup").display().to_string();
    assert!(cluster.offerd(&format!("master backup {backup}")).stderr.contains("secrets.key"));
    cluster.ok("secret remove TOKEN");
    cluster.kill_master();
    fs::rename(cluster.path("data/secrets.key"), cluster.path("kept.key")).unwrap();
    assert!(
        cluster.offerd(&format!("master restore {backup} --force")).stderr.contains("secrets.key")
    );
    cluster.start_master();
    assert_eq!(
        [cluster.column("secret", "name"), cluster.column("secret", "readable")],
        [["TOKEN"], ["false"]]
    );
    cluster.offerd(&format!("run {SHOW}")).failed(1, &["lacks the key", "secrets.key"]);

    cluster.kill_master();
    fs::rename(cluster.path("kept.key"), cluster.path("data/secrets.key")).unwrap();
    cluster.start_master();
    assert_eq!(cluster.ok(&format!("run {SHOW}")), SHOWN);
}
