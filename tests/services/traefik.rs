//! Traefik has no retries and no health checks here, so any request that it sends to a copy that has gone fails.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use super::tool;
use crate::etcd::rig::{Etcd, Master, kill_leader, new_address};
use crate::harness::http::fetch;
use crate::harness::servers::start_discovery;
use crate::harness::{Cluster, Process, dying_with_the_test, until_eq, within};

/// The delays are the defaults, of the service and of Traefik.
const KEYS: &str = "role = 'shop'\ncopies = 2\n[health]\nhttp = '/ready'";
const ROUTES: &str = "[http.routers.web]\nrule = 'PathPrefix(`/`)'\nservice = 'shop/web@http'\n";

fn start_traefik(cluster: &Cluster, discovery: &str) -> (Process, String) {
    let (mut command, address) = (dying_with_the_test(&tool("OFFERD_TRAEFIK")), new_address());
    command.args([
        "--global.checknewversion=false",
        "--global.sendanonymoususage=false",
        &format!("--entrypoints.web.address={address}"),
        &format!("--providers.http.endpoint={discovery}/traefik"),
        &format!("--providers.file.filename={}", cluster.write("routes.toml", ROUTES)),
    ]);
    let traefik = Process::start(command);
    until_eq(true, || std::net::TcpStream::connect(&address).is_ok());
    (traefik, format!("http://{address}/"))
}

/// Sends requests from two threads while `act` runs, and until Traefik has only copies of `version`. Each must succeed.
/// Returns the versions that have answered.
fn under_requests(url: &str, version: u32, act: impl FnOnce()) -> Vec<String> {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_over = AtomicBool::new(false);
    let send = || {
        let mut answers = Vec::new();
        while !is_over.load(Ordering::Relaxed) {
            answers.push(fetch(url, &[], None));
            thread::sleep(Duration::from_millis(10));
        }
        answers
    };
    let mut counts = BTreeMap::<_, usize>::new();
    thread::scope(|scope| {
        let (senders, stop) = ([scope.spawn(send), scope.spawn(send)], Stop(&is_over));
        act();
        until_eq(true, || {
            (0..20).all(|_| fetch(url, &[], None).1 == format!("version {version}\n"))
        });
        drop(stop);
        for answer in senders.into_iter().flat_map(|sender| sender.join().unwrap()) {
            *counts.entry(answer).or_default() += 1;
        }
    });
    println!("{counts:?}");
    assert!(counts.keys().all(|(status, _)| *status == 200), "{counts:?}");
    counts.into_keys().map(|(_, body)| body.trim().into()).collect()
}

#[test]
#[ignore = "it needs Traefik and etcd"]
fn no_request_fails_in_an_update_a_rollback_a_drain_or_a_failover() {
    let mut cluster = Cluster::unstarted();
    let etcd = Etcd::plain(&cluster);
    let mut masters = [0, 1].map(|number| Master::start(&cluster, number, &etcd.url));
    until_eq(2, || cluster.access().masters.len());
    cluster.agents = ["a", "b"].map(|name| cluster.start_agent_with_ports(name)).into();
    cluster.until_connected(2);
    // A service with no copy must not make Traefik refuse the others.
    cluster.ok(&format!("service apply {}", cluster.service_file("none", "true", "copies = 0")));
    cluster.deploy(&cluster.web(1, KEYS));
    let (_discovery, discovery) =
        start_discovery(&cluster, &cluster.credential("proxy --read-only"));
    let (_traefik, url) = start_traefik(&cluster, &discovery);
    until_eq(200, || fetch(&url, &[], None).0);

    let seen = under_requests(&url, 2, || cluster.deploy(&cluster.web(2, KEYS)));
    assert_eq!(seen, ["version 1", "version 2"]);

    let seen = under_requests(&url, 2, || {
        let sick = cluster.web(0, &format!("{KEYS}\nstart-within = '6s'"));
        assert_eq!(cluster.offerd(&format!("service apply --wait {sick}")).code, 1);
    });
    assert_eq!(seen, ["version 2"]);

    under_requests(&url, 2, || {
        assert!(cluster.endpoints("web", "agent").contains(&"a".into()));
        cluster.ok("agent drain a --wait");
        assert_eq!(cluster.endpoints("web", "agent"), ["b", "b"]);
    });
    cluster.ok("agent resume a");

    let seen = under_requests(&url, 4, || {
        let mut update = cluster.start(&format!("service apply --wait {}", cluster.web(4, KEYS)));
        // One old copy has left the endpoints and awaits its SIGTERM, and the other still serves.
        until_eq(["2", "4"], || cluster.endpoints("web", "version"));
        kill_leader(&cluster, &mut masters);
        within(Duration::from_secs(120), true, || update.has_ended());
        update.wait().succeeded();
    });
    assert_eq!(seen, ["version 2", "version 4"]);
    assert_eq!(cluster.list("task").len(), 2);
}
