//! What a store holds. Every value is JSON, and `values.rs` has its fields.
//!
//! | Key | Value | Since format |
//! |---|---|---|
//! | `format` | The version of this layout. | 1 |
//! | `term` | The term of the last master that led. | 1 |
//! | `authority` | The CA's certificate and key. | 1 |
//! | `credential/HASH` | What the token with this SHA-256 may do: see `credential.rs`. | 1, and 3 for all but its kind |
//! | `role/NAME` | A role's policy, as text by the names of the flags of `role set`. | 1 |
//! | `setting/KEY` | A setting that has been set, as text. | 1 |
//! | `whole-since` | See [`Stored::whole_since`]. Without it, that is the next term. | 2 |
//! | `agent/NAME`, `drain/NAME` | An agent, and that it is draining. | 2 |
//! | `framework/ID` | A framework. | 2, and 3 for its owner |
//! | `stop/AGENT/TASK` | An operator's kill or revocation. | 2 |
//! | `job/ID/spec` | A job's `offerd.v1.JobSpec`, in base64. | 2 |
//! | `job/ID/standing`, `job/ID/N` | How far it has come: see [`offerd_jobs::saved`]. | 2 |
//! | `files/HASH`, `piece/HASH/N` | An archive of files for sandboxes, and its bytes in base64. | 2 |
//! | `fair-half-life`, `revoke-under` | That setting, as text. | 3, optional |
//! | `max-wait` | That setting. Without it the store is from release 0.2, and the setting is 0. | 3, optional |
//! | `patience:ROLE`, `drain-plan:NAME` | More of a role's policy, and of a drain: see `additions.rs`. | 3, optional |
//! | `past-use:ROLE`, `shares:ROLE` | A role's past use, and its shares over time: see `past.rs`. | 3, optional |
//! | `files-role:HASH` | The role whose quota an archive of files counts toward. | 3, optional |
//! | `credential:HASH` | As `credential/HASH`, for one that expires or is kept to its own jobs. | 3, optional |
//! | `files-object:HASH` | As `files/HASH`, for an archive whose bytes are in a folder or in S3. | 3, optional |
//! | `result:KEY` | Which archive holds an output or a checkpoint, if there is no such place. | 3, optional |
//! | `attempts:JOB:N` | The numbers of the attempts in a job's block. | 3, optional |
//! | `artifact-age`, `artifact-quota` | That setting, as text. | 3, optional |
//! | `secret:ROLE:NAME`, `volume:ID` | A secret, encrypted, and a volume: see `secrets.rs` and `volumes.rs`. | 3, optional |
//! | `service:ROLE:NAME:PART` | A service's `head`, a `spec-N` or a `copy-N`: see `services.rs`. | 3, optional |
//! | `schedule:ROLE:NAME:PART` | A schedule's `spec` or `progress`: see `schedules.rs`. | 3, optional |
//! | `position` | How far the store has come: see `position.rs`. | 3, optional |
//!
//! Every release refuses an unknown key that has a `/`, and keeps but ignores one that has none. So an *optional*
//! record, which an earlier release can run without, has no `/` in its key and needs no new format.
//!
//! What a master once accepted must always load. So decoding checks only that a record is well formed, and
//! never calls a `validate`: those hold the rules for new input, which a later release may tighten. The
//! parsers of names, amounts and durations are part of the format, and `tests.rs` pins what they accept.
//!
//! `tests/samples` has a store of each format. This module does no I/O, and the simulation of faults
//! runs it too.

mod additions;
pub(crate) mod artifacts;
mod credential;
pub mod jobs;
mod past;
mod position;
pub(crate) mod schedules;
pub(crate) mod secrets;
pub mod services;
#[cfg(test)]
mod tests;
mod values;
mod volumes;

use std::collections::BTreeMap;
use std::error::Error as StdError;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use offerd_cluster::{Record, Stored};
use offerd_jobs::schedule::Schedule;
use offerd_model::{JobId, SettingKey, Settings, Term, Time};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::artifacts::StoredArtifacts;
pub(crate) use self::credential::{Credential, Credentials, Kind};
use self::jobs::{JobDecoder, StoredJob};
use self::past::{PastUseRecord, SharesRecord};
pub(crate) use self::position::POSITION;
pub use self::position::Position;
use self::services::{ServiceDecoder, ServiceKey};
use self::values::{AgentRecord, DrainRecord, FrameworkRecord, RoleRecord, StopRecord};
use crate::error::Error;
use crate::tls::Authority;

