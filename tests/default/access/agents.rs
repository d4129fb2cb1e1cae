//! The join token, and the tokens that agents get for it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use futures_util::stream::{self, StreamExt};
use offerd_model::agent::AgentSpec;
use offerd_proto::v1;
use offerd_proto::v1::agent_service_client::AgentServiceClient;
use rustix::process::Signal;

use crate::harness::{Cluster, until_eq};

#[test]
fn one_agent_is_shut_out_until_it_has_a_newer_join_token() {
    let mut cluster = Cluster::with_agents(2, "cpus=1");
    cluster.ok("access revoke agent/agent-1");
    until_eq(true, || cluster.agents[1].stderr().contains("has been revoked"));
    assert_eq!(cluster.column("agent", "connected"), ["true", "false"]);

    cluster.agents.pop().unwrap().end_with(Signal::TERM);
    cluster.ok("agent remove agent-1");
    cluster.kill_master();
    cluster.start_master();
    cluster
        .start_agent("agent-1 --tethered --log error")
        .wait()
        .failed(1, &["agent-1 has been revoked", "--join"]);

    cluster.agents.push(
        cluster.start_agent(&format!("agent-1 --tethered {}", cluster.credential("again --join"))),
    );
    cluster.until_connected(2);
}

#[test]
fn an_agent_that_has_joined_needs_no_join_token() {
    let mut cluster = Cluster::with_agents(0, "");
    let line = format!("a --tethered {}", cluster.credential("first --join"));
    let first = cluster.start_agent(&line);
    cluster.until_connected(1);
    cluster.ok("access revoke first");
    cluster.start_agent(&line.replacen('a', "b --log error", 1)).wait().failed(1, &["revoked"]);

    drop(first);
    fs::remove_file(cluster.path("first.access")).unwrap();
    cluster.until_connected(0);
    cluster.agents.push(cluster.start_agent(&line));
    cluster.until_connected(1);
}

#[tokio::test]
async fn an_agent_cannot_be_another() {
    let cluster = Cluster::with_agents(1, "cpus=1");
    let own = offerd_proto::connect(&cluster.access_of("data/agents/agent-0/private/agent-0"))
        .await
        .unwrap();
    let spec = AgentSpec::new("other".parse().unwrap(), "cpus=1".parse().unwrap());
    let reports =
        v1::AgentReports { reports: offerd_proto::convert::encode_registration(&spec, Vec::new()) };
    let refusal = AgentServiceClient::new(own)
        .attach(stream::iter([reports]).chain(stream::pending()))
        .await
        .unwrap_err();
    assert_eq!((refusal.code(), cluster.list("agent").len()), (tonic::Code::PermissionDenied, 1));
}

#[test]
fn no_other_user_can_read_an_agents_tokens() {
    let mut cluster = Cluster::with_agents(0, "");
    let join = cluster.credential("copied --join");
    fs::set_permissions(cluster.path("copied.access"), Permissions::from_mode(0o644)).unwrap();
    cluster.agents.push(cluster.start_agent(&format!("a --tethered {join}")));
    cluster.until_connected(1);
    let modes = ["copied.access", "data/agents/a/private/a.access"]
        .map(|file| fs::metadata(cluster.path(file)).unwrap().mode() & 0o777);
    assert_eq!(modes, [0o600; 2]);
}
