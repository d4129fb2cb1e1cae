//! What each role is owed: its fair share, and the weight that a nested role is ranked by.

mod fair_shares;
mod fluid;
mod tree;
mod weights;

pub use fair_shares::{FairShareInputs, FairShares};
pub(crate) use tree::is_hopeless;
pub(crate) use weights::EffectiveWeights;
