//! Failures as gRPC statuses.

use offerd_cluster::Error;
use offerd_model::Invalid;
use tonic::Status;

pub(crate) fn invalid(error: Invalid) -> Status {
    Status::invalid_argument(error.to_string())
}

/// For a request that the cluster has refused.
pub(crate) fn refused(error: Error) -> Status {
    match error {
        Error::Invalid(error) => invalid(error),
        Error::NotFound(message) => Status::not_found(message),
        Error::Denied(message) => Status::permission_denied(message),
        Error::Conflict(message) => Status::failed_precondition(message),
        Error::Unavailable(message) => Status::unavailable(message),
        Error::TakenOver => Status::aborted(error.to_string()),
    }
}

/// For a change that has taken effect, but could not be stored.
pub(crate) fn unstored(why: String) -> Status {
    Status::unavailable(format!("it is being done, but a change of master could undo it: {why}"))
}

pub(crate) fn stopping() -> Status {
    Status::unavailable("the master is stopping, or no longer leads")
}

/// For a failure that is not the caller's fault. It is logged too.
pub(crate) fn internal(error: impl std::fmt::Display) -> Status {
    tracing::error!(%error, "a call failed");
    Status::internal(error.to_string())
}
