//! What keeps a service up: replacing copies, moving them, and the order in which they are stopped.

use std::time::Duration;

use offerd_client::Time;

use crate::harness::proxy::Proxy;
use crate::harness::services::BRISK;
use crate::harness::{Cluster, UNTIL_GO, is_alive, string, until, until_eq};

/// A copy that writes the endpoints to `$T/at-sigterm` when it gets that signal.
fn deploy_witness(cluster: &Cluster, keys: &str) {
    let ask = format!(
        "{} service endpoints web --json --access $T/data/operator.access",
        cluster.program
    );
    let script = format!(
        "trap '{ask} > $T/new; mv $T/new $T/at-sigterm; exit' TERM; touch $OFFERD_TASK_ID; sleep 600 & wait"
    );
    let health = "health = { command = ['sh', '-c', 'test -e $OFFERD_TASK_ID'], timeout = '30s' }";
    let keys = format!("{health}\ngrace = '1m'\nupdate.min-healthy = '0s'\n{keys}");
    cluster.deploy(&cluster.service_file("web", &script, &keys));
}

fn agents_at_sigterm(cluster: &Cluster) -> Vec<String> {
    until_eq(true, || cluster.path("at-sigterm").exists());
    let endpoints: Vec<serde_json::Value> =
        serde_json::from_str(&cluster.read("at-sigterm")).unwrap();
    endpoints.iter().map(|endpoint| endpoint["agent"].as_str().unwrap().into()).collect()
}

#[test]
fn a_copy_that_falls_ill_is_replaced() {
    let cluster = Cluster::for_services(&["a"]);
    cluster.deploy(&cluster.web(1, BRISK));
    let old = cluster.endpoints("web", "task").remove(0);
    cluster.write(&format!("sick-{old}"), "");
    until_eq(true, || matches!(&cluster.endpoints("web", "task")[..], [new] if *new != old));
    let failure = cluster.service("web")["last_failure"].to_string();
    assert!(failure.contains(&old) && failure.contains("503"), "{failure}");
    until_eq(1, || cluster.list("task").len());
}

#[test]
fn a_drain_moves_a_copy_before_it_stops_it() {
    let mut cluster = Cluster::for_services(&["a"]);
    deploy_witness(&cluster, "");
    cluster.ok("agent drain a");
    until_eq(true, || cluster.service("web")["message"].to_string().contains("no room"));
    assert_eq!(cluster.endpoints("web", "agent"), ["a"]);
    cluster.agents.push(cluster.start_agent_with_ports("b"));
    assert_eq!(agents_at_sigterm(&cluster), ["b"]);
}

#[test]
fn a_copy_that_is_revoked_leaves_the_endpoints_before_sigterm_and_is_not_paused() {
    let cluster = Cluster::for_services(&["a"]);
    // This is less than the copy's own grace, and must not do away with its delay.
    cluster.ok("role set default --max-grace 30s");
    deploy_witness(&cluster, "cpus = 2\nshutdown-delay = '3s'");
    cluster.ok("role set owner --guarantee cpus=2");
    let _run = cluster.start(&format!("run --role owner --cpus 2 --mem 64 $ {UNTIL_GO}"));
    assert_eq!(agents_at_sigterm(&cluster), [""; 0]);
    let at_sigterm = std::fs::metadata(cluster.path("at-sigterm")).unwrap().modified().unwrap();
    let revoked_at = until(|| Some(cluster.json("events --kind revocation").get(0)?["at"].clone()));
    let revoked_at = offerd_client::parse_future(string(&revoked_at), Time::default()).unwrap();
    assert!(Time::from(at_sigterm) - revoked_at > Duration::from_secs(2), "SIGTERM came early");
    until_eq([0, 1], || cluster.running(["default", "owner"]));
    cluster.write("go", "");
    until_eq(["a"], || cluster.endpoints("web", "agent"));
}

#[test]
fn copies_have_their_roles_guarantee_before_its_batch_work() {
    let cluster = Cluster::for_services(&["a"]);
    cluster.submit(&format!("--role shop --name batch --mem 64 $ {UNTIL_GO}"));
    cluster.only_task();
    cluster.deploy(&cluster.web(1, &format!("role = 'shop'\ncopies = 2\n{BRISK}")));
    cluster.ok("role set shop --guarantee cpus=1");
    until_eq(["revocable", "guaranteed", "guaranteed"], || cluster.column("task", "class"));
}

#[test]
fn an_agent_that_is_cut_off_kills_nothing_and_reports_once_it_is_back() {
    let mut cluster = Cluster::for_services(&[]);
    let proxy = Proxy::to(&cluster.address);
    cluster.agents.push(cluster.start_agent_with_ports(&format!("far --master {}", proxy.address)));
    let check = "['sh', '-c', 'test ! -e $T/sick || { echo 0 >> $T/marks; false; }']";
    let keys = format!(
        "update.min-healthy = '0s'\nhealth = {{ command = {check}, interval = '100ms', timeout = '30s' }}"
    );
    cluster.deploy(&cluster.service_file("web", UNTIL_GO, &keys));
    let pid = cluster.number_in("pid0");
    proxy.cut();
    cluster.write("sick", "");
    until_eq(true, || cluster.marks().len() >= 10);
    assert!(is_alive(pid));
    proxy.heal();
    until_eq(false, || is_alive(pid));
}
