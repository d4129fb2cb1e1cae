//! What the master stores, and when it is written.

mod records;
mod write_behind;

pub(crate) use self::records::Key;
pub use self::records::{
    Record, Stored, StoredAgent, StoredFramework, StoredPast, StoredPastUse, StoredShares,
    StoredStop,
};
pub use self::write_behind::Ticket;
pub(crate) use self::write_behind::WriteBehind;
pub use crate::policy::StoredVolume;