/// Goes up whenever an earlier release would misread the store, or lose part of it.
pub(crate) const FORMAT: u32 = 3;
const RESTRICTED: &str = "credential:";
const WHOLE_SINCE: &str = "whole-since";
/// The settings that release 0.2 does not know. Each is stored under its own name.
const OPTIONAL_SETTINGS: [SettingKey; 5] = [
    SettingKey::FairHalfLife,
    SettingKey::RevokeUnder,
    SettingKey::MaxWait,
    SettingKey::ArtifactAge,
    SettingKey::ArtifactQuota,
];

/// A whole store.
pub type Entries = BTreeMap<String, Vec<u8>>;
/// A key and its new value, or `None` to delete it.
pub type Write = (String, Option<Vec<u8>>);

/// Why a store cannot be read.
#[derive(Debug, PartialEq, Eq)]
pub enum Unreadable {
    /// It has this format, which a later release wrote.
    Newer(u32),
    Damaged(String),
}

impl Unreadable {
    /// `place` describes the store for the user.
    pub(crate) fn at(self, place: String) -> Error {
        match self {
            Self::Newer(found) => Error::NewerFormat { place, found, known: FORMAT },
            Self::Damaged(problem) => Error::Damaged { place, problem },
        }
    }
}

/// A decoded store.
#[derive(Debug)]
pub struct Contents {
    pub term: Term,
    pub cluster: Stored,
    pub jobs: BTreeMap<JobId, StoredJob>,
    pub services: BTreeMap<ServiceKey, offerd_services::Saved>,
    pub(crate) schedules: BTreeMap<schedules::ScheduleKey, Schedule>,
    pub(crate) artifacts: StoredArtifacts,
    pub(crate) format: u32,
    pub(crate) authority: Authority,
    pub(crate) credentials: Credentials,
    pub(crate) secrets: secrets::StoredSecrets,
    position: Position,
    /// The keys of records that mean nothing without another that is missing. The next term deletes them.
    pub(crate) orphans: Vec<String>,
}

impl Contents {
    /// The contents of a new cluster, with a new certificate authority.
    pub fn new() -> Result<Self, Error> {
        Ok(Self {
            term: Term(0),
            cluster: Stored::default(),
            jobs: BTreeMap::new(),
            services: BTreeMap::new(),
            schedules: BTreeMap::new(),
            artifacts: StoredArtifacts::default(),
            format: FORMAT,
            authority: Authority::generate()?,
            credentials: Credentials::default(),
            secrets: BTreeMap::new(),
            position: Position::default(),
            orphans: Vec::new(),
        })
    }

    /// Decodes a whole store. If one record cannot be read it fails, since a master that started without
    /// the record would lose it for good.
    pub fn decode(entries: &Entries) -> Result<Self, Unreadable> {
        let (format, authority) = identify(entries)?;
        let mut contents = Self {
            term: Term(get(entries, "term")?),
            cluster: Stored::default(),
            jobs: BTreeMap::new(),
            services: BTreeMap::new(),
            schedules: BTreeMap::new(),
            artifacts: StoredArtifacts::default(),
            format,
            authority,
            credentials: Credentials::default(),
            secrets: BTreeMap::new(),
            position: Position::of(entries),
            orphans: Vec::new(),
        };
        let whole_since = entries.contains_key(WHOLE_SINCE).then(|| get(entries, WHOLE_SINCE));
        contents.cluster.whole_since = Term(whole_since.transpose()?.unwrap_or(u64::MAX));
        // A cluster that has been revoking at once goes on doing so, until its operator chooses otherwise.
        contents.cluster.policy.settings.max_wait = Duration::ZERO;
        let (mut jobs, mut services) = (JobDecoder::default(), ServiceDecoder::default());
        let mut schedules = schedules::ScheduleDecoder::default();
        // An optional record can add to one of the others.
        let (named, optional): (Vec<_>, Vec<_>) =
            entries.iter().partition(|(key, _)| key.contains('/'));
        for (key, value) in named.into_iter().chain(optional) {
            let decoded = match key.split_once('/') {
                Some((kind, name)) => contents.decode_named(kind, name, value, &mut jobs),
                None => contents
                    .decode_optional(key, value)
                    .and_then(|()| jobs.decode_attempts(key, value))
                    .and_then(|()| services.decode(key, value))
                    .and_then(|()| schedules.decode(key, value)),
            };
            decoded.map_err(|error| Unreadable::Damaged(format!("{key}: {error}")))?;
        }
        contents.orphans = jobs.take_orphans();
        contents.jobs = jobs.finish().map_err(Unreadable::Damaged)?;
        contents.services = services.finish().map_err(Unreadable::Damaged)?;
        contents.schedules = schedules.finish().map_err(Unreadable::Damaged)?;
        Ok(contents)
    }

