//! Tokens: issuing the two access files, and checking every call.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, PoisonError, RwLock};

use offerd_model::limits;
use offerd_proto::{Access, MasterAddress};
use ring::rand::SystemRandom;
use serde::{Deserialize, Serialize};
use tonic::service::Interceptor;
use tonic::{Request, Status};

use crate::Error;
use crate::data_dir::DataDir;

/// What a token may do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "kind")]
pub(crate) enum Credential {
    /// Use the operator and framework services.
    Operator,
    /// Use the agent service.
    Agent,
}

impl Credential {
    fn file_name(self) -> &'static str {
        match self {
            Self::Operator => "operator.access",
            Self::Agent => "agent.access",
        }
    }
}

/// By the SHA-256 of the token. A token is 256 random bits, so it needs no salt, and the time that
/// a look-up takes says nothing of use about it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Credentials(BTreeMap<String, Credential>);

impl Credentials {
    pub(crate) fn insert(&mut self, hash: String, credential: Credential) {
        self.0.insert(hash, credential);
    }

    pub(crate) fn of(&self, token: &str) -> Option<Credential> {
        self.0.get(&hash(token)).copied()
    }
}

/// Those that a leader honours.
#[derive(Debug, Clone)]
pub(crate) struct SharedCredentials(Arc<RwLock<Credentials>>);

impl From<Credentials> for SharedCredentials {
    fn from(credentials: Credentials) -> Self {
        Self(Arc::new(credentials.into()))
    }
}

impl SharedCredentials {
    pub(crate) fn has(&self, hash: &str) -> bool {
        self.0.read().unwrap_or_else(PoisonError::into_inner).0.contains_key(hash)
    }

    pub(crate) fn set(&self, hash: &str, credential: Option<Credential>) {
        let all = &mut self.0.write().unwrap_or_else(PoisonError::into_inner).0;
        all.remove(hash);
        all.extend(credential.map(|credential| (hash.into(), credential)));
    }

    fn of(&self, token: &str) -> Option<Credential> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).of(token)
    }
}

fn hash(token: &str) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, token.as_bytes()))
}

/// Lets through the calls whose token is of one kind, or with `None` of any.
#[derive(Debug, Clone)]
pub(crate) struct Guard {
    pub(crate) credentials: SharedCredentials,
    pub(crate) needs: Option<Credential>,
}

impl Interceptor for Guard {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        let header = request.metadata().get("authorization").and_then(|value| value.to_str().ok());
        let token = header
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let (_, token) = token.ok_or_else(|| {
            Status::unauthenticated("the call has no token: send that of an access file as `authorization: Bearer TOKEN`")
        })?;
        let credential = self.credentials.of(token).ok_or_else(|| {
            Status::unauthenticated(
                "the master does not know this token: use an access file from its data folder",
            )
        })?;
        match self.needs {
            Some(needed) if needed != credential => Err(Status::permission_denied(format!(
                "the token of {} does not allow this: use {}",
                credential.file_name(),
                needed.file_name()
            ))),
            _ => Ok(request),
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Addresses {
    pub(crate) bound: SocketAddr,
    /// Where others are to dial this master.
    pub(crate) advertised: MasterAddress,
}

impl Addresses {
    pub(crate) fn new(stated: Option<&str>, bound: SocketAddr) -> Result<Self, Error> {
        let system = rustix::system::uname();
        let host_name = system.nodename().to_string_lossy();
        let advertised = match stated.or(bound.ip().is_unspecified().then_some(&host_name)) {
            Some(text) => MasterAddress::with_default_port(text, bound.port())?,
            None => bound.into(),
        };
        Ok(Self { bound, advertised })
    }

    /// On the master's own host, commands work even if the advertised address does not.
    fn local(&self) -> MasterAddress {
        let is_everywhere = self.bound.ip().is_unspecified();
        if is_everywhere { (Ipv4Addr::LOCALHOST, self.bound.port()).into() } else { self.bound }
            .into()
    }
}

const KINDS: [Credential; 2] = [Credential::Agent, Credential::Operator];

/// Those of a master's own access files, in the order of `KINDS`.
pub(crate) struct Tokens([String; 2]);

impl Tokens {
    /// A file that is there keeps its token if that `is_valid`. Copies of a missing one stay valid too.
    pub(crate) fn kept_or_new(
        data_dir: &DataDir,
        is_valid: impl Fn(&Access, Credential) -> bool,
    ) -> Result<Self, Error> {
        let [agent, operator] = KINDS.map(|kind| {
            load(data_dir, kind)
                .filter(|access| is_valid(access, kind))
                .map_or_else(mint, |access| Ok(access.token))
        });
        Ok(Self([agent?, operator?]))
    }

    /// The CA of the cluster that a data folder belongs to.
    pub(crate) fn ca_in(data_dir: &DataDir) -> Option<String> {
        KINDS.into_iter().find_map(|kind| load(data_dir, kind)).map(|access| access.ca)
    }

    pub(crate) fn credentials(&self) -> BTreeMap<String, Credential> {
        self.0.iter().map(|token| hash(token)).zip(KINDS).collect()
    }

    /// With which this master calls on others.
    pub(crate) fn access(&self, masters: Vec<MasterAddress>, ca: &str) -> Access {
        let [_, operator] = &self.0;
        Access::new(masters, ca.into(), operator.clone())
    }

    /// With `others`, it is one of several masters. Those that a file names stay in it, as they may only be down.
    pub(crate) fn write_files(
        &self,
        data_dir: &DataDir,
        ca: &str,
        addresses: &Addresses,
        others: Option<&[MasterAddress]>,
    ) -> Result<(), Error> {
        for (kind, token) in KINDS.into_iter().zip(&self.0) {
            let old = load(data_dir, kind);
            let earlier = old.iter().filter(|_| others.is_some()).flat_map(|old| &old.masters);
            let local = (kind == Credential::Operator).then(|| addresses.local());
            let mut masters = vec![addresses.advertised.clone()];
            for address in local.iter().chain(others.unwrap_or_default()).chain(earlier) {
                if !masters.contains(address) && masters.len() < limits::MASTERS {
                    masters.push(address.clone());
                }
            }
            let access = Access::new(masters, ca.into(), token.clone());
            if old.as_ref() != Some(&access) {
                data_dir.write_secret(kind.file_name(), access.to_toml())?;
            }
        }
        Ok(())
    }
}

fn load(data_dir: &DataDir, kind: Credential) -> Option<Access> {
    Access::load(data_dir.path(kind.file_name())).ok()
}

fn mint() -> Result<String, Error> {
    let random = ring::rand::generate::<[u8; 32]>(&SystemRandom::new());
    Ok(hex::encode(
        random.map_err(|_| Error::Internal("the system gave no random bytes".into()))?.expose(),
    ))
}
