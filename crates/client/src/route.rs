//! A client's connection to the leading master, which all its clones share.

use std::future::Future;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use offerd_model::{Capabilities, Term};
use offerd_proto::{Access, Connection, Leader, Masters};

use crate::{Error, ErrorKind};

/// The timeout of every call. It must be longer than the longest wait for output.
const CALL_TIMEOUT: Duration = Duration::from_secs(45);

#[derive(Debug, Clone)]
pub(crate) struct Route {
    pub(crate) masters: Masters,
    /// The present connection, or `None` if it has failed.
    leader: Arc<Mutex<Option<Leader>>>,
    /// Held while dialling, so that calls which fail together make one new connection.
    dialling: Arc<tokio::sync::Mutex<()>>,
}

impl Route {
    pub(crate) fn new(access: Access) -> Self {
        Self { masters: Masters::new(access), leader: Arc::default(), dialling: Arc::default() }
    }

    pub(crate) async fn leader(&self) -> Result<Leader, Error> {
        let _alone = self.dialling.lock().await;
        let is_current =
            |leader: &Leader| leader.term.is_none_or(|term| term >= self.masters.term());
        let known = self.known().clone().filter(is_current);
        match known {
            Some(leader) => Ok(leader),
            None => self.dial().await,
        }
    }

    /// Makes a new connection, which later calls use too.
    pub(crate) async fn dial(&self) -> Result<Leader, Error> {
        let leader = self.masters.dial().await.map_err(Error::from_connect)?;
        *self.known() = Some(leader.clone());
        Ok(leader)
    }

    /// Makes a call. If the request could not be sent, it is sent once more on a new connection. A
    /// request that may have arrived is never repeated.
    pub(crate) async fn call<T, F: Future<Output = tonic::Result<tonic::Response<T>>>>(
        &self,
        request: impl Fn(Connection) -> F,
    ) -> Result<T, Error> {
        let mut is_last_try = false;
        loop {
            let Leader { connection, term, .. } = self.leader().await?;
            let answer = tokio::select! {
                biased;
                answer = tokio::time::timeout(CALL_TIMEOUT, request(connection)) => answer,
                () = self.masters.passed(term.unwrap_or(Term(u64::MAX))) => return Err(replaced()),
            };
            let (error, was_never_sent) = match answer {
                Ok(Ok(response)) => return Ok(response.into_inner()),
                Ok(Err(status)) => {
                    (Error::from_status(status.clone()), offerd_proto::was_never_sent(&status))
                }
                Err(_) => (silent(), false),
            };
            if error.kind() == ErrorKind::Unavailable {
                *self.known() = None;
            }
            if std::mem::replace(&mut is_last_try, true) || !was_never_sent {
                return Err(error);
            }
        }
    }

    /// Refuses needs that the leader does not know. It would drop their fields, and run a task with no image, say.
    pub(crate) fn check_needs(&self, needs: Capabilities) -> Result<(), Error> {
        if needs.is_empty() {
            return Ok(());
        }
        match self
            .known()
            .as_ref()
            .map(|leader| (needs.without(leader.capabilities), &leader.version))
        {
            Some((unknown, version)) if !unknown.is_empty() => Err(Error::new(
                ErrorKind::Invalid,
                format!(
                    "the master, of release {version}, is too old for tasks that need to {}: upgrade it",
                    unknown.actions()
                ),
            )),
            _ => Ok(()),
        }
    }

    fn known(&self) -> MutexGuard<'_, Option<Leader>> {
        self.leader.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Applies the timeout to a call that is not made through [`Route::call`].
pub(crate) async fn in_time<T>(
    call: impl Future<Output = tonic::Result<tonic::Response<T>>>,
) -> Result<T, Error> {
    let response = tokio::time::timeout(CALL_TIMEOUT, call).await.map_err(|_| silent())?;
    response.map(tonic::Response::into_inner).map_err(Error::from_status)
}

pub(crate) fn replaced() -> Error {
    Error::new(ErrorKind::Unavailable, "another master has taken over")
}

fn silent() -> Error {
    Error::new(ErrorKind::Unavailable, "the master did not answer in 45 s: look at its log")
}

/// Calls a method of a service on the leader. `request` is evaluated anew for each try.
macro_rules! call {
    ($client:ident, $service:ident::$method:ident, $request:expr) => {
        $client
            .route
            .call(|connection| {
                let request = $request;
                async move { $service::new(connection).$method(request).await }
            })
            .await
    };
}
pub(crate) use call;
