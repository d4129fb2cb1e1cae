//! The records of volumes.

use std::collections::BTreeMap;
use std::error::Error as StdError;

use offerd_cluster::StoredVolume;
use offerd_model::{Time, VolumeId};
use serde::{Deserialize, Serialize};

const PREFIX: &str = "volume:";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct VolumeRecord {
    name: String,
    role: String,
    agent: String,
    size: u64,
    /// Microseconds since the Unix epoch.
    created_at: u64,
    made: bool,
    removed: bool,
}

impl From<&StoredVolume> for VolumeRecord {
    fn from(volume: &StoredVolume) -> Self {
        let StoredVolume { name, role, agent, size, created_at, is_made, is_removed } = volume;
        Self {
            name: name.to_string(),
            role: role.to_string(),
            agent: agent.to_string(),
            size: *size,
            created_at: created_at.as_micros(),
            made: *is_made,
            removed: *is_removed,
        }
    }
}

pub(super) fn key(id: VolumeId) -> String {
    format!("{PREFIX}{id}")
}

/// Adds a record to `volumes`, if it is a volume's.
pub(super) fn decode(
    key: &str,
    value: &[u8],
    volumes: &mut BTreeMap<VolumeId, StoredVolume>,
) -> Result<(), Box<dyn StdError>> {
    let Some(id) = key.strip_prefix(PREFIX) else { return Ok(()) };
    let VolumeRecord { name, role, agent, size, created_at, made, removed } =
        serde_json::from_slice(value)?;
    let volume = StoredVolume {
        name: name.parse()?,
        role: role.parse()?,
        agent: agent.parse()?,
        size,
        created_at: Time::from_micros(created_at),
        is_made: made,
        is_removed: removed,
    };
    volumes.insert(id.parse()?, volume);
    Ok(())
}
