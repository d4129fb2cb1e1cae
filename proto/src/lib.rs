//! The `offerd.v1` gRPC protocol, and how to reach a master that speaks it.
//!
//! The .proto files are the contract, and document it. The generated types stop at the edge of each
//! daemon: they convert to and from those of `offerd-model`, which is where input is checked.
//!
//! The Rust API of this crate follows tonic's. Use `offerd-client` for one that is kept stable.

mod access;
mod backoff;
mod batch;
mod connect;
pub mod convert;
mod frames;
mod masters;
pub mod transfer;

pub use access::{Access, AccessError, DEFAULT_PORT, MasterAddress, sha256, write_secret};
pub use backoff::Backoff;
pub use batch::{batched, batches};
pub use connect::{
    Bearer, ConnectError, Connection, SERVER_NAME, describe, root_cause, transport, was_never_sent,
};
pub use masters::{HEARTBEAT_EVERY, Leader, Masters};

/// The types and stubs generated from `offerd/v1/*.proto`.
#[allow(missing_docs, clippy::large_enum_variant, reason = "generated")]
pub mod v1 {
    tonic::include_proto!("offerd.v1");
}

/// The types generated from `internal/history.proto`: what a master keeps in its history.
#[allow(missing_docs, reason = "generated")]
pub mod history {
    tonic::include_proto!("offerd.history");
}

/// The types generated from `internal/keeper.proto`: what an agent and its keeper say to each other.
#[allow(missing_docs, clippy::large_enum_variant, reason = "generated")]
pub mod keeper {
    tonic::include_proto!("offerd.keeper");
}

/// The encoded descriptors of the protocol, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// Connects to the leader.
pub async fn connect(access: &Access) -> Result<Connection, ConnectError> {
    Ok(Masters::new(access.clone()).dial().await?.connection)
}
