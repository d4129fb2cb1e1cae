use std::net::Ipv4Addr;
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};

use crate::harness::{Cluster, Process, dying_with_the_test, until, until_eq};

/// An unused address. Its host is unique to this process, and its port is below the ephemeral ones.
pub(crate) fn new_address() -> String {
    static PORT: AtomicU16 = AtomicU16::new(20_000);
    format!("{}:{}", host(), PORT.fetch_add(1, Ordering::Relaxed))
}

pub(super) fn host() -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(127, 64, 0, 0).to_bits() + std::process::id())
}

/// One member of an etcd cluster.
pub(crate) struct Etcd {
    pub(crate) url: String,
    pub(super) process: Option<Process>,
    pub(super) arguments: Vec<String>,
    /// More flags for `etcdctl`, such as its certificates.
    pub(super) flags: String,
}

impl Etcd {
    /// The members of a new etcd cluster, not yet started.
    pub(super) fn members<const N: usize>(
        cluster: &Cluster,
        scheme: &str,
        flags: &str,
    ) -> [Self; N] {
        let peers = [(); N].map(|()| format!("http://{}", new_address()));
        let all: Vec<_> =
            peers.iter().enumerate().map(|(number, peer)| format!("m{number}={peer}")).collect();
        std::array::from_fn(|number| {
            let (url, peer) = (format!("{scheme}://{}", new_address()), &peers[number]);
            let line = format!(
                "--name m{number} --data-dir {} --listen-client-urls {url} --advertise-client-urls {url} \
                 --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} --initial-cluster {} {flags}",
                cluster.path(&format!("etcd-{number}")).display(),
                all.join(",")
            );
            Self {
                url,
                process: None,
                arguments: line.split_whitespace().map(String::from).collect(),
                flags: String::new(),
            }
        })
    }

    pub(crate) fn plain(cluster: &Cluster) -> Self {
        let [mut etcd] = Self::members(cluster, "http", "");
        etcd.start();
        etcd.ctl("endpoint health");
        etcd
    }

    pub(super) fn start(&mut self) {
        assert!(
            Command::new("etcd").arg("--version").output().is_ok(),
            "etcd is missing: install Debian's etcd-server"
        );
        let mut command = dying_with_the_test("etcd");
        command.args(&self.arguments);
        self.process = Some(Process::start(command));
    }

    /// Runs `etcdctl` until it succeeds, and returns its output.
    #[track_caller]
    pub(crate) fn ctl(&self, line: &str) -> String {
        until(|| self.try_ctl(line))
    }

    /// Runs `etcdctl` once, and returns its output if it succeeds.
    pub(super) fn try_ctl(&self, line: &str) -> Option<String> {
        let mut command = Command::new("etcdctl");
        command
            .env("ETCDCTL_API", "3")
            .args(["--endpoints", &self.url])
            .args(format!("{} {line}", self.flags).split_whitespace());
        let output = command.output().expect("etcdctl is missing: install Debian's etcd-client");
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into())
    }
}

/// A master on etcd. Number 0 has the default data folder, so commands use its access file.
pub(crate) struct Master {
    pub(super) address: String,
    pub(super) data_dir: String,
    pub(super) process: Process,
}

impl Master {
    pub(crate) fn start(cluster: &Cluster, number: usize, etcd: &str) -> Self {
        Self::start_at(cluster, number, new_address(), etcd)
    }

    /// `etcd` is the URLs, and then any flags.
    pub(super) fn start_at(cluster: &Cluster, number: usize, address: String, etcd: &str) -> Self {
        let data_dir = cluster
            .path(&if number == 0 { "data".into() } else { format!("data-{number}") })
            .display()
            .to_string();
        let process = cluster.start(&format!(
            "master start --tethered --listen {address} --data-dir {data_dir} --etcd {etcd}"
        ));
        until_eq("ready\n", || process.stdout());
        Self { address, data_dir, process }
    }
}

/// The leader's address. It is empty while there is no leader, or the leader is suspended.
pub(super) fn leader(cluster: &Cluster, flags: &str) -> String {
    let status: serde_json::Value =
        serde_json::from_str(&cluster.offerd(&format!("status --json {flags}")).stdout)
            .unwrap_or_default();
    status["leader"].as_str().filter(|_| status["suspended"].is_null()).unwrap_or_default().into()
}

/// Kills the leader, and returns once another master leads.
pub(crate) fn kill_leader(cluster: &Cluster, masters: &mut [Master]) {
    let present = || Some(leader(cluster, "")).filter(|address| !address.is_empty());
    let old = crate::harness::until(present);
    let master = masters.iter_mut().find(|master| master.address == old).unwrap();
    master.process.end_with(rustix::process::Signal::KILL);
    crate::harness::until(present);
}
