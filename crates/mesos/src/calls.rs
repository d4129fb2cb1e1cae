//! The calls that a framework sends.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::constraints::Constraints;
use crate::json::{Id, IsSet, Nanoseconds, Number, Scalar, normalize};
use crate::task_info::TaskInfo;

/// The filter of a call that has none, or whose `refuse_seconds` is negative.
pub(crate) const DEFAULT_FILTER: Duration = Duration::from_secs(5);
/// Filters are cut to this. In Mesos a filter lets a larger offer of the same agent through, and in
/// offerd it does not, so a long one would hide resources from the framework.
const LONGEST_FILTER: Duration = Duration::from_secs(60);
/// An error that quotes a call is cut to this, since it is also logged.
const ERROR_BYTES: usize = 1024;

#[derive(Debug)]
pub(crate) enum Request {
    Subscribe(Subscribe),
    /// With the framework that the call says it is from.
    Call(Option<Id>, Call),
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

#[derive(Debug, Deserialize)]
pub(crate) struct Subscribe {
    pub(crate) framework_info: FrameworkInfo,
    #[serde(default)]
    pub(crate) suppressed_roles: Vec<String>,
    #[serde(default)]
    pub(crate) offer_constraints: OfferConstraints,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct OfferConstraints {
    pub(crate) role_constraints: BTreeMap<String, Constraints>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct OfferFilters {
    pub(crate) min_allocatable_resources: Minimums,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Minimums {
    pub(crate) quantities: Vec<Quantities>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Quantities {
    pub(crate) quantities: BTreeMap<String, Scalar>,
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
    pub(crate) offer_filters: BTreeMap<String, OfferFilters>,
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
    id: IsSet,
    launch: Option<Launch>,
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

/// Reads a call. An error is one line for the framework's author.
pub(crate) fn parse(body: &[u8]) -> Result<Request, String> {
    read(body).map_err(|error| one_line(&error))
}

fn read(body: &[u8]) -> Result<Request, String> {
    let mut call: Value =
        serde_json::from_slice(body).map_err(|error| format!("the body is not JSON: {error}"))?;
    normalize(&mut call);
    let kind = call["type"].as_str().ok_or("the call has no type")?;
    let named = call["framework_id"]["value"].as_str().filter(|id| !id.is_empty());
    let named = named.map(|id| Id { value: id.into() });
    let call = match kind {
        "SUBSCRIBE" => return subscribe(details(&call, kind)?, named),
        "ACCEPT" => answer(details(&call, kind)?)?,
        "DECLINE" => answer(Answer { operations: Vec::new(), ..details(&call, kind)? })?,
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
    };
    Ok(Request::Call(named, call))
}

/// A call that has its id in only the outer place is refused, as in Mesos. To take it for a new framework
/// would leave the tasks of the old one without a scheduler.
fn subscribe(subscribe: Subscribe, named: Option<Id>) -> Result<Request, String> {
    if named.is_some() && named != subscribe.framework_info.id {
        return Err("framework_id differs from framework_info.id: give the same in both".into());
    }
    Ok(Request::Subscribe(subscribe))
}

fn answer(Answer { offer_ids, operations, filters }: Answer) -> Result<Call, String> {
    if let Some(other) = operations.iter().find(|operation| operation.r#type != "LAUNCH") {
        return Err(format!(
            "offerd does not support the operation {:?}, nor volumes or task groups: use LAUNCH",
            other.r#type
        ));
    }
    let mut tasks = Vec::new();
    for Operation { id, launch, .. } in operations {
        if id.0 {
            return Err("offerd does not support feedback on operations: leave out the id".into());
        }
        tasks.extend(launch.ok_or("a LAUNCH has no launch: put its task_infos there")?.task_infos);
    }
    let filter = filters.refuse_seconds.and_then(Number::seconds).unwrap_or(DEFAULT_FILTER);
    Ok(Call::Accept { offers: offer_ids, tasks, filter: filter.min(LONGEST_FILTER) })
}

/// A call keeps its details under its type in lower case.
fn details<T: DeserializeOwned>(call: &Value, kind: &str) -> Result<T, String> {
    let (field, empty) = (kind.to_lowercase(), Value::Object(Default::default()));
    serde_path_to_error::deserialize(call.get(&field).unwrap_or(&empty))
        .map_err(|error| format!("in {field}: {error}"))
}

/// serde quotes the framework's own keys and values, which may be megabytes long or hold line breaks.
fn one_line(error: &str) -> String {
    let mut line = String::new();
    for letter in error.chars() {
        if line.len() >= ERROR_BYTES {
            return line + "...";
        }
        if letter.is_control() {
            line.extend(letter.escape_default());
        } else {
            line.push(letter);
        }
    }
    line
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
        let Ok(Request::Call(_, Call::Accept { offers, tasks, filter })) = parse(body.as_bytes())
        else {
            panic!()
        };
        assert_eq!(
            (&*offers[0].value, &*tasks[0].task_id.value, filter),
            ("o1", "t", LONGEST_FILTER)
        );
    }

    #[test]
    fn a_filter_that_is_negative_or_no_number_is_the_default() {
        for (seconds, expected) in
            [("-1", 5), ("\"NaN\"", 5), ("0", 0), ("7", 7), ("\"Infinity\"", 60)]
        {
            let body = format!(
                r#"{{"type": "DECLINE", "decline": {{"filters": {{"refuse_seconds": {seconds}}}}}}}"#
            );
            let Ok(Request::Call(_, Call::Accept { filter, .. })) = parse(body.as_bytes()) else {
                panic!("{seconds}")
            };
            assert_eq!(filter, Duration::from_secs(expected), "{seconds}");
        }
    }

    #[test]
    fn a_refusal_is_one_short_line_whatever_it_quotes() {
        let limits = serde_json::json!({"\n\u{1b}é".repeat(9999): 1});
        let operation =
            serde_json::json!({"type": "LAUNCH", "launch": {"task_infos": {"limits": limits}}});
        let call = serde_json::json!({"type": "ACCEPT", "accept": {"operations": operation}});
        let refusal = parse(call.to_string().as_bytes()).unwrap_err();
        assert!(
            refusal.contains("limits.\\n\\u{1b}é") && refusal.len() < 2 * ERROR_BYTES,
            "{refusal}"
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
            (r#"{"type": "ACCEPT", "accept": {"operations": {"type": "LAUNCH"}}}"#, "no launch"),
            (
                r#"{"type": "ACCEPT", "accept": {"operations": {"type": "LAUNCH", "id": {"value": "a"}}}}"#,
                "feedback",
            ),
            (
                r#"{"type": "SUBSCRIBE", "framework_id": {"value": "f1-1"}, "subscribe": {"framework_info": {}}}"#,
                "differs",
            ),
        ] {
            let refusal = parse(body.as_bytes()).unwrap_err();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
