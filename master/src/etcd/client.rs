//! Makes calls to etcd, and moves on to another of its members when one fails.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::stream::{self, TryStreamExt};
use offerd_model::Invalid;
use prost::Message;
use tokio::time::{Instant, sleep, timeout};
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status};
use tonic_prost::ProstCodec;

use super::EtcdConfig;
use super::metrics;
use super::paging::PageSize;
use super::refusals::Refusal;
use super::wire::{
    self, AuthenticateRequest, AuthenticateResponse, CompactionRequest, KeyValue, Lease,
    LeaseGrantRequest, LeaseRequest, MemberStatus, RangeRequest, RangeResponse, TxnRequest,
    TxnResponse,
};
use crate::error::Error;

/// How often a read starts again because etcd has dropped the revision that it was reading.
const READ_ATTEMPTS: usize = 4;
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

/// When a member of etcd fails one clone, they all move on to the next member.
#[derive(Debug, Clone)]
pub(crate) struct Etcd {
    config: Arc<EtcdConfig>,
    endpoints: Vec<Endpoint>,
    /// The member that all clones are to use, as an index into `endpoints`.
    preferred: Arc<AtomicUsize>,
    /// The member that `channel` and `session` are for.
    member: usize,
    channel: Option<Channel>,
    /// Set once the user has logged in.
    session: Option<Session>,
}

#[derive(Debug, Clone)]
struct Session {
    /// `None` if etcd's authentication was off.
    token: Option<AsciiMetadataValue>,
}

