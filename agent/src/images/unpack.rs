//! Writes one layer into a folder, in the form that overlayfs reads.
//!
//! A layer is a stranger's tar file, and the agent may be root. So no path is ever joined to another. The kernel resolves
//! each one as if the layer's folder were the root, which keeps even a link to `/` inside, and the last name is created
//! without following links. Device files and extended attributes are left out.

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use offerd_model::agent::PullFailure;
use rustix::fs::{
    self, AtFlags, FileType, Gid, Mode, OFlags, ResolveFlags, Timespec, Timestamps, Uid, XattrFlags,
};
use rustix::io::Errno;
use tar::{Entry, EntryType};

use super::{bad, passing};

/// What the smallest file, folder or link counts as. That bounds the inodes of a layer too.
const BLOCK_BYTES: u64 = 4096;
/// For the layer's own folders, and the file that describes it.
const EMPTY_LAYER_BYTES: u64 = 3 * BLOCK_BYTES;
/// The most that may lie between the contents of two files. The tar library reads long names into memory.
const HEADER_BYTES: u64 = 1 << 20;
const TAR_BLOCK_BYTES: u64 = 512;
const BUFFER_BYTES: usize = 128 << 10;
const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..opq";

/// What unpacking has found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Unpacked {
    /// Whether the layer hides all of those beneath it. Overlayfs heeds that mark on any folder but the top one.
    pub(super) is_opaque: bool,
}

/// Asks for so many more bytes of disk.
pub(super) type Charge<'a> = &'a mut dyn FnMut(u64) -> Result<(), PullFailure>;

/// With `is_privileged` files get their owners. Without it all are the agent's, and overlayfs must be given `userxattr`.
pub(super) fn unpack(
    layer: impl BufRead,
    folder: &Path,
    is_privileged: bool,
    charge: Charge<'_>,
) -> Result<Unpacked, PullFailure> {
    charge(EMPTY_LAYER_BYTES)?;
    let allowance = Cell::new(Allowance::BETWEEN_FILES);
    let mut archive = tar::Archive::new(Metered {
        inner: decompressed(layer).map_err(damaged)?,
        allowance: &allowance,
        position: 0,
    });
    let top = fs::open(folder, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
        .map_err(|errno| failure(folder, errno.into()))?;
    let buffer = vec![0; BUFFER_BYTES];
    let mut writer = Writer {
        top: top.into(),
        last_parent: None,
        is_privileged,
        is_opaque: false,
        charge,
        buffer,
    };
    for entry in archive.entries().map_err(damaged)? {
        let mut entry = entry.map_err(damaged)?;
        allowance.set(Allowance { bytes: entry.size(), is_for_contents: true });
        writer.add(&mut entry)?;
        allowance.set(Allowance::BETWEEN_FILES);
    }
    Ok(Unpacked { is_opaque: writer.is_opaque })
}

/// Goes by the first bytes, as Docker does. Registries hold many layers whose media type is wrong.
fn decompressed<'a>(mut layer: impl BufRead + 'a) -> io::Result<impl Read + 'a> {
    let mut start = Vec::new();
    layer.by_ref().take(4).read_to_end(&mut start)?;
    let layer = io::Cursor::new(start.clone()).chain(layer);
    let inner: Box<dyn Read> = match start[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(layer)),
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            Box::new(zstd::Decoder::with_buffer(layer)?)
        }
        _ => Box::new(layer),
    };
    Ok(BufReader::with_capacity(BUFFER_BYTES, inner))
}

/// Fails once more has been read than is allowed. It also supplies the padding after the last file, which umoci leaves out.
struct Metered<'a, R> {
    inner: R,
    allowance: &'a Cell<Allowance>,
    position: u64,
}

#[derive(Clone, Copy)]
struct Allowance {
    bytes: u64,
    is_for_contents: bool,
}

impl Allowance {
    const BETWEEN_FILES: Self = Self { bytes: HEADER_BYTES, is_for_contents: false };
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (mut count, allowance) = (self.inner.read(buffer)?, self.allowance.get());
        if count == 0 && !allowance.is_for_contents {
            let padding = self.position.next_multiple_of(TAR_BLOCK_BYTES) - self.position;
            count = io::repeat(0).take(padding).read(buffer)?;
        }
        self.position += count as u64;
        let left = allowance.bytes.checked_sub(count as u64);
        let bytes = left.ok_or_else(|| io::Error::other("a header is over 1 MiB"))?;
        self.allowance.set(Allowance { bytes, ..allowance });
        Ok(count)
    }
}

