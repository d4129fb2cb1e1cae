//! Container images: asking registries for them, and keeping them unpacked for overlayfs.
//!
//! | File | Job |
//! |---|---|
//! | `store.rs` | What tasks call. It decides what must be asked of a registry, and shares one pull between its waiters |
//! | `turns.rs` | Bounds how many requests and pulls one team has under way |
//! | `pull.rs` | Brings an image's layers into the cache |
//! | `cache.rs`, `catalog.rs` | The layers on the disk, and the rules for which of them go |
//! | `unpack.rs` | Writes one layer into a folder |
//! | `manifest.rs` | From a tag to the layers and the configuration for this platform |
//! | `registry.rs`, `http.rs` | The distribution protocol: logins, mirrors and retries |

mod cache;
mod catalog;
mod http;
mod manifest;
mod pull;
mod registry;
mod store;
mod turns;
mod unpack;

use std::fmt::Display;

use offerd_model::Invalid;
use offerd_model::agent::PullFailure;

pub(crate) use self::cache::Lease;
pub use self::http::{Mirror, Registries};
pub(crate) use self::manifest::RunConfig;
pub(crate) use self::store::{ImageSettings, Images, Pull};

const MESSAGE_CHARS: usize = 500;

/// A failure for which the image or the login is to blame.
fn bad(why: impl Display) -> PullFailure {
    // The text can quote a registry or an image at any length, and is shown in terminals.
    let why: String = why.to_string().chars().take(MESSAGE_CHARS).collect();
    PullFailure { message: Invalid::new(why).to_string(), is_final: true }
}

/// A failure that another agent, or a later try, may not have.
fn passing(why: impl Display) -> PullFailure {
    PullFailure { is_final: false, ..bad(why) }
}
