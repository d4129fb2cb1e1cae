use serde_json::Value;

use super::{command, tool};
use crate::harness::{Cluster, Process};

#[test]
#[ignore = "needs the engines: see tests/engines/run"]
fn it_lists_the_services_and_reads_the_roles() {
    let cluster = Cluster::with_agents(0, "");
    cluster.ok("role set prod --weight 4");
    let access = cluster.access();
    let (ca, token) =
        (cluster.write("ca.pem", &access.ca), format!("authorization: Bearer {}", access.token));
    let grpcurl = |what: &str| {
        let mut command = command(&cluster, &tool("conda/bin/grpcurl"));
        command.args([
            "-cacert",
            &ca,
            "-authority",
            "offerd-master",
            "-H",
            &token,
            &cluster.address,
            what,
        ]);
        Process::start(command).wait().succeeded()
    };

    let services = grpcurl("list");
    for name in ["Agent", "Framework", "Job", "Leader", "Operator"] {
        assert!(services.contains(&format!("offerd.v1.{name}Service\n")), "{services}");
    }
    let page: Value =
        serde_json::from_str(&grpcurl("offerd.v1.OperatorService/ListRoles")).unwrap();
    assert_eq!(
        [&page["roles"][0]["name"], &page["roles"][0]["policy"]["weight"]],
        ["prod", "4000"]
    );
}
