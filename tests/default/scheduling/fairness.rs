//! The cases of `offerd-sim` that also run live.

use offerd_client::{Demand, Event, RescindReason, Subscription};

use crate::harness::workloads::endless;
use crate::harness::{Cluster, next_where, until_eq};

#[test]
fn dominant_shares_are_equal_as_in_the_drf_paper() {
    let shapes = [("a", "cpus=1,mem=4GiB"), ("b", "cpus=3,mem=1GiB")];
    for (first, alone) in [(0, [4, 0]), (1, [0, 3])] {
        let cluster = Cluster::with_agents(1, "cpus=9,mem=18GiB");
        let _first = endless(&cluster, shapes[first].0, shapes[first].1);
        until_eq(alone, || cluster.running(["a", "b"]));
        let _second = endless(&cluster, shapes[1 - first].0, shapes[1 - first].1);
        until_eq([3, 2], || cluster.running(["a", "b"]));
    }
}

#[test]
fn a_newcomer_gets_its_half_with_no_revocation_to_spare() {
    let cluster = Cluster::with_agents(1, "cpus=12,mem=64GiB");
    let a = endless(&cluster, "a", "cpus=1");
    until_eq([12], || cluster.running(["a"]));
    let _b = endless(&cluster, "b", "cpus=1");
    until_eq([6, 6], || cluster.running(["a", "b"]));
    until_eq(6, || {
        a.stderr().matches("revoked: role b is owed the room; it will run again").count()
    });
    assert_eq!(cluster.revocations(), 6);
}

#[test]
fn weights_hold_and_follow_a_live_change() {
    let cluster = Cluster::with_agents(5, "cpus=4,mem=64GiB");
    cluster.ok("role set a --weight 4");
    let _jobs = ["b", "a"].map(|role| endless(&cluster, role, "cpus=1"));
    until_eq([16, 4], || cluster.running(["a", "b"]));

    let before = cluster.revocations();
    cluster.ok("role set a --weight 1");
    cluster.ok("role set b --weight 4");
    until_eq([4, 16], || cluster.running(["a", "b"]));
    assert_eq!(cluster.revocations() - before, 12);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_unanswered_offer_goes_to_whoever_waits() {
    let cluster = Cluster::with_agents(1, "cpus=4,mem=8GiB");
    // Longer than the test would wait, so that only `revoke-after` can free the offer.
    cluster.ok("config set offer-timeout 1h");
    cluster.ok("role set a --weight 1000");
    let mut silent = cluster.client().await.subscribe(Subscription::new("silent")).await.unwrap();
    let demand = Demand::open_ended("all".parse().unwrap(), "cpus=1".parse().unwrap());
    silent.set_demand(demand.in_role("a".parse().unwrap())).unwrap();
    until_eq(vec![4], || {
        cluster
            .list("offer")
            .iter()
            .map(|offer| offer["resources"]["cpus"].as_u64().unwrap())
            .collect::<Vec<_>>()
    });

    assert_eq!(cluster.ok("run --role b -- echo ran"), "ran\n");
    let reason = next_where(&mut silent, |event| {
        if let Event::Rescinded { reason, .. } = event { Some(reason) } else { None }
    });
    assert_eq!(reason.await, RescindReason::Unanswered);
}