    /// Moves on to the next term, which starts once the returned writes are stored. They also raise the
    /// format to this release's.
    pub fn begin_term(&mut self, now: Time) -> Vec<Write> {
        // Following the clock keeps ids unique even if the store is lost, or restored from a backup.
        self.term = Term((now - Time::default()).as_secs().max(self.term.0.saturating_add(1)));
        self.cluster.whole_since = self.cluster.whole_since.min(self.term);
        let writes = [
            put("format", &FORMAT),
            put("term", &self.term.0),
            put(WHOLE_SINCE, &self.cluster.whole_since.0),
            put("authority", &self.authority),
            put_setting(SettingKey::MaxWait, &self.cluster.policy.settings),
        ];
        writes.into_iter().chain(self.orphans.drain(..).map(|key| (key, None))).collect()
    }

    /// Decodes a record whose key has no `/`. One that this release does not know is passed over.
    fn decode_optional(&mut self, key: &str, value: &[u8]) -> Result<(), Box<dyn StdError>> {
        use serde_json::from_slice as read;
        let Stored { policy, past, volumes, .. } = &mut self.cluster;
        if let Some(setting) = OPTIONAL_SETTINGS.into_iter().find(|setting| setting.as_str() == key)
        {
            policy.settings.load(setting, &read::<String>(value)?)?;
        }
        if let Some(hash) = key.strip_prefix(RESTRICTED) {
            self.credentials.insert(hash.into(), read(value)?);
        }
        artifacts::decode(key, value, &mut self.artifacts)?;
        secrets::decode(key, value, &mut self.secrets)?;
        volumes::decode(key, value, volumes)?;
        additions::decode(key, value, policy)?;
        past::decode(key, value, past)
    }

    fn decode_named(
        &mut self,
        kind: &str,
        name: &str,
        value: &[u8],
        jobs: &mut JobDecoder,
    ) -> Result<(), Box<dyn StdError>> {
        use serde_json::from_slice as read;
        let Stored { policy, agents, frameworks, stops, .. } = &mut self.cluster;
        match kind {
            "credential" => _ = self.credentials.insert(name.into(), read(value)?),
            "role" => _ = policy.roles.insert(name.parse()?, read::<RoleRecord>(value)?.policy()?),
            "setting" => policy.settings.load(name.parse()?, &read::<String>(value)?)?,
            "drain" => _ = policy.drains.insert(name.parse()?, read::<DrainRecord>(value)?.into()),
            "agent" => {
                _ = agents.insert(name.parse()?, read::<AgentRecord>(value)?.agent(name.parse()?)?)
            }
            "framework" => {
                _ = frameworks.insert(name.parse()?, read::<FrameworkRecord>(value)?.framework()?)
            }
            "stop" => {
                let (agent, task) = name.split_once('/').ok_or("it names no task")?;
                stops.insert((agent.parse()?, task.parse()?), read::<StopRecord>(value)?.into());
            }
            "job" => jobs.decode(name, value)?,
            "files" => _ = self.artifacts.files.insert(name.parse()?, read(value)?),
            "piece" => drop(decode_bytes(value)?),
            _ => return Err("this format has no such record".into()),
        }
        Ok(())
    }
}

/// The keys that [`identify`] needs.
pub(crate) const IDENTITY: [&str; 2] = ["format", "authority"];

/// The format of a store, if this release knows it, and the CA of its cluster.
pub(crate) fn identify(entries: &Entries) -> Result<(u32, Authority), Unreadable> {
    match get(entries, "format")? {
        format @ ..=FORMAT => Ok((format, get(entries, "authority")?)),
        format => Err(Unreadable::Newer(format)),
    }
}

/// Prepares a backup to replace the store `old`.
///
/// The cluster may have gained agents and frameworks since the backup was made, so the result does not
/// claim to list them all. It also keeps the later of the two terms, so that no id is used twice.
pub(crate) fn for_restore(mut backup: Entries, old: &Entries) -> Entries {
    backup.remove(WHOLE_SINCE);
    if get::<u64>(old, "term").ok() > get(&backup, "term").ok() {
        backup.insert("term".into(), old["term"].clone());
    }
    backup
}

