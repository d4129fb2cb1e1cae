//! A server's certificate, and the handshake.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use offerd_model::Invalid;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{self, ServerConfig};
use tokio_rustls::server::TlsStream;

/// The first byte that a TLS client sends.
const HANDSHAKE_RECORD: u8 = 0x16;

/// A certificate with its key. Clones share them.
#[derive(Debug, Clone)]
pub struct Tls(Arc<Mutex<Arc<ServerConfig>>>);

pub(crate) enum Handshake {
    Done(Box<TlsStream<TcpStream>>),
    /// The client has begun with something else, most likely plain HTTP. None of that has been read.
    NotTls(TcpStream),
}

impl Tls {
    /// Reads two PEM files. The first has the certificate, followed by any intermediate ones.
    pub fn load(certificate: &Path, key: &Path) -> Result<Self, Invalid> {
        Ok(Self(Arc::new(Mutex::new(configure(certificate, key)?))))
    }

    /// Has new connections use these files. After an error they keep the certificate that they had.
    pub fn reload(&self, certificate: &Path, key: &Path) -> Result<(), Invalid> {
        let config = configure(certificate, key)?;
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = config;
        Ok(())
    }

    pub(crate) async fn accept(self, socket: TcpStream) -> io::Result<Handshake> {
        let mut first = [0];
        socket.peek(&mut first).await?;
        if first != [HANDSHAKE_RECORD] {
            return Ok(Handshake::NotTls(socket));
        }
        let config = self.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        Ok(Handshake::Done(Box::new(TlsAcceptor::from(config).accept(socket).await?)))
    }
}

fn configure(certificate: &Path, key: &Path) -> Result<Arc<ServerConfig>, Invalid> {
    let unusable = |path: &Path, what| Invalid::new(format!("{path:?} has no {what} in PEM"));
    let chain = CertificateDer::pem_slice_iter(read_pem(certificate)?.as_bytes())
        .collect::<Result<Vec<_>, _>>();
    let chain = chain
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| unusable(certificate, "certificate"))?;
    let secret = PrivateKeyDer::from_pem_slice(read_pem(key)?.as_bytes())
        .map_err(|_| unusable(key, "unencrypted private key"))?;
    #[expect(
        deprecated,
        reason = "this uses the provider that the program has chosen for all its TLS"
    )]
    let config = ServerConfig::builder().with_no_client_auth().with_single_cert(chain, secret);
    config.map(Arc::new).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => {
            Invalid::new(format!("{key:?} is not the key of the certificate in {certificate:?}"))
        }
        error => Invalid::new(format!("cannot use {certificate:?} with {key:?} ({error})")),
    })
}

fn read_pem(path: &Path) -> Result<String, Invalid> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| Invalid::new(format!("cannot read {path:?} ({error})")))?;
    Ok(offerd_model::files::tidy_pem(&text))
}
