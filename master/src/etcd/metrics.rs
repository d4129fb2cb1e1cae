//! Reads a member's quota from its metrics. Before release 3.6, etcd tells it in no other way.

use std::future::poll_fn;

use http_body_util::{BodyExt, Limited};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic::transport::Channel;
use tower::Service;

use super::EtcdUrl;

const QUOTA: &str = "etcd_server_quota_backend_bytes ";
const PAGE_BYTES: usize = 4 << 20;

/// `secure` is the connection to the member if that has TLS. Without TLS etcd takes all of HTTP/2 for gRPC,
/// so the page must be asked for in HTTP/1.
pub(super) async fn quota(url: &EtcdUrl, secure: Option<Channel>) -> Option<u64> {
    let page = match secure {
        Some(channel) => fetch_by(channel).await?,
        None => fetch_plain(url).await?,
    };
    let page = String::from_utf8_lossy(&page);
    let bytes: f64 = page.lines().find_map(|line| line.strip_prefix(QUOTA))?.parse().ok()?;
    // A negative quota turns it off.
    Some(if bytes > 0.0 { bytes as u64 } else { u64::MAX })
}

async fn fetch_by(mut channel: Channel) -> Option<Vec<u8>> {
    poll_fn(|context| channel.poll_ready(context)).await.ok()?;
    let request = http::Request::get("/metrics").body(tonic::body::Body::empty()).ok()?;
    let body = Limited::new(channel.call(request).await.ok()?.into_body(), PAGE_BYTES);
    Some(body.collect().await.ok()?.to_bytes().into())
}

async fn fetch_plain(url: &EtcdUrl) -> Option<Vec<u8>> {
    let (mut stream, mut page) = (TcpStream::connect(url.to_string()).await.ok()?, Vec::new());
    let request = format!("GET /metrics HTTP/1.0\r\nHost: {url}\r\n\r\n");
    stream.write_all(request.as_bytes()).await.ok()?;
    stream.take(PAGE_BYTES as u64).read_to_end(&mut page).await.ok()?;
    Some(page)
}
