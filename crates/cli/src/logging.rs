//! The daemons' logs, on standard error.

use std::io::{self, IsTerminal};

use offerd_client::Invalid;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

#[derive(Debug, clap::Args)]
pub(crate) struct Logging {
    /// What to log: a level such as debug, or levels by crate, as warn,offerd_master=info
    #[arg(long, env = "OFFERD_LOG", value_name = "FILTER", default_value = "info", value_parser = filter)]
    log: Targets,
    /// Log one JSON object on each line
    #[arg(long)]
    log_json: bool,
}

/// To `Targets`, a word that is no level is a crate, so a typo would silence the daemon.
fn filter(text: &str) -> Result<Targets, Invalid> {
    let is_typo =
        |part: &&str| !part.contains(['=', '_', ':']) && part.parse::<LevelFilter>().is_err();
    match text.split(',').find(is_typo) {
        Some(word) => {
            Err(Invalid::text(word, "is no level: use off, error, warn, info, debug or trace"))
        }
        None => {
            text.parse().map_err(|error| Invalid::text(text, format_args!("is no filter: {error}")))
        }
    }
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
