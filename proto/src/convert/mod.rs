//! Between the wire's types and the model's: `From` on the way out, `TryFrom` on the way in.
//!
//! Each conversion destructures its source whole, builds its result whole, and matches every
//! variant. So a field that is added on either side fails to compile until it is converted. The
//! model's public structs are `#[non_exhaustive]`, so conversions go through their `...Parts` twins.
//!
//! The functions in this file convert single fields, whose types are both foreign to this crate.
//! `put_x` writes an `x` for the wire, and `x` reads one.

// A field that is named and then not used has been forgotten too.
#![deny(unused_variables, clippy::wildcard_enum_match_arm)]

mod agent;
mod artifact;
mod common;
mod credential;
mod events;
mod explanation;
pub mod flat;
mod framework;
mod health;
mod job;
mod operator;
mod past;
mod placement;
mod policy;
mod schedule;
mod secret;
mod service;
mod shortage;
mod task_search;
mod task_spec;
#[cfg(test)]
mod tests;
mod usage;
mod volume;

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use offerd_model::{Attributes, Invalid, Time, limits};
use offerd_resources::{Ports, Resources};

pub use agent::{encode_registration, encode_report};
pub use framework::{EventDecoder, encode_event};
pub use job::decode_job;
pub use policy::{policies, put_policies};
pub use schedule::decode_schedule;
pub use service::decode_service;

use crate::v1;

const MICROS_PER_SECOND: u64 = 1_000_000;

/// A duration for the wire.
pub fn put_duration(duration: Duration) -> Option<prost_types::Duration> {
    duration.min(limits::DURATION).try_into().ok()
}

/// A duration of zero is left unset, which keeps it off the wire.
fn put_any_duration(duration: Duration) -> Option<prost_types::Duration> {
    Some(duration).filter(|duration| !duration.is_zero()).and_then(put_duration)
}

/// A duration from the wire, if it is set.
pub fn duration(wire: Option<prost_types::Duration>) -> Result<Option<Duration>, Invalid> {
    // prost's own conversion overflows on the most negative values.
    let checked = |prost_types::Duration { seconds, nanos }| {
        let duration = Duration::new(seconds.try_into().ok()?, nanos.try_into().ok()?);
        Some(duration).filter(|&duration| duration <= limits::DURATION)
    };
    wire.map(|wire| {
        checked(wire).ok_or_else(|| Invalid::new("a duration must be from zero to ten years"))
    })
    .transpose()
}

/// A name or id from the wire, where empty text is none.
pub fn optional<T: FromStr<Err = Invalid>>(text: &str) -> Result<Option<T>, Invalid> {
    (!text.is_empty()).then(|| text.parse()).transpose()
}

/// A name or id for the wire, where none is empty text.
pub fn put_optional(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// A message from the wire. One that is unset is read as one with every field unset.
pub fn field<W: Default, T: TryFrom<W, Error = Invalid>>(wire: Option<W>) -> Result<T, Invalid> {
    wire.unwrap_or_default().try_into()
}

/// Each of a list of messages from the wire.
pub fn each<W, T: TryFrom<W, Error = Invalid>>(wire: Vec<W>) -> Result<Vec<T>, Invalid> {
    wire.into_iter().map(T::try_from).collect()
}

fn non_empty(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

/// A list of names or ids from the wire.
pub fn names<T: FromStr<Err = Invalid>>(texts: &[String]) -> Result<Vec<T>, Invalid> {
    texts.iter().map(|text| text.parse()).collect()
}

fn put_names(names: &[impl ToString]) -> Vec<String> {
    names.iter().map(ToString::to_string).collect()
}

/// A time for the wire.
pub fn put_time(time: Time) -> Option<prost_types::Timestamp> {
    let (seconds, micros) =
        (time.as_micros() / MICROS_PER_SECOND, time.as_micros() % MICROS_PER_SECOND);
    Some(prost_types::Timestamp { seconds: seconds as i64, nanos: micros as i32 * 1000 })
}

/// A peer's clock can say anything, so a time is clamped and never refused.
fn time(wire: Option<prost_types::Timestamp>) -> Time {
    let prost_types::Timestamp { seconds, nanos } = wire.unwrap_or_default();
    let micros = (seconds.max(0) as u64).saturating_mul(MICROS_PER_SECOND);
    Time::from_micros(micros.saturating_add(nanos.max(0) as u64 / 1000))
}

/// A time from the wire, if it is set.
pub fn optional_time(wire: Option<prost_types::Timestamp>) -> Option<Time> {
    wire.is_some().then(|| time(wire))
}

fn port(number: u32) -> Result<u16, Invalid> {
    number.try_into().map_err(|_| Invalid::new(format!("{number} is not a port number")))
}

fn port_list(numbers: Vec<u32>) -> Result<Vec<u16>, Invalid> {
    numbers.into_iter().map(port).collect()
}

fn put_port_list(ports: &[u16]) -> Vec<u32> {
    ports.iter().copied().map(u32::from).collect()
}

fn ports(ranges: &[v1::PortRange]) -> Result<Ports, Invalid> {
    ranges.iter().map(|&v1::PortRange { first, last }| Ok(port(first)?..=port(last)?)).collect()
}

fn put_ports(ports: &Ports) -> Vec<v1::PortRange> {
    let ranges = ports.ranges().iter();
    ranges
        .map(|range| v1::PortRange { first: (*range.start()).into(), last: (*range.end()).into() })
        .collect()
}

fn resources_by<K: FromStr<Err = Invalid> + Ord>(
    wire: BTreeMap<String, v1::Resources>,
) -> Result<BTreeMap<K, Resources>, Invalid> {
    wire.into_iter().map(|(key, resources)| Ok((key.parse()?, resources.try_into()?))).collect()
}

/// An empty set of resources is left unset, which keeps it off the wire.
fn put_resources(resources: &Resources) -> Option<v1::Resources> {
    (!resources.is_zero()).then(|| resources.into())
}

fn put_resources_by(map: &BTreeMap<impl ToString, Resources>) -> BTreeMap<String, v1::Resources> {
    map.iter().map(|(key, resources)| (key.to_string(), resources.into())).collect()
}

fn put_each<T: Into<W>, W>(items: Vec<T>) -> Vec<W> {
    items.into_iter().map(Into::into).collect()
}

fn put_attributes(attributes: &Attributes) -> BTreeMap<String, String> {
    attributes.iter().map(|(key, value)| (key.into(), value.into())).collect()
}
