//! Chooses how many keys to ask etcd for, so that each page has about the same number of bytes.
//!
//! etcd limits a page only by its keys, and our values range from a few bytes to a megabyte. So the size of
//! each page follows from the bytes of the last. Where small values are followed by large ones, that guess is
//! far too high. Such a page is dropped unread, and asked for again with fewer keys.

/// A page of this size arrives well within a call's timeout, even over a link of 10 Mbit/s.
const PAGE_BYTES: usize = 1 << 20;
const MOST_BYTES: usize = 2 * PAGE_BYTES;
const FIRST_KEYS: usize = 32;
const MOST_KEYS: usize = 2000;
/// The factor by which one page may have more or fewer keys than the last.
const STEP: usize = 8;

#[derive(Debug)]
pub(super) struct PageSize(usize);

impl Default for PageSize {
    fn default() -> Self {
        Self(FIRST_KEYS)
    }
}

impl PageSize {
    pub(super) fn keys(&self) -> usize {
        self.0
    }

    /// The longest page that is read. A single key is read whatever its size.
    pub(super) fn most_bytes(&self) -> usize {
        if self.0 == 1 { usize::MAX } else { MOST_BYTES }
    }

    /// The page was too long, or did not arrive in time.
    pub(super) fn shrink(&mut self) {
        self.0 = self.0.div_ceil(STEP);
    }

    /// The page had this many bytes.
    pub(super) fn follow(&mut self, bytes: usize) {
        self.0 = (self.0 * PAGE_BYTES / bytes.max(1)).clamp(1, (self.0 * STEP).min(MOST_KEYS));
    }
}
