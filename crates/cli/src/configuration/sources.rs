//! The text that the command line, a variable or the file gives for an option.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use clap::{Arg, ArgAction, ArgMatches, Command};
use offerd_client::Invalid;
use offerd_model::files::{error_at, line_at, parse_toml};
use toml::{Spanned, Value};

/// One option's values, not yet parsed.
#[derive(Debug)]
pub(super) struct Setting {
    /// Where they come from, for errors: `--listen`, `OFFERD_LISTEN` or `master.toml: line 3: listen`.
    pub(super) source: String,
    /// Empty if the option is not set. Only an option that can be repeated has more than one.
    pub(super) values: Vec<OsString>,
}

/// Looks up a variable of the environment by its name.
pub(super) type Variables<'a> = &'a dyn Fn(&str) -> Option<OsString>;

/// The flags that a variable or the file can set, by their long names.
pub(super) fn configurable_flags(command: &Command) -> BTreeMap<&str, &Arg> {
    let visible = command.get_arguments().filter(|flag| !flag.is_hide_set());
    visible
        .filter_map(|flag| Some((flag.get_long()?, flag)))
        .filter(|(name, _)| !["help", "config", "sysexits"].contains(name))
        .collect()
}

pub(super) fn flag_or_default(flag: &Arg, matches: &ArgMatches) -> Setting {
    let values = matches.try_get_raw(flag.get_id().as_str()).ok().flatten();
    Setting {
        source: format!("--{}", flag.get_long().unwrap_or_default()),
        values: values.into_iter().flatten().map(Into::into).collect(),
    }
}

/// An empty variable counts as unset. Commas separate the values of a flag that can be repeated.
pub(super) fn variable(name: &str, flag: &Arg, variables: Variables) -> Option<Setting> {
    let source = format!("OFFERD_{}", name.to_uppercase().replace('-', "_"));
    let value = variables(&source).filter(|value| !value.is_empty())?;
    let values = match value.to_str().filter(|_| repeats(flag)) {
        Some(list) => list.split(',').map(Into::into).collect(),
        None => vec![value],
    };
    Some(Setting { source, values })
}

/// The settings in the file at `path`, by the long names of their flags.
pub(super) fn file(
    text: &str,
    path: &Path,
    flags: &BTreeMap<&str, &Arg>,
) -> Result<BTreeMap<String, Setting>, Invalid> {
    let mut settings = BTreeMap::new();
    let mut entries = Vec::from_iter(parse_toml::<BTreeMap<Spanned<String>, Value>>(text)?);
    entries.sort_by_key(|(key, _)| key.span().start);
    for (key, value) in entries {
        let (name, start) = (key.get_ref().to_lowercase().replace('_', "-"), key.span().start);
        let error = |problem: &str| error_at(text, start, Invalid::text(key.get_ref(), problem));
        let flag = flags.get(name.as_str()).ok_or_else(|| {
            let known = Vec::from_iter(flags.keys().copied()).join(", ");
            error(&format!("is no flag of this command: use {known}"))
        })?;
        let values = values_in_file(value, flag, path).map_err(error)?;
        let source = format!("{}: line {}: {name}", path.display(), line_at(text, start));
        if settings.insert(name, Setting { source, values }).is_some() {
            return Err(error("is there twice, in two spellings: keep one"));
        }
    }
    Ok(settings)
}

/// Gives a TOML value the form that its flag takes. A relative path starts at the file's folder.
fn values_in_file(value: Value, flag: &Arg, file: &Path) -> Result<Vec<OsString>, &'static str> {
    let takes = |names: [&str; 2]| {
        flag.get_value_names().into_iter().flatten().any(|name| names.contains(&name.as_str()))
    };
    if value.is_table() && !takes(["K=V", "RES"]) {
        return Err("cannot be a table: put each key at the top level, with no heading");
    }
    let texts =
        texts(value).ok_or("is nested too deeply: give text, or a list or table of text")?;
    let texts = match flag.get_value_delimiter() {
        Some(comma) => texts.iter().flat_map(|text| text.split(comma)).map(Into::into).collect(),
        None if repeats(flag) => texts,
        None => vec![texts.join(",")],
    };
    let folder = file.parent().filter(|_| takes(["FILE", "DIR"])).unwrap_or(Path::new(""));
    Ok(texts.into_iter().map(|text| folder.join(text).into()).collect())
}

/// A table's entries become `KEY=VALUE`, as `--attribute` and `--resources` take them.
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

fn repeats(flag: &Arg) -> bool {
    matches!(flag.get_action(), ArgAction::Append)
}
