//! Version 2 cgroups, beneath the agent's own.
//!
//! ```text
//! daemons/           the agent and its keeper, since a cgroup with controllers can have no process
//! NAME.tasks/ID/     a task
//! NAME.borrowed/ID/  a borrower. Together they get only the CPU time that nobody else wants
//! ```

mod hierarchy;
mod task;

use std::io;
use std::path::Path;

pub(crate) use hierarchy::Hierarchy;
pub(crate) use task::{Counters, TaskCgroup};

/// Writes one of a cgroup's files. An error names the file.
fn write(folder: &Path, file: &str, value: impl ToString) -> io::Result<()> {
    let path = folder.join(file);
    // `fs::write` would try to create a file that this kernel lacks.
    let opened = std::fs::File::options().write(true).open(&path);
    opened
        .and_then(|mut file| io::Write::write_all(&mut file, value.to_string().as_bytes()))
        .map_err(naming(&path))
}

fn read(folder: &Path, file: &str) -> String {
    std::fs::read_to_string(folder.join(file)).unwrap_or_default()
}

fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
