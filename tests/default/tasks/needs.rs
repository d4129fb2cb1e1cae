//! A job's tasks go only to agents that can do what they need.

use futures_util::stream::{self, StreamExt};
use offerd_client::{Capabilities, TaskSpec};
use offerd_model::agent::AgentSpec;
use offerd_proto::convert::encode_registration;
use offerd_proto::v1;
use offerd_proto::v1::agent_service_client::AgentServiceClient;
use offerd_proto::v1::job_service_client::JobServiceClient;
use serde_json::json;

use crate::harness::{Cluster, until_eq};

#[tokio::test(flavor = "multi_thread")]
async fn a_job_with_files_waits_for_an_agent_that_can_copy_them_and_says_so() {
    let cluster = Cluster::with_agents(0, "");
    // This agent lists no capability, as one of release 0.1. It never starts a task.
    let spec = AgentSpec::new("old".parse().unwrap(), "cpus=64,mem=64GiB".parse().unwrap());
    let spec = AgentSpec { capabilities: Capabilities::default(), ..spec };
    let reports = stream::iter([v1::AgentReports { reports: encode_registration(&spec, vec![]) }]);
    let connection = offerd_proto::connect(&cluster.access_of("data/agent")).await.unwrap();
    let mut service = AgentServiceClient::new(connection);
    let _orders = service.attach(reports.chain(stream::pending())).await.unwrap();
    cluster.until_connected(1);

    let line = format!("--file {} -- cat words", cluster.write("words", "sent\n"));
    let (job, mut run) = (cluster.submit(&line), cluster.start(&format!("run {line}")));
    until_eq(true, || run.stderr().contains("no agent can copy files"));
    let why = || cluster.json(&format!("explain {job}"))["demands"][0].clone();
    until_eq("no agent can copy files", || why()["summary"].clone());
    assert_eq!(why()["agents"][0]["cause"], "incapable");
    assert_eq!(why()["placement"]["constraints"], json!([]));
    assert_eq!(cluster.list("agent")[0]["attributes"], json!({}));

    let _new = cluster.start_agent("new --tethered --resources cpus=1,mem=1GiB");
    assert_eq!(run.wait().succeeded(), "sent\n");
    assert_eq!(cluster.ok(&format!("job logs -f {job}")), "sent\n");
}

#[tokio::test]
async fn a_job_with_a_need_that_the_master_does_not_know_is_refused() {
    let cluster = Cluster::with_agents(0, "");
    let job = offerd_client::JobSpec::new(TaskSpec::new(["true"]), "cpus=1".parse().unwrap(), 1);
    let mut job = v1::JobSpec::from(job);
    job.demand.as_mut().unwrap().needs.push("teleport".into());
    let connection = offerd_proto::connect(&cluster.access()).await.unwrap();
    let refusal = JobServiceClient::new(connection).submit_job(job).await.unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::InvalidArgument);
    assert!(refusal.message().contains("this master does not know"), "{refusal}");
    assert!(cluster.list("job").is_empty());
}
