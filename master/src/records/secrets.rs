//! The records of secrets. The store has no value in the clear, and no key.

use std::collections::BTreeMap;
use std::error::Error as StdError;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use offerd_model::{Registry, RoleName, SecretName, Time};
use serde::{Deserialize, Serialize};

use super::{Write, put};

const PREFIX: &str = "secret:";

pub(crate) type StoredSecrets = BTreeMap<(RoleName, SecretName), StoredSecret>;

#[derive(Debug, Clone)]
pub(crate) struct StoredSecret {
    pub(crate) value: Sealed,
    pub(crate) registry: Option<Registry>,
    pub(crate) set_at: Time,
    pub(crate) set_by: String,
}

/// A value that has been encrypted with ChaCha20-Poly1305.
#[derive(Debug, Clone)]
pub(crate) struct Sealed {
    /// Names the key, by the start of its hash.
    pub(crate) key: String,
    /// The nonce, the encrypted value and the tag.
    pub(crate) bytes: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct SecretRecord {
    key: String,
    /// In base64.
    sealed: String,
    registry: Option<String>,
    /// Microseconds since the Unix epoch.
    set_at: u64,
    set_by: String,
}

pub(crate) fn put_secret(
    (role, name): &(RoleName, SecretName),
    secret: Option<&StoredSecret>,
) -> Write {
    let key = format!("{PREFIX}{}:{name}", role.as_str().replace('/', ":"));
    let Some(StoredSecret { value, registry, set_at, set_by }) = secret else { return (key, None) };
    let record = SecretRecord {
        key: value.key.clone(),
        sealed: BASE64.encode(&value.bytes),
        registry: registry.as_ref().map(ToString::to_string),
        set_at: set_at.as_micros(),
        set_by: set_by.clone(),
    };
    put(key, &record)
}

/// Adds a record to `secrets`, if it is a secret's.
pub(super) fn decode(
    key: &str,
    value: &[u8],
    secrets: &mut StoredSecrets,
) -> Result<(), Box<dyn StdError>> {
    let Some(id) = key.strip_prefix(PREFIX) else { return Ok(()) };
    let (role, name) = id.rsplit_once(':').ok_or("it names no role")?;
    let SecretRecord { key, sealed, registry, set_at, set_by } = serde_json::from_slice(value)?;
    let secret = StoredSecret {
        value: Sealed { key, bytes: BASE64.decode(sealed)? },
        registry: registry.as_deref().map(str::parse).transpose()?,
        set_at: Time::from_micros(set_at),
        set_by,
    };
    secrets.insert((role.replace(':', "/").parse()?, name.parse()?), secret);
    Ok(())
}
