//! What a master shows its peers, and what they check it against.
//!
//! By default the cluster has an [`Authority`] of its own, which is in the store. An operator can
//! bring a [`Certificate`] instead.

mod authority;
mod certificate;
mod trust;

pub(crate) use self::authority::Authority;
pub(crate) use self::certificate::Certificate;
pub use self::certificate::TlsConfig;
pub(crate) use self::trust::Trust;
