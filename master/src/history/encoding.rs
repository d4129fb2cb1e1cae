//! The format of the history. A *frame* is a gzip member of protobuf messages, each after its length.
//! Its checksum tells a whole frame from one that a crash has torn. Fields are only ever added.

use std::io::{self, Read, Write};
use std::sync::Arc;

use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use offerd_model::Settings;
use offerd_model::explanation::Wait;
use offerd_model::history::{Entry, Happening};
use offerd_model::{Time, limits};
use offerd_proto::{convert, v1};
use prost::Message;

use super::Bounds;

/// What an archive can hold.
pub(crate) trait Recorded: Sized + Send + 'static {
    type Written: Message + Default + From<Self>;

    /// `None` for a kind that a later release has written.
    fn read(written: Self::Written) -> Option<Self>;

    fn bounds(settings: &Settings) -> Bounds;
}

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

impl Recorded for Entry {
    type Written = Written;

    fn read(written: Written) -> Option<Self> {
        written.entry()
    }

    fn bounds(settings: &Settings) -> Bounds {
        settings.into()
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

fn shorten(command: &mut Vec<String>) {
    let mut left = limits::HISTORY_COMMAND_BYTES;
    let fitting = command
        .iter()
        .take_while(|word| left.checked_sub(word.len() + 1).inspect(|&rest| left = rest).is_some())
        .count();
    command.truncate(fitting + 1);
    if let Some(cut) = command.get_mut(fitting) {
        *cut = format!("{}...", &cut[..cut.floor_char_boundary(left)]);
    }
}

pub(super) fn encode_frame<T: Recorded>(entries: impl Iterator<Item = T>) -> io::Result<Vec<u8>> {
    let mut plain = Vec::new();
    entries
        .map(T::Written::from)
        .try_for_each(|written| written.encode_length_delimited(&mut plain))?;
    let mut frame = GzEncoder::new(Vec::new(), Compression::fast());
    frame.write_all(&plain)?;
    frame.finish()
}

/// The entries of the frames up to the first that is not whole.
pub(super) fn decode_frames<T: Recorded>(mut bytes: &[u8], mut take: impl FnMut(T)) {
    let mut plain = Vec::new();
    while !bytes.is_empty() && GzDecoder::new(&mut bytes).read_to_end(&mut plain).is_ok() {
        let mut rest = plain.as_slice();
        while !rest.is_empty()
            && let Ok(written) = T::Written::decode_length_delimited(&mut rest)
        {
            T::read(written).into_iter().for_each(&mut take);
        }
        plain.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_torn_frame_costs_only_itself() {
        let entry = |until| {
            let why = Some((Wait::Room, "full".into()));
            let event = Happening::Wait {
                framework: "f1-1".parse().unwrap(),
                role: "r".parse().unwrap(),
                why,
            };
            Entry { from: Time::default(), until: Time::from_micros(until), event }
        };
        let frames = [1..3, 3..5].map(|range| encode_frame(range.map(entry)).unwrap());
        let bytes = frames.concat();
        for length in frames[0].len()..=bytes.len() {
            let mut read = Vec::new();
            decode_frames(&bytes[..length], |entry: Entry| read.push(entry));
            assert_eq!(
                read,
                Vec::from_iter((1..if length == bytes.len() { 5 } else { 3 }).map(entry))
            );
        }
    }

    #[test]
    fn a_long_command_is_cut_at_a_character() {
        let mut command = vec!["sh".into(), "é".repeat(1000), "more".into()];
        shorten(&mut command);
        assert_eq!(command, ["sh".into(), "é".repeat(510) + "..."]);
    }
}
