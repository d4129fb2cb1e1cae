//! The stream of events, as RecordIO: each record is its length, a newline, and JSON.
//!
//! Clients differ in what they can read. All can read one line of ASCII in an HTTP chunk of its own.

use std::convert::Infallible;
use std::fmt::Write;
use std::time::Duration;

use axum::body::Body;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::timeout;

/// Some clients hang up after 10 s of silence, whatever they have been told.
pub(crate) const HEARTBEAT_EVERY: Duration = Duration::from_secs(5);

/// An event keeps its details under its type in lower case.
pub(crate) fn event(kind: &str, details: Value) -> Value {
    json!({"type": kind, kind.to_lowercase(): details})
}

/// A heartbeat also follows the last of each burst, for clients that hold a record back until the next begins.
pub(crate) fn body(events: mpsc::Receiver<Value>) -> Body {
    Body::from_stream(futures_util::stream::unfold(
        (events, false),
        async |(mut events, owes_beat)| {
            let next = if owes_beat {
                events.try_recv().ok()
            } else {
                match timeout(HEARTBEAT_EVERY, events.recv()).await {
                    Ok(next) => Some(next?),
                    Err(_) => None,
                }
            };
            let owes_beat = next.is_some();
            let record = record(&next.unwrap_or_else(|| json!({"type": "HEARTBEAT"})));
            Some((Ok::<_, Infallible>(record), (events, owes_beat)))
        },
    ))
}

fn record(event: &Value) -> String {
    let mut line = String::new();
    for unit in event.to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => line.push(byte.into()),
            _ => _ = write!(line, "\\u{unit:04x}"),
        }
    }
    format!("{}\n{line}", line.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_is_one_line_of_ascii_after_its_length() {
        assert_eq!(record(&json!("é\n🦀")), "22\n\"\\u00e9\\n\\ud83e\\udd80\"");
    }
}
