//! Each call against each kind of credential.

use std::collections::BTreeMap;

use futures_util::stream;
use offerd_client::Access;
use offerd_proto::{Connection, v1};
use prost::Message;
use tonic::Code;

use crate::harness::Cluster;

/// Operator, Team, Read-only, Join and Agent, as in `docs/security.md`.
const ALLOWED: [(&str, &str); 6] = [
    ("OTRJA", "GetCredential WatchLeader"),
    (
        "OTR",
        "GetCluster ListRoles ListFairShares Explain ExplainPast ListAgents GetAgent ListFrameworks ListOffers \
             ListTasks GetTask ReadOutput ListUsage ListEvents ListSettings GetJob ListJobs ListAccounts \
             ListSecrets ListVolumes WatchJob GetStorage ListOutputs FetchOutputs ListShortages \
             ListSchedules GetService ListServices WatchService WatchEndpoints SearchTasks \
             ListClusterSamples",
    ),
    (
        "OT",
        "Subscribe SubmitJob KillJob RetryJob UploadFiles KillTask RevokeTask TeardownFramework RescindOffer \
             CheckJob SetSecret RemoveSecret CreateVolume RemoveVolume UploadLargeFiles DeleteOutputs Open \
             AddSchedule RemoveSchedule ApplyService ScaleService RollBackService RestartService RemoveService",
    ),
    (
        "O",
        "SetRole ReplaceRole ApplyRoles RemoveRole DrainAgent DrainAgents ResumeAgent RemoveAgent SetSetting Backup \
           CopyHistory CreateCredential ListCredentials RevokeCredential ShareSecretKeys",
    ),
    ("JA", "Attach FetchFiles StoreResult FetchResults Answer"),
    ("J", "Join"),
];

async fn call(connection: Connection, path: &str, request: impl Message + 'static) -> Code {
    let mut grpc = tonic::client::Grpc::new(connection);
    grpc.ready().await.unwrap();
    let (request, codec) =
        (tonic::Request::new(stream::iter([request])), tonic_prost::ProstCodec::<_, ()>::default());
    grpc.streaming(request, path.parse().unwrap(), codec)
        .await
        .map_or_else(|status| status.code(), |_| Code::Ok)
}

/// The request is empty, so a call that is allowed may well fail for that.
async fn answer(access: &Access, path: &str) -> Code {
    let connection = offerd_proto::connect(access).await.unwrap();
    if !path.ends_with("/SetRole") && !path.ends_with("/ReplaceRole") {
        return call(connection, path, ()).await;
    }
    call(
        connection,
        path,
        v1::SetRoleRequest { name: "a".into(), policy: Some(Default::default()), options: None },
    )
    .await
}

#[tokio::test]
async fn each_call_is_allowed_to_just_the_kinds_that_the_manual_names() {
    let cluster = Cluster::with_agents(1, "cpus=1");
    for line in ["team", "reader --read-only", "gone --operator"] {
        cluster.credential(line);
    }
    cluster.ok("access revoke gone");
    let files =
        ["data/operator", "team", "reader", "data/agent", "data/agents/agent-0/private/agent-0"];
    let kinds = Vec::from_iter("OTRJA".chars().zip(files.map(|name| cluster.access_of(name))));

    let mut seen = BTreeMap::new();
    for file in prost_types::FileDescriptorSet::decode(offerd_proto::DESCRIPTORS).unwrap().file {
        for (service, method) in file
            .service
            .iter()
            .flat_map(|each| each.method.iter().map(move |method| (each, method)))
        {
            let (path, mut allowed) = (
                format!("/{}.{}/{}", file.package(), service.name(), method.name()),
                String::new(),
            );
            for (letter, access) in &kinds {
                match answer(access, &path).await {
                    Code::PermissionDenied => {}
                    Code::Ok | Code::InvalidArgument | Code::NotFound => allowed.push(*letter),
                    other => panic!("{path} as {letter}: {other:?}"),
                }
            }
            assert_eq!(
                answer(&cluster.access_of("gone"), &path).await,
                Code::Unauthenticated,
                "{path}"
            );
            seen.insert(method.name().to_owned(), allowed);
        }
    }
    let expected = ALLOWED.iter().flat_map(|&(kinds, calls)| {
        calls.split_whitespace().map(move |call| (call.into(), kinds.into()))
    });
    assert_eq!(seen, expected.collect());
    assert_eq!(
        answer(&cluster.access(), "/offerd.v1.OperatorService/Later").await,
        Code::Unimplemented
    );
}
