//! Small value types that every other module uses. They know nothing of a cluster.

mod account;
mod agent_set;
mod amounts;
pub(crate) mod gpus;
mod keys;
mod loan;
mod pace;
mod rank;
mod sorted_set;
mod timers;

pub(crate) use account::{Account, Stage};
pub(crate) use agent_set::AgentSet;
pub(crate) use amounts::{
    Amounts, CPUS, GPUS, KindSet, Kinds, LENT, LENT_CPUS, MEM, PLACES, Vector,
};
pub use keys::{AgentKey, DemandKey, FrameworkKey, GrantKey};
pub(crate) use keys::{GuaranteeKey, LabelKey, LineKey, MemberKey, RoleKey, ShapeKey};
pub(crate) use loan::Loan;
pub(crate) use pace::Pace;
pub(crate) use rank::{Rank, Scale, largest_fraction};
pub(crate) use sorted_set::SortedSet;
pub(crate) use timers::{Timer, Timers, doubling};

/// For audits: returns the message as an error unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $($message:tt)*) => {
        if !$holds {
            return Err(format!($($message)*));
        }
    };
}
pub(crate) use ensure;
