use offerd_client::{Access, ErrorKind};
use offerd_proto::v1;
use offerd_proto::v1::operator_service_client::OperatorServiceClient;
use rustix::process::Signal;
use tokio::task::block_in_place;

use super::rig::{Etcd, Master, kill_leader, leader};
use crate::harness::proxy::Proxy;
use crate::harness::{Cluster, Process, UNTIL_GO, is_alive, number, until, until_eq};

/// The first of the masters leads. There is an agent, and a job of two tasks of which one runs.
fn busy<const N: usize>(cluster: &mut Cluster, etcd: [&str; N]) -> ([Master; N], Process, i32) {
    let masters = std::array::from_fn(|number| Master::start(cluster, number, etcd[number]));
    until_eq(N, || cluster.access().masters.len());
    cluster.agents.push(cluster.start_agent("a --tethered --resources cpus=1,mem=1GiB"));
    let run = cluster.start(&format!("run -n 2 $ {UNTIL_GO}; echo $OFFERD_TASK_INDEX"));
    (masters, run, cluster.number_in("pid0"))
}

fn assert_ends_well(cluster: &Cluster, mut run: Process, pid: i32) {
    assert!(is_alive(pid));
    cluster.write("go", "");
    let mut lines: Vec<_> = run.wait().succeeded().lines().map(String::from).collect();
    lines.sort();
    assert_eq!((lines, cluster.number_in("pid0")), (vec!["0".into(), "1".into()], pid));
    cluster.number_in("pid1");
}

