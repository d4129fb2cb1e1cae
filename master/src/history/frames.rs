//! The framing of an archive's files. `proto/internal/history.proto` states the whole format.
//!
//! A *frame* is one gzip member. It holds protobuf messages, each after its length. The member's
//! checksum tells a whole frame from one that a crash has torn.

use std::io::{self, Read, Write};

use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use offerd_model::Time;
use prost::Message;

use super::Contents;

/// What an archive can hold.
pub(crate) trait Archived: Sized + Send + 'static {
    type Message: Message + Default;

    /// When it happened, or ended.
    fn at(&self) -> Time;

    /// Adds to the contents of its segment whatever a scan may choose segments by.
    fn note_in(&self, _: &mut Contents) {}

    fn encode(self) -> Self::Message;

    /// `None` for a kind of entry that only a later release knows.
    fn decode(message: Self::Message) -> Option<Self>;
}

pub(super) fn encode_frame<T: Archived>(entries: impl Iterator<Item = T>) -> io::Result<Vec<u8>> {
    let mut plain = Vec::new();
    for entry in entries {
        entry.encode().encode_length_delimited(&mut plain)?;
    }
    let mut frame = GzEncoder::new(Vec::new(), Compression::fast());
    frame.write_all(&plain)?;
    frame.finish()
}

/// Why a segment could not be read whole.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Flaw {
    /// It ends within a frame, as it also does while that frame is being written.
    Torn,
    /// A frame fails its checksum, or an entry makes no sense.
    Garbled,
}

/// Calls `take` with each entry, and stops at the first frame that is not whole.
pub(super) fn decode_frames<T: Archived>(
    mut bytes: &[u8],
    mut take: impl FnMut(T),
) -> Option<Flaw> {
    let (mut plain, mut flaw) = (Vec::new(), None);
    while !bytes.is_empty() {
        plain.clear();
        if let Err(error) = GzDecoder::new(&mut bytes).read_to_end(&mut plain) {
            let is_torn = error.kind() == io::ErrorKind::UnexpectedEof;
            return flaw.or(Some(if is_torn { Flaw::Torn } else { Flaw::Garbled }));
        }
        let mut rest = plain.as_slice();
        while !rest.is_empty() {
            let Ok(message) = T::Message::decode_length_delimited(&mut rest) else {
                return Some(Flaw::Garbled);
            };
            match T::decode(message) {
                Some(entry) => take(entry),
                None => flaw = Some(Flaw::Garbled),
            }
        }
    }
    flaw
}

#[cfg(test)]
mod tests {
    use offerd_model::events::EventView;
    use offerd_model::explanation::Wait;
    use offerd_model::history::{Entry, Happening};

    use super::*;

    fn assert_is_written_back_as_it_was<T: Archived>(sample: &[u8]) {
        let unzip = |frames: &[u8]| {
            let mut plain = Vec::new();
            flate2::read::MultiGzDecoder::new(frames).read_to_end(&mut plain).unwrap();
            plain
        };
        let mut entries = Vec::new();
        decode_frames(sample, |entry: T| entries.push(entry));
        assert!(entries.len() > 1);
        assert_eq!(unzip(&encode_frame(entries.into_iter()).unwrap()), unzip(sample));
    }

    #[test]
    fn the_files_of_release_0_2_are_read_and_written_byte_for_byte() {
        let history = include_bytes!("../../../tests/samples/format-2.history.gz");
        assert_is_written_back_as_it_was::<Entry>(history);
        let events = include_bytes!("../../../tests/samples/format-3.events.gz");
        assert_is_written_back_as_it_was::<EventView>(events);
    }

    #[test]
    fn a_torn_frame_is_noticed_and_costs_only_itself() {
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
            let flaw = decode_frames(&bytes[..length], |entry: Entry| read.push(entry));
            let is_whole = [frames[0].len(), bytes.len()].contains(&length);
            assert_eq!(flaw, (!is_whole).then_some(Flaw::Torn), "{length}");
            assert_eq!(
                read,
                Vec::from_iter((1..if length == bytes.len() { 5 } else { 3 }).map(entry))
            );
        }
    }
}
