//! An offerd cluster as one state machine: agents, frameworks, offers and tasks.
//!
//! It does no I/O and reads no clock. Its driver, which is the master or a test, does four things:
//!
//! 1. passes in what peers and operators say, with the time;
//! 2. calls [`Cluster::advance`] after each burst of input, and at [`Cluster::next_deadline`];
//! 3. carries out what [`Cluster::take_outputs`] returns, in order;
//! 4. calls [`Cluster::written`] when the store has answered.
//!
//! Nothing that a peer says can make it panic, and the same input always gives the same output.
//!
//! # Layers
//!
//! A module imports only from those that come before it in this table.
//!
//! | Layer | Modules | Job |
//! |---|---|---|
//! | Basics | `error`, `term`, `timers`, `page`, `ports`, `needs`, `shares` | Small types and rules that know of no table |
//! | Policy | `policy` | Roles, settings and drains, and the checks on a change to them |
//! | Effects | `store`, `outbox` | What is to be written, and what is to be sent |
//! | Tables | `agents`, `frameworks`, `demands`, `offers`, `tasks`, `volumes`, `past` | The state. No table imports another |
//! | Rules | `lookups`, `volume_rules`, `prerequisites`, `launch`, `recovery`, `ownership`, `usage` | Decisions that read several tables |
//! | Descriptions | `messages`, `views`, `explain`, `dry_run`, `dates` | What frameworks and operators are shown |
//! | Wiring | `cluster` | [`Cluster`], which owns all of these and calls them in order |
//!
//! A table's state is private. Its methods keep its indexes and totals right, and each takes as arguments the few
//! things that it acts on, such as the timers or the store. What one table's change means for another travels as a
//! typed value: a `TaskChange` from the tasks, or a `Decision` from the allocator. `cluster/changes.rs` is the one
//! place that acts on those.
//!
//! # Where to add things
//!
//! | To add | Change |
//! |---|---|
//! | A state of a task | `tasks/lifecycle`, with a `TaskChange` if others must act on it |
//! | A call of a framework, or a report of an agent | `cluster/from_frameworks.rs` or `cluster/from_agents.rs` |
//! | A check on a launch | `launch/check.rs` |
//! | A reason to keep work off an agent | `Agents::update_service` |
//! | Something that an operator sets | `Change` in `policy`, and its `Record` in `store` |
//! | A time that is shown, sent or stored | `dates.rs` |
//! | A deadline | `Timer`, and [`Cluster::advance`] |

mod agents;
mod cluster;
mod dates;
mod demands;
mod dry_run;
mod error;
mod explain;
mod frameworks;
mod launch;
mod lookups;
mod messages;
mod needs;
mod offers;
mod outbox;
mod ownership;
mod page;
mod past;
mod policy;
mod ports;
mod prerequisites;
mod recovery;
mod shares;
mod shortages;
mod store;
mod tasks;
mod term;
mod timers;
mod usage;
mod views;
mod volume_rules;
mod volumes;

pub use cluster::Cluster;
pub use dry_run::{DryRun, DryRunOutcome};
pub use error::{Closed, Error};
pub use offerd_allocator::{Baseline, Copying, FairShareInputs, FairShares};
pub use outbox::{Link, Notice, Output};
pub use page::Page;
pub use policy::{Change, Drain, Policy};
pub use shares::{ShareLevel, ShareSums, WaitSums};
pub use store::{
    Record, Stored, StoredAgent, StoredFramework, StoredPast, StoredPastUse, StoredShares,
    StoredStop, StoredVolume, Ticket,
};
