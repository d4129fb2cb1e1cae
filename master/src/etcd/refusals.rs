//! What it means when a call to etcd fails.

use tonic::{Code, Status};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Refusal {
    /// Another member may do better. This one is down, cut off, overloaded, or only a learner.
    ThisMember,
    /// etcd has reached its quota, and raised the alarm `NOSPACE`.
    Full,
    /// The revision that was asked for has been compacted, or etcd has gone back to before it.
    RevisionGone,
    /// The answer is longer than the caller would read.
    TooLong,
    /// The user may not do this, or the request is wrong.
    Denied,
}

impl Refusal {
    /// etcd uses one code for unlike causes, which only its messages tell apart. Its own client does the same.
    pub(super) fn of(status: &Status) -> Self {
        match status.code() {
            _ if std::error::Error::source(status).is_some() => Self::ThisMember,
            Code::ResourceExhausted if status.message().contains("space exceeded") => Self::Full,
            Code::OutOfRange if status.message().contains("length too large") => Self::TooLong,
            Code::OutOfRange => Self::RevisionGone,
            Code::Unavailable
            | Code::DeadlineExceeded
            | Code::Cancelled
            | Code::Unknown
            | Code::Internal
            | Code::DataLoss
            | Code::FailedPrecondition
            | Code::ResourceExhausted => Self::ThisMember,
            _ => Self::Denied,
        }
    }

    /// Whether a login failed only because etcd asks for none.
    pub(super) fn is_authentication_off(status: &Status) -> bool {
        status.code() == Code::FailedPrecondition
            && status.message().contains("authentication is not enabled")
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use tonic::transport::Server;
    use tonic::transport::server::TcpIncoming;

    use super::*;
    use crate::error::Error;
    use crate::etcd::{Etcd, EtcdConfig, EtcdUrl};

    /// A member that gives every call this answer. Returns it with its count of calls.
    fn member(answer: Status) -> (EtcdUrl, Arc<AtomicUsize>) {
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let (url, calls) = (incoming.local_addr().unwrap(), Arc::new(AtomicUsize::new(0)));
        let counter = calls.clone();
        let refuse = tonic::service::InterceptorLayer::new(move |_| {
            counter.fetch_add(1, Ordering::Relaxed);
            Err(answer.clone())
        });
        let server =
            Server::builder().layer(refuse).add_service(tonic_health::server::health_reporter().1);
        tokio::spawn(server.serve_with_incoming(incoming));
        (url.to_string().parse().unwrap(), calls)
    }

    #[tokio::test]
    async fn a_learner_or_a_busy_or_full_member_is_passed_over() {
        let (urls, calls): (Vec<_>, Vec<_>) = [
            Status::failed_precondition("etcdserver: rpc not supported for learner"),
            Status::resource_exhausted("etcdserver: too many requests"),
            Status::resource_exhausted("etcdserver: mvcc: database space exceeded"),
            Status::permission_denied("the last member"),
        ]
        .map(member)
        .into_iter()
        .unzip();
        let lease = async |urls| Etcd::new(EtcdConfig::new(urls)).unwrap().grant_lease().await;
        let error = lease(urls.clone()).await.unwrap_err();
        assert!(error.to_string().contains("the last member"), "{error}");
        assert!(calls.iter().all(|calls| calls.load(Ordering::Relaxed) == 1));
        assert!(matches!(lease(urls[..3].to_vec()).await, Err(Error::EtcdFull)));
    }
}