/// A call, and how to make it.
struct Call<F> {
    path: &'static str,
    /// Makes the request for each attempt.
    request: F,
    timeouts: Timeouts,
    /// A longer answer is dropped unread.
    answer_bytes: usize,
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
            session: None,
        })
    }

    /// A clone with a connection of its own, so that its large answers delay no other's.
    pub(crate) fn apart(&self) -> Self {
        Self { channel: None, ..self.clone() }
    }

    pub(crate) fn config(&self) -> &EtcdConfig {
        &self.config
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
        let mut attempts = 1;
        loop {
            match self.read_pages(start, timeouts).await? {
                Ok(found) => return Ok(found),
                Err(status) if attempts == READ_ATTEMPTS => return Err(self.away(&status)),
                Err(_) => attempts += 1,
            }
        }
    }

    /// The inner error means that etcd was compacted or restored between two pages.
    async fn read_pages(
        &mut self,
        start: &str,
        timeouts: Timeouts,
    ) -> Result<Result<BTreeMap<String, KeyValue>, Status>, Error> {
        let (start, mut found) = (self.key(start, ""), BTreeMap::new());
        let (mut key, mut revision) = (Vec::from(start.clone()), 0);
        let (range_end, mut size) = (wire::end_of(&start), PageSize::default());
        loop {
            let (answer_bytes, mut is_repeat) = (size.most_bytes(), false);
            let request = || {
                // The last attempt may have failed only because the link is slow.
                if std::mem::replace(&mut is_repeat, true) {
                    size.shrink();
                }
                let (key, range_end) = (key.clone(), range_end.clone());
                RangeRequest { key, range_end, limit: size.keys() as i64, revision }
            };
            let call = Call { path: "/etcdserverpb.KV/Range", request, timeouts, answer_bytes };
            let page: RangeResponse = match self.try_members(call).await? {
                Ok(page) => page,
                Err(status) if Refusal::of(&status) == Refusal::RevisionGone => {
                    return Ok(Err(status));
                }
                Err(_) => {
                    size.shrink();
                    continue;
                }
            };
            size.follow(page.encoded_len());
            if revision == 0 {
                revision = page.header.unwrap_or_default().revision;
            }
            for pair in page.kvs {
                key = [&pair.key[..], &[0]].concat();
                found.insert(
                    String::from_utf8_lossy(pair.key.get(start.len()..).unwrap_or_default()).into(),
                    pair,
                );
            }
            if !page.more {
                return Ok(Ok(found));
            }
        }
    }

    /// The size of the member that is in use, and etcd's alarms.
    pub(crate) async fn status(&mut self) -> Result<MemberStatus, Error> {
        self.call("/etcdserverpb.Maintenance/Status", || (), Timeouts::SHORT).await
    }

    /// The `--quota-backend-bytes` of the member that is in use, if its metrics can be read.
    pub(crate) async fn quota(&mut self) -> Option<u64> {
        let url = self.config.urls[self.member].clone();
        let secure = self.config.ca.is_some().then(|| self.channel());
        timeout(Timeouts::LONG.each, metrics::quota(&url, secure)).await.ok()?
    }

    /// Drops the old values of all of etcd's keys, up to this revision.
    pub(crate) async fn compact(&mut self, revision: i64) -> Result<(), Error> {
        let (path, request) = ("/etcdserverpb.KV/Compact", || CompactionRequest { revision });
        let call = Call { path, request, timeouts: Timeouts::LONG, answer_bytes: usize::MAX };
        // The inner error means that someone else has compacted it as far.
        self.try_members::<_, ()>(call).await.map(drop)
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
        request: impl FnMut() -> M,
        timeouts: Timeouts,
    ) -> Result<Answer, Error> {
        let call = Call { path, request, timeouts, answer_bytes: usize::MAX };
        self.try_members(call).await?.map_err(|status| self.away(&status))
    }

    /// The inner error is one that another member would give too, and that the caller can work around.
    async fn try_members<M: Message + 'static, Answer: Message + Default + 'static>(
        &mut self,
        Call { path, mut request, timeouts, answer_bytes }: Call<impl FnMut() -> M>,
    ) -> Result<Result<Answer, Status>, Error> {
        let (deadline, mut may_log_in_again) = (Instant::now() + timeouts.all, true);
        let mut untried = if timeouts.all.is_zero() { 1 } else { self.endpoints.len() };
        let mut is_full = false;
        loop {
            let preferred = self.preferred.load(Ordering::Relaxed);
            if preferred != self.member {
                (self.member, self.channel, self.session) = (preferred, None, None);
            }
            let attempt = self.attempt(path, request(), answer_bytes);
            let status = match timeout(timeouts.each, attempt).await {
                Ok(Ok(answer)) => return Ok(Ok(answer)),
                Ok(Err(status)) => status,
                Err(_) => Status::unavailable("it did not answer in time"),
            };
            match Refusal::of(&status) {
                Refusal::RevisionGone | Refusal::TooLong => return Ok(Err(status)),
                // A login lapses with time, at any change to etcd's users, and when authentication is turned
                // on. So a refusal is final only once we have logged in again.
                Refusal::Denied => {
                    if self.session.take().is_none() || !std::mem::take(&mut may_log_in_again) {
                        let (url, problem) = self.describe(&status);
                        return Err(Error::EtcdRefused { url, problem });
                    }
                }
                refusal @ (Refusal::Full | Refusal::ThisMember) => {
                    is_full |= refusal == Refusal::Full;
                    untried = untried.saturating_sub(1);
                    self.move_on();
                    if untried == 0 && is_full {
                        return Err(Error::EtcdFull);
                    }
                    if untried == 0 && Instant::now() >= deadline {
                        return Err(self.away(&status));
                    }
                    sleep(RETRY_EVERY).await;
                }
            }
        }
    }

    fn move_on(&mut self) {
        let next = (self.member + 1) % self.endpoints.len();
        _ = self.preferred.compare_exchange(
            self.member,
            next,
            Ordering::Relaxed,
            Ordering::Relaxed,
        );
        (self.channel, self.session) = (None, None);
    }

    fn away(&self, status: &Status) -> Error {
        let (url, problem) = self.describe(status);
        Error::EtcdAway { url, problem }
    }

    /// The member that was last used, and what went wrong there.
    fn describe(&self, status: &Status) -> (String, String) {
        let cause = std::error::Error::source(status).map(offerd_proto::root_cause);
        (self.config.urls[self.member].to_string(), cause.unwrap_or(status.message().into()))
    }

    async fn attempt<M: Message + 'static, Answer: Message + Default + 'static>(
        &mut self,
        path: &'static str,
        request: M,
        answer_bytes: usize,
    ) -> Result<Answer, Status> {
        if let (Some((name, password)), None) = (self.config.login.clone(), &self.session) {
            let login = AuthenticateRequest { name, password };
            let answer = self.send("/etcdserverpb.Auth/Authenticate", login, usize::MAX).await;
            let mut token: Option<AsciiMetadataValue> = match answer {
                Ok(AuthenticateResponse { token }) => token.parse().ok(),
                Err(status) if Refusal::is_authentication_off(&status) => None,
                Err(status) => return Err(status),
            };
            if let Some(token) = &mut token {
                token.set_sensitive(true);
            }
            self.session = Some(Session { token });
        }
        self.send(path, request, answer_bytes).await
    }

    fn channel(&mut self) -> Channel {
        self.channel.get_or_insert_with(|| self.endpoints[self.member].connect_lazy()).clone()
    }

    /// On the wire, a unary call is a stream of one message. So this also serves for `LeaseKeepAlive`,
    /// which is a streaming call.
    async fn send<M: Message + 'static, Answer: Message + Default + 'static>(
        &mut self,
        path: &'static str,
        message: M,
        answer_bytes: usize,
    ) -> Result<Answer, Status> {
        let mut grpc = Grpc::new(self.channel()).max_decoding_message_size(answer_bytes);
        let mut request = Request::new(stream::iter([message]));
        // With this header, a member that is cut off from the others fails the call at once.
        request.metadata_mut().insert("hasleader", AsciiMetadataValue::from_static("true"));
        if let Some(Session { token: Some(token) }) = &self.session {
            request.metadata_mut().insert("token", token.clone());
        }
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
        let answers =
            grpc.streaming(request, PathAndQuery::from_static(path), ProstCodec::default()).await?;
        let mut answers: Vec<_> = answers.into_inner().try_collect().await?;
        answers.pop().ok_or_else(|| Status::unavailable("it gave no answer"))
    }
}