/// The writes that store a change of the cluster.
pub fn encode(record: &Record) -> impl Iterator<Item = Write> + use<> {
    let addition = match record {
        Record::Role(name, policy) => Some(additions::put_patience(name, policy.as_ref())),
        Record::Drain(name, drain) => Some(additions::put_drain_plan(name, drain.as_ref())),
        _ => None,
    };
    [encode_main(record)].into_iter().chain(addition)
}

fn put_setting(key: SettingKey, settings: &Settings) -> Write {
    let prefix = if OPTIONAL_SETTINGS.contains(&key) { "" } else { "setting/" };
    put(format!("{prefix}{}", key.as_str()), &settings.get(key))
}

fn encode_main(record: &Record) -> Write {
    fn entry<'a, T, Value: From<&'a T> + Serialize>(key: String, value: Option<&'a T>) -> Write {
        value.map_or((key.clone(), None), |value| put(key, &Value::from(value)))
    }
    match record {
        Record::Role(name, policy) => {
            entry::<_, RoleRecord>(format!("role/{name}"), policy.as_ref())
        }
        Record::Setting(key, settings) => put_setting(*key, settings),
        Record::Drain(name, drain) => entry::<_, DrainRecord>(
            format!("drain/{name}"),
            drain.as_ref().filter(|drain| drain.at.is_none()),
        ),
        Record::Agent(name, agent) => {
            entry::<_, AgentRecord>(format!("agent/{name}"), agent.as_deref())
        }
        Record::Framework(id, framework) => {
            entry::<_, FrameworkRecord>(format!("framework/{id}"), framework.as_ref())
        }
        Record::Stop(agent, task, stop) => {
            entry::<_, StopRecord>(format!("stop/{agent}/{task}"), stop.as_ref())
        }
        Record::Volume(id, volume) => {
            entry::<_, volumes::VolumeRecord>(volumes::key(*id), volume.as_ref())
        }
        Record::PastUse(role, value) => {
            entry::<_, PastUseRecord>(past::past_use_key(role), value.as_ref())
        }
        Record::Shares(role, shares) => {
            entry::<_, SharesRecord>(past::shares_key(role), shares.as_ref())
        }
    }
}

/// Applies writes to a store in memory.
pub fn apply(entries: &mut Entries, writes: impl IntoIterator<Item = Write>) {
    for (key, value) in writes {
        match value {
            Some(value) => entries.insert(key, value),
            None => entries.remove(&key),
        };
    }
}

pub(crate) fn credential_key(hash: &str) -> String {
    format!("credential/{hash}")
}

/// Release 0.2 would ignore a credential's expiry and its limit to its own jobs. So such a credential has a key that
/// that release passes over, and it refuses the token.
pub(crate) fn put_credential(hash: &str, credential: &Credential) -> Write {
    put(
        if credential.is_restricted() {
            format!("{RESTRICTED}{hash}")
        } else {
            credential_key(hash)
        },
        credential,
    )
}

pub(crate) fn delete_credential(hash: &str) -> [Write; 2] {
    [(credential_key(hash), None), (format!("{RESTRICTED}{hash}"), None)]
}

/// The credential of the token with this hash.
pub(crate) fn credential(entries: &Entries, hash: &str) -> Option<Credential> {
    get(entries, &credential_key(hash)).ok()
}

fn get<T: DeserializeOwned>(entries: &Entries, key: &str) -> Result<T, Unreadable> {
    let value = entries.get(key).ok_or_else(|| Unreadable::Damaged(format!("{key} is missing")))?;
    serde_json::from_slice(value).map_err(|error| Unreadable::Damaged(format!("{key}: {error}")))
}

fn put(key: impl Into<String>, value: &impl Serialize) -> Write {
    (key.into(), Some(serde_json::to_vec(value).expect("records have only text keys")))
}

/// Every value is JSON, so bytes are stored as a string in base64.
fn put_bytes(key: String, bytes: &[u8]) -> Write {
    put(key, &BASE64.encode(bytes))
}

pub(crate) fn decode_bytes(value: &[u8]) -> Result<Vec<u8>, Box<dyn StdError>> {
    Ok(BASE64.decode(serde_json::from_slice::<String>(value)?)?)
}
