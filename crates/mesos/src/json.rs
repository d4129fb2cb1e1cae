//! Reading JSON as leniently as Mesos reads it.

use std::time::Duration;

use serde::Deserialize;
use serde::de::{DeserializeOwned, Deserializer, Error};
use serde_json::Value;

/// The fields that hold a list. Mesos also takes a single value in place of each.
const LISTS: [&str; 18] = [
    "arguments",
    "attribute_constraints",
    "capabilities",
    "groups",
    "network_infos",
    "offer_ids",
    "operations",
    "parameters",
    "quantities",
    "range",
    "resources",
    "roles",
    "suppressed_roles",
    "task_infos",
    "tasks",
    "uris",
    "variables",
    "volumes",
];
/// The fields that hold a map. Older protobuf libraries write one as a list of keys and values.
const MAPS: [&str; 3] = ["limits", "offer_filters", "role_constraints"];

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct Id {
    pub(crate) value: String,
}

#[derive(Debug, Clone, Copy, Deserialize)]
pub(crate) struct Scalar {
    pub(crate) value: Number,
}

#[derive(Debug, Clone, Copy, Deserialize)]
pub(crate) struct Nanoseconds {
    nanoseconds: Number,
}

impl From<Nanoseconds> for Duration {
    fn from(time: Nanoseconds) -> Self {
        Self::from_nanos(time.nanoseconds.0 as u64)
    }
}

/// A value that may also be written as a string.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Loose<T>(pub(crate) T);

impl<'de, T: DeserializeOwned> Deserialize<'de> for Loose<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let read = match Value::deserialize(deserializer)? {
            Value::String(text) => serde_json::from_str(&text),
            value => serde_json::from_value(value),
        };
        read.map(Self).map_err(Error::custom)
    }
}

/// A number that may also be written as a string, which is the only way to write `"Infinity"`.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Number(pub(crate) f64);

impl Number {
    /// `None` if it is negative, or not a number.
    pub(crate) fn seconds(self) -> Option<Duration> {
        (self.0 >= 0.0).then(|| Duration::try_from_secs_f64(self.0).unwrap_or(Duration::MAX))
    }
}

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = match Value::deserialize(deserializer)? {
            Value::String(text) => text.trim().parse().ok(),
            value => value.as_f64(),
        };
        number.map(Self).ok_or_else(|| Error::custom("it is not a number"))
    }
}

/// Whether a field asks for anything. Some clients send an empty message or list for one that is unset.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct IsSet(pub(crate) bool);

impl<'de> Deserialize<'de> for IsSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(match Value::deserialize(deserializer)? {
            Value::Array(items) => !items.is_empty(),
            Value::Object(fields) => fields.values().any(|value| *value != Value::Array(vec![])),
            Value::String(text) => !text.is_empty(),
            _ => true,
        }))
    }
}

/// Takes out each `null`, and gives each list and map its usual form.
pub(crate) fn normalize(value: &mut Value) {
    match value {
        Value::Array(items) => {
            for item in items {
                normalize(item);
            }
        }
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            for (name, value) in fields {
                if MAPS.contains(&name.as_str()) {
                    normalize_map(value);
                    continue;
                }
                if LISTS.contains(&name.as_str()) && !value.is_array() {
                    *value = Value::Array(vec![value.take()]);
                }
                // Each of these is a message whose one field is a map, and is called `quantities` too.
                if name == "quantities" {
                    let messages = value.as_array_mut().into_iter().flatten();
                    for map in messages.filter_map(|message| message.get_mut("quantities")) {
                        normalize_map(map);
                    }
                } else {
                    normalize(value);
                }
            }
        }
        _ => {}
    }
}

/// A map's keys are the framework's own words. So a role that is called `tasks` is not made a list.
fn normalize_map(map: &mut Value) {
    let entry = |item: &Value| Some((item["key"].as_str()?.to_owned(), item["value"].clone()));
    if let Some(entries) = map.as_array().and_then(|items| items.iter().map(entry).collect()) {
        *map = Value::Object(entries);
    }
    if let Value::Object(entries) = map {
        entries.retain(|_, value| !value.is_null());
        for value in entries.values_mut() {
            normalize(value);
        }
    }
}
