//! Converts the history's entries to and from the messages in its files.

use std::sync::Arc;

use offerd_model::explanation::Wait;
use offerd_model::history::{Entry, Happening};
use offerd_model::{Time, limits};
use offerd_proto::{convert, v1};
use prost::Message;

use super::{ArchiveKind, Archived};

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Written {
    /// Microseconds since the Unix epoch.
    #[prost(uint64, tag = "1")]
    from: u64,
    #[prost(uint64, tag = "2")]
    until: u64,
    /// These four for a task.
    #[prost(message, optional, tag = "3")]
    record: Option<v1::TaskRecord>,
    #[prost(message, optional, tag = "4")]
    status: Option<v1::Status>,
    #[prost(message, optional, tag = "5")]
    allocated: Option<v1::Hours>,
    #[prost(message, optional, tag = "6")]
    used: Option<v1::Hours>,
    /// And these for a wait.
    #[prost(string, tag = "7")]
    framework: String,
    #[prost(string, tag = "8")]
    role: String,
    #[prost(int32, optional, tag = "9")]
    wait: Option<i32>,
    #[prost(string, tag = "10")]
    summary: String,
}

impl From<Entry> for Written {
    fn from(Entry { from, until, event }: Entry) -> Self {
        let times = Self { from: from.as_micros(), until: until.as_micros(), ..Self::default() };
        match event {
            Happening::Task { record, status, allocated, used } => {
                let mut record = v1::TaskRecord::from(&*record);
                shorten(&mut record.command);
                Self {
                    record: Some(record),
                    status: Some((*status).into()),
                    allocated: Some(allocated.into()),
                    used: Some(used.into()),
                    ..times
                }
            }
            Happening::Wait { framework, role, why } => {
                let (wait, summary) = why.map(|(wait, summary)| (wait.code(), summary)).unzip();
                Self {
                    framework: framework.to_string(),
                    role: role.to_string(),
                    wait,
                    summary: summary.unwrap_or_default(),
                    ..times
                }
            }
        }
    }
}

impl Archived for Entry {
    const KIND: ArchiveKind = ArchiveKind::History;
    type Message = Written;

    fn encode(self) -> Written {
        self.into()
    }

    fn decode(message: Written) -> Option<Self> {
        message.entry()
    }
}

impl Written {
    fn entry(self) -> Option<Entry> {
        let event = match self.record {
            Some(record) => Happening::Task {
                record: Arc::new(record.try_into().ok()?),
                status: Box::new(convert::field(self.status).ok()?),
                allocated: self.allocated.unwrap_or_default().into(),
                used: self.used.unwrap_or_default().into(),
            },
            None => Happening::Wait {
                framework: self.framework.parse().ok()?,
                role: self.role.parse().ok()?,
                why: self
                    .wait
                    .map(|code| (Wait::from_code(code).unwrap_or(Wait::Other), self.summary)),
            },
        };
        Some(Entry {
            from: Time::from_micros(self.from),
            until: Time::from_micros(self.until),
            event,
        })
    }
}

/// Cuts a command to [`limits::HISTORY_COMMAND_BYTES`], and marks the cut with `...`.
fn shorten(command: &mut Vec<String>) {
    let mut left = limits::HISTORY_COMMAND_BYTES;
    for (index, word) in command.iter_mut().enumerate() {
        let Some(rest) = left.checked_sub(word.len() + 1) else {
            *word = format!("{}...", &word[..word.floor_char_boundary(left)]);
            return command.truncate(index + 1);
        };
        left = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_command_is_cut_at_a_character() {
        let mut command = vec!["sh".into(), "é".repeat(1000), "more".into()];
        shorten(&mut command);
        assert_eq!(command, ["sh".into(), "é".repeat(510) + "..."]);
    }
}
