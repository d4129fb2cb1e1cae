//! Tokens: issuing the two access files, and checking every call.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use offerd_proto::{Access, MasterAddress};
use ring::rand::SystemRandom;
use serde::{Deserialize, Serialize};
use tonic::service::Interceptor;
use tonic::{Request, Status};

use crate::Error;
use crate::data_dir::DataDir;
use crate::records::{self, Stored};
use crate::store::Store;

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

    fn of(&self, token: &str) -> Option<Credential> {
        self.0.get(&hash(token)).copied()
    }
}

fn hash(token: &str) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, token.as_bytes()))
}

/// Lets through the calls whose token is of one kind, or with `None` of any.
#[derive(Debug, Clone)]
pub(crate) struct Guard {
    pub(crate) credentials: Arc<Credentials>,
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

/// The address at which others are to dial a master that listens at `bound`.
pub(crate) fn advertised_address(
    stated: Option<&str>,
    bound: SocketAddr,
) -> Result<MasterAddress, Error> {
    let system = rustix::system::uname();
    let host_name = system.nodename().to_string_lossy();
    match stated.or(bound.ip().is_unspecified().then_some(&host_name)) {
        Some(text) => Ok(MasterAddress::with_default_port(text, bound.port())?),
        None => Ok(bound.into()),
    }
}

/// Makes sure that both access files exist and name this address. A file that is there keeps its
/// token. One that is missing gets a new token, and copies of the old one stay valid.
pub(crate) fn issue_files(
    data_dir: &DataDir,
    store: &Store,
    stored: &mut Stored,
    advertised: &MasterAddress,
    bound: SocketAddr,
) -> Result<(), Error> {
    for credential in [Credential::Agent, Credential::Operator] {
        let old = Access::load(data_dir.path(credential.file_name())).ok();
        let token = match old
            .as_ref()
            .filter(|old| stored.credentials.of(&old.token) == Some(credential))
        {
            Some(old) => old.token.clone(),
            None => mint(store, &mut stored.credentials, credential)?,
        };
        let mut masters = vec![advertised.clone()];
        if credential == Credential::Operator {
            // On the master's own host, commands work even if the advertised address does not.
            let local = if bound.ip().is_unspecified() {
                (Ipv4Addr::LOCALHOST, bound.port()).into()
            } else {
                bound
            };
            masters.push(local.into());
            masters.dedup();
        }
        let access = Access::new(masters, stored.authority.certificate.clone(), token);
        if old.as_ref() != Some(&access) {
            data_dir.write_secret(credential.file_name(), &access.to_toml())?;
        }
    }
    Ok(())
}

fn mint(
    store: &Store,
    credentials: &mut Credentials,
    credential: Credential,
) -> Result<String, Error> {
    let random = ring::rand::generate::<[u8; 32]>(&SystemRandom::new());
    let token = hex::encode(
        random.map_err(|_| Error::Internal("the system gave no random bytes".into()))?.expose(),
    );
    store.write(&[records::put_credential(&hash(&token), &credential)])?;
    credentials.insert(hash(&token), credential);
    Ok(token)
}
