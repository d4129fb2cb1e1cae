//! What a framework sends, read as leniently as Mesos reads it.

use std::time::Duration;

use serde::Deserialize;
use serde::de::{DeserializeOwned, Deserializer, Error};
use serde_json::Value;

use crate::task_info::TaskInfo;

/// The fields that hold a list. Mesos also takes a single value in place of each.
const LISTS: [&str; 13] = [
    "arguments",
    "capabilities",
    "offer_ids",
    "operations",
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
const DEFAULT_FILTER: Duration = Duration::from_secs(5);
/// Filters are cut to this. In Mesos a filter lets a larger offer of the same agent through, and in
/// offerd it does not, so a long one would hide resources from the framework.
const LONGEST_FILTER: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) enum Request {
    Subscribe(Subscribe),
    Call(Call),
}

#[derive(Debug)]
pub(crate) enum Call {
    Accept {
        offers: Vec<Id>,
        tasks: Vec<TaskInfo>,
        filter: Duration,
    },
    Acknowledge(Acknowledge),
    Kill(Kill),
    Reconcile(Reconcile),
    Suppress(Roles),
    Revive(Roles),
    Teardown,
    /// A call that is only a hint, or that answers an event which the gateway never sends.
    Ignored,
}

#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Id {
    pub(crate) value: String,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Subscribe {
    pub(crate) framework_info: FrameworkInfo,
    #[serde(default)]
    pub(crate) suppressed_roles: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct FrameworkInfo {
    pub(crate) id: Option<Id>,
    pub(crate) name: String,
    pub(crate) user: String,
    pub(crate) role: Option<String>,
    pub(crate) roles: Vec<String>,
    pub(crate) failover_timeout: Number,
    capabilities: Vec<Typed>,
}

impl FrameworkInfo {
    pub(crate) fn can(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|it| it.r#type == capability)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Typed {
    r#type: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Answer {
    offer_ids: Vec<Id>,
    operations: Vec<Operation>,
    filters: Filters,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Filters {
    refuse_seconds: Option<Number>,
}

#[derive(Debug, Deserialize)]
struct Operation {
    r#type: String,
    #[serde(default)]
    launch: Launch,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Launch {
    task_infos: Vec<TaskInfo>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Acknowledge {
    pub(crate) task_id: Id,
    pub(crate) uuid: String,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Kill {
    pub(crate) task_id: Id,
    #[serde(default)]
    pub(crate) kill_policy: KillPolicy,
}

#[derive(Debug, Default, Deserialize)]
pub(crate) struct KillPolicy {
    pub(crate) grace_period: Option<Nanoseconds>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Reconcile {
    /// An empty list means all.
    #[serde(default)]
    pub(crate) tasks: Vec<Named>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Named {
    pub(crate) task_id: Id,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Roles {
    /// An empty list means all.
    #[serde(default)]
    pub(crate) roles: Vec<String>,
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

pub(crate) type Number = Loose<f64>;

impl Number {
    pub(crate) fn seconds(self) -> Duration {
        Duration::try_from_secs_f64(self.0.max(0.0)).unwrap_or(Duration::MAX)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Loose<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let read = match Value::deserialize(deserializer)? {
            Value::String(text) => serde_json::from_str(&text),
            value => serde_json::from_value(value),
        };
        read.map(Self).map_err(Error::custom)
    }
}

/// Reads a call. An error is one line for the framework's author.
pub(crate) fn parse(body: &[u8]) -> Result<Request, String> {
    let mut call: Value =
        serde_json::from_slice(body).map_err(|error| format!("the body is not JSON: {error}"))?;
    normalize(&mut call);
    let kind = call["type"].as_str().ok_or("the call has no type")?;
    Ok(Request::Call(match kind {
        "SUBSCRIBE" => return details(&call, kind).map(Request::Subscribe),
        "ACCEPT" | "DECLINE" => answer(details(&call, kind)?)?,
        "ACKNOWLEDGE" => Call::Acknowledge(details(&call, kind)?),
        "KILL" => Call::Kill(details(&call, kind)?),
        "RECONCILE" => Call::Reconcile(details(&call, kind)?),
        "SUPPRESS" => Call::Suppress(details(&call, kind)?),
        "REVIVE" => Call::Revive(details(&call, kind)?),
        "TEARDOWN" => Call::Teardown,
        "REQUEST" | "ACCEPT_INVERSE_OFFERS" | "DECLINE_INVERSE_OFFERS" => Call::Ignored,
        "MESSAGE" | "SHUTDOWN" => {
            return Err(format!("{kind} is for custom executors, which offerd does not support"));
        }
        _ => return Err(format!("offerd does not support the call {kind:?}")),
    }))
}

fn answer(Answer { offer_ids, operations, filters }: Answer) -> Result<Call, String> {
    if let Some(other) = operations.iter().find(|operation| operation.r#type != "LAUNCH") {
        return Err(format!(
            "offerd does not support the operation {:?}, nor volumes or task groups: use LAUNCH",
            other.r#type
        ));
    }
    Ok(Call::Accept {
        offers: offer_ids,
        tasks: operations.into_iter().flat_map(|operation| operation.launch.task_infos).collect(),
        filter: filters.refuse_seconds.map_or(DEFAULT_FILTER, Number::seconds).min(LONGEST_FILTER),
    })
}

/// A call keeps its details under its type in lower case.
fn details<T: DeserializeOwned>(call: &Value, kind: &str) -> Result<T, String> {
    let (field, empty) = (kind.to_lowercase(), Value::Object(Default::default()));
    serde_path_to_error::deserialize(call.get(&field).unwrap_or(&empty))
        .map_err(|error| format!("in {field}: {error}"))
}

/// Takes out each `null`, and puts a lone value in the list that it stands for.
fn normalize(value: &mut Value) {
    match value {
        Value::Array(items) => {
            for item in items {
                normalize(item);
            }
        }
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            for (name, value) in fields {
                if LISTS.contains(&name.as_str()) && !value.is_array() {
                    *value = Value::Array(vec![value.take()]);
                }
                normalize(value);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nulls_lone_values_strings_and_unknown_fields_are_read_as_mesos_reads_them() {
        let body = r#"{"type": "ACCEPT", "decline": null, "accept": {
            "offer_ids": {"value": "o1"}, "filters": {"refuse_seconds": "4294967295"},
            "operations": {"type": "LAUNCH", "launch": {"task_infos":
                {"task_id": {"value": "t"}, "slave_id": {"value": "a"}, "executor": null}}}}}"#;
        let Ok(Request::Call(Call::Accept { offers, tasks, filter })) = parse(body.as_bytes())
        else {
            panic!()
        };
        assert_eq!(
            (&*offers[0].value, &*tasks[0].task_id.value, filter),
            ("o1", "t", LONGEST_FILTER)
        );
    }

    #[test]
    fn a_refusal_names_its_cause() {
        for (body, cause) in [
            ("\x08\x01", "not JSON"),
            ("[]", "no type"),
            (r#"{"type": "KILL", "kill": {"task_id": {"value": 3}}}"#, "in kill: task_id.value"),
            (r#"{"type": "SUBSCRIBE"}"#, "framework_info"),
            (r#"{"type": "MESSAGE"}"#, "custom executors"),
            (r#"{"type": "ACCEPT", "accept": {"operations": {"type": "CREATE"}}}"#, "CREATE"),
        ] {
            let refusal = parse(body.as_bytes()).unwrap_err();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
