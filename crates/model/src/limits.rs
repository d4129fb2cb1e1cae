//! Every limit on what peers may send and the master may keep, with its reason.
//!
//! `docs/limits.md` has the same table for users.

use std::time::Duration;

/// Bytes in the name of an agent, demand, framework, task or user, or in an attribute. A DNS name
/// fits.
pub const NAME_BYTES: usize = 253;

/// Bytes in a role's whole name.
pub const ROLE_BYTES: usize = 128;

/// Levels in a role's name. Limits and shares are worked out along the path to the root.
pub const ROLE_DEPTH: usize = 8;

/// Kinds of resource in a cluster. The allocator's amounts are arrays of this length.
pub const RESOURCE_KINDS: usize = offerd_resources::MAX_KINDS;

/// Bytes in a policy, scenario or configuration file. The largest policy that a master takes is smaller.
pub const TEXT_FILE_BYTES: u64 = 4 << 20;

/// Roles with a policy. The whole policy, and the difference that a change makes, fit in a message.
pub const ROLES: usize = 10_000;

/// Reservations in the whole cluster, for the same reason.
pub const RESERVATIONS: usize = 10_000;

/// Roles, and waiting demands, in one explanation. Each demand means a look at every agent.
pub const EXPLAINED: usize = 16;

/// Roles, and revoked tasks, that a dry run lists. It counts the rest.
pub const FORECAST_ENTRIES: usize = 2000;

/// Attributes on one agent. Every offer carries them.
pub const ATTRIBUTES: usize = 64;

/// GPU devices on one agent.
pub const GPUS: u64 = 1024;

/// Ports for one task. Every update about the task lists them.
pub const TASK_PORTS: u64 = 1024;

/// Bytes in a task's command, environment and folder together. Linux refuses a single argument
/// over 128 KiB, and a launch must fit in one message.
pub const COMMAND_BYTES: usize = 256 << 10;

/// Demands of one framework. Each is re-sorted whenever the framework's share changes.
pub const DEMANDS: usize = 256;

/// Frameworks on one master, connected or within their failover timeout.
pub const FRAMEWORKS: usize = 100_000;

/// Tasks on one agent, with those whose end is not yet acknowledged. It bounds a registration.
pub const AGENT_TASKS: usize = 100_000;

/// Ends of tasks that a framework has not acknowledged. Past this its launches are refused, since
/// the master and the agents keep every one.
pub const UNACKNOWLEDGED: usize = 50_000;

/// Launches that a framework may ask after while their agents are away.
pub const RECONCILING: usize = 1_000_000;

/// The revoked and unfinished tasks of one framework whose losses the master remembers.
pub const REVOKED_WORK: usize = 100_000;

/// Ended tasks that the master remembers for listings and logs. The oldest is forgotten first.
pub const ENDED_TASKS: usize = 10_000;

/// Bytes in the long commands that only those tasks have. Tasks with the same command share it.
pub const ENDED_COMMAND_BYTES: usize = 32 << 20;

/// Messages waiting for one peer, besides one for each task that it had when it connected. A peer
/// that falls further behind is disconnected, and catches up when it connects again.
pub const OUTBOX_MESSAGES: usize = 1 << 17;

/// Bytes in the messages waiting for one framework, with the same allowance and the same effect. An agent's orders
/// need no such bound, since there are few for each of its tasks.
pub const OUTBOX_BYTES: usize = 128 << 20;

/// Bytes in one gRPC message. It is the default of every gRPC library.
pub const MESSAGE_BYTES: usize = 4 << 20;

/// Bytes in the message of a task's status. The rest is cut off.
pub const STATUS_MESSAGE_BYTES: usize = 2048;

/// Reads of output that wait on one agent. Each may hold a chunk in the agent's memory.
pub const OUTPUT_READS: usize = 1024;

/// The longest that a read of output waits for more. It is well within any call's timeout.
pub const OUTPUT_WAIT: Duration = Duration::from_secs(20);

/// Bytes of each of a task's two output streams in one read.
pub const OUTPUT_CHUNK_BYTES: usize = 256 << 10;

/// Streams to tasks that are open at once. A stalled one holds up to 4 MiB of the master's memory.
pub const STREAMS: usize = 1024;

/// Those of one credential.
pub const OWN_STREAMS: usize = 64;

/// The longest duration accepted anywhere (ten years), so that sums of times cannot overflow.
pub const DURATION: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// Constraints of one demand. Each preference with a wait of its own takes a set of agents.
pub const CONSTRAINTS: usize = 16;

/// Bytes in a demand's constraints together. Some hundreds of agents' names fit, and a framework
/// with all its demands fits in one message of a listing.
pub const CONSTRAINT_BYTES: usize = 8 << 10;

