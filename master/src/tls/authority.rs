//! The cluster's own certificate authority.
//!
//! The server's certificate is made afresh at each start and never written down. Certificates run
//! from 1975 to 4096, so no machine's wrong clock can lock it out.

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};
use tonic::transport::Identity;

use crate::error::Error;

/// Every connection costs the master one signature, and its peer two checks of one. We use P-256 because
/// with P-384 those take ten times as long.
const ALGORITHM: &rcgen::SignatureAlgorithm = &rcgen::PKCS_ECDSA_P256_SHA256;

/// This type is part of the stored format. Both fields are PEM.
#[derive(Serialize, Deserialize)]
pub(crate) struct Authority {
    certificate: String,
    key: String,
}

impl Authority {
    pub(crate) fn generate() -> Result<Self, Error> {
        let key = KeyPair::generate_for(ALGORITHM).map_err(internal)?;
        Ok(Self {
            certificate: authority_params().self_signed(&key).map_err(internal)?.pem(),
            key: key.serialize_pem(),
        })
    }

    pub(super) fn certificate(&self) -> &str {
        &self.certificate
    }

    /// What tells this cluster from any other. An access file has it as [`offerd_proto::Access::cluster`].
    pub(crate) fn cluster_id(&self) -> String {
        offerd_proto::sha256(&self.certificate)
    }

    /// Makes a certificate for a master. Besides the fixed name that offerd's own clients check, it has
    /// the names that stock gRPC tools would dial.
    pub(crate) fn certify(&self, host: &str) -> Result<Identity, Error> {
        let certify = || {
            let issuer = Issuer::new(authority_params(), KeyPair::from_pem(&self.key)?);
            let names = [offerd_proto::SERVER_NAME, host, "localhost", "127.0.0.1", "::1"];
            let mut params = CertificateParams::new(names.map(String::from))?;
            params.distinguished_name.push(DnType::CommonName, offerd_proto::SERVER_NAME);
            params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
            params.use_authority_key_identifier_extension = true;
            let key = KeyPair::generate_for(ALGORITHM)?;
            Ok(Identity::from_pem(params.signed_by(&key, &issuer)?.pem(), key.serialize_pem()))
        };
        certify().map_err(internal)
    }
}

/// These must never change: a new server certificate names its issuer by them, and has to match the
/// stored certificate of the authority.
fn authority_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "offerd cluster CA");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn internal(error: rcgen::Error) -> Error {
    Error::Internal(format!("cannot make a certificate ({error})"))
}

impl std::fmt::Debug for Authority {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Authority").finish_non_exhaustive()
    }
}
