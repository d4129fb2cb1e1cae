//! The records of services.
//!
//! A service has one record for what it is meant to be, one for the spec of each version, and one for each copy. So a copy
//! that comes or goes costs a small write, and a spec is written only once.

use std::collections::BTreeMap;
use std::error::Error as StdError;
use std::sync::Arc;
use std::time::Duration;

use offerd_model::service::{ServiceSpec, VersionState};
use offerd_model::{Capabilities, LaunchId, RoleName, ServiceName, Term, Time};
use offerd_proto::{convert, v1};
use offerd_services::{Head, Saved, SavedCopy, Version, Versions};
use prost::Message;
use serde::{Deserialize, Serialize};
use serde_json::from_slice as read;

use super::{Write, decode_bytes, put, put_bytes};

const PREFIX: &str = "service:";

pub type ServiceKey = (RoleName, ServiceName);
type Failure = Box<dyn StdError>;

/// Times and durations are microseconds.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct HeadRecord {
    versions: BTreeMap<u32, VersionRecord>,
    wanted: u32,
    good: Option<u32>,
    copies: u32,
    surge: u32,
    min_healthy: u64,
    removed: bool,
    framework: Option<String>,
    created_by: String,
    created_at: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct VersionRecord {
    found_image: Option<String>,
    /// An `offerd.v1.VersionState`.
    state: i32,
    message: String,
    applied_by: String,
    applied_at: u64,
}

#[derive(Debug, Serialize, Deserialize)]
struct CopyRecord {
    term: u64,
    agent: String,
    rack: Option<String>,
    version: u32,
    index: u64,
    task: Option<String>,
    host: String,
    ports: Vec<u16>,
    passed: bool,
    retired: bool,
    unreachable: bool,
}

impl From<&Head> for HeadRecord {
    fn from(head: &Head) -> Self {
        let Head {
            versions,
            copies,
            surge,
            min_healthy,
            is_removed,
            framework,
            created_by,
            created_at,
        } = head;
        let version = |(number, version): (u32, &Version)| {
            let Version {
                found_image,
                state,
                message,
                applied_by,
                applied_at,
                spec: _,
                refusal: _,
            } = version;
            let record = VersionRecord {
                found_image: found_image.as_ref().map(ToString::to_string),
                state: state.code(),
                message: message.clone(),
                applied_by: applied_by.clone(),
                applied_at: applied_at.as_micros(),
            };
            (number, record)
        };
        Self {
            versions: versions.iter().map(version).collect(),
            wanted: versions.wanted(),
            good: versions.good(),
            copies: *copies,
            surge: *surge,
            min_healthy: min_healthy.as_micros() as u64,
            removed: *is_removed,
            framework: framework.map(|id| id.to_string()),
            created_by: created_by.clone(),
            created_at: created_at.as_micros(),
        }
    }
}

impl HeadRecord {
    fn head(self, mut specs: BTreeMap<u32, (ServiceSpec, Capabilities)>) -> Result<Head, Failure> {
        let Self {
            versions,
            wanted,
            good,
            copies,
            surge,
            min_healthy,
            removed,
            framework,
            created_by,
            created_at,
        } = self;
        let version = |(number, record): (u32, VersionRecord)| {
            let VersionRecord { found_image, state, message, applied_by, applied_at } = record;
            let (spec, needs) = specs.remove(&number).ok_or("the spec of a version is missing")?;
            let version = Version {
                spec: Arc::new(spec),
                found_image: found_image.as_deref().map(str::parse).transpose()?,
                state: VersionState::from_code(state).unwrap_or(VersionState::Other),
                message,
                applied_by,
                applied_at: Time::from_micros(applied_at),
                // If a later release stored it, decoding may have dropped a field that its copies rely on.
                refusal: needs.validate_as_needs().err(),
            };
            Ok((number, version))
        };
        let versions = versions.into_iter().map(version).collect::<Result<_, Failure>>()?;
        Ok(Head {
            versions: Versions::load(versions, wanted, good).ok_or("a version is missing")?,
            copies,
            surge,
            min_healthy: Duration::from_micros(min_healthy),
            is_removed: removed,
            framework: framework.as_deref().map(str::parse).transpose()?,
            created_by,
            created_at: Time::from_micros(created_at),
        })
    }
}

impl From<&SavedCopy> for CopyRecord {
    fn from(copy: &SavedCopy) -> Self {
        let SavedCopy {
            term,
            agent,
            rack,
            version,
            index,
            task,
            host,
            ports,
            has_passed: passed,
            is_retired: retired,
            is_unreachable: unreachable,
        } = copy.clone();
        let (term, agent, task) = (term.0, agent.to_string(), task.map(|id| id.to_string()));
        Self { term, agent, rack, version, index, task, host, ports, passed, retired, unreachable }
    }
}

impl CopyRecord {
    fn copy(self) -> Result<SavedCopy, Failure> {
        let Self {
            term,
            agent,
            rack,
            version,
            index,
            task,
            host,
            ports,
            passed: has_passed,
            retired: is_retired,
            unreachable: is_unreachable,
        } = self;
        let (term, agent, task) =
            (Term(term), agent.parse()?, task.as_deref().map(str::parse).transpose()?);
        Ok(SavedCopy {
            term,
            agent,
            rack,
            version,
            index,
            task,
            host,
            ports,
            has_passed,
            is_retired,
            is_unreachable,
        })
    }
}

