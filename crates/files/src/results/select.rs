//! Chooses files of a sandbox, and packs them.
//!
//! The agent may be root, and the sandbox is a user's, who can put links in it at any moment. So every path is opened
//! through the sandbox's own descriptor, by a library that lets none lead out of it.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, Metadata, MetadataExt, OpenOptions, OpenOptionsExt};
use globset::{GlobBuilder, GlobMatcher};
use offerd_model::{Invalid, Time};
use tar::Builder;

use super::{BOUNDS, HASH_BYTES, Hash, Hashing, plain};
use crate::entries::{Entry, fault_of};

const PIECE_BYTES: usize = 256 << 10;
const WILDCARDS: [char; 5] = ['*', '?', '[', '{', '\\'];

/// The patterns of `--output`. One that matches a folder chooses all that is in it.
#[derive(Debug)]
pub struct Patterns(Vec<Pattern>);

#[derive(Debug)]
struct Pattern {
    text: String,
    matcher: GlobMatcher,
    /// Its folders before the first wildcard.
    prefix: PathBuf,
    /// How many levels it reaches down.
    depth: usize,
}

impl Patterns {
    pub fn new(texts: &[String]) -> Result<Self, Invalid> {
        let pattern = |text: &String| {
            let path = plain(text.as_ref());
            let glob =
                Some(path.to_string_lossy()).filter(|glob| !glob.is_empty()).unwrap_or("*".into());
            let built = GlobBuilder::new(&glob).literal_separator(true).build();
            let built = built.map_err(|error| {
                Invalid::text(text, format!("is not a pattern: {}", error.kind()))
            })?;
            Ok(Pattern {
                text: text.clone(),
                matcher: built.compile_matcher(),
                prefix: path
                    .iter()
                    .take_while(|part| !part.to_string_lossy().contains(WILDCARDS))
                    .collect(),
                depth: if glob.contains("**") { usize::MAX } else { glob.split('/').count() },
            })
        };
        texts.iter().map(pattern).collect::<Result<_, _>>().map(Self)
    }
}

impl Pattern {
    fn may_match_beneath(&self, folder: &Path) -> bool {
        (folder.starts_with(&self.prefix) || self.prefix.starts_with(folder))
            && folder.iter().count() < self.depth
    }
}

/// Files and folders that have been chosen.
#[derive(Debug)]
pub struct Selection {
    root: Dir,
    /// The sandbox's owner.
    uid: u32,
    chosen: BTreeMap<PathBuf, Option<Metadata>>,
    /// The patterns that have wildcards and chose nothing.
    pub unmatched: Vec<String>,
    /// What was chosen and cannot be kept: a socket, a pipe, or a link to anything but a file within.
    pub left_out: Vec<PathBuf>,
}

impl Selection {
    /// The outputs of a task. It fails if a pattern with no wildcard chooses nothing.
    pub fn matching(sandbox: &Path, Patterns(patterns): &Patterns) -> io::Result<Self> {
        let mut this = Self::new(Dir::open_ambient_dir(sandbox, cap_std::ambient_authority())?)?;
        let mut has_matched = vec![false; patterns.len()];
        this.walk(|path, is_folder| {
            let mut is_chosen = false;
            for (pattern, has_matched) in patterns.iter().zip(&mut has_matched) {
                if pattern.matcher.is_match(path) {
                    (is_chosen, *has_matched) = (true, true);
                }
            }
            (is_chosen, is_folder && patterns.iter().any(|each| each.may_match_beneath(path)))
        })?;
        for (Pattern { text, .. }, has_matched) in patterns.iter().zip(has_matched) {
            let path = plain(text.as_ref());
            if text.contains(WILDCARDS) || path.as_os_str().is_empty() {
                this.unmatched.extend((!has_matched).then(|| text.clone()));
            } else if this.left_out.contains(&path) {
                return Err(io::Error::other(format!(
                    "{text:?} is not a plain file or folder in its sandbox"
                )));
            } else if !has_matched {
                return Err(io::Error::other(format!("it made no {text:?} in its sandbox")));
            }
        }
        Ok(this)
    }

    /// All that is in the folder `within` of `sandbox`.
    pub fn all_in(sandbox: &Path, within: &Path) -> io::Result<Self> {
        let sandbox = Self::new(Dir::open_ambient_dir(sandbox, cap_std::ambient_authority())?)?;
        let root = sandbox.root.open_dir(Path::new(".").join(within))?;
        let mut this = Self { root, ..sandbox };
        this.walk(|_, _| (true, true))?;
        Ok(this)
    }

    /// The one file or folder at `path` in `sandbox`, under its last name. If the path ends in no name, all that is in it.
    pub fn one(sandbox: &Path, path: &Path) -> io::Result<Self> {
        if path.file_name().is_none() {
            return Self::all_in(sandbox, path);
        }
        let sandbox = Self::new(Dir::open_ambient_dir(sandbox, cap_std::ambient_authority())?)?;
        let path = sandbox.root.canonicalize(path)?;
        let root = sandbox.root.open_dir(Path::new(".").join(path.parent().unwrap_or(&path)))?;
        let (mut this, name) = (Self { root, ..sandbox }, path.file_name());
        this.walk(|found, _| (name.is_some_and(|name| found == name), false))?;
        if this.chosen.is_empty() {
            Err(io::Error::other("it is not a plain file, or a folder by its own name"))
        } else {
            Ok(this)
        }
    }

