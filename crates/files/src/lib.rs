//! Folders as archives: the files that go into sandboxes, and the results that come out of them.
//!
//! An archive has only folders and plain files, each under a relative path with no `..`. With no links,
//! nothing in it can lead out of the folder that it is unpacked in. Whoever unpacks one checks that.

mod entries;
mod files;
mod ignored;
mod items;
mod pack;
#[doc(hidden)]
pub mod results;
#[cfg(test)]
mod tests;

#[doc(hidden)]
pub use self::entries::Owner;
pub use self::files::Files;
#[doc(hidden)]
pub use self::files::{Spool, Tier};
pub use self::items::Items;
#[doc(hidden)]
pub use self::pack::{Packer, Packing};
