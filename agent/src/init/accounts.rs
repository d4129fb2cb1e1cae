//! The container's `/etc/passwd` and `/etc/group`, to which the task's user is added.
//!
//! An image knows nothing of the host's users. Java, PostgreSQL, ssh and Python's `getpass` all fail for a user who has
//! no name.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use offerd_proto::keeper::{Account, Container};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use super::ROOT;

pub(super) const FILES: [&str; 2] = ["/etc/passwd", "/etc/group"];
/// A longer file is left as it is.
const MOST_BYTES: u64 = 1 << 20;

pub(super) fn add_user(Container { account, user, home, .. }: &Container) -> io::Result<()> {
    let Some(Account { uid, gid, .. }) = account.as_ref().filter(|_| !user.contains([':', '\n']))
    else {
        return Ok(());
    };
    let root = File::open(ROOT)?;
    add_line(&root, FILES[0], *uid, &format!("{user}:x:{uid}:{gid}::{home}:/bin/sh"))?;
    add_line(&root, FILES[1], *gid, &format!("{user}:x:{gid}:"))
}

/// Whether runc can be left to read one of the [`FILES`]. It looks each of the task's `gids` up as a name too, so the line
/// `1000:x:0:` would give a member of group 1000 the host's group 0.
pub(super) fn is_harmless(file: &Path, gids: &[String]) -> bool {
    let is_fair = |line: &str| {
        let fields = Vec::from_iter(line.split(':').map(str::trim));
        !gids.iter().any(|gid| gid == fields[0]) || fields.get(2) == fields.first()
    };
    match file.symlink_metadata() {
        Ok(about) if about.is_file() && about.len() <= MOST_BYTES => std::fs::read(file)
            .is_ok_and(|bytes| String::from_utf8_lossy(&bytes).lines().all(is_fair)),
        Ok(_) => false,
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    }
}

/// Adds `line` unless the file has an entry for `id`. The file is the image's, so it may be a link or a pipe.
fn add_line(root: &File, path: &str, id: u32, line: &str) -> io::Result<()> {
    let open = |flags| {
        let (flags, resolve) = (
            flags | OFlags::NONBLOCK | OFlags::CLOEXEC,
            ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS,
        );
        openat2(root, path, flags, Mode::empty(), resolve).map(File::from)
    };
    let file = open(OFlags::RDONLY)?;
    let (about, mut bytes) = (file.metadata()?, Vec::new());
    if !about.is_file() || about.len() > MOST_BYTES {
        return Ok(());
    }
    (&file).read_to_end(&mut bytes)?;
    let (text, id) = (String::from_utf8_lossy(&bytes), id.to_string());
    if text.lines().any(|entry| entry.split(':').nth(2) == Some(&id)) {
        return Ok(());
    }
    let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    open(OFlags::WRONLY | OFlags::APPEND)?.write_all(format!("{gap}{line}\n").as_bytes())
}
