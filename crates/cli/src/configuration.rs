//! A daemon's flags from `OFFERD_*` variables and from its `--config` file.
//!
//! They are added to the command line, so each has one name, one parser and one help text. A flag outranks a
//! variable, and that the file.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, Command};
use offerd_client::Invalid;
use toml::{Spanned, Value};

use crate::input::parse_file;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Each flag can also be a variable, as OFFERD_DATA_DIR for --data-dir, or a key in the --config file, as data-dir."
)]
pub(crate) struct ConfigFlag {
    /// A TOML file with any of these flags as its keys
    #[arg(long, value_name = "FILE", env = "OFFERD_CONFIG")]
    config: Option<PathBuf>,
}

#[derive(Debug)]
pub(crate) struct CommandLine {
    pub(crate) words: Vec<OsString>,
    /// Of each flag that was added, for errors.
    sources: BTreeMap<String, String>,
}

/// What a variable or a key gives a flag.
struct Setting {
    source: String,
    values: Vec<OsString>,
}

impl CommandLine {
    pub(crate) fn completed(command: fn() -> Command, words: Vec<OsString>) -> Result<Self> {
        let mut line = Self { words, sources: BTreeMap::new() };
        if !line.words.iter().any(|word| word == "start") {
            return Ok(line);
        }
        // A mistake on the command line is reported when it is parsed in earnest.
        let mut command = command().ignore_errors(true);
        let matches = command.try_get_matches_from_mut(&line.words).unwrap_or_default();
        let Some((daemon, Some(("start", given)))) =
            matches.subcommand().map(|(noun, rest)| (noun, rest.subcommand()))
        else {
            return Ok(line);
        };
        let start =
            command.find_subcommand(daemon).and_then(|daemon| daemon.find_subcommand("start"));
        let flags =
            start.into_iter().flat_map(Command::get_arguments).filter(|flag| !flag.is_hide_set());
        let flags: BTreeMap<_, _> = flags
            .filter_map(|flag| Some((flag.get_long()?, flag)))
            .filter(|(name, _)| !["help", "config"].contains(name))
            .collect();
        let mut filed = match given.get_one::<PathBuf>("config") {
            Some(path) => parse_file(path, |text| settings_in(text, path, &flags))?,
            None => BTreeMap::new(),
        };
        for (name, flag) in flags {
            let is_given = given
                .value_source(flag.get_id().as_str())
                .is_some_and(|source| source != ValueSource::DefaultValue);
            if let Some(setting) = variable(name, flag).or(filed.remove(name)).filter(|_| !is_given)
            {
                line.add(name, flag, setting)?;
            }
        }
        Ok(line)
    }

    pub(crate) fn source_of(&self, flag: &str) -> Option<&str> {
        self.sources.get(flag).map(String::as_str)
    }

    fn add(
        &mut self,
        name: &str,
        flag: &Arg,
        Setting { source, values }: Setting,
    ) -> Result<(), Invalid> {
        for value in values {
            let mut word = OsString::from(format!("--{name}"));
            if flag.get_action().takes_values() {
                word.extend(["=".into(), value]);
            } else {
                match value.to_string_lossy().trim().to_lowercase().as_str() {
                    "true" | "yes" | "on" | "1" => {}
                    "false" | "no" | "off" | "0" => continue,
                    other => {
                        return Err(Invalid::new(format!(
                            "{source}: {other:?} is neither true nor false"
                        )));
                    }
                }
            }
            self.words.push(word);
        }
        self.sources.insert(format!("--{name}"), source);
        Ok(())
    }
}

fn repeats(flag: &Arg) -> bool {
    matches!(flag.get_action(), ArgAction::Append)
}

fn variable(name: &str, flag: &Arg) -> Option<Setting> {
    let source = format!("OFFERD_{}", name.to_uppercase().replace('-', "_"));
    let value = std::env::var_os(&source).filter(|value| !value.is_empty())?;
    let values = match value.to_str().filter(|_| repeats(flag)) {
        Some(list) => list.split(',').map(Into::into).collect(),
        None => vec![value],
    };
    Some(Setting { source, values })
}

fn settings_in(
    text: &str,
    path: &Path,
    flags: &BTreeMap<&str, &Arg>,
) -> Result<BTreeMap<String, Setting>, Invalid> {
    use offerd_model::files::{error_at, line_at, parse_toml};

    let mut settings = BTreeMap::new();
    let mut entries = Vec::from_iter(parse_toml::<BTreeMap<Spanned<String>, Value>>(text)?);
    entries.sort_by_key(|(key, _)| key.span().start);
    for (key, value) in entries {
        let (name, start) = (key.get_ref().to_lowercase().replace('_', "-"), key.span().start);
        let problem = |problem: &str| error_at(text, start, Invalid::text(key.get_ref(), problem));
        let flag = flags.get(name.as_str()).ok_or_else(|| {
            problem(&format!(
                "is no flag of this command: use {}",
                Vec::from_iter(flags.keys().copied()).join(", ")
            ))
        })?;
        let is_named = |names: [&str; 2]| {
            flag.get_value_names().into_iter().flatten().any(|name| names.contains(&name.as_str()))
        };
        if value.is_table() && !is_named(["K=V", "RES"]) {
            return Err(problem(
                "cannot be a table: put each key at the top level, with no heading",
            ));
        }
        let mut values = texts(value).ok_or_else(|| {
            problem("is nested too deeply: give text, or a list or table of text")
        })?;
        if !repeats(flag) {
            values = vec![values.join(",")];
        }
        let folder = path.parent().filter(|_| is_named(["FILE", "DIR"])).unwrap_or(Path::new(""));
        let values = values.into_iter().map(|value| folder.join(value).into()).collect();
        let source = format!("{}: line {}: {name}", path.display(), line_at(text, start));
        if settings.insert(name, Setting { source, values }).is_some() {
            return Err(problem("is there twice, in two spellings: keep one"));
        }
    }
    Ok(settings)
}

/// A table's entries are `KEY=VALUE`, as `--attribute` and `--resources` take them.
fn texts(value: Value) -> Option<Vec<String>> {
    let text = |value| match value {
        Value::String(text) => Some(text),
        Value::Array(_) | Value::Table(_) => None,
        other => Some(other.to_string()),
    };
    match value {
        Value::Array(items) => items.into_iter().map(text).collect(),
        Value::Table(entries) => entries
            .into_iter()
            .map(|(key, value)| Some(format!("{key}={}", text(value)?)))
            .collect(),
        other => text(other).map(|text| vec![text]),
    }
}