/// Labels of one demand. Each is counted at every launch and end.
pub const LABELS: usize = 8;

/// Tasks in a gang. Each is sent the addresses of all, so the traffic grows with the square.
pub const GANG: u32 = 1024;

/// Bytes in those addresses. Linux refuses a variable over 128 KiB.
pub const PEERS_BYTES: usize = 120 << 10;

/// Samples of use that the master keeps for each framework and role: ten minutes' worth.
pub const USAGE_SAMPLES: usize = 60;

/// The time between them.
pub const USAGE_EVERY: Duration = Duration::from_secs(10);

/// Samples of the cluster's totals, which are as far apart: an hour's worth.
pub const CLUSTER_SAMPLES: usize = 360;

/// Steps in the record of one task's use. Each takes four bytes of the master's memory while the task runs.
pub const USAGE_STEPS: usize = 64;

/// Sign-ins of one credential on one dashboard. A further one ends the oldest.
pub const SIGN_INS: usize = 64;

/// Downloads of outputs that one credential has under way on one dashboard. Each takes a thread and a connection.
pub const DOWNLOADS: usize = 4;

/// Tasks that one search finds. The master holds them all, to put them in order.
pub const FOUND_TASKS: usize = 1000;

/// Roles whose past use is remembered. Each is an entry in the store. Those that have used least are forgotten first.
pub const PAST_USE_ROLES: usize = 2 * ROLES;

/// Roles in the record of shares, each of which takes some kilobytes of the store. The one that has been idle longest
/// is dropped first, and if none is idle a new role is not recorded.
pub const SHARE_RECORD_ROLES: usize = 2000;

/// How far back that record goes, even if `history-age` is longer. A quarter of a year fits, in under 200 periods.
pub const SHARE_RECORD_AGE: Duration = Duration::from_hours(100 * 24);

/// Ended tasks that a framework's suggested shapes are based on. As many running tasks count too.
pub const SUGGESTION_TASKS: usize = 64;

/// Addresses of masters that a peer learns beyond its own, or that an access file gathers.
pub const MASTERS: usize = 16;

/// Jobs that have not ended. Each is a framework. A role may have half of what the other roles leave of this.
pub const JOBS: usize = 20_000;

/// Bytes in the commands and environments of those jobs, which are in the master's memory and in its store. They
/// are shared out in the same way.
pub const JOB_BYTES: usize = 256 << 20;

/// Jobs that have ended and are still listed. The oldest of the role that has the most is forgotten first.
pub const ENDED_JOBS: usize = 10_000;

/// Bytes in the commands and environments of those jobs.
pub const ENDED_JOB_BYTES: usize = 64 << 20;

/// Times that one job can be run again. Each adds a framework to its record.
pub const JOB_RERUNS: usize = 100;

/// Separate runs in the indices of one job. Every listing of the job has them.
pub const INDEX_RUNS: usize = 10_000;

/// Jobs that one job waits for.
pub const DEPENDENCIES: usize = 1000;

/// Bytes in a job's list of items. The master has it in memory while the job is under way, as a part of [`JOB_BYTES`].
pub const LIST_BYTES: usize = 100 << 20;

/// Bytes in one item. Linux refuses an argument over 128 KiB.
pub const ITEM_BYTES: usize = 64 << 10;

/// Patterns that name the outputs of one task. They are in its record.
pub const OUTPUT_PATTERNS: usize = 64;

/// Bytes in one such pattern, or in the path of a checkpoint or an input.
pub const SANDBOX_PATH_BYTES: usize = 1 << 10;

/// Files and folders in the outputs or the checkpoint of one task. Their names are in memory while they are copied.
pub const RESULT_ENTRIES: usize = 1_000_000;

/// Bytes of the master's memory for outputs and checkpoints on their way to the artifact store. Further ones wait.
pub const UPLOAD_MEMORY: usize = 192 << 20;

/// How long an agent tries to store a checkpoint, or the outputs of a task that has been revoked meanwhile. Whoever is
/// owed the room waits for that.
pub const SAVE_TIME: Duration = Duration::from_secs(600);

/// Bytes in the files of one task when unpacked, if the artifact store takes large ones. Each task gets a copy.
pub const LARGE_FILES_BYTES: u64 = 4 << 30;

/// Files and folders among them.
pub const LARGE_FILES_ENTRIES: usize = 100_000;

/// Bytes in one artifact, compressed if it is `--file`, that is kept in the cluster's own store, which may be etcd.
pub const FILES_BYTES: usize = 16 << 20;

