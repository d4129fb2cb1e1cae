//! The daemons' logs, on standard error.

use std::io::{self, IsTerminal};

use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Debug, clap::Args)]
pub(crate) struct Logging {
    /// What to log: a level such as debug, or levels by crate, as warn,offerd_master=info
    #[arg(long, env = "OFFERD_LOG", value_name = "FILTER", default_value = "info")]
    log: Targets,
    /// Log one JSON object on each line
    #[arg(long)]
    log_json: bool,
}

impl Logging {
    pub(crate) fn start(self) {
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(io::stderr)
            .with_target(false)
            .log_internal_errors(false);
        let lines = if self.log_json {
            lines.json().boxed()
        } else {
            lines.with_ansi(io::stderr().is_terminal()).boxed()
        };
        tracing_subscriber::registry().with(lines.with_filter(self.log)).init();
    }
}
