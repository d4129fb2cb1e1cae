//! Services and schedules through a restart and a backup, and who may touch them.

use crate::harness::services::BRISK;
use crate::harness::{Cluster, own_user, until_eq};

#[test]
fn a_service_and_a_schedule_outlast_a_restart_and_a_backup_with_no_copy_restarted() {
    let mut cluster = Cluster::for_services(&["a"]);
    for version in [1, 2] {
        cluster.deploy(&cluster.web(version, &format!("copies = 2\n{BRISK}")));
    }
    cluster.ok("cron add report @yearly --timezone Asia/Tokyo --overlap -- echo report");
    let state = |cluster: &Cluster| (cluster.service("web"), cluster.list("cron"));
    let before = state(&cluster);
    for restart in [Cluster::restart_master, Cluster::restart_from_backup] {
        restart(&mut cluster);
        assert_eq!(state(&cluster), before);
        until_eq([2], || cluster.running(["default"]));
    }
    assert_eq!(state(&cluster), before);
    cluster.ok("service rollback web --wait");
    assert_eq!(cluster.endpoints("web", "version"), ["1", "1"]);
}

#[test]
fn a_backup_from_before_an_update_brings_its_own_version_back() {
    let mut cluster = Cluster::for_services(&["a"]);
    cluster.deploy(&cluster.web(1, BRISK));
    let backup = cluster.path("old").display().to_string();
    cluster.ok(&format!("master backup {backup}"));
    cluster.deploy(&cluster.web(2, BRISK));
    cluster.kill_master();
    std::fs::remove_file(cluster.path("data/store.redb")).unwrap();
    cluster.ok(&format!("master restore {backup}"));
    cluster.start_master();
    until_eq(true, || {
        let logs = cluster.offerd("service logs web").stdout;
        logs.contains("version 1")
            && !logs.contains("version 2")
            && cluster.running(["default"]) == [1]
    });
}

#[test]
fn a_team_changes_only_its_own_services_and_schedules() {
    let cluster = Cluster::for_services(&["a"]);
    let [shop, lab] = ["shop", "lab"].map(|name| cluster.team(name));
    let guest =
        cluster.credential(&format!("guest --role shop --own-jobs-only --user {}", own_user()));
    let file = cluster.service_file("web", "sleep 600", "role = 'shop'\nupdate.min-healthy = '0s'");
    cluster.ok(&format!("service apply --wait {file} {shop}"));
    cluster.ok(&format!("cron add report @yearly {shop} -- true"));
    let before = (cluster.service("web"), cluster.list("cron"));
    for other in [&lab, &guest] {
        for line in [
            &format!("service apply {file}"),
            "service scale web 2 --role shop",
            "service restart web --role shop",
            "service remove web --role shop",
            "cron remove report --role shop",
            "cron add report @daily --replace --role shop",
        ] {
            let rest = if line.starts_with("cron add") { "-- true" } else { "" };
            cluster.offerd(&format!("{line} {other} {rest}")).failed(1, &["credential"]);
        }
    }
    let other_user = cluster.credential("bob --role shop --user daemon");
    let edited = cluster.service_file("web", "sleep 601", "role = 'shop'");
    for line in ["scale web 2", &format!("apply {edited}")] {
        cluster.offerd(&format!("service {line} {other_user}")).failed(1, &[&own_user()]);
    }
    let as_another = cluster.service_file("other", "true", "user = 'daemon'");
    cluster.offerd(&format!("service apply {as_another} {shop}")).failed(1, &["daemon"]);
    assert_eq!((cluster.service("web"), cluster.list("cron")), before);

    let own = cluster.service_file("web", "sleep 600", "copies = 0");
    cluster.ok(&format!("service apply {own} {lab}"));
    assert_eq!(cluster.column("service", "role"), ["lab", "shop"]);
    assert_eq!(cluster.json(&format!("service show web {lab}"))["role"], "lab");
    cluster.offerd("service show web").failed(1, &["lab", "shop", "--role"]);
}

#[test]
fn each_version_keeps_its_own_files_through_a_backup() {
    let mut cluster = Cluster::for_services(&["a"]);
    let keys = "files = ['page']\nupdate.min-healthy = '0s'";
    let file = cluster.service_file("web", "cat page; exec sleep 600", keys);
    for text in ["first\n", "second\n"] {
        cluster.write("page", text);
        cluster.deploy(&file);
        until_eq(text, || cluster.ok("service logs web"));
    }
    cluster.write("page", "second\n");
    assert!(cluster.ok(&format!("service apply {file}")).contains("unchanged"));
    assert_eq!(cluster.service("web")["versions"][1]["changed"][0], "files");

    cluster.restart_from_backup();
    cluster.ok("service rollback web --wait");
    until_eq("first\n", || cluster.ok("service logs web"));
}