/// Bytes in such files when unpacked.
pub const FILES_UNPACKED_BYTES: u64 = 256 << 20;

/// Files and folders among them.
pub const FILES_ENTRIES: usize = 10_000;

/// Bytes in all the artifacts in the cluster's own store. A backup holds them. A role may have half of what the other roles
/// leave of this.
pub const ALL_FILES_BYTES: usize = 256 << 20;

/// Uploads of files under way, each of which has up to 16 MiB in memory. The rest wait, and a team has one at a time.
pub const UPLOADS: usize = 4;

/// Bytes of a task's command that the history keeps.
pub const HISTORY_COMMAND_BYTES: usize = 1 << 10;

/// Agents in a cluster. Each is in the store, and takes a descriptor.
pub const AGENTS: usize = 100_000;

/// Names of agents in one term. A removed agent keeps its place in memory until the next term.
pub const AGENTS_PER_TERM: usize = 10 * AGENTS;

/// Credentials, with those of agents and those that are kept as revoked. Each is in the master's memory.
pub const CREDENTIALS: usize = 2 * AGENTS;

/// Roles of one credential. It can have as many users. Each is compared at every launch.
pub const CREDENTIAL_ENTRIES: usize = 64;

/// Calls and streams that one team's or read-only credential has open. Each may hold a page.
pub const OPEN_CALLS: usize = 4096;

/// Calls a second that one such credential may make, of the calls that write to the store or
/// read much of the cluster.
pub const COSTLY_CALLS: u32 = 100;

/// How many of those it may make at once, after a rest.
pub const COSTLY_BURST: u32 = 500;

/// Events in one listing, and in the master's memory. A follower that falls further behind must ask again.
pub const EVENTS: usize = 10_000;

/// Bytes of events on a master's disk, which is some millions of them. The oldest are dropped.
pub const EVENT_BYTES: u64 = 64 << 20;

/// Bytes of events that one team adds to those in a day, before they are compressed. Its further events go to a
/// second archive of the same size, where they can push out only the excess of other teams.
pub const TEAM_EVENT_BYTES: usize = 1 << 20;

/// Bytes of history, and of events, that wait in the master's memory while its disk is full. They are compressed, so
/// this is about a million tasks. Later ones are dropped, and leave a gap.
pub const UNWRITTEN_BYTES: usize = 64 << 20;

/// Roles that the metrics name, since each is a dozen series. Those with the largest shares are chosen.
pub const METRIC_ROLES: usize = 200;

/// Bytes in a secret. Linux refuses a variable over 128 KiB.
pub const SECRET_BYTES: usize = 64 << 10;

/// Secrets of one task. They travel in one message with its launch.
pub const TASK_SECRETS: usize = 32;

/// Bytes in all the secrets of a cluster, each counted as 1 KiB at least. They are in the master's memory and in its
/// store. A role may have half of what the other roles leave of this.
pub const ALL_SECRET_BYTES: usize = 64 << 20;

/// Mounts and volumes of one task.
pub const TASK_MOUNTS: usize = 64;

/// Volumes on one agent, with those that it has yet to delete. Offers list them, and so does the agent.
pub const AGENT_VOLUMES: usize = 256;

/// Images in an agent's cache. It keeps each one's configuration in memory, and names each to the master.
pub const AGENT_IMAGES: usize = 256;

/// Layers of an image. Overlayfs stacks no more.
pub const IMAGE_LAYERS: usize = 500;

/// Bytes in an image's manifest or configuration, which are read into memory. Registries take no larger manifest.
pub const MANIFEST_BYTES: usize = 4 << 20;

/// The least time between two probes of a task's health. A command's probe starts two processes.
pub const PROBE_INTERVAL: Duration = Duration::from_millis(100);

/// Bytes in the command or the path of a health check. It is in the record of each task.
pub const PROBE_BYTES: usize = 4 << 10;

/// Services in a cluster. Each is a framework. A role may have half of what the other roles leave of this.
pub const SERVICES: usize = 2000;

/// Copies of one service. Each change of one looks at them all, and they all fit in one message.
pub const COPIES: u32 = 1000;

/// Ports of one copy, for the same reason.
pub const COPY_PORTS: u64 = 64;

/// Versions that are kept of a service, besides those that still have copies.
pub const SERVICE_VERSIONS: usize = 10;

/// Bytes in the command, variables and other text of one version of a service. They are in the master's store.
pub const SERVICE_BYTES: usize = 32 << 10;

/// Schedules in a cluster. Each is in the master's store with its job. They are shared out as services are.
pub const SCHEDULES: usize = 2000;

/// Bytes in a schedule's command and variables.
pub const SCHEDULE_BYTES: usize = 64 << 10;
