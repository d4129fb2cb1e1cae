use std::collections::BTreeMap;
use std::fs::{DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, lchown};
use std::path::{Component, Path, PathBuf};

use flate2::read::GzDecoder;
use offerd_model::{Invalid, limits};
use tar::{Archive, EntryType};

use crate::{Files, Tally};

/// Room for the headers of as many entries as there can be. An archive's long names are read into memory.
const HEADER_BYTES: u64 = limits::FILES_ENTRIES as u64 * (6 << 10);
/// Linux's limits, with room for the sandbox's own path.
const NAME_BYTES: usize = 255;
const PATH_BYTES: usize = 3 << 10;

impl Files {
    /// Checks the archive. One that passes can fail to unpack only through a fault of the machine.
    #[doc(hidden)]
    pub fn check(&self) -> Result<(), Invalid> {
        self.walk(|_, _, content| {
            content.map_or(Ok(()), |content| io::copy(content, &mut io::sink()).map(drop))
        })
        .map_err(|error| Invalid::new(format!("the files cannot be used: {error}")))
    }

    /// Unpacks into a new `folder` with mode 0700. `owner` is a uid and a gid. It is given the folder
    /// itself last, so that it cannot meddle with the unpacking.
    #[doc(hidden)]
    pub fn unpack(&self, folder: &Path, owner: Option<(u32, u32)>) -> io::Result<()> {
        let give =
            |path: &Path| owner.map_or(Ok(()), |(uid, gid)| lchown(path, Some(uid), Some(gid)));
        DirBuilder::new().mode(0o700).create(folder)?;
        self.walk(|name, is_executable, content| {
            let (path, mode) = (folder.join(name), if is_executable { 0o755 } else { 0o644 });
            match content {
                Some(content) => io::copy(
                    content,
                    &mut File::options().write(true).create_new(true).mode(mode).open(&path)?,
                )
                .map(drop)?,
                None => DirBuilder::new().mode(0o755).create(&path)?,
            }
            give(&path)
        })?;
        give(folder)
    }

    /// Visits each entry. A folder is visited, with no content, before the entries in it.
    fn walk(
        &self,
        mut visit: impl FnMut(&Path, bool, Option<&mut dyn Read>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut archive = Archive::new(
            GzDecoder::new(self.bytes()).take(limits::FILES_UNPACKED_BYTES + HEADER_BYTES),
        );
        let (mut is_folder, mut tally) =
            (BTreeMap::from([(PathBuf::new(), true)]), Tally::default());
        for entry in archive.entries()? {
            let mut entry = entry?;
            let (stated, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
            let name: PathBuf =
                stated.components().filter(|part| *part != Component::CurDir).collect();
            let refuse = |why| Err(io::Error::other(Invalid::text(&stated.to_string_lossy(), why)));
            if !name.components().all(|part| matches!(part, Component::Normal(_))) {
                return refuse("would be outside the sandbox");
            } else if ![EntryType::Regular, EntryType::Directory].contains(&kind) {
                return refuse("is neither a plain file nor a folder");
            } else if name.as_os_str().len() > PATH_BYTES
                || name
                    .iter()
                    .any(|part| part.len() > NAME_BYTES || part.as_encoded_bytes().contains(&0))
            {
                return refuse("cannot be a file's name");
            } else if kind.is_dir() && is_folder.get(&name) == Some(&true) {
                tally.add(entry.size()).map_err(io::Error::other)?;
                continue;
            } else if is_folder.contains_key(&name)
                || name.parent().and_then(|parent| is_folder.get(parent)) != Some(&true)
            {
                return refuse("comes twice, or before its folder");
            }
            tally.add(entry.size()).map_err(io::Error::other)?;
            let is_executable = entry.header().mode()? & 0o111 != 0;
            visit(&name, is_executable, kind.is_file().then_some(&mut entry))?;
            is_folder.insert(name, kind.is_dir());
        }
        Ok(())
    }
}
