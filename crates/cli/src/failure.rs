//! Errors as one line on standard error, and an exit status: 1 for a failure, 2 for wrong usage.

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::error::{ContextKind, ErrorKind};

use crate::render::printable;

/// What a shell reports for a program that SIGPIPE ended.
const BROKEN_PIPE: u8 = 141;

/// `EX_CONFIG` of `sysexits.h`.
const WRONG_CONFIGURATION: u8 = 78;

/// A child process has already said what went wrong.
#[derive(Debug, thiserror::Error)]
#[error("a daemon has exited")]
pub(crate) struct AlreadyReported;

pub(crate) fn report(error: &anyhow::Error) -> ExitCode {
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return BROKEN_PIPE.into();
    }
    if !error.is::<AlreadyReported>() {
        complain(&error.to_string());
    }
    let refused_as_invalid = error
        .downcast_ref::<offerd_client::Error>()
        .is_some_and(|error| error.kind() == offerd_client::ErrorKind::Invalid);
    if refused_as_invalid || error.is::<offerd_client::Invalid>() {
        2.into()
    } else {
        ExitCode::FAILURE
    }
}

/// As [`report`], for a daemon whose service manager must be told if starting it again would not help.
pub(crate) fn report_with_sysexits(error: &anyhow::Error, is_of_options: bool) -> ExitCode {
    let usual = report(error);
    let is_final = error.downcast_ref().is_some_and(offerd_agent::Error::is_final);
    if is_of_options || is_final { WRONG_CONFIGURATION.into() } else { usual }
}

/// A bad value takes one line, like any other error. clap's fuller message helps with the rest.
pub(crate) fn report_usage(error: &clap::Error) -> ExitCode {
    let argument = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
    let flag = argument.split(' ').next().unwrap_or_default();
    match (error.kind(), error.source()) {
        (ErrorKind::ValueValidation, Some(cause)) => complain(&format!("{flag}: {cause}")),
        _ => _ = error.print(),
    }
    (error.exit_code() as u8).into()
}

fn complain(message: &str) {
    _ = writeln!(io::stderr(), "error: {}", printable(message));
}
