//! Packs the files and folders that a user names.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use offerd_model::Invalid;
use tar::Builder;
use walkdir::WalkDir;

use crate::entries::{Entry, Tally};
use crate::ignored::Ignored;
use crate::{Files, Spool, Tier};

impl Files {
    /// Each path is a file or a folder, and goes into a sandbox under its last name. What is in `.`
    /// goes into the sandbox itself.
    ///
    /// Only contents, and whether a file is executable, are kept. A link within a folder is replaced
    /// by what it leads to, which must be in that folder too.
    pub fn pack(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self, Invalid> {
        Packer::new(&[], false)?.find(paths, Tier::Small)?.pack()
    }
}

/// Chooses what to pack.
#[derive(Debug)]
pub struct Packer {
    excluded: Gitignore,
    excludes_ignored: bool,
    start: PathBuf,
}

/// The files and folders that have been chosen.
#[derive(Debug)]
pub struct Packing {
    /// The path of each, by the name that it will have in the sandbox.
    found: BTreeMap<PathBuf, (PathBuf, Metadata)>,
    tally: Tally,
    tier: Tier,
    /// The outermost of them that git would not keep.
    pub ignored: Vec<PathBuf>,
    /// The bytes in those.
    pub ignored_bytes: u64,
}

impl Packer {
    /// Each of `excluded` is read as a line of a `.gitignore` in the sandbox.
    pub fn new(excluded: &[String], excludes_ignored: bool) -> Result<Self, Invalid> {
        let mut rules = GitignoreBuilder::new("");
        rules.allow_unclosed_class(false);
        for pattern in excluded {
            let line =
                pattern.strip_prefix("./").map_or(pattern.clone(), |rest| format!("/{rest}"));
            rules.add_line(None, &line).map_err(|error| Invalid::new(error.to_string()))?;
        }
        let excluded = rules.build().map_err(|error| Invalid::new(error.to_string()))?;
        Ok(Self { excluded, excludes_ignored, start: PathBuf::new() })
    }

    /// Relative paths start at this folder, in place of the working folder.
    #[must_use]
    pub fn starting_at(self, folder: &Path) -> Self {
        Self { start: folder.into(), ..self }
    }

    /// Fails as soon as there is more than `tier` takes.
    pub fn find(
        &self,
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        tier: Tier,
    ) -> Result<Packing, Invalid> {
        let (found, tally, ignored) = Default::default();
        let mut packing = Packing { found, tally, tier, ignored, ignored_bytes: 0 };
        paths.into_iter().try_for_each(|path| self.walk(path.as_ref(), &mut packing))?;
        Ok(packing)
    }

