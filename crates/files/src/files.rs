//! Files for the sandboxes of tasks, as a gzipped tar archive that is named by its SHA-256.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::read::GzDecoder;
use offerd_model::{FilesId, Invalid, TaskSpec, limits};
use ring::digest::{Context, SHA256};

use crate::entries::{self, Bounds, Content, Entry, Owner};

/// Files and folders, packed.
#[derive(Clone)]
pub struct Files {
    id: FilesId,
    size: u64,
    body: Body,
    tier: Tier,
}

#[derive(Clone)]
enum Body {
    Memory(Arc<[u8]>),
    File(Arc<File>),
}

/// The two sizes of archive. Every cluster takes a small one, and one with an artifact store a large one too.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// It fits in the cluster's own store.
    Small,
    /// It does not.
    Large,
}

impl Tier {
    pub(crate) fn bounds(self) -> Bounds {
        match self {
            Self::Small => {
                Bounds { entries: limits::FILES_ENTRIES, bytes: limits::FILES_UNPACKED_BYTES }
            }
            Self::Large => {
                Bounds { entries: limits::LARGE_FILES_ENTRIES, bytes: limits::LARGE_FILES_BYTES }
            }
        }
    }

    /// The most bytes in an archive. What cannot be compressed grows a little.
    pub fn packed_bytes(self) -> u64 {
        match self {
            Self::Small => limits::FILES_BYTES as u64,
            Self::Large => limits::LARGE_FILES_BYTES / 8 * 9,
        }
    }

    /// The error for an archive that is over [`Tier::packed_bytes`].
    pub fn too_large_packed(self) -> Invalid {
        self.too_large(&format!("over {} MiB even when compressed", self.packed_bytes() >> 20))
    }

    pub(crate) fn too_large(self, how: &str) -> Invalid {
        Invalid::new(format!(
            "the files to copy are {how}: name fewer, and have the task fetch large data itself{}",
            if self == Self::Small { ", or start the masters with --artifacts" } else { "" }
        ))
    }
}

impl Files {
    /// Names them, as in [`TaskSpec::files`](offerd_model::TaskSpec::files).
    pub fn id(&self) -> &FilesId {
        &self.id
    }
}

#[doc(hidden)]
impl Files {
    /// Names them in a task, in the field that suits their size.
    pub fn add_to(&self, task: &mut TaskSpec) {
        match self.tier {
            Tier::Small => task.files = Some(self.id.clone()),
            Tier::Large => task.more_files.insert(0, self.id.clone()),
        }
    }

    /// Takes the bytes of an archive, without checking them.
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        let id = id_of(ring::digest::digest(&SHA256, &bytes));
        Self { id, size: bytes.len() as u64, body: Body::Memory(bytes.into()), tier: Tier::Small }
    }

    /// Takes an archive that is in a file, and reads it once for its hash.
    pub fn open(file: File) -> io::Result<Self> {
        let (mut hash, size) = (Context::new(&SHA256), file.metadata()?.len());
        let body = Body::File(file.into());
        let (mut reader, mut piece) = (Reader { body: body.clone(), at: 0 }, vec![0; 64 << 10]);
        while let count @ 1.. = reader.read(&mut piece)? {
            hash.update(&piece[..count]);
        }
        Ok(Self { id: id_of(hash.finish()), size, body, tier: Tier::Large })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Whether it needs the artifact store. That is known only for an archive that this process has packed.
    pub fn tier(&self) -> Tier {
        self.tier
    }

    pub(crate) fn of_tier(self, tier: Tier) -> Self {
        Self { tier: self.tier.max(tier), ..self }
    }

    /// The bytes of the archive.
    pub fn reader(&self) -> impl Read + Send + use<> {
        Reader { body: self.body.clone(), at: 0 }
    }

    /// Checks the archive. One that passes can fail to unpack only through a fault of the machine.
    pub fn check(&self, tier: Tier) -> Result<(), Invalid> {
        let skip = |_: &Entry, content: Content<'_>| {
            content.map_or(Ok(()), |content| io::copy(content, &mut io::sink()).map(drop))
        };
        self.read_entries(tier, skip)
            .map_err(|error| Invalid::new(format!("the files cannot be used: {error}")))
    }

    /// Unpacks into a folder that only the caller can write to. Files of the same names there are replaced.
    pub fn unpack(&self, folder: &Path, owner: Owner) -> io::Result<()> {
        self.read_entries(Tier::Large, |entry, content| entry.write(content, folder, owner))
    }

    pub(crate) fn read_entries(
        &self,
        tier: Tier,
        visit: impl FnMut(&Entry, Content<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        /// Room for the headers of an entry. A long name is read into memory before it can be refused.
        const HEADER_BYTES: u64 = 6 << 10;
        let bounds = tier.bounds();
        let most = bounds.bytes + bounds.entries as u64 * HEADER_BYTES;
        entries::read(BufReader::new(GzDecoder::new(self.reader())).take(most), bounds, visit)
    }
}

impl std::fmt::Debug for Files {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Files").field("id", &self.id).finish_non_exhaustive()
    }
}

fn id_of(hash: ring::digest::Digest) -> FilesId {
    hex::encode(hash).parse().expect("it is a SHA-256")
}

/// Each has its own position, so many can read one archive at once.
struct Reader {
    body: Body,
    at: u64,
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match &self.body {
            Body::Memory(bytes) => (&bytes[self.at as usize..]).read(buffer)?,
            Body::File(file) => file.read_at(buffer, self.at)?,
        };
        self.at += count as u64;
        Ok(count)
    }
}

/// Takes in the bytes of an archive. They stay in memory while it is small, and then move to a file with no name.
///
/// A write fails with [`io::ErrorKind::FileTooLarge`] once the archive is too large for its tier.
pub struct Spool {
    tier: Tier,
    folder: PathBuf,
    hash: Context,
    size: u64,
    bytes: Vec<u8>,
    file: Option<File>,
}

impl std::fmt::Debug for Spool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Spool").field("size", &self.size).finish_non_exhaustive()
    }
}

impl Spool {
    /// The file, if one is needed, is made in `folder`.
    pub fn new(tier: Tier, folder: PathBuf) -> Self {
        Self { tier, folder, hash: Context::new(&SHA256), size: 0, bytes: Vec::new(), file: None }
    }

    /// The archive, unchecked.
    pub fn finish(self) -> Files {
        let (body, tier) = match self.file {
            Some(file) => (Body::File(file.into()), Tier::Large),
            None => (Body::Memory(self.bytes.into()), Tier::Small),
        };
        Files { id: id_of(self.hash.finish()), size: self.size, body, tier }
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.size += bytes.len() as u64;
        if self.size > self.tier.packed_bytes() {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        if self.file.is_none() && self.size > Tier::Small.packed_bytes() {
            let file = self.file.insert(tempfile::tempfile_in(&self.folder)?);
            file.write_all(&std::mem::take(&mut self.bytes))?;
        }
        match &mut self.file {
            Some(file) => file.write_all(bytes)?,
            None => self.bytes.extend_from_slice(bytes),
        }
        self.hash.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