    fn new(root: Dir) -> io::Result<Self> {
        let uid = root.dir_metadata()?.uid();
        Ok(Self { root, uid, chosen: BTreeMap::new(), unmatched: Vec::new(), left_out: Vec::new() })
    }

    /// `judge` says whether a path is chosen, and whether anything beneath it could be.
    fn walk(&mut self, mut judge: impl FnMut(&Path, bool) -> (bool, bool)) -> io::Result<()> {
        let mut folders = vec![(PathBuf::new(), false)];
        while let Some((folder, is_all_chosen)) = folders.pop() {
            let entries =
                self.root.read_dir(Path::new(".").join(&folder)).map_err(about(&folder))?;
            for entry in entries {
                let entry = entry?;
                let (path, is_folder) =
                    (folder.join(entry.file_name()), entry.file_type()?.is_dir());
                let (is_chosen, has_more) = judge(&path, is_folder);
                let is_chosen = is_chosen || is_all_chosen;
                if is_chosen {
                    self.choose(&path, is_folder)?;
                }
                if is_folder && (is_chosen || has_more) {
                    folders.push((path, is_chosen));
                }
            }
        }
        Ok(())
    }

    fn choose(&mut self, path: &Path, is_folder: bool) -> io::Result<()> {
        if let Some(why) = fault_of(path) {
            return Err(io::Error::other(Invalid::text(&path.to_string_lossy(), why)));
        }
        let file = if is_folder {
            None
        } else {
            self.root.metadata(path).ok().filter(|file| self.may_keep(file))
        };
        if !is_folder && file.is_none() {
            self.left_out.push(path.into());
            return Ok(());
        }
        for folder in path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty()) {
            if self.chosen.insert(folder.into(), None).is_some() {
                break;
            }
        }
        self.chosen.insert(path.into(), file);
        if self.chosen.len() > BOUNDS.entries {
            return Err(io::Error::other(format!(
                "there are more than {} files: pack them in the task",
                BOUNDS.entries
            )));
        }
        Ok(())
    }

    /// A hard link is a way out of the sandbox too, on a machine that lets users link to the files of others.
    fn may_keep(&self, file: &Metadata) -> bool {
        const ALL_MAY_READ: u32 = 0o004;
        file.is_file()
            && (file.uid() == self.uid || file.nlink() == 1 || file.mode() & ALL_MAY_READ != 0)
    }

    pub fn has_files(&self) -> bool {
        self.files().next().is_some()
    }

    /// Whether any of its files was written at or after `time`.
    pub fn has_changed_since(&self, time: Time) -> bool {
        self.files()
            .filter_map(|file| file.modified().ok())
            .any(|at| Time::from(at.into_std()) >= time)
    }

    fn files(&self) -> impl Iterator<Item = &Metadata> {
        self.chosen.values().flatten()
    }

    /// No less than the size of the result.
    pub fn most_bytes(&self) -> u64 {
        const BLOCK: u64 = 512;
        let entry = |(name, file): (&PathBuf, &Option<Metadata>)| {
            let name = name.as_os_str().len() as u64;
            // A name that does not fit in its header has an entry of its own.
            let long_name = if name < 100 { 0 } else { BLOCK + (name + 1).next_multiple_of(BLOCK) };
            BLOCK + long_name + file.as_ref().map_or(0, Metadata::len).next_multiple_of(BLOCK)
        };
        self.chosen.iter().map(entry).fold(2 * BLOCK + HASH_BYTES as u64, u64::saturating_add)
    }

    /// Writes the result, in pieces of a good size for the network, and returns its hash.
    pub fn pack(&self, out: impl Write) -> io::Result<Hash> {
        let capacity = self.most_bytes().min(PIECE_BYTES as u64) as usize;
        let mut archive = Builder::new(BufWriter::with_capacity(capacity, Hashing::new(out)));
        for (name, file) in &self.chosen {
            self.append(&mut archive, name, file.as_ref()).map_err(about(name))?;
        }
        let Hashing { mut inner, hasher } = archive.into_inner()?.into_inner()?;
        let hash = *hasher.finalize().as_bytes();
        inner.write_all(&hash).and_then(|()| inner.flush()).map(|()| hash)
    }

    fn append(
        &self,
        archive: &mut Builder<impl Write>,
        name: &Path,
        file: Option<&Metadata>,
    ) -> io::Result<()> {
        let Some(metadata) = file else {
            return Entry { name: name.into(), size: 0, is_executable: true, modified: 0 }
                .append(archive, None);
        };
        // It may have become a pipe meanwhile, which would block.
        let mut file = self
            .root
            .open_with(name, OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK))?;
        if !self.may_keep(&file.metadata()?) {
            return Err(io::Error::other("it has changed meanwhile"));
        }
        let (is_executable, modified) =
            (metadata.mode() & 0o111 != 0, metadata.mtime().max(1) as u64);
        Entry { name: name.into(), size: metadata.len(), is_executable, modified }
            .append(archive, Some(&mut file))
    }
}

fn about(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{path:?}: {error}"))
}
