//! The frames of `stream.proto`.

use prost::Message;
use prost::bytes::Bytes;

use crate::v1::{Frame, StreamExit};

const LEAST_BYTES: usize = 256;

impl Frame {
    /// The most data that is put in one frame.
    pub const DATA_BYTES: usize = 64 << 10;

    /// A frame of data.
    pub fn of(data: impl Into<Bytes>) -> Self {
        Self { data: data.into(), ..Self::default() }
    }

    /// The first frame of a stream that works.
    pub fn opening() -> Self {
        Self { opened: true, ..Self::default() }
    }

    /// The end of one direction.
    pub fn ending() -> Self {
        Self { end: true, ..Self::default() }
    }

    /// The last frame of a stream.
    pub fn exiting(status: i32, error: impl Into<String>) -> Self {
        Self { exit: Some(StreamExit { status, error: error.into() }), ..Self::default() }
    }

    /// Call this on each frame that goes over the network.
    #[must_use]
    pub fn padded(mut self) -> Self {
        self.padding.resize(self.padding.len() + LEAST_BYTES.saturating_sub(self.encoded_len()), 0);
        self
    }
}
