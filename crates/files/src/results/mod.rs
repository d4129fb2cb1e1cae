//! Results: the outputs or the checkpoint of one task.
//!
//! A result is a tar archive followed by that archive's BLAKE3 hash. It is not compressed, since most large outputs
//! cannot be, and the attempt would be slower than the network. Its entries are in order of name, and keep only their
//! contents, their time and whether they are executable. So files that have been unpacked pack to the same hash again.

mod place;
mod select;
#[cfg(test)]
mod tests;

use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};

use offerd_model::limits;

pub use self::place::move_into;
pub use self::select::{Patterns, Selection};
use crate::entries::{self, Bounds, Owner};

pub const HASH_BYTES: usize = blake3::OUT_LEN;
pub type Hash = [u8; HASH_BYTES];

const BOUNDS: Bounds = Bounds { entries: limits::RESULT_ENTRIES, bytes: u64::MAX };

/// Checks a result against its hash as it passes by.
#[derive(Debug, Default)]
pub struct Verifier {
    hasher: blake3::Hasher,
    /// The last bytes so far, which are the hash if no more come.
    tail: Vec<u8>,
}

impl Verifier {
    pub fn add(&mut self, bytes: &[u8]) {
        let (body, last) = bytes.split_at(bytes.len().saturating_sub(HASH_BYTES));
        let pushed_out = (self.tail.len() + last.len()).saturating_sub(HASH_BYTES);
        self.hasher.update(self.tail.drain(..pushed_out).as_slice()).update(body);
        self.tail.extend_from_slice(last);
    }

    pub fn finish(self) -> io::Result<()> {
        if self.hasher.finalize().as_bytes()[..] == self.tail { Ok(()) } else { Err(damaged()) }
    }
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it does not match its hash, so it has been damaged")
}

/// Hashes what is written through it.
struct Hashing<T> {
    inner: T,
    hasher: blake3::Hasher,
}

impl<T> Hashing<T> {
    fn new(inner: T) -> Self {
        Self { inner, hasher: blake3::Hasher::new() }
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.inner.write(bytes)?;
        self.hasher.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

/// Shows a verifier all that is read.
struct Verifying<R>(R, Verifier);

impl<R: Read> Read for Verifying<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.add(&buffer[..count]);
        Ok(count)
    }
}

/// Unpacks a result at `within` in `folder`, which only the caller can write to. Returns the bytes of its files.
///
/// A result that is damaged, or has an entry that is not allowed, is [`io::ErrorKind::InvalidData`]. After any error the
/// folder has files that must not be used.
pub fn unpack(result: impl Read, folder: &Path, within: &Path, owner: Owner) -> io::Result<u64> {
    let (folder, mut result, mut bytes) =
        (make_folders(folder, within, owner)?, Verifying(result, Verifier::default()), 0);
    let unpacked = entries::read(&mut result, BOUNDS, |entry, content| {
        bytes += entry.size;
        entry.write(content, &folder, owner)
    });
    // Damage can look like any error of the archive, so the hash has the last word.
    io::copy(&mut result, &mut io::sink())?;
    result.1.finish().and(unpacked).map(|()| bytes)
}

/// What ends a tar archive.
pub const END_OF_ARCHIVE: [u8; 1024] = [0; 1024];

/// Writes the files of a result as the entries of a tar archive, in the folder `within`. More can follow, and then
/// [`END_OF_ARCHIVE`]. After an error, what has been written must not be used.
pub fn repack(result: impl Read, within: &Path, out: impl Write) -> io::Result<()> {
    let mut result = Verifying(result, Verifier::default());
    let mut archive = tar::Builder::new(Closable(Some(out)));
    let repacked = entries::read(&mut result, BOUNDS, |entry, content| {
        entries::Entry { name: within.join(&entry.name), ..*entry }.append(&mut archive, content)
    });
    archive.get_mut().0 = None;
    repacked?;
    io::copy(&mut result, &mut io::sink())?;
    result.1.finish()
}

/// Writes nothing once it is `None`. That keeps a `tar::Builder` from ending its archive when it is dropped.
struct Closable<W>(Option<W>);

impl<W: Write> Write for Closable<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.as_mut().map_or(Ok(bytes.len()), |out| out.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.as_mut().map_or(Ok(()), Write::flush)
    }
}

/// Makes the folder `within` in `folder`, and those on the way to it. Returns its path.
pub fn make_folders(folder: &Path, within: &Path, owner: Owner) -> io::Result<PathBuf> {
    plain(within).iter().try_fold(folder.to_owned(), |above, part| {
        let folder = above.join(part);
        entries::make_folder(&folder, owner).map(|()| folder)
    })
}

/// A relative path without any `.` or `..`.
fn plain(path: &Path) -> PathBuf {
    path.components().filter(|part| matches!(part, Component::Normal(_))).collect()
}