    fn walk(&self, named: &Path, packing: &mut Packing) -> Result<(), Invalid> {
        let root = &self.start.join(named);
        let real_root = root.canonicalize().map_err(|error| unreadable(root, &error))?;
        let (top, mut ignored) =
            (Path::new(named.file_name().unwrap_or_default()), Ignored::beneath(&real_root));
        let mut walk = WalkDir::new(root).follow_links(true).into_iter();
        while let Some(entry) = walk.next() {
            // A link that leads nowhere is an error of the walk, and can be left out like any other entry.
            let (path, depth, is_folder) = match &entry {
                Ok(entry) => (entry.path(), entry.depth(), entry.file_type().is_dir()),
                Err(error) => (error.path().unwrap_or(root), error.depth(), false),
            };
            let within = path.strip_prefix(root).unwrap_or(path);
            let name: PathBuf = top.join(within).components().collect();
            let is_ignored = ignored.visit(&real_root.join(within), depth, is_folder);
            if (is_ignored && self.excludes_ignored)
                || (depth > 0 && self.excluded.matched(&name, is_folder).is_ignore())
            {
                if is_folder {
                    walk.skip_current_dir();
                }
                continue;
            }
            let entry = entry.as_ref().map_err(|error| unreadable(path, error))?;
            let metadata = entry.metadata().map_err(|error| unreadable(path, &error))?;
            let real = path.canonicalize().map_err(|error| unreadable(path, &error))?;
            if !real.starts_with(&real_root) {
                return Err(Invalid::new(format!(
                    "{path:?} is a link to {real:?}, which is outside {root:?}: put a copy in its place, or leave it out with --exclude"
                )));
            }
            if !metadata.is_dir() && !metadata.is_file() {
                return Err(Invalid::new(format!(
                    "{path:?} is neither a plain file nor a folder: leave it out with --exclude"
                )));
            }
            if !name.as_os_str().is_empty() {
                packing.add(name, real, metadata, is_ignored)?;
            }
        }
        Ok(())
    }
}

impl Packing {
    fn add(
        &mut self,
        name: PathBuf,
        real: PathBuf,
        metadata: Metadata,
        is_ignored: bool,
    ) -> Result<(), Invalid> {
        let size = size_of_file(&metadata);
        match self.found.insert(name.clone(), (real.clone(), metadata)) {
            Some((other, _)) if other != real => {
                return Err(Invalid::new(format!(
                    "{other:?} and {real:?} would both be {name:?} in the sandbox: rename one, or name a folder above them"
                )));
            }
            Some(_) => return Ok(()),
            None => self.tally.add(size),
        }
        if is_ignored {
            self.ignored_bytes += size;
            if self.ignored.last().is_none_or(|outer| !name.starts_with(outer)) {
                self.ignored.push(name);
            }
        }
        let Some(how) = self.tally.excess(self.tier.bounds()) else { return Ok(()) };
        let hint = self
            .ignored
            .first()
            .map(|name| format!(", with {name:?}, which --exclude-ignored leaves out"));
        Err(self.tier.too_large(&(how + &hint.unwrap_or_default())))
    }

    /// Reads and compresses them.
    pub fn pack(&self) -> Result<Files, Invalid> {
        let is_small = self.tally.excess(Tier::Small.bounds()).is_none();
        let files = compress(self.tier, is_small, |archive| {
            self.found.iter().try_for_each(|(name, (path, metadata))| {
                append(archive, name, path, metadata).map_err(|error| match error.kind() {
                    io::ErrorKind::FileTooLarge => error,
                    _ => io::Error::other(unreadable(path, &error)),
                })
            })
        })?;
        Ok(files.of_tier(if is_small { Tier::Small } else { Tier::Large }))
    }
}

/// Makes an archive of what `fill` appends. One that cannot be small anyway is compressed quickly, and not well.
pub(crate) fn compress(
    tier: Tier,
    may_be_small: bool,
    fill: impl FnOnce(&mut Builder<GzEncoder<Spool>>) -> io::Result<()>,
) -> Result<Files, Invalid> {
    let level = if may_be_small { Compression::default() } else { Compression::fast() };
    let mut archive = Builder::new(GzEncoder::new(Spool::new(tier, std::env::temp_dir()), level));
    let spool = fill(&mut archive).and_then(|()| archive.into_inner()?.finish());
    spool.map(Spool::finish).map_err(|error| match error.downcast::<Invalid>() {
        Ok(invalid) => invalid,
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => tier.too_large_packed(),
        Err(error) => Invalid::new(format!(
            "cannot pack the files ({error}): set TMPDIR to a folder with room"
        )),
    })
}

fn size_of_file(metadata: &Metadata) -> u64 {
    if metadata.is_file() { metadata.len() } else { 0 }
}

/// Times are left out, so that the same files always have the same hash.
fn append(
    archive: &mut Builder<impl io::Write>,
    name: &Path,
    path: &Path,
    metadata: &Metadata,
) -> io::Result<()> {
    let is_executable = metadata.permissions().mode() & 0o111 != 0;
    let entry =
        Entry { name: name.into(), size: size_of_file(metadata), is_executable, modified: 0 };
    if metadata.is_dir() {
        entry.append(archive, None)
    } else {
        entry.append(archive, Some(&mut File::open(path)?))
    }
}

fn unreadable(path: &Path, error: &dyn std::error::Error) -> Invalid {
    let cause = error.source().unwrap_or(error);
    Invalid::new(format!("cannot read {path:?} ({cause}): check the path"))
}
