//! A task that is stopped goes on from its checkpoint.

use std::fs;

use futures_util::stream;
use offerd_files::results::Selection;
use offerd_proto::v1::artifact_service_client::ArtifactServiceClient;
use offerd_proto::v1::{StoreResultHead, StoreResultPiece};
use tonic::Code;

use super::outputs::stored;
use crate::harness::{Cluster, string, until_eq};

/// Says what it has found, and runs `$T/on-term` when it is stopped.
const SCRIPT: &str = "trap '. $T/on-term' TERM; echo $OFFERD_ATTEMPT $OFFERD_AGENT_NAME $(cat state/n 2>/dev/null) >> $T/found; \
    until test -e $T/go || ! test -d $T; do sleep 0.05; done";

fn until_attempt(cluster: &Cluster, attempt: usize) -> String {
    let found = || fs::read_to_string(cluster.path("found")).unwrap_or_default();
    until_eq(attempt, || found().lines().count());
    found().lines().last().unwrap().into()
}

#[test]
fn a_revoked_task_goes_on_on_another_agent_and_after_a_kill_and_a_restart() {
    let mut cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    cluster.write("on-term", "echo saved-by-$OFFERD_ATTEMPT > state/n; exit");
    let job = cluster.submit(&format!("--name it --checkpoint state $ {SCRIPT}"));
    assert_eq!(until_attempt(&cluster, 1), "1 agent-0");
    assert_eq!(cluster.last_task()["preemption"], "restart");
    cluster.agents.push(cluster.start_agent("other --tethered --resources cpus=1,mem=1GiB"));
    cluster.ok("agent drain agent-0");
    cluster.ok(&format!("task revoke {}", cluster.task_of("it")));
    assert_eq!(until_attempt(&cluster, 2), "2 other saved-by-1");

    cluster.ok("job kill it");
    assert_eq!(cluster.offerd("job wait it").code, 143);
    cluster.restart_from_backup();
    cluster.until_connected(2);
    cluster.ok("job retry it");
    assert_eq!(until_attempt(&cluster, 3), "3 other saved-by-2");
    assert_eq!(
        fs::read_dir(stored(&cluster, "data/artifacts").join(format!("jobs/{job}/checkpoints/0")))
            .unwrap()
            .count(),
        1
    );
    cluster.write("go", "");
    cluster.ok("job wait it");
    until_eq(0, || cluster.json("job storage")["roles"].as_array().unwrap().len());
}

#[test]
fn a_save_that_is_torn_or_empty_leaves_the_whole_one() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    cluster.submit(&format!("--name it --checkpoint state $ {SCRIPT}"));
    let saves = [
        ("echo whole > state/n; exit", "1m"),
        ("while :; do echo torn > state/n; sleep 0.05; done", "2s"),
        ("rm state/n; exit", "1m"),
    ];
    for (attempt, (on_term, grace)) in (1..).zip(saves) {
        until_attempt(&cluster, attempt);
        cluster.write("on-term", on_term);
        cluster.ok(&format!("task revoke --grace {grace} {}", cluster.task_of("it")));
        assert_eq!(until_attempt(&cluster, attempt + 1), format!("{} agent-0 whole", attempt + 1));
    }
    let torn = &cluster.json("task list --job it")[1];
    assert!(
        torn["state"] == "revoked" && string(&torn["message"]).contains("so the one before stays"),
        "{torn}"
    );
}

#[tokio::test]
async fn an_upload_that_is_cut_short_or_damaged_or_from_another_agent_leaves_the_whole_one() {
    let mut cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    cluster.write("on-term", "echo whole > state/n; exit");
    cluster.submit(&format!("--name it --checkpoint state $ {SCRIPT}"));
    until_attempt(&cluster, 1);
    cluster.ok(&format!("task revoke {}", cluster.task_of("it")));
    until_attempt(&cluster, 2);
    cluster.agents.push(cluster.start_agent("other --tethered --resources cpus=0.1"));
    cluster.until_connected(2);

    fs::create_dir(cluster.path("state")).unwrap();
    cluster.write("state/n", "forged");
    let mut result = Vec::new();
    Selection::all_in(&cluster.path("state"), "".as_ref()).unwrap().pack(&mut result).unwrap();
    let head = StoreResultHead {
        task_id: cluster.task_of("it"),
        most_bytes: 1 << 20,
        is_checkpoint: true,
        may_be_torn: false,
    };
    let upload = async |agent: &str, data: &[u8], is_ended: bool| {
        let connection = offerd_proto::connect(
            &cluster.access_of(&format!("data/agents/{agent}/private/{agent}")),
        )
        .await
        .unwrap();
        let mut pieces = vec![StoreResultPiece { head: Some(head.clone()), ..Default::default() }];
        pieces.push(StoreResultPiece { data: data.to_vec().into(), ..Default::default() });
        pieces.extend(is_ended.then(|| StoreResultPiece { is_last: true, ..Default::default() }));
        let mut answers = ArtifactServiceClient::new(connection)
            .store_result(stream::iter(pieces))
            .await?
            .into_inner();
        while answers.message().await?.is_some() {}
        Ok::<_, tonic::Status>(())
    };
    assert_eq!(upload("agent-0", &result, false).await.unwrap_err().code(), Code::Cancelled);
    assert_eq!(
        upload("agent-0", &result[..1000], true).await.unwrap_err().code(),
        Code::Unavailable
    );
    assert_eq!(upload("other", &result, true).await.unwrap_err().code(), Code::PermissionDenied);

    cluster.write("on-term", "rm state/n; exit");
    cluster.ok(&format!("task revoke {}", head.task_id));
    assert_eq!(until_attempt(&cluster, 3), "3 agent-0 whole");
    assert_eq!(
        upload("agent-0", &result, true).await.unwrap_err().code(),
        Code::FailedPrecondition
    );
}
