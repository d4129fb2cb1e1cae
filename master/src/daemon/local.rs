//! What a master process has from its start to its stop, whether or not it leads.

use std::sync::Arc;

use tokio::sync::watch;
use tonic::transport::Identity;

use crate::access::Addresses;
use crate::error::Error;
use crate::high_water::HighWaterMark;
use crate::history::Archives;
use crate::monitoring::LeaderMetrics;
use crate::secrets::SecretKeys;
use crate::stores::{ArtifactPlace, DataDir, ObjectPlace};
use crate::tls::{Authority, Certificate, Trust};

#[derive(Debug)]
pub(super) struct LocalMaster {
    data_dir: DataDir,
    high_water: HighWaterMark,
    secret_keys: SecretKeys,
    addresses: Addresses,
    /// The operator's own certificate, if there is one.
    certificate: Option<Arc<Certificate>>,
    artifacts: Option<ObjectPlace>,
    metrics: watch::Sender<Option<LeaderMetrics>>,
}

impl LocalMaster {
    pub(super) fn new(
        data_dir: DataDir,
        addresses: Addresses,
        certificate: Option<Arc<Certificate>>,
        artifacts: Option<ObjectPlace>,
        metrics: watch::Sender<Option<LeaderMetrics>>,
    ) -> Result<Self, Error> {
        let (high_water, secret_keys) =
            (data_dir.high_water_mark(), SecretKeys::load(&data_dir.path(""))?);
        Ok(Self { high_water, secret_keys, data_dir, addresses, certificate, artifacts, metrics })
    }

    pub(super) fn secret_keys(&self) -> &SecretKeys {
        &self.secret_keys
    }

    /// Keeps artifacts in the data folder, unless another place was named.
    pub(super) fn default_to_own_artifacts(&mut self) -> Result<(), Error> {
        if self.artifacts.is_none() {
            let folder = ArtifactPlace::Folder(self.data_dir.path("artifacts"));
            self.artifacts = Some(ObjectPlace::open(folder, false)?);
        }
        Ok(())
    }

    pub(super) fn artifacts(&self) -> Option<&ObjectPlace> {
        self.artifacts.as_ref()
    }

    pub(super) fn data_dir(&self) -> &DataDir {
        &self.data_dir
    }

    pub(super) fn high_water(&self) -> &HighWaterMark {
        &self.high_water
    }

    pub(super) fn addresses(&self) -> &Addresses {
        &self.addresses
    }

    pub(super) fn archives(&self) -> Archives {
        Archives::in_folder(&self.data_dir.path(""))
    }

    /// The certificate and key for this master's servers.
    pub(super) fn identity(&self, authority: &Authority) -> Result<Identity, Error> {
        match &self.certificate {
            Some(own) => Ok(own.identity()),
            None => authority.certify(self.addresses.advertised().host()),
        }
    }

    pub(super) fn trust(&self, authority: &Authority) -> Trust {
        Trust::new(authority, self.certificate.as_deref())
    }

    /// From now on, scrapes show the figures of this term.
    pub(super) fn publish_metrics(&self, metrics: LeaderMetrics) {
        self.metrics.send_replace(Some(metrics));
    }
}
