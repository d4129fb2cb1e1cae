use std::fs;
use std::time::Instant;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustix::process::Signal;

use super::rig::{Etcd, Master, host, new_address};
use crate::harness::{Cluster, PATIENCE, UNTIL_GO, is_alive, until_eq};

#[test]
#[ignore = "it needs etcd"]
fn a_cluster_moves_to_etcd_and_back_while_its_tasks_run() {
    let mut cluster = Cluster::unstarted();
    let etcd = Etcd::plain(&cluster);
    cluster.address = new_address();
    cluster.start_master();
    cluster.agents.push(cluster.start_agent("a --tethered --resources cpus=1,mem=1GiB"));
    let mut run = cluster.start(&format!("run $ {UNTIL_GO}"));
    let (pid, file, on_etcd) =
        (cluster.number_in("pid0"), cluster.write("backup", ""), format!("--etcd {}", etcd.url));
    cluster.ok("role set default --weight 5");
    cluster.ok(&format!("master backup {file}"));
    cluster.kill_master();
    let start = "master start --listen 127.0.0.1:0";
    cluster.offerd(&format!("{start} {on_etcd}")).failed(1, &["is empty", "offerd master backup"]);

    cluster.ok(&format!("master restore {file} {on_etcd}"));
    cluster.offerd(&format!("master restore {file} {on_etcd}")).failed(1, &["--force"]);
    let mut master = Master::start_at(&cluster, 0, cluster.address.clone(), &etcd.url);
    cluster
        .offerd(&format!("master restore {file} {on_etcd} --force"))
        .failed(1, &["a master is running"]);
    until_eq([1], || cluster.running(["default"]));
    assert_eq!(cluster.column("role", "weight"), ["5"]);
    cluster.ok("role set default --weight 6");
    master.process.end_with(Signal::TERM);

    cluster.offerd(start).failed(1, &["belongs to a cluster on etcd"]);
    cluster.ok(&format!("master backup {file} {on_etcd}"));
    cluster.ok(&format!("master restore {file} --force"));
    cluster.start_master();
    assert_eq!((cluster.column("role", "weight"), is_alive(pid)), (vec!["6".into()], true));
    cluster.write("go", "");
    run.wait().succeeded();
}

#[test]
#[ignore = "it needs etcd"]
fn a_policy_too_large_for_one_transaction_is_stored_whole_or_not_at_all_whenever_the_master_dies() {
    let cluster = Cluster::unstarted();
    let etcd = Etcd::plain(&cluster);
    let start = || Master::start(&cluster, 0, &format!("{} --etcd-lease 2s", etcd.url));
    let weights = || {
        until_eq(0, || cluster.offerd("status").code);
        let mut weights = cluster.column("role", "weight");
        assert_eq!(weights.len(), 8000);
        weights.dedup();
        weights
    };
    let policy = |weight: u32| {
        let text: String =
            (0..8000).map(|number| format!("[roles.r{number}]\nweight = {weight}\n")).collect();
        format!("role apply {}", cluster.write("policy.toml", &text))
    };
    let mut master = start();
    cluster.ok(&policy(2));
    let mut apply = cluster.start(&policy(3));
    // Once the first role has its new weight, the whole change must be in the redo log.
    // There is no pause between looks, so that the kill comes before the write has finished.
    let deadline = Instant::now() + PATIENCE;
    while !etcd.ctl("get /offerd/records/role/r0").contains(r#""3""#) {
        assert!(Instant::now() < deadline, "the new policy never reached etcd");
    }
    master.process.end_with(Signal::KILL);
    apply.wait();
    master = start();
    assert_eq!(
        (weights(), etcd.ctl("get --prefix --keys-only /offerd/redo/")),
        (vec!["3".into()], String::new())
    );

    master.process.end_with(Signal::TERM);
    etcd.ctl("put /offerd/redo/00000000 a-log-that-was-never-finished");
    let _master = start();
    assert_eq!(
        (weights(), etcd.ctl("get --prefix --keys-only /offerd/redo/")),
        (vec!["3".into()], String::new())
    );
}

