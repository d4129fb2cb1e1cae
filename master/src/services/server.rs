//! The gRPC server: TLS, limits, and the services behind their guard.

use std::error::Error;
use std::io;
use std::time::Duration;

use futures_util::Stream;
use offerd_proto::v1::access_service_server::{self, AccessServiceServer};
use offerd_proto::v1::agent_service_server::{self, AgentServiceServer};
use offerd_proto::v1::artifact_service_server::{self, ArtifactServiceServer};
use offerd_proto::v1::framework_service_server::{self, FrameworkServiceServer};
use offerd_proto::v1::job_service_server::{self, JobServiceServer};
use offerd_proto::v1::leader_service_server::{self, LeaderServiceServer};
use offerd_proto::v1::operator_service_server::{self, OperatorServiceServer};
use offerd_proto::v1::schedule_service_server::{self, ScheduleServiceServer};
use offerd_proto::v1::secret_service_server::{self, SecretServiceServer};
use offerd_proto::v1::service_service_server::{self, ServiceServiceServer};
use offerd_proto::v1::stream_service_server::{self, StreamServiceServer};
use offerd_proto::v1::volume_service_server::{self, VolumeServiceServer};
use offerd_proto::{DESCRIPTORS, transport};
use tokio::net::TcpStream;
use tokio::sync::{oneshot, watch};
use tonic::Status;
use tonic::service::interceptor::InterceptorLayer;
use tonic::transport::{Identity, Server, ServerTlsConfig};
use tonic_health::ServingStatus;

use super::Backend;
use super::access::AccessApi;
use super::agent::AgentApi;
use super::artifact::ArtifactApi;
use super::changes::PolicyChanges;
use super::framework::FrameworkApi;
use super::job::JobApi;
use super::leader::LeaderApi;
use super::operator::OperatorApi;
use super::schedule::ScheduleApi;
use super::secret::SecretApi;
use super::service::ServiceApi;
use super::stream::StreamApi;
use super::volume::VolumeApi;
use crate::access::Guard;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a call may take until its first answer. After that, a stream may last for any time.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// How long [`serve_refusals`] keeps a connection. A peer has to dial again to find a leader, and some
/// clients would never do so while their connection is open.
const REFUSED_FOR: Duration = Duration::from_secs(1);
const STREAMS_PER_CONNECTION: u32 = 256;

/// Serves until the sender of `stop` is dropped and the calls under way have ended.
pub(crate) async fn serve(
    incoming: impl Stream<Item = io::Result<TcpStream>>,
    identity: Identity,
    backend: Backend,
    stop: oneshot::Receiver<()>,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let (reporter, health) = tonic_health::server::health_reporter();
    for name in [
        access_service_server::SERVICE_NAME,
        agent_service_server::SERVICE_NAME,
        artifact_service_server::SERVICE_NAME,
        framework_service_server::SERVICE_NAME,
        job_service_server::SERVICE_NAME,
        leader_service_server::SERVICE_NAME,
        operator_service_server::SERVICE_NAME,
        schedule_service_server::SERVICE_NAME,
        secret_service_server::SERVICE_NAME,
        service_service_server::SERVICE_NAME,
        stream_service_server::SERVICE_NAME,
        volume_service_server::SERVICE_NAME,
    ] {
        reporter.set_service_status(name, ServingStatus::Serving).await;
    }
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let changes = PolicyChanges::new(&backend);

    Server::builder()
        .tls_config(ServerTlsConfig::new().identity(identity).timeout(HANDSHAKE_TIMEOUT))?
        .timeout(CALL_TIMEOUT)
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .http2_keepalive_interval(Some(transport::KEEPALIVE_EVERY))
        .http2_keepalive_timeout(Some(transport::KEEPALIVE_TIMEOUT))
        .initial_stream_window_size(transport::STREAM_WINDOW)
        .initial_connection_window_size(transport::CONNECTION_WINDOW)
        .layer(Guard::new(backend.keyring.clone()))
        .add_service(AccessServiceServer::new(AccessApi::new(&backend)))
        .add_service(AgentServiceServer::new(AgentApi::new(&backend)))
        .add_service(ArtifactServiceServer::new(ArtifactApi::new(&backend)))
        .add_service(FrameworkServiceServer::new(FrameworkApi::new(&backend)))
        .add_service(LeaderServiceServer::new(LeaderApi::new(&backend)))
        .add_service(JobServiceServer::new(JobApi::new(&backend)))
        .add_service(OperatorServiceServer::new(OperatorApi::new(&backend, changes.clone())))
        .add_service(SecretServiceServer::new(SecretApi::new(&backend)))
        .add_service(ScheduleServiceServer::new(ScheduleApi::new(&backend)))
        .add_service(ServiceServiceServer::new(ServiceApi::new(&backend)))
        .add_service(StreamServiceServer::new(StreamApi::new(&backend)))
        .add_service(VolumeServiceServer::new(VolumeApi::new(&backend, changes)))
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .serve_with_incoming_shutdown(incoming, async { _ = stop.await })
        .await?;
    Ok(())
}

/// Answers every call with `why` there is no leader.
pub(crate) async fn serve_refusals(
    incoming: impl Stream<Item = io::Result<TcpStream>>,
    identity: Identity,
    why: watch::Receiver<String>,
) -> Result<(), tonic::transport::Error> {
    Server::builder()
        .tls_config(ServerTlsConfig::new().identity(identity).timeout(HANDSHAKE_TIMEOUT))?
        .max_connection_age(REFUSED_FOR)
        .max_connection_age_grace(REFUSED_FOR)
        .layer(InterceptorLayer::new(move |_| Err(Status::unavailable(why.borrow().clone()))))
        .add_service(tonic_health::server::health_reporter().1)
        .serve_with_incoming(incoming)
        .await
}
