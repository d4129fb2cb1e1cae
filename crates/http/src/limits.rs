//! What a client can make one server hold, and for how long. `docs/limits.md` has the same for users.

use std::time::Duration;

use offerd_model::limits::MESSAGE_BYTES;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    /// The time for a request's headers, and the longest pause in its body.
    pub(crate) stall: Duration,
    /// The time for a whole body. Without it, one byte now and then would hold a body for ever.
    pub(crate) body_time: Duration,
    /// Bytes in a body.
    pub(crate) body_bytes: usize,
    /// Bytes in a request's headers. A body up to this size counts as small, and never waits its turn.
    pub(crate) small_bytes: usize,
    /// Larger bodies that are in memory at once. The rest wait their turn.
    pub(crate) large_bodies: usize,
    /// Connections that have shown no credential. It is well under the usual 1,024 descriptors.
    pub(crate) strangers: usize,
    /// How long such a connection is safe from being closed to make room for another.
    pub(crate) stranger_grace: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            stall: Duration::from_secs(10),
            body_time: Duration::from_secs(30),
            body_bytes: MESSAGE_BYTES,
            small_bytes: 64 << 10,
            large_bodies: 8,
            strangers: 256,
            stranger_grace: Duration::from_secs(1),
        }
    }
}
