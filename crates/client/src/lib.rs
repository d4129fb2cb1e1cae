//! Write frameworks and operator tools for offerd.
//!
//! A [`Client`] is a connection to a cluster, with the operator's calls. From it comes a
//! [`Framework`], which states [`Demand`]s, reads [`Event`]s and answers [`Offer`]s. The framework
//! reconnects, acknowledges and reconciles by itself.
//!
//! ```no_run
//! use offerd_client::{Access, Client, Demand, Event, Subscription, TaskSpec};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::connect(Access::find()?).await?;
//! let mut framework = client.subscribe(Subscription::new("once")).await?;
//! framework.set_demand(Demand::counted("only".parse()?, "cpus=1,mem=64MiB".parse()?, 1))?;
//! loop {
//!     match framework.next().await? {
//!         Event::Offers(offers) => _ = framework.accept(&offers[0], [TaskSpec::new(["true"])])?,
//!         Event::TaskEnded(task) => break println!("{}", task.status),
//!         _ => {}
//!     }
//! }
//! framework.teardown().await?;
//! # Ok(())
//! # }
//! ```
//!
//! Later releases add fields and variants to the types here, and break nothing.

mod artifacts;
mod credentials;
mod error;
mod event;
mod framework;
mod jobs;
mod ledger;
mod listing;
mod operator;
mod route;
mod schedules;
mod secrets;
mod services;
mod stream;
mod task_stream;
mod volumes;

pub use artifacts::{Fetched, OutputArchive};
pub use error::{Error, ErrorKind};
pub use event::Event;
pub use framework::Framework;
pub use jobs::{Accounts, JobNews, JobWatch};
#[doc(hidden)]
pub use ledger::Ledger;
pub use listing::Listing;
pub use offerd_files::{Files, Items};
pub use offerd_model::agent::Isolation;
pub use offerd_model::artifacts::{Input, Keep, RoleStorage, StorageView};
pub use offerd_model::credential::{CredentialKind, CredentialSpec, CredentialView};
pub use offerd_model::events::{EventFilter, EventKind, EventView};
pub use offerd_model::explanation::{
    AgentCount, Basis, Cause, DemandExplanation, ExpectedStart, Explanation, Rival,
    RoleExplanation, Wait,
};
pub use offerd_model::files::{format_roles, parse_roles};
pub use offerd_model::framework::{ImageLookup, ResizeRefused, Subscription};
pub use offerd_model::gap::{Gap, GapCause};
pub use offerd_model::history::{Account, AccountQuery, Grouping, Hours, Setbacks, Waited};
pub use offerd_model::job::{JobChanges, JobSpec, JobState, JobView};
pub use offerd_model::outcome::{
    ChangeOptions, Forecast, RevocationForecast, RoleDiff, RolesChanged, ShareForecast,
};
pub use offerd_model::past::{PastExplanation, PastPeriod, PastWait, RolePast};
pub use offerd_model::schedule::{ScheduleSpec, ScheduleView};
pub use offerd_model::secret::{SecretSpec, SecretUse, SecretValue, SecretView};
pub use offerd_model::service::{
    CopyFailure, CopyState, CopyView, Endpoint, ServiceChange, ServiceEndpoints, ServiceSpec,
    ServiceState, ServiceView, VersionState, VersionView,
};
pub use offerd_model::service_file::{ServiceFile, parse_service};
pub use offerd_model::shortage::Shortage;
pub use offerd_model::usage_views::{
    ClusterSample, Suggestion, UsageHistory, UsageSample, UsageStep, UsageView,
};
pub use offerd_model::views::{
    AgentState, AgentView, ClusterView, DemandView, FairShare, FrameworkView, MasterView, RoleView,
    SettingView, StoreState, StoreView, TaskFilter, TaskView,
};
pub use offerd_model::volume::{MountedVolume, VolumeSpec, VolumeState, VolumeView};
pub use offerd_model::{
    AgentName, AttributeName, Attributes, Capabilities, Class, Classes, Constraint, Consumed,
    CpuSpeed, Demand, DemandId, Digest, DrainPlan, FilesId, FrameworkId, HealthCheck, HostLoad,
    Image, IndexSet, Invalid, JobId, Label, LaunchId, Lending, LendingState, Lends, Mount, Offer,
    OfferId, OutputChunk, OutputPosition, Pauses, Placement, Preemption, Pressure, Probe, Reason,
    Registry, RescindReason, RoleChange, RoleName, RolePolicy, ScheduleName, SecretName,
    ServiceName, Status, Strategy, TaskHealth, TaskId, TaskRecord, TaskSearch, TaskSpec, TaskState,
    TaskUpdate, Term, TerminalSize, Time, Usage, VolumeId, VolumeMount, VolumeName, Weight,
    format_duration, parse_duration, parse_future, parse_since,
};
pub use offerd_proto::{Access, AccessError, MasterAddress};
pub use offerd_resources::{Inventory, Kind, ParseError, Ports, Resources};
pub use operator::Client;
pub use services::{EndpointWatch, ServiceWatch};
pub use task_stream::{Exec, StreamEvent, StreamReader, StreamWriter};