#[test]
#[ignore = "it needs etcd"]
fn peers_that_were_given_only_the_leader_follow_it_through_two_deaths() {
    let mut cluster = Cluster::unstarted();
    let etcd = Etcd::plain(&cluster);
    let mut masters = [0, 1, 2].map(|number| Master::start(&cluster, number, &etcd.url));
    let only_the_first = format!("--master {}", masters[0].address);
    cluster.agents.push(
        cluster.start_agent(&format!("a --tethered --resources cpus=1,mem=1GiB {only_the_first}")),
    );
    let run =
        cluster.start(&format!("run -n 2 {only_the_first} $ {UNTIL_GO}; echo $OFFERD_TASK_INDEX"));
    let pid = cluster.number_in("pid0");

    for weight in ["2", "3"] {
        cluster.ok(&format!("role set default --weight {weight}"));
        kill_leader(&cluster, &mut masters);
        until_eq([1], || cluster.running(["default"]));
        assert_eq!(cluster.column("role", "weight"), [weight]);
    }
    assert_ends_well(&cluster, run, pid);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it needs etcd"]
async fn a_leader_that_is_frozen_replaced_and_thawed_writes_nothing_and_starts_nothing() {
    let mut cluster = Cluster::unstarted();
    let etcd = Etcd::plain(&cluster);
    let (masters, run, pid) = busy(&mut cluster, [etcd.url.as_str(); 3]);
    let mut stale =
        OperatorServiceClient::new(offerd_proto::connect(&cluster.access()).await.unwrap());
    let old_term = cluster.json("status")["term"].as_u64().unwrap();
    masters[0].process.freeze();
    let policy = Some(v1::RolePolicy { weight: Some(9000), ..Default::default() });
    let change = tokio::spawn(async move {
        stale.set_role(v1::SetRoleRequest { name: "stale".into(), policy, options: None }).await
    });

    let records = || etcd.ctl("get --prefix /offerd/records/");
    let (new, before) = block_in_place(|| {
        let new = until(|| Some(leader(&cluster, "")).filter(|new| !new.is_empty()));
        until_eq(true, || run.stderr().contains("reconnected"));
        cluster.until_connected(1);
        (new, records())
    });
    assert!(before.contains("/offerd/records/format") && !before.contains("stale"), "{before}");
    masters[0].process.signal(Signal::CONT);
    let refusal = change.await.unwrap().unwrap_err();
    // The old leader either refuses the call, or closes its connection as it steps down.
    let codes = [tonic::Code::Unavailable, tonic::Code::Unknown, tonic::Code::Cancelled];
    assert!(codes.contains(&refusal.code()), "{refusal:?}");
    until_eq(new, || leader(&cluster, &format!("--master {}", masters[0].address)));
    assert_eq!(records(), before);
    assert_ends_well(&cluster, run, pid);
    let second =
        cluster.last_task()["id"].as_str().unwrap().parse::<offerd_client::TaskId>().unwrap();
    assert!(second.term().0 > old_term);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it needs etcd"]
async fn a_write_is_fenced_even_while_the_leader_is_still_sure_of_its_lease() {
    let cluster = Cluster::unstarted();
    let etcd = Etcd::plain(&cluster);
    let proxy = Proxy::to(etcd.url.trim_start_matches("http://"));
    // The master's first address for etcd goes silent, so it writes through the second. That write
    // can arrive before the master has noticed that it is no longer the leader.
    let _master =
        Master::start(&cluster, 0, &format!("{},{} --etcd-lease 1h", proxy.address, etcd.url));
    let (client, mut change) = (cluster.client().await, offerd_client::RoleChange::default());
    change.weight = "2".parse().ok();
    proxy.cut();
    etcd.ctl("del /offerd/election/leader");
    etcd.ctl("put /offerd/election/leader {}");
    let refusal =
        client.set_role(&"a".parse().unwrap(), &change, Default::default()).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Unavailable, "{refusal}");
    assert_eq!(etcd.ctl("get --prefix /offerd/records/role/"), "");
}

#[test]
#[ignore = "it needs etcd"]
fn while_etcd_is_down_tasks_run_on_questions_are_answered_and_changes_are_refused() {
    let mut cluster = Cluster::unstarted();
    let mut etcd = Etcd::plain(&cluster);
    let (masters, run, pid) = busy(&mut cluster, [etcd.url.as_str(); 2]);
    etcd.process.take().unwrap().end_with(Signal::KILL);
    cluster.offerd("role set a --weight 2").failed(1, &["etcd cannot be reached"]);
    until_eq(true, || cluster.ok("status").contains("starts nothing and takes no changes"));
    for master in &masters {
        cluster
            .offerd(&format!("run --master {} -- true", master.address))
            .failed(1, &["tasks run on", "etcd cannot be reached"]);
    }
    assert_eq!(cluster.running(["default"]), [1]);

    etcd.start();
    until_eq(0, || cluster.offerd("role set b --weight 2").code);
    assert!(!cluster.ok("role export").contains("roles.a"));
    assert_ends_well(&cluster, run, pid);
}

#[test]
#[ignore = "it needs etcd"]
fn a_leader_that_is_cut_off_from_etcd_alone_loses_its_peers_and_steps_down() {
    let mut cluster = Cluster::unstarted();
    let etcd = Etcd::plain(&cluster);
    let proxy = Proxy::to(etcd.url.trim_start_matches("http://"));
    let (masters, run, pid) = busy(&mut cluster, [&proxy.address.to_string(), &etcd.url]);
    proxy.cut();
    until_eq(masters[1].address.clone(), || leader(&cluster, ""));
    until_eq(true, || masters[0].process.stderr().contains("no longer leads"));
    cluster
        .offerd(&format!("status --master {}", masters[0].address))
        .failed(1, &["etcd cannot be reached"]);
    assert_ends_well(&cluster, run, pid);
    proxy.heal();
    until_eq(1, || cluster.json("status")["standbys"].as_array().unwrap().len());
}

#[test]
#[ignore = "it needs etcd"]
fn the_loss_of_any_one_member_of_etcd_fails_no_change() {
    let cluster = Cluster::unstarted();
    let mut members: [_; 3] = Etcd::members(&cluster, "http", "");
    members.iter_mut().for_each(Etcd::start);
    members[0].ctl("endpoint health");
    let _master = Master::start(
        &cluster,
        0,
        &format!("{} --etcd-lease 20s", members.each_ref().map(|member| &*member.url).join(",")),
    );
    for (weight, member) in (2..).zip(&mut members) {
        member.process.take().unwrap().end_with(Signal::KILL);
        cluster.ok(&format!("role set a --weight {weight}"));
        member.start();
        member.ctl("endpoint health");
    }
}

#[test]
#[ignore = "it needs etcd"]
fn a_master_whose_first_write_fails_begins_its_term_when_etcd_takes_it() {
    let cluster = Cluster::unstarted();
    // At this size etcd takes the election's keys, but refuses the write that has the certificate
    // authority.
    let [mut etcd] = Etcd::members(&cluster, "http", "--max-request-bytes 900");
    etcd.start();
    etcd.ctl("endpoint health");
    let master = cluster.start(&format!(
        "master start --tethered --listen 127.0.0.1:0 --etcd {} --etcd-lease 1h",
        etcd.url
    ));
    until_eq(true, || master.stderr().contains("request is too large"));
    etcd.process.take().unwrap().end_with(Signal::KILL);
    etcd.arguments.truncate(etcd.arguments.len() - 2);
    etcd.start();
    until_eq("ready\n", || master.stdout());
}

#[test]
#[ignore = "it needs etcd"]
fn every_access_file_works_at_every_master() {
    let cluster = Cluster::unstarted();
    let etcd = Etcd::plain(&cluster);
    let masters = [0, 1, 2].map(|number| Master::start(&cluster, number, &etcd.url));
    for file in masters.iter().map(|master| format!("{}/operator.access", master.data_dir)) {
        until_eq(3, || Access::load(&file).unwrap().masters.len());
        for master in &masters {
            assert_eq!(
                leader(&cluster, &format!("--access {file} --master {}", master.address)),
                masters[0].address
            );
        }
    }
}

#[test]
#[ignore = "it needs etcd"]
fn every_task_of_a_short_soak_on_three_masters_runs_once() {
    let outcome = Cluster::unstarted().json("bench soak --tasks 3000 --masters 3");
    assert!(outcome["wrong"] == 0 && number(&outcome["master_kills"]) > 0.0, "{outcome}");
}
