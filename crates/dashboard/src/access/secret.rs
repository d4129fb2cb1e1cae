//! Random text that must not be guessed.

use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;

#[derive(Clone)]
pub(crate) struct Secret(String);

/// A hash of a secret. Comparing these takes a time that says nothing about the secret.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Fingerprint(Vec<u8>);

impl Fingerprint {
    pub(super) fn of(text: &str) -> Self {
        Self(digest(&SHA256, text.as_bytes()).as_ref().into())
    }
}

impl Secret {
    pub(super) fn new() -> Self {
        let bytes = ring::rand::generate::<[u8; 16]>(&SystemRandom::new());
        Self(hex::encode(bytes.expect("Linux has random bytes").expose()))
    }

    pub(super) fn reveal(&self) -> &str {
        &self.0
    }

    pub(super) fn is(&self, text: &str) -> bool {
        Fingerprint::of(&self.0) == Fingerprint::of(text)
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Secret").finish_non_exhaustive()
    }
}
