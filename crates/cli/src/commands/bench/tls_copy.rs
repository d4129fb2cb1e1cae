//! The baseline of `bench artifacts`: one file copied to another over TLS on loopback, by a thread at each end.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
};

const BUFFER_BYTES: usize = 256 << 10;
const NAME: &str = "copy";

/// Returns the seconds until all of the copy is written, and those until it is on the disk too.
#[expect(deprecated, reason = "they take the provider that offerd's own connections have")]
pub(super) fn copy(from: &Path, to: &Path) -> Result<[f64; 2]> {
    let rcgen::CertifiedKey { cert, signing_key } =
        rcgen::generate_simple_self_signed([NAME.into()])?;
    let (key, mut roots) =
        (PrivatePkcs8KeyDer::from(signing_key.serialize_der()), RootCertStore::empty());
    roots.add(cert.der().clone())?;
    let server = ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(vec![cert.der().clone()], key.into())?;
    let client = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let (source, mut target, started) = (File::open(from)?, File::create(to)?, Instant::now());
    let (size, socket) = (source.metadata()?.len(), TcpStream::connect(listener.local_addr()?)?);
    let sender = std::thread::spawn(move || -> Result<()> {
        let mut stream =
            StreamOwned::new(ServerConnection::new(server.into())?, listener.accept()?.0);
        let mut source = BufReader::with_capacity(BUFFER_BYTES, source);
        while let piece @ [_, ..] = source.fill_buf()? {
            let count = piece.len();
            stream.write_all(piece)?;
            source.consume(count);
        }
        stream.conn.send_close_notify();
        Ok(stream.flush()?)
    });
    let mut stream =
        StreamOwned::new(ClientConnection::new(client.into(), NAME.try_into()?)?, socket);
    let copied = std::io::copy(
        &mut stream,
        &mut std::io::BufWriter::with_capacity(BUFFER_BYTES, &mut target),
    )?;
    let written = started.elapsed();
    target.sync_all()?;
    sender.join().map_err(|_| anyhow!("the copy's sender has failed"))??;
    ensure!(copied == size, "the copy was cut short");
    Ok([written, started.elapsed()].map(|time| time.as_secs_f64()))
}
