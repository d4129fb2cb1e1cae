use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use offerd_model::{Invalid, limits};
use tar::{Builder, EntryType, Header};
use walkdir::WalkDir;

use crate::{Files, Tally, too_large_packed};

impl Files {
    /// Each path is a file or a folder, and goes into a sandbox under its last name. What is in `.`
    /// goes into the sandbox itself.
    ///
    /// Only contents, and whether a file is executable, are kept. A link within a folder is replaced
    /// by what it leads to, which must be in that folder too.
    pub fn pack(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self, Invalid> {
        let (mut found, mut tally) = (BTreeMap::new(), Tally::default());
        paths.into_iter().try_for_each(|path| find(path.as_ref(), &mut found, &mut tally))?;
        let mut archive = Builder::new(GzEncoder::new(Capped(Vec::new()), Compression::default()));
        let failed = |path: &Path, error: io::Error| match error.kind() {
            io::ErrorKind::FileTooLarge => too_large_packed(),
            _ => unreadable(path, &error),
        };
        for (name, (path, metadata)) in found {
            append(&mut archive, &name, &path, &metadata).map_err(|error| failed(&path, error))?;
        }
        let packed =
            archive.into_inner().and_then(GzEncoder::finish).map_err(|_| too_large_packed())?;
        Ok(Self::from_bytes(packed.0))
    }
}

/// Collects the path of each file and folder, by the name that it will have in the sandbox.
fn find(
    root: &Path,
    found: &mut BTreeMap<PathBuf, (PathBuf, Metadata)>,
    tally: &mut Tally,
) -> Result<(), Invalid> {
    let real_root = root.canonicalize().map_err(|error| unreadable(root, &error))?;
    let top = Path::new(root.file_name().unwrap_or_default());
    for entry in WalkDir::new(root).follow_links(true).min_depth(top.as_os_str().is_empty().into())
    {
        let entry = entry.map_err(|error| unreadable(error.path().unwrap_or(root), &error))?;
        let (path, metadata) =
            (entry.path(), entry.metadata().map_err(|error| unreadable(entry.path(), &error))?);
        let real = path.canonicalize().map_err(|error| unreadable(path, &error))?;
        if !real.starts_with(&real_root) {
            return Err(Invalid::new(format!(
                "{path:?} is a link to {real:?}, which is outside {root:?}: put a copy in its place, or leave it out"
            )));
        }
        if !metadata.is_dir() && !metadata.is_file() {
            return Err(Invalid::new(format!(
                "{path:?} is neither a plain file nor a folder: leave it out"
            )));
        }
        let name: PathBuf =
            top.join(path.strip_prefix(root).unwrap_or(path)).components().collect();
        let size = if metadata.is_file() { metadata.len() } else { 0 };
        match found.insert(name.clone(), (real.clone(), metadata)) {
            Some((other, _)) if other != real => {
                return Err(Invalid::new(format!(
                    "{other:?} and {real:?} would both be {name:?} in the sandbox: rename one, or name a folder above them"
                )));
            }
            Some(_) => {}
            None => tally.add(size)?,
        }
    }
    Ok(())
}

/// Appends one entry. Times and owners are left out, so that the same files always have the same hash.
fn append(
    archive: &mut Builder<impl Write>,
    name: &Path,
    path: &Path,
    metadata: &Metadata,
) -> io::Result<()> {
    let mut header = Header::new_gnu();
    header.set_mode(if metadata.permissions().mode() & 0o111 == 0 { 0o644 } else { 0o755 });
    if metadata.is_dir() {
        header.set_entry_type(EntryType::Directory);
        header.set_size(0);
        return archive.append_data(&mut header, name, io::empty());
    }
    header.set_size(metadata.len());
    let mut file = File::open(path)?.take(metadata.len());
    archive.append_data(&mut header, name, &mut file)?;
    if file.limit() > 0 { Err(io::Error::other("it has changed meanwhile")) } else { Ok(()) }
}

fn unreadable(path: &Path, error: &dyn std::error::Error) -> Invalid {
    let cause = error.source().unwrap_or(error);
    Invalid::new(format!("cannot read {path:?} ({cause}): check the path"))
}

/// A buffer whose writes fail as soon as it is over the limit on an archive.
struct Capped(Vec<u8>);

impl Write for Capped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > limits::FILES_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
