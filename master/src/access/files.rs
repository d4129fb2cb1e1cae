//! The two access files that a master writes for itself.

use std::net::{Ipv4Addr, SocketAddr};

use offerd_model::limits;
use offerd_proto::{Access, MasterAddress, sha256};

use super::credential::mint_token;
use super::{Credential, Credentials, Kind};
use crate::Error;
use crate::data_dir::DataDir;

/// What peers know the cluster's masters by.
#[derive(Debug, Clone)]
pub(crate) struct Trust {
    pub(crate) ca: String,
    /// With an operator's own certificates: the name in them, and [`Access::cluster`].
    pub(crate) own: Option<(String, String)>,
}

impl Trust {
    fn access(&self, masters: Vec<MasterAddress>, token: &str) -> Access {
        let mut access = Access::new(masters, self.ca.clone(), token.into());
        (access.server_name, access.cluster) = self.own.clone().unzip();
        access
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

const KINDS: [Kind; 2] = [Kind::Join, Kind::Operator];

/// Those of a master's own access files, in the order of `KINDS`.
pub(crate) struct Tokens([String; 2]);

impl Tokens {
    /// A file that is there keeps its token if that `is_valid`. Copies of a missing one stay valid too.
    pub(crate) fn kept_or_new(
        data_dir: &DataDir,
        is_valid: impl Fn(&Access, Kind) -> bool,
    ) -> Result<Self, Error> {
        let [join, operator] = KINDS.map(|kind| {
            load(data_dir, kind)
                .filter(|access| is_valid(access, kind))
                .map_or_else(mint_token, |access| Ok(access.token))
        });
        Ok(Self([join?, operator?]))
    }

    /// The files that are there.
    pub(crate) fn filed_in(data_dir: &DataDir) -> Vec<Access> {
        KINDS.into_iter().filter_map(|kind| load(data_dir, kind)).collect()
    }

    pub(crate) fn credentials(&self) -> Credentials {
        self.0.iter().map(|token| sha256(token)).zip(KINDS.map(Credential::built_in)).collect()
    }

    /// With which this master calls on others.
    pub(crate) fn access(&self, masters: Vec<MasterAddress>, trust: &Trust) -> Access {
        let [_, operator] = &self.0;
        trust.access(masters, operator)
    }

    /// With `others`, it is one of several masters. Those that a file names stay in it, as they may only be down.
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
