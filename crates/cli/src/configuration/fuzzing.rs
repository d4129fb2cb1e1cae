//! Gives the daemons' options odd values, in a file and in variables. The reader may not panic, and an
//! error must name its source. `PROPTEST_CASES=N` tries more.
//!
//! This is not with the other fuzz tests, because a binary's modules cannot be imported.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use clap::CommandFactory;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::{Layers, sources};
use crate::Cli;
use crate::commands::{agent, master};
use crate::target::Target;

/// Between them, these are a good value for every option.
#[rustfmt::skip]
const VALUES: &[&str] = &[
    "node1", "true", "1.5", "4096", "30s", "64MiB", "debug", "cgroup", "rack=a", "127.0.0.1:7050",
    "[::1]:7050", "http://127.0.0.1:2379", "cpus=2,mem=1GiB,ports=1-9", "cpus=0.5",
    "some/file", "/data:ro", "docker.io=https://mirror.example.org",
];
#[rustfmt::skip]
const PIECES: &[&[u8]] = &[
    b"", b" ", b"-", b".", b",", b":", b"=", b"/", b"[", b"]", b"{", b"\"", b"'", b"\\", b"\n", b"\r",
    b"\x1b", b"\xff", b"\xc4\xb0", b"\xef\xbb\xbf", b"0", b"-1", b"1e999", b"nan", b"65536",
    b"18446744073709551615", b"99999999999999999999999", b"PiB", b"years",
];
/// How a value can be written in the file. `@` stands for it.
#[rustfmt::skip]
const FORMS: &[&str] = &[
    "'@'", "'@'", "'@'", "'''@'''", "\"@\\u0000\"", "@", "['@', '@']", "[['@']]", "[]", "{}",
    "{ cpus = '@' }", "{ a = { b = '@' } }", "2026-01-31T10:00:00Z",
];

/// Which option, and its value.
fn setting() -> impl Strategy<Value = (Index, Vec<u8>)> {
    let edits = vec((any::<Index>(), 0..4usize, select(PIECES)), 0..3);
    (any::<Index>(), select(VALUES), edits).prop_map(|(option, value, edits)| {
        let mut bytes = Vec::from(value);
        for (place, cut, piece) in edits {
            let start = place.index(bytes.len() + 1);
            bytes.splice(start..bytes.len().min(start + cut), piece.iter().copied());
        }
        (option, bytes)
    })
}

/// Reads the options of a daemon as `main` does.
fn read(
    grammar: &mut clap::Command,
    daemon: &str,
    file: &[u8],
    variables: &BTreeMap<String, OsString>,
) -> anyhow::Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("fuzzed.toml");
    std::fs::write(&path, file).unwrap();
    let line = ["offerd", daemon, "start", "--config", path.to_str().unwrap()];
    let matches = grammar.try_get_matches_from_mut(line).unwrap();
    let layers = Layers::gather_with(grammar, &matches, &|name| variables.get(name).cloned())?;
    // The types of the options are private, so each is named by the variant that holds it.
    match daemon {
        "master" => drop(master::Command::Start(Box::new(layers.read()?))),
        _ => drop(agent::Command::Start(Box::new(layers.read()?))),
    }
    layers.read::<Target>()?;
    Ok(())
}

fn options(grammar: &clap::Command, daemon: &str) -> Vec<String> {
    let start = grammar.find_subcommand(daemon).unwrap().find_subcommand("start").unwrap();
    sources::configurable_flags(start).into_keys().map(Into::into).collect()
}

fn variable(option: &str) -> String {
    format!("OFFERD_{}", option.to_uppercase().replace('-', "_"))
}

fn grammar() -> clap::Command {
    let mut grammar = Cli::command();
    grammar.build();
    grammar
}

/// Without this, the fuzzing of a new option might never get past the first check of its value.
#[test]
fn each_option_has_a_good_value_among_the_seeds() {
    let mut grammar = grammar();
    for daemon in ["master", "agent"] {
        for option in options(&grammar, daemon) {
            let is_good = |value: &&str| {
                let variables = [(variable(&option), value.into())].into();
                let outcome = read(&mut grammar, daemon, b"", &variables);
                outcome.err().is_none_or(|error| error.to_string().contains(" needs --"))
            };
            assert!(VALUES.iter().any(is_good), "add a good value of --{option} to VALUES");
        }
    }
}

#[test]
fn files_and_variables() {
    let config = ProptestConfig {
        failure_persistence: None,
        rng_seed: RngSeed::Fixed(1),
        cases: 8 * ProptestConfig::default().cases,
        ..ProptestConfig::default()
    };
    let grammar = std::cell::RefCell::new(grammar());
    let (daemons, lines) = (select(&["master", "agent"][..]), (setting(), select(FORMS)));
    proptest!(config, |(daemon in daemons, lines in vec(lines, 0..3), set in vec(setting(), 0..3))| {
        let options = options(&grammar.borrow(), daemon);
        let mut file = Vec::new();
        for ((option, value), form) in lines {
            let written = Vec::from_iter(form.split('@').map(str::as_bytes)).join(&value[..]);
            file.extend([option.get(&options).as_bytes(), b" = ", &written, b"\n"].concat());
        }
        let variables = BTreeMap::from_iter(set.into_iter().map(|(option, value)| {
            (variable(option.get::<String>(&options)), OsString::from_vec(value))
        }));
        if let Err(error) = read(&mut grammar.borrow_mut(), daemon, &file, &variables) {
            let error = error.to_string();
            let names_source =
                error.contains("fuzzed.toml") || variables.keys().any(|name| error.starts_with(name));
            prop_assert!(names_source && !error.contains(char::is_control), "{error:?}");
        }
    });
}
