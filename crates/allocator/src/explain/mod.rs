//! Answers for people and for tests. Nothing here changes anything, and no decision depends on it.

mod audit;
mod diagnosis;
mod holdings;
mod remedies;
pub(crate) mod roles;
mod shortages;
mod standings;
mod start;
mod stranded;
mod verdicts;

pub(crate) use audit::audit;
pub use diagnosis::Diagnosis;
pub(crate) use diagnosis::{diagnose, is_ruled_out, wait_of};
pub use holdings::Holdings;
pub use remedies::Remedy;
pub use roles::RoleSummary;
pub(crate) use shortages::shortages;
pub use standings::Standing;
pub(crate) use standings::Standings;
pub(crate) use stranded::stranded;