struct Writer<'a> {
    top: Rc<OwnedFd>,
    /// Most entries are in the same folder as the one before.
    last_parent: Option<(PathBuf, Rc<OwnedFd>)>,
    is_privileged: bool,
    is_opaque: bool,
    charge: Charge<'a>,
    buffer: Vec<u8>,
}

struct Metadata {
    owner: (Option<Uid>, Option<Gid>),
    mode: Mode,
    times: Timestamps,
}

impl Writer<'_> {
    fn add(&mut self, entry: &mut Entry<'_, impl Read>) -> Result<(), PullFailure> {
        let kind = entry.header().entry_type();
        let is_file = kind.is_file() || kind.is_contiguous() || kind.is_gnu_sparse();
        let size = if is_file { entry.size() } else { 0 };
        (self.charge)(size.div_ceil(BLOCK_BYTES).max(1).saturating_mul(BLOCK_BYTES))?;
        if kind.is_pax_global_extensions() {
            return Ok(());
        }
        let path = within(&entry.path_bytes())?;
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
        // Where a file or a link has replaced a folder, umoci still lists a whiteout for each thing that was in it.
        if name.as_bytes().starts_with(WHITEOUT)
            && matches!(
                self.open(parent, ResolveFlags::NO_SYMLINKS),
                Err(Errno::NOTDIR | Errno::LOOP)
            )
        {
            return Ok(());
        }
        let (folder, metadata) = (self.parent(parent)?, self.metadata(entry).map_err(damaged)?);
        let target = entry.link_name_bytes().unwrap_or_default().into_owned();
        let written = match (name.as_bytes().strip_prefix(WHITEOUT), kind) {
            (Some(OPAQUE), _) if parent == "" => {
                self.is_opaque = true;
                Ok(())
            }
            (Some(OPAQUE), _) => self.make_opaque(&folder),
            (Some(b"" | b"." | b".."), _) => return Err(outside(&path)),
            // These are files of aufs's own.
            (Some(hidden), _) if hidden.starts_with(WHITEOUT) => Ok(()),
            (Some(hidden), _) => self.white_out(&folder, OsStr::from_bytes(hidden)),
            // The oldest tar format marks a folder only by the end of its name.
            _ if kind.is_dir() || (is_file && entry.path_bytes().ends_with(b"/")) => self
                .make_folder(&folder, name)
                .and_then(|made| self.describe_folder(&made, &metadata)),
            _ if is_file => return self.write_file(&folder, &path, entry, &metadata),
            (None, EntryType::Symlink) => {
                replacing(&folder, name, || fs::symlinkat(&target[..], &folder, name))
                    .and_then(|()| describe_name(&folder, name, &metadata))
            }
            (None, EntryType::Fifo) => replacing(&folder, name, || {
                fs::mknodat(&folder, name, FileType::Fifo, Mode::empty(), 0)
            })
            .and_then(|()| fs::chmodat(&folder, name, metadata.mode, AtFlags::empty()))
            .and_then(|()| describe_name(&folder, name, &metadata)),
            (None, EntryType::Link) => self.link(&within(&target)?, &folder, name),
            _ => Ok(()),
        };
        written.map_err(|errno| failure(&path, errno.into()))
    }

    fn metadata(&self, entry: &Entry<'_, impl Read>) -> io::Result<Metadata> {
        let header = entry.header();
        // Some tools leave these fields blank.
        let id = |id: io::Result<u64>| {
            let id = u32::try_from(id.unwrap_or(0)).ok().filter(|&id| id != u32::MAX);
            id.ok_or_else(|| io::Error::other("an owner's number is too large"))
        };
        let (uid, gid) = (Uid::from_raw(id(header.uid())?), Gid::from_raw(id(header.gid())?));
        let time =
            Timespec { tv_sec: header.mtime().unwrap_or(0).try_into().unwrap_or(0), tv_nsec: 0 };
        Ok(Metadata {
            owner: self.is_privileged.then_some((uid, gid)).unzip(),
            mode: Mode::from_raw_mode(header.mode()? & 0o7777),
            times: Timestamps { last_access: time, last_modification: time },
        })
    }

    /// Opens a folder of the layer, and makes it and any above it that the layer has not listed.
    fn parent(&mut self, path: &Path) -> Result<Rc<OwnedFd>, PullFailure> {
        if let Some((_, folder)) = self.last_parent.as_ref().filter(|(last, _)| last == path) {
            return Ok(folder.clone());
        }
        let (mut missing, mut existing) = (Vec::new(), path);
        let mut folder = loop {
            match (
                self.open(existing, ResolveFlags::NO_MAGICLINKS),
                existing.parent().zip(existing.file_name()),
            ) {
                (Ok(folder), _) => break folder,
                (Err(Errno::NOENT | Errno::NOTDIR), Some((above, name))) => {
                    missing.push(name);
                    existing = above;
                }
                (Err(errno), _) => return Err(failure(path, errno.into())),
            }
        };
        while let Some(name) = missing.pop() {
            (self.charge)(BLOCK_BYTES)?;
            let made = self.make_folder(&folder, name);
            let made =
                made.and_then(|made| fs::fchmod(&made, Mode::from_raw_mode(0o755)).map(|()| made));
            folder = made.map_err(|errno| failure(path, errno.into()))?.into();
        }
        self.last_parent = Some((path.into(), folder.clone()));
        Ok(folder)
    }

    fn open(&self, path: &Path, links: ResolveFlags) -> Result<Rc<OwnedFd>, Errno> {
        if path == "" {
            return Ok(self.top.clone());
        }
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_XDEV | links;
        loop {
            match fs::openat2(
                &self.top,
                path,
                OFlags::DIRECTORY | OFlags::CLOEXEC,
                Mode::empty(),
                resolve,
            ) {
                // The kernel gives up on a `..` in a link if anything on the machine was renamed or mounted meanwhile.
                Err(Errno::AGAIN) => {}
                opened => return opened.map(Rc::new),
            }
        }
    }

    /// A folder that takes the place of a whiteout, or of a file, starts empty.
    fn make_folder(&self, parent: &OwnedFd, name: &OsStr) -> Result<OwnedFd, Errno> {
        let make = || fs::mkdirat(parent, name, Mode::RWXU);
        match make() {
            Ok(()) => open_folder(parent, name),
            Err(Errno::EXIST) => open_folder(parent, name).or_else(|_| {
                let made =
                    replacing(parent, name, make).and_then(|()| open_folder(parent, name))?;
                self.make_opaque(&made).map(|()| made)
            }),
            Err(errno) => Err(errno),
        }
    }

    /// An agent that is not root must still be able to fill the folder.
    fn describe_folder(&self, folder: &OwnedFd, metadata: &Metadata) -> Result<(), Errno> {
        fs::fchown(folder, metadata.owner.0, metadata.owner.1)?;
        fs::fchmod(
            folder,
            if self.is_privileged { metadata.mode } else { metadata.mode | Mode::RWXU },
        )
    }

    fn write_file(
        &mut self,
        folder: &OwnedFd,
        path: &Path,
        contents: &mut Entry<'_, impl Read>,
        metadata: &Metadata,
    ) -> Result<(), PullFailure> {
        let (name, failed) =
            (path.file_name().unwrap_or_default(), |error: io::Error| failure(path, error));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file =
            replacing(folder, name, || fs::openat(folder, name, flags, Mode::RUSR | Mode::WUSR));
        let (mut file, mut left) =
            (File::from(file.map_err(|errno| failed(errno.into()))?), contents.size());
        while left > 0 {
            let piece = &mut self.buffer[..left.min(BUFFER_BYTES as u64) as usize];
            contents.read_exact(piece).map_err(damaged)?;
            file.write_all(piece).map_err(failed)?;
            left -= piece.len() as u64;
        }
        // A change of owner clears the set-user-id bit, so it comes first.
        fs::fchown(&file, metadata.owner.0, metadata.owner.1)
            .and_then(|()| fs::fchmod(&file, metadata.mode))
            .and_then(|()| fs::futimens(&file, &metadata.times))
            .map_err(|errno| failed(errno.into()))
    }

    fn link(&self, target: &Path, folder: &OwnedFd, name: &OsStr) -> Result<(), Errno> {
        let (above, old_name) = target.parent().zip(target.file_name()).ok_or(Errno::ISDIR)?;
        let above = self.open(above, ResolveFlags::NO_MAGICLINKS)?;
        replacing(folder, name, || fs::linkat(&above, old_name, folder, name, AtFlags::empty()))
    }

    /// A whiteout hides only what is in the layers beneath, so what this layer has under the name stays.
    fn white_out(&self, folder: &OwnedFd, name: &OsStr) -> Result<(), Errno> {
        match fs::mknodat(folder, name, FileType::CharacterDevice, Mode::empty(), 0) {
            Err(Errno::EXIST) => {
                open_folder(folder, name).map_or(Ok(()), |own| self.make_opaque(&own))
            }
            made => made,
        }
    }

    fn make_opaque(&self, folder: &OwnedFd) -> Result<(), Errno> {
        let mark =
            if self.is_privileged { c"trusted.overlay.opaque" } else { c"user.overlay.opaque" };
        fs::fsetxattr(folder, mark, b"y", XattrFlags::empty())
    }
}

