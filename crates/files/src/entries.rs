//! Writes the entries of a tar archive, and reads them back with every check that makes unpacking safe.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, lchown};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use offerd_model::Invalid;
use tar::{Archive, Builder, EntryType, Header};

/// Linux's limits, with room for the path of the folder itself.
const NAME_BYTES: usize = 255;
const PATH_BYTES: usize = 3 << 10;
const BUFFER_BYTES: u64 = 256 << 10;

/// The uid and gid to give what is unpacked, if not those of this process.
pub type Owner = Option<(u32, u32)>;
/// The bytes of a file, or `None` for a folder.
pub(crate) type Content<'a> = Option<&'a mut dyn Read>;

/// All that an archive keeps of a file or folder, beside its contents.
#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) name: PathBuf,
    pub(crate) size: u64,
    pub(crate) is_executable: bool,
    /// Seconds since the Unix epoch, or 0 if that is not kept.
    pub(crate) modified: u64,
}

/// How much an archive may hold.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Bounds {
    pub(crate) entries: usize,
    pub(crate) bytes: u64,
}

/// Counts what an archive holds.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    entries: usize,
    bytes: u64,
}

impl Tally {
    pub(crate) fn add(&mut self, bytes: u64) {
        (self.entries, self.bytes) = (self.entries + 1, self.bytes.saturating_add(bytes));
    }

    /// How it is over `bounds`, in words that can follow "are".
    pub(crate) fn excess(&self, bounds: Bounds) -> Option<String> {
        if self.entries > bounds.entries {
            return Some(format!("more than {} files and folders", bounds.entries));
        }
        (self.bytes > bounds.bytes).then(|| format!("over {} MiB", bounds.bytes >> 20))
    }
}

/// What is wrong with a name, if it cannot be in an archive.
pub(crate) fn fault_of(name: &Path) -> Option<&'static str> {
    let is_bad =
        |part: &std::ffi::OsStr| part.len() > NAME_BYTES || part.as_encoded_bytes().contains(&0);
    if !name.components().all(|part| matches!(part, Component::Normal(_))) {
        Some("would be outside the folder")
    } else if name.as_os_str().len() > PATH_BYTES || name.iter().any(is_bad) {
        Some("cannot be a file's name")
    } else {
        None
    }
}

impl Entry {
    /// Owners are left out, so that the same files always have the same hash.
    pub(crate) fn append(
        &self,
        archive: &mut Builder<impl Write>,
        content: Content<'_>,
    ) -> io::Result<()> {
        let mut header = Header::new_gnu();
        header.set_mode(self.mode());
        header.set_size(self.size);
        if self.modified > 0 {
            header.set_mtime(self.modified);
        }
        let Some(content) = content else {
            header.set_entry_type(EntryType::Directory);
            return archive.append_data(&mut header, &self.name, io::empty());
        };
        let mut content = content.take(self.size);
        archive.append_data(&mut header, &self.name, self.buffered(&mut content))?;
        if content.limit() > 0 { Err(io::Error::other("it has changed meanwhile")) } else { Ok(()) }
    }

    /// Makes the file or folder beneath `folder`, which must have no links in it.
    pub(crate) fn write(
        &self,
        content: Content<'_>,
        folder: &Path,
        owner: Owner,
    ) -> io::Result<()> {
        let path = folder.join(&self.name);
        let Some(content) = content else { return make_folder(&path, owner) };
        let create = || File::options().write(true).create_new(true).mode(self.mode()).open(&path);
        let mut file = match create() {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => fs::remove_file(&path)
                .or_else(|_| fs::remove_dir_all(&path))
                .and_then(|()| create()),
            file => file,
        }?;
        let mut content = self.buffered(content);
        while let piece @ [_, ..] = content.fill_buf()? {
            let count = piece.len();
            file.write_all(piece)?;
            content.consume(count);
        }
        let modified = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(self.modified));
        if let Some(modified) = modified.filter(|_| self.modified > 0) {
            file.set_modified(modified)?;
        }
        give(&path, owner)
    }

    fn mode(&self) -> u32 {
        if self.is_executable { 0o755 } else { 0o644 }
    }

    fn buffered<R: Read>(&self, content: R) -> BufReader<R> {
        BufReader::with_capacity(self.size.clamp(1, BUFFER_BYTES) as usize, content)
    }
}

/// Makes a folder unless it is there. It replaces a file of that name.
pub(crate) fn make_folder(path: &Path, owner: Owner) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => return Ok(()),
        Ok(_) => fs::remove_file(path)?,
        Err(_) => {}
    }
    DirBuilder::new().mode(0o755).create(path)?;
    give(path, owner)
}

fn give(path: &Path, owner: Owner) -> io::Result<()> {
    owner.map_or(Ok(()), |(uid, gid)| lchown(path, Some(uid), Some(gid)))
}

/// Visits each entry. A folder is visited before the entries in it. An entry that is not allowed is
/// [`io::ErrorKind::InvalidData`].
pub(crate) fn read(
    archive: impl Read,
    bounds: Bounds,
    mut visit: impl FnMut(&Entry, Content<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let mut archive = Archive::new(archive);
    let (mut is_folder, mut tally) = (BTreeMap::from([(PathBuf::new(), true)]), Tally::default());
    for entry in archive.entries()? {
        let mut entry = entry?;
        let (stated, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
        let name: PathBuf = stated.components().filter(|part| *part != Component::CurDir).collect();
        let refuse = |why: &str| {
            let why = Invalid::text(&stated.to_string_lossy(), why);
            Err(io::Error::new(io::ErrorKind::InvalidData, why))
        };
        tally.add(entry.size());
        if let Some(why) = fault_of(&name) {
            return refuse(why);
        } else if ![EntryType::Regular, EntryType::Directory].contains(&kind) {
            return refuse("is neither a plain file nor a folder");
        } else if let Some(how) = tally.excess(bounds) {
            return refuse(&format!("makes the files {how}"));
        } else if kind.is_dir() && is_folder.get(&name) == Some(&true) {
            continue;
        } else if is_folder.contains_key(&name)
            || name.parent().and_then(|parent| is_folder.get(parent)) != Some(&true)
        {
            return refuse("comes twice, or before its folder");
        }
        let (is_executable, modified) =
            (entry.header().mode()? & 0o111 != 0, entry.header().mtime());
        let found =
            Entry { name, size: entry.size(), is_executable, modified: modified.unwrap_or(0) };
        visit(&found, kind.is_file().then_some(&mut entry))?;
        is_folder.insert(found.name, kind.is_dir());
    }
    Ok(())
}