/// Gathers the records of each service as they are read.
#[derive(Debug, Default)]
pub(super) struct ServiceDecoder(BTreeMap<ServiceKey, Parts>);

#[derive(Debug, Default)]
struct Parts {
    head: Option<HeadRecord>,
    specs: BTreeMap<u32, (ServiceSpec, Capabilities)>,
    copies: BTreeMap<LaunchId, SavedCopy>,
}

impl ServiceDecoder {
    /// Takes in an optional record, if it is a service's.
    pub(super) fn decode(&mut self, key: &str, value: &[u8]) -> Result<(), Failure> {
        let Some(id) = key.strip_prefix(PREFIX) else { return Ok(()) };
        let [part, name, role] = id.rsplitn(3, ':').collect::<Vec<_>>()[..] else {
            return Err("it names no part of a service".into());
        };
        let parts = self.0.entry((role.replace(':', "/").parse()?, name.parse()?)).or_default();
        match part.split_once('-') {
            None if part == "head" => parts.head = Some(read(value)?),
            Some(("spec", number)) => {
                let spec = v1::ServiceSpec::decode(&*decode_bytes(value)?)?;
                parts.specs.insert(number.parse()?, convert::decode_service(spec)?);
            }
            Some(("copy", launch)) => {
                _ = parts
                    .copies
                    .insert(LaunchId(launch.parse()?), read::<CopyRecord>(value)?.copy()?)
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Result<BTreeMap<ServiceKey, Saved>, String> {
        let assemble = |(key, Parts { head, specs, copies }): (ServiceKey, Parts)| {
            let head = head.ok_or("its head is missing".into()).and_then(|head| head.head(specs));
            let head = head.map_err(|error| format!("service {} of {}: {error}", key.1, key.0))?;
            Ok((key, Saved { head, copies }))
        };
        self.0.into_iter().map(assemble).collect()
    }
}

/// The writes that would bring the store up to date with the services.
///
/// A write that fails may or may not have reached the store. So its keys stay pending, and later changes replace their values.
#[derive(Debug, Default)]
pub struct ServiceWrites {
    /// What the store has once the pending writes are made.
    noted: BTreeMap<ServiceKey, Saved>,
    pending: BTreeMap<String, Option<Vec<u8>>>,
}

impl ServiceWrites {
    pub fn new(stored: BTreeMap<ServiceKey, Saved>) -> Self {
        Self { noted: stored, pending: BTreeMap::new() }
    }

    /// Takes in a service as it is now, or with `None` that it has gone.
    pub fn note(&mut self, key @ (role, name): &ServiceKey, new: Option<Saved>) {
        let old = self.noted.remove(key);
        let key_of =
            |part: String| format!("{PREFIX}{}:{name}:{part}", role.as_str().replace('/', ":"));
        let [old_head, new_head] =
            [&old, &new].map(|saved| saved.as_ref().map(|saved| &saved.head));
        let mut writes = Vec::new();
        if old_head != new_head {
            let key = key_of("head".into());
            writes.push(
                new_head.map_or((key.clone(), None), |head| put(key, &HeadRecord::from(head))),
            );
            let specs = [old_head, new_head].map(|head| {
                BTreeMap::from_iter(
                    head.iter()
                        .flat_map(|head| head.versions.iter())
                        .map(|(number, own)| (number, &own.spec)),
                )
            });
            writes.extend(changes(&specs[0], &specs[1]).map(|(number, spec)| {
                let key = key_of(format!("spec-{number}"));
                spec.map_or((key.clone(), None), |&spec| {
                    put_bytes(key, &v1::ServiceSpec::from((**spec).clone()).encode_to_vec())
                })
            }));
        }
        let none = BTreeMap::new();
        let [old_copies, new_copies] =
            [&old, &new].map(|saved| saved.as_ref().map_or(&none, |saved| &saved.copies));
        writes.extend(changes(old_copies, new_copies).map(|(launch, copy)| {
            let key = key_of(format!("copy-{}", launch.0));
            copy.map_or((key.clone(), None), |copy| put(key, &CopyRecord::from(copy)))
        }));
        self.pending.extend(writes);
        self.noted.extend(new.map(|saved| (key.clone(), saved)));
    }

    pub fn pending(&self) -> Vec<Write> {
        self.pending.clone().into_iter().collect()
    }

    /// Nothing must have been noted since [`Self::pending`] was written.
    pub fn note_stored(&mut self) {
        self.pending.clear();
    }
}

/// Each key whose value differs, with its new value if it has one.
fn changes<'a, K: Ord, V: PartialEq>(
    old: &'a BTreeMap<K, V>,
    new: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = (&'a K, Option<&'a V>)> {
    let gone = old.keys().filter(|key| !new.contains_key(key)).map(|key| (key, None));
    gone.chain(
        new.iter()
            .filter(|(key, value)| old.get(key) != Some(value))
            .map(|(key, value)| (key, Some(value))),
    )
}
