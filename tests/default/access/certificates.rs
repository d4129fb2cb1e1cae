//! An operator's own certificates.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

use crate::harness::metrics::metrics;
use crate::harness::{Cluster, until_eq};

const DAY: i64 = 24 * 3600;

/// Writes `NAME.ca`, `NAME.cert` and `NAME.key`, for `master.test` and valid for so many days more.
fn certify(cluster: &Cluster, name: &str, days: i64) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, name);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let (mut params, key) =
        (CertificateParams::new(["master.test".into()]).unwrap(), KeyPair::generate().unwrap());
    let now = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
    params.not_after = rcgen::date_time_ymd(1970, 1, 1)
        + std::time::Duration::from_secs((now + days * DAY) as u64);
    for (kind, pem) in [
        ("ca", authority.pem()),
        ("cert", params.signed_by(&key, &authority).unwrap().pem()),
        ("key", key.serialize_pem()),
    ] {
        cluster.write(&format!("{name}.{kind}"), &format!("\u{feff}{}", pem.replace('\n', "\r\n")));
    }
}

fn flags(cluster: &Cluster, files: [&str; 3], name: &str) -> String {
    let [cert, key, ca] = files.map(|file| cluster.path(file).display().to_string());
    format!("--tls-cert {cert} --tls-key {key} --tls-ca {ca} --tls-name {name}")
}

#[test]
fn a_cluster_moves_to_its_operators_certificate_and_keeps_its_tokens() {
    let mut cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let own_token = || cluster.access_of("data/agents/agent-0/private/agent-0").token;
    let tokens = (cluster.access().token, own_token());
    cluster.kill_master();

    certify(&cluster, "own", 10);
    cluster.start_master_with(
        &(flags(&cluster, ["own.cert", "own.key", "own.ca"], "master.test")
            + " --metrics-listen 127.0.0.1:0"),
    );
    until_eq(true, || cluster.agents[0].stderr().contains("not a master of this cluster"));
    cluster.agents.clear();
    cluster.agents.push(cluster.start_agent("agent-0 --tethered --resources cpus=1,mem=1GiB"));
    assert_eq!(cluster.ok(&format!("run {} -- echo hello", cluster.team("ml"))), "hello\n");
    assert_eq!(
        (cluster.access().token, cluster.access_of("data/agents/agent-0/private/agent-0").token),
        tokens
    );
    until_eq(Some(1.0), || metrics(&cluster).get("offerd_certificate_expiring").copied());
}

#[test]
fn a_certificate_that_peers_would_refuse_is_refused_at_the_start() {
    let cluster = Cluster::unstarted();
    for (name, days) in [("a", 99), ("b", 99), ("old", -1)] {
        certify(&cluster, name, days);
    }
    for (files, name, cause) in [
        (["a.cert", "a.key", "a.ca"], "other.test", "not valid for name"),
        (["a.cert", "b.key", "a.ca"], "master.test", "not its key"),
        (["a.cert", "a.key", "b.ca"], "master.test", "UnknownIssuer"),
        (["old.cert", "old.key", "old.ca"], "master.test", "expired"),
        (["a.ca", "a.key", "a.ca"], "master.test", "must not be an authority"),
        (["a.key", "a.cert", "a.ca"], "master.test", "--tls-cert has no certificate"),
        (["a.cert", "a.key", "a.key"], "master.test", "has a private key"),
        (["a.cert", "a.key", "missing"], "master.test", "No such file"),
    ] {
        cluster
            .offerd(&format!("master start --listen 127.0.0.1:0 {}", flags(&cluster, files, name)))
            .failed(1, &[cause]);
    }
    assert!(!cluster.path("data").exists());
}
