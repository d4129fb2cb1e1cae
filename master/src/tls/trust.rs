//! The part of an access file by which a peer recognises the cluster's masters.

use offerd_proto::{Access, MasterAddress};

use super::{Authority, Certificate};

#[derive(Debug, Clone)]
pub(crate) struct Trust {
    ca: String,
    /// These two are set only with an operator's own certificates. Otherwise the name is fixed, and
    /// `ca` identifies the cluster.
    server_name: Option<String>,
    cluster: Option<String>,
}

impl Trust {
    pub(crate) fn new(authority: &Authority, operators_own: Option<&Certificate>) -> Self {
        match operators_own {
            Some(certificate) => Self {
                ca: certificate.ca().into(),
                server_name: Some(certificate.name().into()),
                cluster: Some(authority.cluster_id()),
            },
            None => Self { ca: authority.certificate().into(), server_name: None, cluster: None },
        }
    }

    /// The contents of an access file.
    pub(crate) fn access(&self, masters: Vec<MasterAddress>, token: &str) -> Access {
        let mut access = Access::new(masters, self.ca.clone(), token.into());
        access.server_name = self.server_name.clone();
        access.cluster = self.cluster.clone();
        access
    }
}
