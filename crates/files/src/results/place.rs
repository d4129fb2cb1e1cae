//! Moves unpacked files to where a user wants them.

use std::path::Path;
use std::{fs, io};

/// Moves the file or folder `from` to `to`. Folders that both have are merged, and other files there are replaced.
///
/// A link at or beneath `to` is replaced like any file, and never followed. So nothing is written outside `to`.
pub fn move_into(from: &Path, to: &Path) -> io::Result<()> {
    let is_folder = from.symlink_metadata()?.is_dir();
    match to.symlink_metadata().map(|found| found.is_dir()) {
        Ok(true) if is_folder => {
            for entry in fs::read_dir(from)? {
                let name = entry?.file_name();
                move_into(&from.join(&name), &to.join(name))?;
            }
            return fs::remove_dir(from);
        }
        Ok(true) => {
            return Err(io::Error::other(format!(
                "{to:?} is a folder, and is in the way of a file"
            )));
        }
        Ok(false) if is_folder => fs::remove_file(to)?,
        _ => {}
    }
    fs::rename(from, to)
}
