//! What the store holds. Every value is JSON.
//!
//! | Key | Value |
//! |---|---|
//! | `format` | The version of this layout. |
//! | `term` | The term of the last master that started. |
//! | `authority` | The CA's certificate and key. |
//! | `credential/HASH` | What the token with this SHA-256 may do. |
//! | `role/NAME` | A role's policy, as text by the names of the flags of `role set`. |
//! | `setting/KEY` | A setting that has been set, as text. |
//!
//! These types are the format. They are not the model's, so that a change there cannot alter it.

use std::collections::BTreeMap;
use std::error::Error as StdError;
use std::time::{SystemTime, UNIX_EPOCH};

use offerd_cluster::{Change, Policy};
use offerd_model::{RoleName, RolePolicy, Term, format_duration, parse_duration};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::access::{Credential, Credentials};
use crate::authority::Authority;
use crate::store::{Store, Write};

/// Goes up whenever an earlier release would misread the store, or lose part of it.
const FORMAT: u32 = 1;

#[derive(Debug)]
pub(crate) struct Stored {
    pub(crate) term: Term,
    /// Whether no master has run on this store before.
    pub(crate) is_new: bool,
    pub(crate) authority: Authority,
    pub(crate) credentials: Credentials,
    pub(crate) policy: Policy,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct RoleRecord {
    weight: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    max_grace: Option<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    guarantee: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    limit: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    min_run: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    reservations: BTreeMap<String, String>,
}

impl From<&RolePolicy> for RoleRecord {
    fn from(policy: &RolePolicy) -> Self {
        Self {
            weight: policy.weight.to_string(),
            max_grace: policy.max_grace.map(format_duration),
            guarantee: policy.guarantee.to_string(),
            limit: policy.limit.to_string(),
            min_run: policy.min_run.map(format_duration),
            reservations: policy
                .reservations
                .iter()
                .map(|(agent, kept)| (agent.to_string(), kept.to_string()))
                .collect(),
        }
    }
}

impl RoleRecord {
    fn policy(&self) -> Result<RolePolicy, offerd_model::Invalid> {
        let mut policy = RolePolicy::default();
        policy.weight = self.weight.parse()?;
        policy.max_grace = self.max_grace.as_deref().map(parse_duration).transpose()?;
        policy.guarantee = self.guarantee.parse()?;
        policy.limit = self.limit.parse()?;
        policy.min_run = self.min_run.as_deref().map(parse_duration).transpose()?;
        for (agent, kept) in &self.reservations {
            policy.reservations.insert(agent.parse()?, kept.parse()?);
        }
        Ok(policy)
    }
}

/// Reads the store, or sets up a new one, and durably starts the next term.
pub(crate) fn begin_term(store: &Store) -> Result<Stored, Error> {
    let records = store.read_all()?;
    let mut stored = if records.is_empty() {
        Stored {
            term: Term(0),
            is_new: true,
            authority: Authority::generate()?,
            credentials: Credentials::default(),
            policy: Policy::default(),
        }
    } else {
        decode(store, &records)?
    };
    // Following the clock keeps ids unique even if the store is lost, or restored from a backup.
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    stored.term = Term(now.as_secs().max(stored.term.0 + 1));
    store.write(&[
        put("format", &FORMAT),
        put("term", &stored.term.0),
        put("authority", &stored.authority),
    ])?;
    Ok(stored)
}

fn decode(store: &Store, records: &BTreeMap<String, Vec<u8>>) -> Result<Stored, Error> {
    fn get<T: for<'de> Deserialize<'de>>(
        store: &Store,
        records: &BTreeMap<String, Vec<u8>>,
        key: &str,
    ) -> Result<T, Error> {
        let value = records.get(key).ok_or_else(|| store.error(format!("{key} is missing")))?;
        serde_json::from_slice(value).map_err(|error| store.error(format!("{key}: {error}")))
    }
    let found = get(store, records, "format")?;
    if found > FORMAT {
        return Err(Error::NewerFormat { path: store.path().into(), found, known: FORMAT });
    }
    let mut stored = Stored {
        term: Term(get(store, records, "term")?),
        is_new: false,
        authority: get(store, records, "authority")?,
        credentials: Credentials::default(),
        policy: Policy::default(),
    };
    for (key, value) in records {
        if let Some((kind, name)) = key.split_once('/') {
            decode_named(&mut stored, kind, name, value)
                .map_err(|error| store.error(format!("{key}: {error}")))?;
        }
    }
    Ok(stored)
}

fn decode_named(
    stored: &mut Stored,
    kind: &str,
    name: &str,
    value: &[u8],
) -> Result<(), Box<dyn StdError>> {
    match kind {
        "credential" => stored.credentials.insert(name.into(), serde_json::from_slice(value)?),
        "role" => {
            _ = stored
                .policy
                .roles
                .insert(name.parse()?, serde_json::from_slice::<RoleRecord>(value)?.policy()?)
        }
        "setting" => {
            stored.policy.settings.set(name.parse()?, &serde_json::from_slice::<String>(value)?)?
        }
        _ => return Err("this format has no such record".into()),
    }
    Ok(())
}

pub(crate) fn put_credential(hash: &str, credential: &Credential) -> Write {
    put(format!("credential/{hash}"), credential)
}

pub(crate) fn put_change(change: &Change) -> Vec<Write> {
    match change {
        Change::Roles(diffs) => {
            diffs.iter().map(|diff| put_role(&diff.name, diff.after.as_ref())).collect()
        }
        Change::Setting(key, settings) => {
            vec![put(format!("setting/{}", key.as_str()), &settings.get(*key))]
        }
    }
}

fn put_role(name: &RoleName, policy: Option<&RolePolicy>) -> Write {
    let key = format!("role/{name}");
    policy.map_or((key.clone(), None), |policy| put(key, &RoleRecord::from(policy)))
}

fn put(key: impl Into<String>, value: &impl Serialize) -> Write {
    (key.into(), Some(serde_json::to_vec(value).expect("records have only text keys")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn new_store() -> (tempfile::TempDir, Store) {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("store")).unwrap();
        begin_term(&store).unwrap();
        (folder, store)
    }

    fn raw(key: &str, value: &str) -> Write {
        (key.into(), Some(value.into()))
    }

    #[test]
    fn format_1_is_read_as_it_was_written() {
        let (_folder, store) = new_store();
        let records = [
            raw(
                "role/eng/a",
                r#"{"weight":"3.2","max-grace":"5s","guarantee":"cpus=4,gpus=0","limit":"mem=1GiB","min-run":"1m","reservations":{"n1":"gpus=2"}}"#,
            ),
            raw("setting/revoke-after", r#""2s""#),
        ];
        store.write(&records).unwrap();
        let Policy { roles, settings } = begin_term(&store).unwrap().policy;
        let (name, role) = roles.into_iter().next().unwrap();
        assert_eq!(
            format!("{name}: {role}"),
            "eng/a: weight 3.2, guarantee cpus=4,gpus=0, limit mem=1GiB, min-run 1m, max-grace 5s, gpus=2 reserved on n1"
        );
        assert_eq!(settings.revoke_after.as_secs(), 2);
        assert_eq!(put_role(&name, Some(&role)), records[0]);
    }

    #[test]
    fn a_term_is_above_the_last_even_if_the_clock_has_gone_back() {
        let (_folder, store) = new_store();
        store.write(&[raw("term", "99000000000")]).unwrap();
        assert_eq!(
            [(); 2].map(|()| begin_term(&store).unwrap().term.0),
            [99_000_000_001, 99_000_000_002]
        );
    }

    #[test]
    fn a_store_that_cannot_be_read_whole_is_refused_and_keeps_its_records() {
        for (record, message) in
            [(raw("format", "2"), "has format 2"), (raw("role/a", "{"), "role/a: EOF")]
        {
            let (_folder, store) = new_store();
            store.write(&[record]).unwrap();
            let before = store.read_all().unwrap();
            let error = begin_term(&store).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
            assert_eq!(store.read_all().unwrap(), before);
        }
    }
}