#[test]
#[ignore = "it needs etcd"]
fn a_newer_or_damaged_store_or_another_clusters_is_refused_untouched() {
    let cluster = Cluster::unstarted();
    let etcd = Etcd::plain(&cluster);
    Master::start(&cluster, 0, &etcd.url);
    Master::start(&cluster, 1, &format!("{} --etcd-prefix /other", etcd.url));
    let start = format!("master start --listen 127.0.0.1:0 --log off --etcd {}", etcd.url);
    cluster
        .offerd(&format!("{start} --etcd-prefix /other"))
        .failed(1, &["belongs to another cluster"]);
    for (record, cause) in [("role/a {", "is damaged (role/a"), ("format 99", "has format 99")] {
        etcd.ctl(&format!("put /offerd/records/{record}"));
        let before = etcd.ctl("get --prefix /offerd/records/");
        cluster.offerd(&start).failed(1, &[cause]);
        assert_eq!(etcd.ctl("get --prefix /offerd/records/"), before);
    }
}

/// Writes `ca.pem`, and one certificate for both server and client.
fn write_certificates(cluster: &Cluster) -> [String; 3] {
    let (mut params, ca_key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "ca");
    let ca = cluster.write("ca.pem", &params.self_signed(&ca_key).unwrap().pem());
    let key = KeyPair::generate().unwrap();
    let own = CertificateParams::new([host().to_string()])
        .unwrap()
        .signed_by(&key, &Issuer::new(params, ca_key))
        .unwrap();
    [
        ca,
        cluster.write("cert.pem", &own.pem().replace('\n', "\r\n")),
        cluster.write("key.pem", &key.serialize_pem()),
    ]
}

#[test]
#[ignore = "it needs etcd"]
fn etcd_can_ask_for_tls_a_client_certificate_and_a_password() {
    let cluster = Cluster::unstarted();
    let [ca, cert, key] = write_certificates(&cluster);
    let tls = format!(
        "--cert-file {cert} --key-file {key} --trusted-ca-file {ca} --client-cert-auth --quota-backend-bytes 50000000"
    );
    let [mut etcd] = Etcd::members(&cluster, "https", &tls);
    etcd.flags = format!("--cacert {ca} --cert {cert} --key {key}");
    etcd.start();
    for line in [
        "user add root:secret",
        "user grant-role root root",
        "user add offerd:open-sesame",
        "role add offerd",
        "role grant-permission offerd --prefix readwrite /offerd/",
        "user grant-role offerd offerd",
        "auth enable",
    ] {
        etcd.ctl(line);
    }
    let start = format!("master start --listen 127.0.0.1:0 --log off --etcd {}", etcd.url);
    let tls = format!("--etcd-ca {ca} --etcd-cert {cert} --etcd-key {key}");
    let login = format!(
        "{tls} --etcd-user offerd --etcd-password-file {}",
        cluster.write("password", "wrong\n")
    );
    cluster.offerd(&start).failed(2, &["--etcd-ca"]);
    cluster.offerd(&format!("{start} {tls}")).failed(1, &["etcd refuses", "permission denied"]);
    cluster
        .offerd(&format!("{start} {login}"))
        .failed(1, &["etcd refuses", "invalid user ID or password"]);

    fs::write(cluster.path("password"), "open-sesame\r\n").unwrap();
    let master = Master::start(&cluster, 0, &format!("{} {login} --etcd-lease 20s", etcd.url));
    cluster.ok("role set a --weight 2");
    until_eq(50_000_000, || cluster.json("status")["store"]["capacity_bytes"].clone());
    // Deleting the user makes etcd refuse the token that the master has.
    etcd.flags += " --user root:secret";
    etcd.ctl("user delete offerd");
    cluster.offerd("role set a --weight 3").failed(1, &["etcd refuses"]);
    etcd.ctl("user add offerd:open-sesame");
    etcd.ctl("user grant-role offerd offerd");
    cluster.ok("role set a --weight 4");
    assert!(!master.process.stderr().contains("open-sesame"));
}

#[test]
#[ignore = "it needs etcd"]
fn a_master_with_a_user_runs_before_and_after_authentication_is_turned_on() {
    let cluster = Cluster::unstarted();
    let etcd = Etcd::plain(&cluster);
    let password = cluster.write("password", "secret");
    let flags = format!("--etcd-user root --etcd-password-file {password} --etcd-lease 20s");
    let _master = Master::start(&cluster, 0, &format!("{} {flags}", etcd.url));
    let term = cluster.json("status")["term"].as_u64().unwrap();
    for line in ["user add root:secret", "user grant-role root root", "auth enable"] {
        etcd.ctl(line);
    }
    cluster.ok("role set a --weight 2");
    etcd.ctl("--user root:secret auth disable");
    cluster.ok("role set a --weight 3");
    assert_eq!(cluster.json("status")["term"], term);
}
