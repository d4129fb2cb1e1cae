//! The options of `master start` and `agent start`, from flags, `OFFERD_*` variables and the `--config` file.
//!
//! A daemon's options are one struct that derives both `clap::Args` and `serde::Deserialize`. clap
//! describes it: the flags, their defaults and their help. Each source gives text for some of the
//! options. [`Layers`] keeps the text from the highest source, and serde reads the struct from that.
//! A flag outranks a variable, a variable outranks the file, and the file outranks a default.
//!
//! To add an option, add a field. For a type that parses from text, write `Option<Text<T>>`, so that
//! clap and serde use the same parser. A rule about two options belongs in [`Options::check`], and not
//! in clap's `requires`, because the two may come from different sources.

mod deserializer;
#[cfg(test)]
mod fuzzing;
mod sources;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use clap::parser::ValueSource;
use clap::{ArgMatches, Command};
use offerd_client::Invalid;
use serde::de::DeserializeOwned;

pub(crate) use self::deserializer::path;
use self::sources::{Setting, Variables};
use crate::input::parse_file;

#[derive(Debug, Default, clap::Args)]
#[command(
    after_help = "Each flag can also be a variable, as OFFERD_DATA_DIR for --data-dir, or a key in the --config file, as data-dir."
)]
pub(crate) struct ConfigFlag {
    /// A TOML file with any of these flags as its keys
    #[arg(long, value_name = "FILE", env = "OFFERD_CONFIG")]
    config: Option<PathBuf>,
    /// Exit with 78 if starting again would not help, so that a service manager can leave it down. Only as a flag
    #[arg(long)]
    sysexits: bool,
}

/// Whether the subcommand that `matches` chose has `--sysexits`.
pub(crate) fn has_sysexits(matches: &ArgMatches) -> bool {
    match matches.subcommand() {
        Some((_, matches)) => has_sysexits(matches),
        None => matches!(matches.try_get_one("sysexits"), Ok(Some(true))),
    }
}

/// A struct of options that can be read from [`Layers`].
pub(crate) trait Options: DeserializeOwned {
    /// Refuses options that are each valid, but not together.
    fn check(&self) -> Result<(), Mismatch> {
        Ok(())
    }
}

/// An option that lacks another, or that contradicts another.
#[derive(Debug, thiserror::Error)]
#[error("--{flag} {problem}")]
pub(crate) struct Mismatch {
    flag: &'static str,
    problem: String,
}

/// A flag's name, without dashes in front, and whether the option is set.
pub(crate) type Flag = (&'static str, bool);

/// Checks pairs in which the first option needs the second.
pub(crate) fn check_needs(pairs: &[(Flag, Flag)]) -> Result<(), Mismatch> {
    match pairs.iter().find(|((_, is_set), (_, has_needed))| *is_set && !has_needed) {
        Some(((flag, _), (needed, _))) => {
            Err(Mismatch { flag, problem: format!("needs --{needed}: give that too") })
        }
        None => Ok(()),
    }
}

/// Checks that two options are not both set.
pub(crate) fn check_apart(one: Flag, other: Flag) -> Result<(), Mismatch> {
    if let ((flag, true), (other, true)) = (one, other) {
        return Err(Mismatch { flag, problem: format!("cannot be used with --{other}: drop one") });
    }
    Ok(())
}

/// The text of each option of one command, by the name of its field.
#[derive(Debug)]
pub(crate) struct Layers(BTreeMap<String, Setting>);

impl Layers {
    /// Gathers the options of the subcommand that `matches` chose. `command` has just parsed them.
    pub(crate) fn gather(command: &Command, matches: &ArgMatches) -> Result<Self> {
        Self::gather_with(command, matches, &|name| std::env::var_os(name))
    }

    fn gather_with(command: &Command, matches: &ArgMatches, variables: Variables) -> Result<Self> {
        if let Some((name, matches)) = matches.subcommand() {
            let chosen = command.find_subcommand(name).expect("clap has matched this subcommand");
            return Self::gather_with(chosen, matches, variables);
        }
        let configurable = sources::configurable_flags(command);
        let mut from_file = match matches.get_one::<PathBuf>("config") {
            Some(path) => parse_file(path, |text| sources::file(text, path, &configurable))?,
            None => BTreeMap::new(),
        };
        let mut settings = BTreeMap::new();
        for flag in command.get_arguments() {
            let (field, name) = (flag.get_id().as_str(), flag.get_long().unwrap_or_default());
            let is_given = matches
                .value_source(field)
                .is_some_and(|source| source != ValueSource::DefaultValue);
            let configured = if is_given || !configurable.contains_key(name) {
                None
            } else {
                sources::variable(name, flag, variables).or(from_file.remove(name))
            };
            let setting = configured.unwrap_or_else(|| sources::flag_or_default(flag, matches));
            settings.insert(field.to_owned(), setting);
        }
        Ok(Self(settings))
    }

    /// Reads a struct of options. An error names the flag, the variable, or the file and its line.
    pub(crate) fn read<T: Options>(&self) -> Result<T, Invalid> {
        let options = deserializer::read::<T>(&self.0)?;
        if let Err(mismatch) = options.check() {
            let source = &self.0[&mismatch.flag.replace('-', "_")].source;
            return Err(Invalid::new(format!("{source} {}", mismatch.problem)));
        }
        Ok(options)
    }
}
