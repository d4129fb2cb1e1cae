//! Options of a daemon that depend on each other, and that come from different sources.

use crate::harness::{Cluster, Process};

#[test]
fn an_option_that_lacks_or_contradicts_another_is_named_with_its_source() {
    let cluster = Cluster::unstarted();
    for (command, file, message) in [
        ("master start", "\ntls-key = 'k'", "daemon.toml: line 2: tls-key needs --tls-cert"),
        ("master start --tls-cert c", "tls-key = 'k'", "--tls-cert needs --tls-ca"),
        ("master start", "etcd-lease = '5s'", "line 1: etcd-lease needs --etcd"),
        (
            "agent start --lend-memory",
            "no-lending = 'Yes'",
            "line 1: no-lending cannot be used with --lend-memory",
        ),
    ] {
        let file = cluster.write("daemon.toml", file);
        cluster.offerd(&format!("{command} --config {file}")).failed(2, &[message]);
    }
    cluster.offerd("master backup b --etcd-user u").failed(2, &["--etcd-user needs --etcd"]);
}

#[test]
fn options_that_need_each_other_may_each_have_another_source() {
    let cluster = Cluster::unstarted();
    let file = cluster.write("master.toml", "tls-key = 'key.pem'");
    let mut command = cluster.command(&format!(
        "master start --listen 127.0.0.1:0 --tls-cert absent.pem --config {file}"
    ));
    command.env("OFFERD_TLS_CA", "ca.pem");
    // It gets as far as reading the certificate.
    Process::start(command).wait().failed(1, &["absent.pem"]);
}

#[test]
fn the_file_can_say_how_to_find_the_cluster() {
    let cluster = Cluster::unstarted();
    let start = |file| {
        cluster.offerd(&format!("agent start --config {}", cluster.write("agent.toml", file)))
    };
    let beside_the_file = cluster.path("filed.access").display().to_string();
    start("access = 'filed.access'\nmaster = '127.0.0.1:1,127.0.0.1:2'")
        .failed(1, &[&beside_the_file]);
    start("master = ['127.0.0.1:1', 'a:b:c']").failed(2, &["line 1: master", "a:b:c"]);
}