fn open_folder(parent: &OwnedFd, name: &OsStr) -> Result<OwnedFd, Errno> {
    fs::openat(parent, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

/// Runs `create`, and if the name is taken, removes what has it and runs `create` again.
fn replacing<T>(
    folder: &OwnedFd,
    name: &OsStr,
    create: impl Fn() -> Result<T, Errno>,
) -> Result<T, Errno> {
    match create() {
        Err(Errno::EXIST) => {
            fs::unlinkat(folder, name, AtFlags::empty())
                .or_else(|_| fs::unlinkat(folder, name, AtFlags::REMOVEDIR))?;
            create()
        }
        created => created,
    }
}

fn describe_name(folder: &OwnedFd, name: &OsStr, metadata: &Metadata) -> Result<(), Errno> {
    fs::chownat(folder, name, metadata.owner.0, metadata.owner.1, AtFlags::SYMLINK_NOFOLLOW)?;
    fs::utimensat(folder, name, &metadata.times, AtFlags::SYMLINK_NOFOLLOW)
}

/// An entry's path, from the top of the layer.
fn within(path: &[u8]) -> Result<PathBuf, PullFailure> {
    let path = Path::new(OsStr::from_bytes(path));
    if path.components().any(|part| part == Component::ParentDir) {
        return Err(outside(path));
    }
    Ok(path.components().filter(|part| matches!(part, Component::Normal(_))).collect())
}

fn outside(path: &Path) -> PullFailure {
    bad(format!("a layer has the path {:.200}, which leads out of it", path.display()))
}

fn damaged(error: io::Error) -> PullFailure {
    bad(format!("a layer is damaged, or is no tar file ({error})"))
}

/// Blames the agent's disk for the errors that only it can cause, and the layer for all others.
fn failure(path: &Path, error: io::Error) -> PullFailure {
    let of_disk = [
        Errno::NOSPC,
        Errno::DQUOT,
        Errno::IO,
        Errno::ROFS,
        Errno::MFILE,
        Errno::NFILE,
        Errno::NOMEM,
        Errno::FBIG,
        Errno::NOTSUP,
    ];
    let blame = if Errno::from_io_error(&error).is_some_and(|errno| of_disk.contains(&errno)) {
        passing
    } else {
        bad
    };
    blame(format!("cannot unpack {:.200} ({error})", path.display()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{FileTypeExt, MetadataExt};

    use super::*;

    /// Each entry is a path, and then `=CONTENTS`, `->LINK`, `=>HARD_LINK`, or nothing for a folder.
    fn layer(entries: &[&str]) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for entry in entries {
            let forms =
                [("->", EntryType::Symlink), ("=>", EntryType::Link), ("=", EntryType::Regular)];
            let form =
                forms.into_iter().find_map(|(sign, kind)| Some((entry.split_once(sign)?, kind)));
            let ((path, rest), kind) = form.unwrap_or(((entry, ""), EntryType::Directory));
            let (mut header, contents) =
                (tar::Header::new_gnu(), if kind.is_file() { rest } else { "" });
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.set_link_name_literal(if kind.is_file() { "" } else { rest }).unwrap();
            header.set_entry_type(kind);
            header.set_size(contents.len() as u64);
            header.set_mode(0o750);
            header.set_cksum();
            builder.append(&header, contents.as_bytes()).unwrap();
        }
        builder.into_inner().unwrap()
    }

    /// Unpacks into `top/layer`, beside a file `top/outside`. Returns the bytes that were charged.
    fn unpacked(bytes: &[u8]) -> (tempfile::TempDir, Result<u64, String>) {
        let (top, mut charged) = (tempfile::tempdir().unwrap(), 0);
        std::fs::write(top.path().join("outside"), "kept").unwrap();
        std::fs::create_dir(top.path().join("layer")).unwrap();
        let mut charge = |bytes| {
            charged += bytes;
            if charged > 1 << 20 { Err(bad("too large")) } else { Ok(()) }
        };
        let outcome = unpack(bytes, &top.path().join("layer"), false, &mut charge);
        let outside = top.path().join("outside");
        assert_eq!(
            (std::fs::read(&outside).unwrap(), outside.metadata().unwrap().nlink()),
            (b"kept".into(), 1)
        );
        assert_eq!(top.path().read_dir().unwrap().count(), 2);
        (top, outcome.map(|_| charged).map_err(|failure| failure.message))
    }

    #[test]
    fn no_path_or_link_leads_out_of_the_layer() {
        for entries in [
            &["../outside=x"][..],
            &["a/../../new=x"],
            &["a=>../outside"],
            &[".wh...="],
            &["a/.wh.="],
        ] {
            assert!(
                unpacked(&layer(entries)).1.unwrap_err().contains("leads out of it"),
                "{entries:?}"
            );
        }
        assert!(
            unpacked(&layer(&["up->..", "a=>up/outside"])).1.unwrap_err().contains("No such file")
        );
        for entries in [
            &["/outside=x"][..],
            &["up->..", "up/outside=x"],
            &["root->/", "root/outside=x"],
            &["a/b", "a/b/up->../../../..", "a/b/up/outside=x"],
            &["outside->../outside", "outside=x"],
        ] {
            let (top, outcome) = unpacked(&layer(entries));
            assert!(outcome.is_ok(), "{entries:?}: {outcome:?}");
            assert_eq!(std::fs::read(top.path().join("layer/outside")).unwrap(), b"x");
        }
    }

    #[test]
    fn a_layer_is_the_same_however_it_is_compressed() {
        let plain =
            layer(&["./", "./a/b/file=text", "a/again=>./a/b/file", "a/.wh.gone=", "a/.wh.again="]);
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(&plain).unwrap();
        for bytes in [zstd::encode_all(&plain[..], 1).unwrap(), gzip.finish().unwrap(), plain] {
            let (top, charged) = unpacked(&bytes);
            let about = |path: &str| top.path().join("layer").join(path).metadata().unwrap();
            assert_eq!(charged, Ok(EMPTY_LAYER_BYTES + 7 * BLOCK_BYTES));
            assert_eq!(
                (about("a/again").ino(), about("a/again").mode()),
                (about("a/b/file").ino(), 0o100750)
            );
            assert!(about("a/gone").file_type().is_char_device() && about("a/gone").rdev() == 0);
        }
    }

    #[test]
    fn whiteouts_beneath_what_is_no_longer_a_folder_change_nothing() {
        let entries = ["real", "file=x", "link->real", ".wh.gone="];
        let whiteouts = ["file/.wh.a=", "file/deep/.wh.a=", "link/.wh.a=", "gone/.wh.a="];
        let (top, outcome) = unpacked(&layer(&[entries, whiteouts].concat()));
        let kind =
            |path| top.path().join("layer").join(path).symlink_metadata().unwrap().file_type();
        assert!(outcome.is_ok() && kind("file").is_file() && kind("link").is_symlink());
        assert!(kind("gone").is_char_device() && !top.path().join("layer/real/a").exists());
    }

    #[test]
    fn a_layer_may_end_with_its_last_file_but_not_within_it() {
        let whole = layer(&["file=text"]);
        for (length, is_good) in
            [(100, false), (515, false), (516, true), (600, true), (1024, true)]
        {
            assert_eq!(unpacked(&whole[..length]).1.is_ok(), is_good, "{length}");
        }
    }

    #[test]
    fn a_huge_file_or_name_is_refused_before_it_is_read() {
        for (kind, complaint) in
            [(EntryType::Regular, "too large"), (EntryType::GNULongName, "header is over")]
        {
            let mut header = tar::Header::new_gnu();
            header.set_path("huge").unwrap();
            header.set_entry_type(kind);
            header.set_size(1 << 40);
            header.set_cksum();
            let bytes = [header.as_bytes(), &[b'a'; 2 << 20][..]].concat();
            assert!(unpacked(&bytes).1.unwrap_err().contains(complaint));
        }
    }
}
