use offerd_model::Invalid;

/// Why the cluster refused a request. Nothing has changed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The request would be wrong in any cluster.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// It names something that is not there.
    #[error("{0}")]
    NotFound(String),
    /// The credential does not cover it.
    #[error("{0}")]
    Denied(String),
    /// It cannot be done as the cluster now stands.
    #[error("{0}")]
    Conflict(String),
    /// It may succeed later, or at another master.
    #[error("{0}")]
    Unavailable(String),
    /// Another process has taken the framework over.
    #[error("{}", crate::Closed::TakenOver)]
    TakenOver,
}

impl Error {
    /// `noun` is also the command that lists such things.
    pub(crate) fn no_such(noun: &str, name: impl std::fmt::Display) -> Self {
        Self::NotFound(format!(
            "there is no {noun} {name}: `offerd {noun} list` shows those there are"
        ))
    }
}
