//! The gRPC API, as a program with stubs of its own uses it.

use futures_util::stream::{self, StreamExt};
use offerd_proto::v1::framework_call::Call;
use offerd_proto::v1::framework_service_client::FrameworkServiceClient;
use offerd_proto::v1::operator_service_client::OperatorServiceClient;
use offerd_proto::{Connection, v1};
use tonic::Code;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_request::MessageRequest,
};

use crate::harness::Cluster;

async fn connect(cluster: &Cluster) -> Connection {
    offerd_proto::connect(&cluster.access()).await.unwrap()
}

#[tokio::test]
async fn health_and_reflection_answer_to_a_token() {
    let cluster = Cluster::with_agents(0, "");
    let check = || HealthCheckRequest { service: "offerd.v1.FrameworkService".into() };
    let health = HealthClient::new(connect(&cluster).await).check(check()).await.unwrap();
    assert_eq!(health.get_ref().status(), ServingStatus::Serving);

    let request = ServerReflectionRequest {
        host: String::new(),
        message_request: Some(MessageRequest::ListServices(String::new())),
    };
    let mut reflection = ServerReflectionClient::new(connect(&cluster).await);
    let services = format!(
        "{:?}",
        reflection
            .server_reflection_info(stream::iter([request]))
            .await
            .unwrap()
            .into_inner()
            .message()
            .await
    );
    assert!(
        ["Agent", "Framework", "Operator"]
            .iter()
            .all(|name| services.contains(&format!("offerd.v1.{name}Service"))),
        "{services}"
    );

    let mut stranger = cluster.access();
    stranger.token = "guess".into();
    let refusal = HealthClient::new(offerd_proto::connect(&stranger).await.unwrap())
        .check(check())
        .await
        .unwrap_err();
    assert_eq!(refusal.code(), Code::Unauthenticated);
}

#[tokio::test]
async fn the_master_checks_what_the_command_line_would_have() {
    let cluster = Cluster::with_agents(0, "");
    let request = v1::SetRoleRequest {
        name: "a".into(),
        policy: Some(v1::RolePolicy { weight: Some(0), ..Default::default() }),
        options: None,
    };
    let refusal =
        OperatorServiceClient::new(connect(&cluster).await).set_role(request).await.unwrap_err();
    assert_eq!((refusal.code(), cluster.list("role").len()), (Code::InvalidArgument, 0));
}

#[tokio::test]
async fn a_malformed_call_ends_its_stream_with_the_cause() {
    let cluster = Cluster::with_agents(0, "");
    let subscribe = || Some(Call::Subscribe(v1::Subscribe::default()));
    let shapeless = Some(Call::SetDemand(v1::Demand { id: "d".into(), ..Default::default() }));
    for (calls, cause) in [
        (vec![shapeless.clone()], "must be Subscribe"),
        (vec![subscribe(), subscribe()], "only the first call"),
        (vec![subscribe(), None], "too old to know"),
        (vec![subscribe(), shapeless], "asks for nothing"),
    ] {
        let batch = v1::FrameworkCalls {
            calls: calls.into_iter().map(|call| v1::FrameworkCall { call }).collect(),
        };
        let refusal = match FrameworkServiceClient::new(connect(&cluster).await)
            .subscribe(stream::iter([batch]).chain(stream::pending()))
            .await
        {
            Ok(events) => events
                .into_inner()
                .filter_map(|event| std::future::ready(event.err()))
                .next()
                .await
                .unwrap(),
            Err(refusal) => refusal,
        };
        assert!(
            refusal.code() == Code::InvalidArgument && refusal.message().contains(cause),
            "{refusal:?}"
        );
    }
}
