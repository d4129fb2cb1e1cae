//! Makes calls to etcd, and moves on to another of its members when one fails.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use offerd_model::Invalid;
use prost::Message;
use tokio::time::{Instant, sleep, timeout};
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;

use super::EtcdConfig;
use super::wire::{
    self, AuthenticateRequest, AuthenticateResponse, KeyValue, Lease, LeaseGrantRequest,
    LeaseRequest, RangeRequest, RangeResponse, TxnRequest, TxnResponse,
};
use crate::error::Error;

const PAGE_KEYS: i64 = 2000;
const RETRY_EVERY: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Timeouts {
    /// How long one member may take to answer.
    each: Duration,
    /// For how long the members are tried in turn. With zero there is just one attempt.
    all: Duration,
}

impl Timeouts {
    /// Enough to ride out an election of etcd's own. Every member is tried.
    pub(crate) const LONG: Self =
        Self { each: Duration::from_secs(3), all: Duration::from_secs(5) };
    /// For a call that is made again shortly, and must get through within a lease.
    pub(crate) const SHORT: Self = Self { each: Duration::from_secs(1), all: Duration::ZERO };
}

/// Each clone has a connection of its own. When a member of etcd fails one clone, they all move on to
/// the next member.
#[derive(Debug, Clone)]
pub(crate) struct Etcd {
    config: Arc<EtcdConfig>,
    endpoints: Vec<Endpoint>,
    /// The member that all clones are to use, as an index into `endpoints`.
    preferred: Arc<AtomicUsize>,
    /// The member that `channel` and `token` are for.
    member: usize,
    channel: Option<Channel>,
    token: Option<AsciiMetadataValue>,
}

impl Etcd {
    pub(crate) fn new(mut config: EtcdConfig) -> Result<Self, Invalid> {
        config.prefix = format!("{}/", config.prefix.trim().trim_end_matches('/'));
        if config.urls.is_empty() || config.prefix == "/" {
            return Err(Invalid::new("etcd needs a URL, and a prefix such as /offerd"));
        }
        let endpoints =
            config.urls.iter().map(|url| config.endpoint(url)).collect::<Result<_, _>>()?;
        Ok(Self {
            config: Arc::new(config),
            endpoints,
            preferred: Arc::default(),
            member: 0,
            channel: None,
            token: None,
        })
    }

    /// Describes the store in a message.
    pub(crate) fn place(&self) -> String {
        format!("the store under {:?} in etcd", self.config.prefix)
    }

    pub(crate) fn key(&self, folder: &str, name: &str) -> String {
        format!("{}{folder}{name}", self.config.prefix)
    }

    /// Reads all keys that start with `start`, as of one moment. The result leaves `start` off each key.
    pub(crate) async fn read(
        &mut self,
        start: &str,
        timeouts: Timeouts,
    ) -> Result<BTreeMap<String, KeyValue>, Error> {
        let (start, mut found) = (self.key(start, ""), BTreeMap::new());
        let mut request = RangeRequest {
            key: start.clone().into(),
            range_end: wire::end_of(&start),
            limit: PAGE_KEYS,
            revision: 0,
        };
        loop {
            let page: RangeResponse =
                self.call("/etcdserverpb.KV/Range", || request.clone(), timeouts).await?;
            if request.revision == 0 {
                request.revision = page.header.unwrap_or_default().revision;
            }
            for pair in page.kvs {
                request.key = [&pair.key[..], &[0]].concat();
                found.insert(
                    String::from_utf8_lossy(pair.key.get(start.len()..).unwrap_or_default()).into(),
                    pair,
                );
            }
            if !page.more {
                return Ok(found);
            }
        }
    }

    /// Runs a transaction, and returns whether its comparisons held. `request` is called for each attempt.
    /// An earlier attempt that seemed to fail may have been applied too.
    pub(crate) async fn transact(
        &mut self,
        request: impl FnMut() -> TxnRequest,
        timeouts: Timeouts,
    ) -> Result<bool, Error> {
        let response: TxnResponse = self.call("/etcdserverpb.KV/Txn", request, timeouts).await?;
        Ok(response.succeeded)
    }

