//! The layer in front of all services. It checks each call, and ends a call whose credential is revoked.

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

use super::methods::Method;
use super::{Caller, Keyring};

/// Who made a call that the guard has let through.
pub(crate) fn caller<T>(request: &tonic::Request<T>) -> Arc<Caller> {
    request.extensions().get().cloned().expect("every service is behind the guard")
}

#[derive(Debug, Clone)]
pub(crate) struct Guard {
    keyring: Arc<Keyring>,
}

impl Guard {
    pub(crate) fn new(keyring: Arc<Keyring>) -> Self {
        Self { keyring }
    }

    /// The call counts as open until the permit is dropped.
    fn admit(
        &self,
        request: &http::Request<Body>,
    ) -> Result<(Arc<Caller>, Option<OwnedSemaphorePermit>), Status> {
        let token = bearer_token(request).ok_or_else(|| {
            Status::unauthenticated(
                "the call has no token: send that of an access file as `authorization: Bearer TOKEN`",
            )
        })?;
        let caller = self.keyring.authenticate(token)?;
        let method = Method::at(request.uri().path())
            .ok_or_else(|| Status::unimplemented("this master has no such call"))?;
        let permit = caller.open_call(method)?;
        Ok((caller, permit))
    }
}

fn bearer_token(request: &http::Request<Body>) -> Option<&str> {
    let (scheme, token) = request.headers().get("authorization")?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

#[derive(Debug, Clone)]
pub(crate) struct Guarded<S> {
    guard: Guard,
    services: S,
}

impl<S> Layer<S> for Guard {
    type Service = Guarded<S>;

    fn layer(&self, services: S) -> Guarded<S> {
        Guarded { guard: self.clone(), services }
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
        self.services.poll_ready(context)
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        let (caller, permit) = match self.guard.admit(&request) {
            Ok(admitted) => admitted,
            Err(refusal) => return async { Ok(refusal.into_http()) }.boxed(),
        };
        request.extensions_mut().insert(caller.clone());
        // Both directions are cut, since a peer that has stopped reading could still send calls.
        let response =
            self.services.call(request.map(|body| until_cut_off(body, caller.clone(), Err)));
        // The response's body owns this closure, so the permit lasts as long as a streamed response.
        let trailers = move |status: Status| {
            let (_permit, mut trailers) = (permit, http::HeaderMap::new());
            status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))
        };
        async move { Ok(response.await?.map(|body| until_cut_off(body, caller, trailers))) }.boxed()
    }
}

/// Passes `body` on until the caller is cut off, and then ends it with what `end` makes of the reason.
fn until_cut_off(
    body: Body,
    caller: Arc<Caller>,
    end: impl FnOnce(Status) -> Result<Frame<prost::bytes::Bytes>, Status> + Send + 'static,
) -> Body {
    if body.is_end_stream() {
        return body;
    }
    let frames = BodyStream::new(body).take_until(caller.until_cut_off());
    let last = async move { caller.is_cut_off().then(|| end(caller.revoked())) };
    Body::new(StreamBody::new(frames.chain(stream::once(last).flat_map(stream::iter))))
}

#[cfg(test)]
mod tests {
    use tonic::Code;

    use super::*;
    use crate::records::{Credential, Kind};

    #[test]
    fn a_method_of_the_same_name_in_another_service_is_refused() {
        let credentials = [(offerd_proto::sha256("token"), Credential::built_in(Kind::Operator))];
        let guard = Guard::new(Keyring::new(credentials.into()).into());
        let refusal = |path: &str| {
            let request = http::Request::post(path).header("authorization", "Bearer token");
            guard.admit(&request.body(Body::empty()).unwrap()).err().map(|status| status.code())
        };
        assert_eq!(refusal("/offerd.v1.JobService/GetJob"), None);
        assert_eq!(refusal("/grpc.health.v1.Health/Check"), None);
        for path in [
            "/offerd.v1.OperatorService/GetJob",
            "/offerd.v1.LaterService/GetJob",
            "/offerd.v2.JobService/GetJob",
            "/grpc.channelz.v1.Channelz/Check",
        ] {
            assert_eq!(refusal(path), Some(Code::Unimplemented), "{path}");
        }
    }
}
