use std::io;
use std::path::{Path, PathBuf};

use offerd_model::Invalid;

/// Why an agent cannot start or go on. Each message is one line, and ends with the next step.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(
        "another agent is using the work folder {0:?}: give this one its own --name or --work-dir"
    )]
    WorkDirInUse(PathBuf),

    #[error("cannot use {path:?} ({source}): mend that, or choose another folder with --work-dir")]
    File { path: PathBuf, source: io::Error },

    #[error("cannot measure this machine ({0}): the agent needs Linux with /proc mounted")]
    Measure(#[from] procfs::ProcError),

    #[error("cannot start or reach the keeper of the tasks ({source}): see {log:?}")]
    Keeper { source: io::Error, log: PathBuf },

    #[error(
        "this agent cannot use cgroups, since {0}: delegate one to it, or leave out the flags that need one"
    )]
    NoCgroup(String),

    /// A master answered, and trying again would not help.
    #[error("{0}")]
    Refused(String),

    #[error(transparent)]
    Invalid(#[from] Invalid),
}

impl Error {
    /// Whether the agent would fail in the same way if it were started again, until someone changes its configuration.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::Invalid(_))
    }
}

pub(crate) fn file_error(path: &Path) -> impl Fn(io::Error) -> Error {
    move |source| Error::File { path: path.into(), source }
}
