//! A real server that speaks S3's protocol, and checks signatures.

use std::io::Write;
use std::net::TcpStream;

use rustix::process::Signal;

use crate::harness::{Cluster, Process, dying_with_the_test, until};

const ADDRESS: &str = "127.0.0.1:8333";
const KEYS: [(&str, &str); 2] =
    [("AWS_ACCESS_KEY_ID", "offerd"), ("AWS_SECRET_ACCESS_KEY", "not-a-secret")];

pub(super) struct S3 {
    _storage: Process,
    /// The part that clients talk to.
    gateway: Process,
}

fn weed(line: &str) -> Process {
    let mut command = dying_with_the_test(&std::env::var("OFFERD_WEED").unwrap());
    command.args(line.split(' ')).envs(KEYS);
    Process::start(command)
}

impl S3 {
    pub(super) const BUCKET: &str = "artifacts";

    pub(super) fn start(cluster: &Cluster) -> Self {
        std::fs::create_dir(cluster.path("s3")).unwrap();
        let flags = "-ip=127.0.0.1 -filer -master.volumeSizeLimitMB=64 -volume.max=32 -volume.minFreeSpace=0";
        let storage = weed(&format!("server -dir={} {flags}", cluster.path("s3").display()));
        until(|| TcpStream::connect("127.0.0.1:8888").ok());
        until(|| {
            let mut shell = weed("shell -master=127.0.0.1:9333 -filer=127.0.0.1:8888");
            writeln!(shell.input(), "s3.bucket.create -name {}\ns3.bucket.list", Self::BUCKET)
                .unwrap();
            shell.wait().stdout.contains("size:").then_some(())
        });
        Self { _storage: storage, gateway: Self::start_gateway() }
    }

    fn start_gateway() -> Process {
        let gateway = weed("s3 -filer=127.0.0.1:8888 -ip.bind=127.0.0.1 -port=8333");
        until(|| TcpStream::connect(ADDRESS).ok());
        gateway
    }

    pub(super) fn variables(&self) -> Vec<(&'static str, String)> {
        let keys = KEYS.map(|(name, value)| (name, value.into()));
        keys.into_iter()
            .chain([
                ("AWS_ENDPOINT_URL", format!("http://{ADDRESS}")),
                ("NO_PROXY", "127.0.0.1".into()),
            ])
            .collect()
    }

    pub(super) fn stop(&mut self) {
        self.gateway.end_with(Signal::KILL);
    }

    pub(super) fn resume(&mut self) {
        self.gateway = Self::start_gateway();
    }
}
