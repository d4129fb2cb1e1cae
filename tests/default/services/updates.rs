//! Applying a file, and the updates that follow.

use serde_json::json;

use crate::harness::http::fetch;
use crate::harness::services::BRISK;
use crate::harness::{Cluster, until_eq};

fn answers(cluster: &Cluster) -> Vec<String> {
    let answer = |address| fetch(&format!("http://{address}/"), &[], None).1;
    cluster.ok("service endpoints web").lines().map(answer).collect()
}

#[test]
fn a_service_is_made_updated_scaled_rolled_back_and_removed() {
    let (cluster, keys) = (Cluster::for_services(&["a", "b"]), format!("copies = 2\n{BRISK}"));
    cluster.deploy(&cluster.web(1, &keys));
    assert_eq!(answers(&cluster), ["version 1\n"; 2]);
    assert_eq!(cluster.ok("service logs web").matches("serving version 1").count(), 2);

    let file = cluster.web(2, &keys);
    let dry = cluster.ok(&format!("service apply --dry-run {file}"));
    assert_eq!(dry, "Would update service web to version 2, with 2 copies. Changed: command\n");
    assert_eq!(cluster.service("web")["version"], 1);
    cluster.deploy(&file);
    assert_eq!(answers(&cluster), ["version 2\n"; 2]);

    cluster.ok("service scale web 3 --wait");
    cluster.ok("service rollback web --wait");
    assert_eq!(answers(&cluster), ["version 1\n"; 3]);
    cluster.offerd("service rollback web --to 7").failed(1, &["no version 7", "1, 2"]);

    cluster.ok("service remove web --wait");
    assert_eq!((cluster.list("service").len(), cluster.list("task").len()), (0, 0));
    until_eq(0, || cluster.list("framework").len());
}

#[test]
fn the_same_file_and_a_wrong_one_change_nothing() {
    let cluster = Cluster::for_services(&["a"]);
    let file = cluster.web(1, BRISK);
    cluster.deploy(&file);
    let (before, text) = (cluster.service("web"), cluster.read("web.toml"));
    cluster.write("web.toml", &format!("\u{feff}# A comment\r\n{}", text.replace('\n', "\r\n")));
    assert_eq!(
        cluster.ok(&format!("service apply {file}")),
        "Service web is unchanged, at version 1\n"
    );
    cluster.write("web.toml", &text.replace("cpus = 0.5", "cpus = 'half'"));
    cluster.offerd(&format!("service apply {file}")).failed(1, &["web.toml", "line 6", "half"]);
    assert_eq!(cluster.service("web"), before);
}

#[test]
fn an_update_that_never_gets_healthy_is_rolled_back_and_says_why() {
    let cluster = Cluster::for_services(&["a"]);
    cluster.deploy(&cluster.web(1, BRISK));
    let old = cluster.endpoints("web", "task");
    let file = cluster.web(0, &BRISK.replace("timeout", "start-within = '2s', timeout"));
    let update = cluster.offerd(&format!("service apply --wait {file}"));
    assert!(
        update.code == 1 && update.stderr.contains("version 2 of service web was rolled back"),
        "{update:?}"
    );
    assert_eq!(cluster.endpoints("web", "task"), old);
    let service = cluster.service("web");
    assert_eq!(json!([service["state"], service["version"]]), json!(["healthy", 1]));
    assert_eq!(cluster.ok("service logs web --failed"), "serving version 0\n");
    until_eq(true, || {
        cluster.ok("events --kind service").contains("rolled back from version 2 to 1")
    });
}

#[test]
fn an_update_with_no_room_says_so_and_goes_on_when_there_is_some() {
    let (mut cluster, keys) = (Cluster::for_services(&["a"]), format!("copies = 4\n{BRISK}"));
    cluster.deploy(&cluster.web(1, &keys));
    let mut update = cluster.start(&format!("service apply --wait {}", cluster.web(2, &keys)));
    until_eq(true, || update.stderr().contains("a copy of version 2 has no room"));
    assert_eq!(answers(&cluster), ["version 1\n"; 4]);
    cluster.agents.push(cluster.start_agent_with_ports("b"));
    update.wait().succeeded();
    assert_eq!(answers(&cluster), ["version 2\n"; 4]);
}

#[test]
fn a_copy_with_a_volume_has_ended_before_its_successor_starts() {
    let cluster = Cluster::for_services(&["a", "b"]);
    cluster.ok("volume create data --size 1MiB");
    let file = |version, keys| {
        let script = format!(
            "trap 'sleep 0.3; echo end {version} >> data/log; exit' TERM; echo start {version} >> data/log; cp data/log $T; sleep 600 & wait"
        );
        let keys = format!("volumes = ['data:data']\nupdate.min-healthy = '0s'\n{keys}");
        cluster.service_file("db", &script, &keys)
    };
    let log = || std::fs::read_to_string(cluster.path("log")).unwrap_or_default();
    cluster.deploy(&file(1, ""));
    until_eq("start 1\n", log);
    cluster.offerd(&format!("service apply {}", file(2, "copies = 2"))).failed(1, &["volume"]);
    cluster.offerd(&format!("service apply {}", file(2, "cpus = 3"))).failed(1, &["keeps serving"]);
    cluster.deploy(&file(2, ""));
    until_eq("start 1\nend 1\nstart 2\n", log);
}

#[test]
fn a_copy_that_can_never_start_gets_a_warning_and_the_wait_can_be_bounded() {
    let cluster = Cluster::for_services(&["a"]);
    let file = cluster.service_file("web", "true", "cpus = 64");
    let outcome = cluster.offerd(&format!("service apply {file} --wait --timeout 100ms"));
    let parts = ["warning: as things stand no copy of cpus=64", "is not healthy after 100ms"];
    assert!(
        outcome.code == 1 && parts.iter().all(|part| outcome.stderr.contains(part)),
        "{outcome:?}"
    );
    let schedule = cluster.offerd("cron add large @yearly --cpus 64 -- true");
    assert!(schedule.code == 0 && schedule.stderr.contains("cannot start"), "{schedule:?}");
}
