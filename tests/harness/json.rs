//! Reading values out of JSON so that a missing one fails the test.
//!
//! Indexing a [`Value`] gives null for a key that is not there, and `as_f64` then gives `None`. Two
//! nulls are equal, and `None` is less than every `Some`. So a comparison of those can still pass
//! after the key has been renamed or dropped.

use serde_json::Value;

#[track_caller]
pub(crate) fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

#[track_caller]
pub(crate) fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}
