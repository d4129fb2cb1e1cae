use offerd_model::Invalid;
use offerd_proto::ConnectError;
use tonic::Code;

/// A call that failed. It displays as one line that names the cause.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What a caller can do about an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No master answered, the connection broke, or the credential has made too many calls. A change may
    /// or may not have been made.
    Unavailable,
    /// The access file is not this cluster's, or does not allow the call.
    Denied,
    /// The request would be wrong in any cluster.
    Invalid,
    /// It names something that is not there.
    NotFound,
    /// It cannot be done as the cluster now stands.
    Conflict,
    /// The framework was torn down, or another process has taken it over.
    Ended,
    /// Anything else.
    Other,
}

impl Error {
    /// What kind of failure it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    // These are not `From` impls, which would put tonic's types in the public API.

    pub(crate) fn from_status(status: tonic::Status) -> Self {
        let kind = match status.code() {
            _ if std::error::Error::source(&status).is_some() => ErrorKind::Unavailable,
            Code::Unavailable | Code::Cancelled | Code::DeadlineExceeded | Code::Unknown => {
                ErrorKind::Unavailable
            }
            Code::ResourceExhausted => ErrorKind::Unavailable,
            Code::Unauthenticated | Code::PermissionDenied => ErrorKind::Denied,
            Code::InvalidArgument | Code::OutOfRange => ErrorKind::Invalid,
            Code::NotFound => ErrorKind::NotFound,
            Code::FailedPrecondition => ErrorKind::Conflict,
            Code::Aborted => ErrorKind::Ended,
            Code::Unimplemented => {
                return Self::new(
                    ErrorKind::Other,
                    "the master is too old for this call: upgrade it",
                );
            }
            _ => ErrorKind::Other,
        };
        Self::new(kind, offerd_proto::describe(&status))
    }

    pub(crate) fn from_connect(error: ConnectError) -> Self {
        let kind = if matches!(error, ConnectError::Untrusted(_)) {
            ErrorKind::Denied
        } else {
            ErrorKind::Unavailable
        };
        Self::new(kind, error.to_string())
    }

    pub(crate) fn garbled(error: Invalid) -> Self {
        Self::new(
            ErrorKind::Other,
            format!("the master's answer makes no sense ({error}): check that the releases match"),
        )
    }
}

impl From<Invalid> for Error {
    fn from(error: Invalid) -> Self {
        Self::new(ErrorKind::Invalid, error.to_string())
    }
}
