//! What one master has from its start to its stop, whether or not it leads.

use std::sync::Arc;

use offerd_proto::sha256;
use tokio::sync::watch;
use tonic::transport::Identity;

use crate::Error;
use crate::access::{Addresses, Trust};
use crate::authority::Authority;
use crate::certificate::Certificate;
use crate::data_dir::DataDir;
use crate::metrics::Leader;

#[derive(Debug)]
pub(crate) struct Site {
    pub(crate) data_dir: DataDir,
    pub(crate) addresses: Addresses,
    pub(crate) certificate: Option<Arc<Certificate>>,
    /// Its last term, for the metrics.
    pub(crate) leader: watch::Sender<Option<Leader>>,
}

impl Site {
    pub(crate) fn identity(&self, authority: &Authority) -> Result<Identity, Error> {
        match &self.certificate {
            Some(own) => Ok(own.identity()),
            None => authority.certify(self.addresses.advertised.host()),
        }
    }

    /// `built_in` is the certificate of the cluster's own authority.
    pub(crate) fn trust(&self, built_in: &str) -> Trust {
        match &self.certificate {
            Some(own) => {
                Trust { ca: own.ca.clone(), own: Some((own.name.clone(), sha256(built_in))) }
            }
            None => Trust { ca: built_in.into(), own: None },
        }
    }
}