    pub(crate) async fn grant_lease(&mut self) -> Result<Lease, Error> {
        let seconds = self.config.lease.as_secs_f64().ceil() as i64;
        self.call(
            "/etcdserverpb.Lease/LeaseGrant",
            || LeaseGrantRequest { seconds },
            Timeouts::LONG,
        )
        .await
    }

    pub(crate) async fn renew_lease(&mut self, id: i64) -> Result<Lease, Error> {
        self.call("/etcdserverpb.Lease/LeaseKeepAlive", || LeaseRequest { id }, Timeouts::SHORT)
            .await
    }

    pub(crate) async fn revoke_lease(&mut self, id: i64) -> Result<(), Error> {
        self.call("/etcdserverpb.Lease/LeaseRevoke", || LeaseRequest { id }, Timeouts::SHORT).await
    }

    async fn call<M: Message + 'static, Answer: Message + Default + 'static>(
        &mut self,
        path: &'static str,
        mut request: impl FnMut() -> M,
        timeouts: Timeouts,
    ) -> Result<Answer, Error> {
        let (deadline, mut may_log_in_again) =
            (Instant::now() + timeouts.all, self.config.login.is_some());
        let mut untried = if timeouts.all.is_zero() { 1 } else { self.endpoints.len() };
        loop {
            let preferred = self.preferred.load(Ordering::Relaxed);
            if preferred != self.member {
                (self.member, self.channel, self.token) = (preferred, None, None);
            }
            let status = match timeout(timeouts.each, self.attempt(path, request())).await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(status)) => status,
                Err(_) => Status::unavailable("it did not answer in time"),
            };
            let (url, cause) =
                (self.config.urls[self.member].to_string(), offerd_proto::root_cause(&status));
            let is_broken = std::error::Error::source(&status).is_some();
            let problem = if is_broken { cause } else { status.message().into() };
            if is_broken
                || matches!(
                    status.code(),
                    Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled | Code::Unknown
                )
            {
                let next = (self.member + 1) % self.endpoints.len();
                _ = self.preferred.compare_exchange(
                    self.member,
                    next,
                    Ordering::Relaxed,
                    Ordering::Relaxed,
                );
                (self.channel, self.token, untried) = (None, None, untried.saturating_sub(1));
                if untried == 0 && Instant::now() >= deadline {
                    return Err(Error::EtcdAway { url, problem });
                }
                sleep(RETRY_EVERY).await;
            } else if self.token.take().is_none() || !std::mem::take(&mut may_log_in_again) {
                // A login token lapses with time, and at any change to etcd's users. So a refusal
                // is final only once we have logged in again.
                return Err(Error::EtcdRefused { url, problem });
            }
        }
    }

    async fn attempt<M: Message + 'static, Answer: Message + Default + 'static>(
        &mut self,
        path: &'static str,
        request: M,
    ) -> Result<Answer, Status> {
        if let (Some((name, password)), None) = (self.config.login.clone(), &self.token) {
            let answer: AuthenticateResponse = self
                .send("/etcdserverpb.Auth/Authenticate", AuthenticateRequest { name, password })
                .await?;
            self.token = answer.token.parse().ok();
            if let Some(token) = &mut self.token {
                token.set_sensitive(true);
            }
        }
        self.send(path, request).await
    }

    /// On the wire, a unary call is a stream of one message. So this also serves for `LeaseKeepAlive`,
    /// which is a streaming call.
    async fn send<M: Message + 'static, Answer: Message + Default + 'static>(
        &mut self,
        path: &'static str,
        message: M,
    ) -> Result<Answer, Status> {
        let channel =
            self.channel.get_or_insert_with(|| self.endpoints[self.member].connect_lazy());
        let mut grpc = Grpc::new(channel.clone()).max_decoding_message_size(usize::MAX);
        let mut request = Request::new(stream::iter([message]));
        // With this header, a member that is cut off from the others fails the call at once.
        request.metadata_mut().insert("hasleader", AsciiMetadataValue::from_static("true"));
        if let Some(token) = &self.token {
            request.metadata_mut().insert("token", token.clone());
        }
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
        let answers =
            grpc.streaming(request, PathAndQuery::from_static(path), ProstCodec::default()).await?;
        let mut answers: Vec<_> = answers.into_inner().collect().await;
        answers.pop().unwrap_or_else(|| Err(Status::unavailable("it gave no answer")))
    }
}
