//! The gRPC server: TLS, limits, and which token opens which service.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use offerd_proto::v1::agent_service_server::{self, AgentServiceServer};
use offerd_proto::v1::framework_service_server::{self, FrameworkServiceServer};
use offerd_proto::v1::operator_service_server::{self, OperatorServiceServer};
use offerd_proto::{DESCRIPTORS, transport};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};
use tonic_health::ServingStatus;

use crate::access::{Credential, Credentials, Guard};
use crate::services::Services;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Until a call's first answer. A stream lasts as long as it likes after that.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const STREAMS_PER_CONNECTION: u32 = 256;

/// Serves until the sender of `stop` is dropped and the calls under way have ended.
pub(crate) async fn serve(
    listener: TcpListener,
    identity: Identity,
    credentials: Credentials,
    services: Services,
    stop: oneshot::Receiver<()>,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let (reporter, health) = tonic_health::server::health_reporter();
    for name in [
        agent_service_server::SERVICE_NAME,
        framework_service_server::SERVICE_NAME,
        operator_service_server::SERVICE_NAME,
    ] {
        reporter.set_service_status(name, ServingStatus::Serving).await;
    }
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let credentials = Arc::new(credentials);
    let guard = |needs| Guard { credentials: credentials.clone(), needs };

    Server::builder()
        .tls_config(ServerTlsConfig::new().identity(identity).timeout(HANDSHAKE_TIMEOUT))?
        .timeout(CALL_TIMEOUT)
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .http2_keepalive_interval(Some(transport::KEEPALIVE_EVERY))
        .http2_keepalive_timeout(Some(transport::KEEPALIVE_TIMEOUT))
        .initial_stream_window_size(transport::STREAM_WINDOW)
        .initial_connection_window_size(transport::CONNECTION_WINDOW)
        .add_service(AgentServiceServer::with_interceptor(
            services.clone(),
            guard(Some(Credential::Agent)),
        ))
        .add_service(FrameworkServiceServer::with_interceptor(
            services.clone(),
            guard(Some(Credential::Operator)),
        ))
        .add_service(OperatorServiceServer::with_interceptor(
            services,
            guard(Some(Credential::Operator)),
        ))
        .add_service(InterceptedService::new(health, guard(None)))
        .add_service(InterceptedService::new(reflection().build_v1()?, guard(None)))
        .add_service(InterceptedService::new(reflection().build_v1alpha()?, guard(None)))
        .serve_with_incoming_shutdown(TcpIncoming::from(listener).with_nodelay(Some(true)), async {
            _ = stop.await
        })
        .await?;
    Ok(())
}
