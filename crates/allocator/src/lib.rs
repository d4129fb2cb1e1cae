//! Who gets what: weighted Dominant Resource Fairness, offers and revocation.
//!
//! The allocator does no I/O and reads no clock. Its caller tells it what has changed, calls
//! [`Allocator::allocate`], carries out the [`Decision`]s, and calls again after the next change
//! or at [`Allocator::next_deadline`].
//!
//! # Layout
//!
//! Each module uses only those above it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | `primitives`, `baseline` | Amounts, ranks, sets of agents and timers. The simpler policies that the simulator compares with |
//! | `state` | Agents, roles, demands and grants. Only it changes them, and it records each change as a typed value |
//! | `index` | Where each shape fits, the DRF queue, the lines of jobs, debts and the order of victims, all updated from those changes |
//! | `books` | The state with its indexes, as policies see it, and the actions that make up a plan |
//! | `quota` | Guarantees, limits and borrowing |
//! | `placement` | Which agent a task goes on, and whether a gang fits |
//! | `fairness` | Fair shares, and who is owed the most |
//! | `offers` | Rounds, the size of an offer, answers, declines and back-off |
//! | `revocation` | Claims, victims, pausing, gathering and backfill |
//! | `explain` | Why a demand waits, listings, and the audit |
//! | `allocator` | The public API, and the phases of an allocation |
//! | `dry_run` | Plays a copy forward |
//! | `rehearsal` | Tries the advice of `explain` on a copy |
//!
//! The modules from `quota` to `revocation` are *policies*. A policy reads the books through a shared
//! reference and returns a plan. The allocator applies the plan, and shows the resulting changes to every policy.
//! That is how a policy keeps its own state up to date, which no other module can reach.
//!
//! No placement scans the agents, the roles or the tasks. Demands of one shape share the set of agents where that
//! shape fits and a queue in DRF order, so a shape that fits nowhere costs nothing however many wait for it. The
//! price is one comparison for each shape in demand whenever an agent's free room changes, and one pass over the
//! agents when a new shape appears. Fair shares and debts do take a pass over the roles, which a `Pace` keeps to a
//! small part of the time.

mod allocator;
mod baseline;
mod books;
mod dry_run;
mod explain;
mod fairness;
mod index;
mod offers;
mod placement;
mod primitives;
mod quota;
mod rehearsal;
mod revocation;
mod state;

pub use allocator::{Allocator, Copying};
pub use baseline::Baseline;
pub use dry_run::{Interruptions, dry_run};
pub use explain::{Diagnosis, Holdings, Remedy, RoleSummary, Standing};
pub use fairness::{FairShareInputs, FairShares};
pub use offers::answers::{BadAnswer, NewTask};
pub use offers::resize::BadResize;
pub use primitives::{AgentKey, DemandKey, FrameworkKey, GrantKey};
pub use rehearsal::fails_in_rehearsal;
pub use state::{Absence, CapacityError, Decision, Grounds, Losses, TaskTerms};
