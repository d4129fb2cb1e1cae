//! The two access files that a master writes for itself.

use std::net::{Ipv4Addr, SocketAddr};

use offerd_model::limits;
use offerd_proto::{Access, MasterAddress, sha256};

use super::mint_token;
use crate::error::Error;
use crate::records::{Credential, Credentials, Kind};
use crate::stores::DataDir;
use crate::tls::Trust;

#[derive(Debug, Clone)]
pub(crate) struct Addresses {
    bound: SocketAddr,
    advertised: MasterAddress,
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

    /// Where the master listens.
    pub(crate) fn bound(&self) -> SocketAddr {
        self.bound
    }

    /// Where others are to dial the master.
    pub(crate) fn advertised(&self) -> &MasterAddress {
        &self.advertised
    }

    /// An address that works on the master's own host even if the advertised one does not.
    fn local(&self) -> MasterAddress {
        if self.bound.ip().is_unspecified() {
            SocketAddr::from((Ipv4Addr::LOCALHOST, self.bound.port())).into()
        } else {
            self.bound.into()
        }
    }
}

/// The kinds of the two files.
const KINDS: [Kind; 2] = [Kind::Join, Kind::Operator];

/// The tokens of a master's own access files, in the order of [`KINDS`].
pub(crate) struct OwnTokens([String; 2]);

impl OwnTokens {
    /// Keeps the token of each file that exists, if the store still has it as a live, built-in credential
    /// of the right kind. Otherwise it mints a new one. `stored` finds a credential by its token's hash.
    ///
    /// A new token does not revoke the old, so copies of a file that was deleted stay valid.
    pub(crate) fn kept_or_new(
        data_dir: &DataDir,
        stored: impl Fn(&str) -> Option<Credential>,
    ) -> Result<Self, Error> {
        let [join, operator] = KINDS.map(|kind| {
            let is_valid = |file: &Access| {
                stored(&sha256(&file.token))
                    .is_some_and(|own| own.kind() == kind && own.is_built_in() && own.is_live())
            };
            load(data_dir, kind).filter(is_valid).map_or_else(mint_token, |file| Ok(file.token))
        });
        Ok(Self([join?, operator?]))
    }

    /// Those of the two files that exist.
    pub(crate) fn existing_files(data_dir: &DataDir) -> Vec<Access> {
        KINDS.into_iter().filter_map(|kind| load(data_dir, kind)).collect()
    }

    pub(crate) fn credentials(&self) -> Credentials {
        self.0.iter().map(|token| sha256(token)).zip(KINDS.map(Credential::built_in)).collect()
    }

    /// The access with which this master calls other masters.
    pub(crate) fn access(&self, masters: Vec<MasterAddress>, trust: &Trust) -> Access {
        let [_, operator] = &self.0;
        trust.access(masters, operator)
    }

    /// Writes each file that is missing or out of date.
    ///
    /// `others` is `None` for a standalone master. Otherwise it has the other running masters, and those
    /// that a file already names stay in it too, since they may only be down.
    pub(crate) fn write_files(
        &self,
        data_dir: &DataDir,
        trust: &Trust,
        addresses: &Addresses,
        others: Option<&[MasterAddress]>,
    ) -> Result<(), Error> {
        for (kind, token) in KINDS.into_iter().zip(&self.0) {
            let old = load(data_dir, kind);
            let earlier = old.iter().filter(|_| others.is_some()).flat_map(|old| &old.masters);
            let local = (kind == Kind::Operator).then(|| addresses.local());
            let mut masters = vec![addresses.advertised.clone()];
            for address in local.iter().chain(others.unwrap_or_default()).chain(earlier) {
                if !masters.contains(address) && masters.len() < limits::MASTERS {
                    masters.push(address.clone());
                }
            }
            let access = trust.access(masters, token);
            if old.as_ref() != Some(&access) {
                data_dir.write_secret(file_name(kind), access.to_toml())?;
            }
        }
        Ok(())
    }
}

fn file_name(kind: Kind) -> &'static str {
    if kind == Kind::Operator { "operator.access" } else { "agent.access" }
}

fn load(data_dir: &DataDir, kind: Kind) -> Option<Access> {
    Access::load(data_dir.path(file_name(kind))).ok()
}
