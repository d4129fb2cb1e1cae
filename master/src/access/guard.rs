//! The check before every call, and the end of a call whose credential is revoked.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{self, StreamExt};
use http_body::{Body as _, Frame};
use http_body_util::{BodyStream, StreamBody};
use tokio::sync::OwnedSemaphorePermit;
use tonic::Status;
use tonic::body::Body;
use tower::{Layer, Service};

use super::keyring::revoked;
use super::{Caller, Keyring, Kind};

/// Who may make a call, and whether it counts against [`offerd_model::limits::COSTLY_CALLS`].
/// A call that is missing here is refused to all.
fn rule(path: &str) -> Option<(&'static [Kind], bool)> {
    use Kind::{Host, Join, Operator, ReadOnly, Team};
    const ANYONE: &[Kind] = &[Operator, Team, ReadOnly, Join, Host];
    const READERS: &[Kind] = &[Operator, Team, ReadOnly];
    const USERS: &[Kind] = &[Operator, Team];

    let (service, method) = path.strip_prefix('/')?.split_once('/')?;
    Some(match (service.strip_prefix("offerd.v1."), method) {
        (None, _) if service.starts_with("grpc.") => (ANYONE, false),
        (None, _) => return None,
        (_, "WatchLeader" | "GetCredential") => (ANYONE, false),
        (_, "Join") => (&[Join], false),
        (_, "Attach" | "FetchFiles") => (&[Join, Host], false),
        (_, "GetCluster" | "ListRoles" | "ListAgents" | "GetAgent" | "ListSettings") => {
            (READERS, false)
        }
        (_, "ListFrameworks" | "ListOffers" | "ListUsage" | "GetTask" | "ReadOutput") => {
            (READERS, false)
        }
        (_, "GetJob" | "ListJobs") => (READERS, false),
        (_, "ListTasks" | "ListAccounts" | "ListEvents" | "ListFairShares" | "Explain") => {
            (READERS, true)
        }
        // But for an operator, only as a dry run.
        (_, "SetRole" | "ApplyRoles") => (READERS, true),
        (_, "Subscribe" | "SubmitJob" | "KillJob" | "RetryJob" | "UploadFiles") => (USERS, true),
        (_, "KillTask" | "RevokeTask" | "TeardownFramework" | "RescindOffer") => (USERS, true),
        (_, "RemoveRole" | "SetSetting" | "DrainAgent" | "ResumeAgent" | "RemoveAgent") => {
            (&[Operator], false)
        }
        (_, "CreateCredential" | "ListCredentials" | "RevokeCredential") => (&[Operator], false),
        (_, "Backup" | "CopyHistory") => (&[Operator], false),
        _ => return None,
    })
}

/// Who made a call that the guard has let through.
pub(crate) fn caller<T>(request: &tonic::Request<T>) -> Arc<Caller> {
    request.extensions().get().cloned().expect("every service is behind the guard")
}

#[derive(Debug, Clone)]
pub(crate) struct Guard(pub(crate) Arc<Keyring>);

#[derive(Debug, Clone)]
pub(crate) struct Guarded<S>(Guard, S);

impl<S> Layer<S> for Guard {
    type Service = Guarded<S>;

    fn layer(&self, services: S) -> Guarded<S> {
        Guarded(self.clone(), services)
    }
}

impl Guard {
    fn admit(
        &self,
        request: &http::Request<Body>,
    ) -> Result<(Arc<Caller>, Option<OwnedSemaphorePermit>), Status> {
        let header = request.headers().get("authorization").and_then(|value| value.to_str().ok());
        let token = header.and_then(|value| value.split_once(' '));
        let (_, token) = token.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).ok_or_else(|| {
            Status::unauthenticated("the call has no token: send that of an access file as `authorization: Bearer TOKEN`")
        })?;
        let caller = self.0.find(token)?;
        let (kinds, is_costly) = rule(request.uri().path())
            .ok_or_else(|| Status::unimplemented("this master has no such call"))?;
        if !kinds.contains(&caller.credential.kind) {
            return Err(caller.denied(match caller.credential.kind {
                _ if !kinds.contains(&Kind::Operator) => "does not allow this: use agent.access",
                Kind::Join | Kind::Host => {
                    "is for agents, and does not allow this: use operator.access, or a team's file"
                }
                Kind::ReadOnly => "is read-only: ask an operator",
                Kind::Team | Kind::Operator => "does not allow this: ask an operator",
            }));
        }
        caller.open_call(is_costly).map(|open| (caller, open))
    }
}

impl<S> Service<http::Request<Body>> for Guarded<S>
where
    S: Service<http::Request<Body>, Response = http::Response<Body>>,
    S::Future: Send + 'static,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.1.poll_ready(context)
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        let (caller, open) = match self.0.admit(&request) {
            Ok(admitted) => admitted,
            Err(refusal) => return async { Ok(refusal.into_http()) }.boxed(),
        };
        request.extensions_mut().insert(caller.clone());
        let response = self.1.call(request.map(|body| until_revoked(body, caller.clone(), Err)));
        let trailers = move |status: Status| {
            let (_open, mut trailers) = (open, http::HeaderMap::new());
            status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))
        };
        async move { Ok(response.await?.map(|body| until_revoked(body, caller, trailers))) }.boxed()
    }
}

type Piece = Result<Frame<prost::bytes::Bytes>, Status>;

/// Both directions are cut, since a peer that has stopped reading could still give orders.
fn until_revoked(
    body: Body,
    caller: Arc<Caller>,
    end: impl FnOnce(Status) -> Piece + Send + 'static,
) -> Body {
    if body.is_end_stream() {
        return body;
    }
    let frames = BodyStream::new(body).take_until(caller.revoked.clone().cancelled_owned());
    let last = async move { caller.revoked.is_cancelled().then(|| end(revoked(&caller))) };
    Body::new(StreamBody::new(frames.chain(stream::once(last).flat_map(stream::iter))))
}
