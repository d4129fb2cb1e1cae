//! The vocabulary that offerd's master, agents and clients share.
//!
//! These are plain values with no I/O and no protobuf. A value of one of the name or id types is
//! valid by construction, so text from a peer is checked once, where it is parsed.
//!
//! Programs outside this workspace should use `offerd-client`, which re-exports the part of this
//! crate that is kept stable.

#[macro_use]
mod macros;

pub mod agent;
pub mod artifacts;
mod capabilities;
mod class;
pub mod constraint;
mod cpu_speed;
pub mod credential;
mod demand;
mod drain;
mod error;
pub mod events;
pub mod explanation;
pub mod files;
pub mod framework;
pub mod gap;
pub mod health;
pub mod history;
mod ids;
mod image;
mod index_set;
pub mod job;
mod lending;
pub mod limits;
mod mount;
mod names;
mod offer;
pub mod outcome;
mod output;
pub mod past;
mod placement;
mod role;
pub mod schedule;
pub mod secret;
pub mod service;
pub mod service_file;
mod settings;
pub mod shortage;
mod spec;
mod status;
mod task;
mod task_search;
mod time;
mod usage;
pub mod usage_views;
pub mod views;
pub mod volume;

pub use capabilities::Capabilities;
pub use class::{Class, Classes};
pub use constraint::Constraint;
pub use cpu_speed::CpuSpeed;
pub use demand::{Demand, DemandParts, check_shape};
pub use drain::{DrainPlan, DrainPlanParts};
pub use error::Invalid;
pub use health::{HealthCheck, Probe, TaskHealth};
pub use ids::{FilesId, FrameworkId, JobId, LaunchId, OfferId, TaskId, Term, VolumeId};
pub use image::{Digest, Image, Registry};
pub use index_set::IndexSet;
pub use lending::{Lending, LendingParts, LendingState, Lends, LendsCases};
pub use mount::{Mount, MountParts, VolumeMount, VolumeMountParts};
#[doc(hidden)]
pub use names::check_label;
pub use names::{
    AgentName, AttributeName, Attributes, DemandId, Label, RoleName, ScheduleName, SecretName,
    ServiceName, VolumeName,
};
pub use offer::{Offer, OfferParts, RescindReason};
pub use output::{OutputChunk, OutputChunkParts, OutputPosition, OutputPositionParts};
pub use placement::{Placement, PlacementParts, Strategy, StrategyCases};
pub use role::{RoleChange, RoleChangeParts, RolePolicy, Weight};
pub use settings::{SettingKey, Settings};
pub use spec::{Capability, Preemption, TaskSpec, TaskSpecParts, TerminalSize};
pub use status::{Reason, Status, StatusParts, TaskState};
pub use task::{Pauses, PausesParts, TaskRecord, TaskRecordParts, TaskUpdate, TaskUpdateParts};
pub use task_search::{TaskSearch, TaskSearchParts};
pub use time::{
    ClockOffset, Time, doubled, format_duration, parse_duration, parse_future, parse_since,
};
pub use usage::{
    Consumed, ConsumedParts, HostLoad, HostLoadParts, Pressure, PressureParts, Usage, UsageParts,
};

/// This release of offerd.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
