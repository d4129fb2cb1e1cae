//! The daemons' logs, on standard error.

use std::io::{self, IsTerminal};
use std::str::FromStr;

use offerd_client::Invalid;
use offerd_model::files::Text;
use serde::Deserialize;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

#[derive(Debug, clap::Args, Deserialize)]
pub(crate) struct Logging {
    /// What to log: a level such as debug, or levels by crate, as warn,offerd_master=info
    #[arg(long, env = "OFFERD_LOG", value_name = "FILTER", default_value = "info")]
    log: Text<Filter>,
    /// Log one JSON object on each line
    #[arg(long)]
    log_json: bool,
}

#[derive(Debug, Clone)]
struct Filter(Targets);

impl FromStr for Filter {
    type Err = Invalid;

    /// `Targets` takes any word that is no level for the name of a crate. So a typo such as `warning`
    /// would silence the daemon, and is refused here.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_typo =
            |part: &&str| !part.contains(['=', '_', ':']) && part.parse::<LevelFilter>().is_err();
        if let Some(word) = text.split(',').find(is_typo) {
            return Err(Invalid::text(
                word,
                "is no level: use off, error, warn, info, debug or trace",
            ));
        }
        text.parse()
            .map(Self)
            .map_err(|error| Invalid::text(text, format_args!("is no filter: {error}")))
    }
}

impl Logging {
    pub(crate) fn start(self) {
        let Text(Filter(targets)) = self.log;
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(io::stderr)
            .with_target(false)
            .log_internal_errors(false);
        let lines = if self.log_json {
            lines.json().boxed()
        } else {
            lines.with_ansi(io::stderr().is_terminal()).boxed()
        };
        tracing_subscriber::registry().with(lines.with_filter(targets)).init();
    }
}
