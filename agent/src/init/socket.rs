//! The messages between a container's first process and its keeper. Each follows its length.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use prost::Message;

pub(crate) fn send(mut socket: &UnixStream, message: &impl Message) -> io::Result<()> {
    let bytes = message.encode_to_vec();
    socket.write_all(&[&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat())
}

pub(crate) fn receive<M: Message + Default>(mut socket: &UnixStream) -> io::Result<M> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut bytes = vec![0; u32::from_be_bytes(length) as usize];
    socket.read_exact(&mut bytes)?;
    Ok(M::decode(&bytes[..])?)
}
