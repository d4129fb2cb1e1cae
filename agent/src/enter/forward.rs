//! Joins a stream to a TCP port of the task's host.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use bytes::BytesMut;
use offerd_proto::v1::Frame;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::oneshot;

use crate::frames::{FrameReader, FrameWriter};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Programs listen on loopback, on every address, or on the one that the host's name has.
pub(super) fn connect(host: &str, port: u32) -> io::Result<TcpStream> {
    let refused = || io::Error::other(format!("nothing listens on port {port} of the task's host"));
    let port = u16::try_from(port).ok().filter(|&port| port > 0).ok_or_else(refused)?;
    let loopback: [SocketAddr; 2] =
        [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
    let named = std::iter::once_with(|| (host, port).to_socket_addrs()).flatten().flatten();
    let mut addresses = loopback.into_iter().chain(named);
    addresses
        .find_map(|address| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT).ok())
        .ok_or_else(refused)
}

/// Each direction ends by itself, as in TCP.
pub(super) async fn relay(
    connection: TcpStream,
    (mut reader, mut writer): (FrameReader, FrameWriter),
) -> io::Result<()> {
    connection.set_nonblocking(true).and_then(|()| connection.set_nodelay(true))?;
    let (mut from_port, mut to_port) = tokio::net::TcpStream::from_std(connection)?.into_split();
    writer.send(Frame::opening()).await?;
    let (has_ended, inward_end) = oneshot::channel();
    let inward = async {
        while let Some(frame) = reader.next().await.filter(|frame| !frame.end) {
            // A server that has stopped reading may still have an answer.
            _ = to_port.write_all(&frame.data).await;
        }
        _ = (to_port.shutdown().await, has_ended.send(()));
        while reader.next().await.is_some() {}
    };
    let outward = async {
        let mut buffer = BytesMut::with_capacity(Frame::DATA_BYTES);
        while let Ok(1..) = from_port.read_buf(&mut buffer).await {
            writer.send(Frame::of(buffer.split())).await?;
            buffer.reserve(Frame::DATA_BYTES);
        }
        writer.send(Frame::ending()).await?;
        _ = inward_end.await;
        writer.send(Frame::exiting(0, "")).await
    };
    tokio::select! {
        () = inward => Ok(()),
        outcome = outward => outcome,
    }
}
