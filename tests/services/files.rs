use std::collections::BTreeSet;

use crate::harness::{Cluster, PATIENCE, until_eq, within};

#[test]
#[ignore = "it waits a minute for the master to remove unused files"]
fn the_files_of_schedules_and_of_earlier_versions_stay_when_unused_ones_go() {
    let cluster = Cluster::for_services(&["a"]);
    let keys = "files = ['page']\nupdate.min-healthy = '0s'";
    let file = cluster.service_file("web", "cat page; exec sleep 600", keys);
    for text in ["first\n", "second\n"] {
        cluster.write("page", text);
        cluster.deploy(&file);
    }
    let add_schedule = |name| {
        cluster.ok(&format!("cron add {name} @yearly --file {} -- true", cluster.write(name, "")))
    };
    let archives = || {
        let store = cluster.ok("master backup -");
        BTreeSet::from_iter(store.split("\"files/").skip(1).map(|rest| rest[..64].to_owned()))
    };
    add_schedule("kept");
    let needed = archives();
    add_schedule("unused");
    cluster.ok("cron remove unused");
    assert_eq!((needed.len(), archives().len()), (3, 4));
    within(3 * PATIENCE, needed, archives);
    cluster.ok("service rollback web --wait");
    until_eq("first\n", || cluster.ok("service logs web"));
}
