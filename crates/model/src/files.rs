//! TOML files that people write: reading any of them, and the form of roles in them.
//!
//! ```toml
//! [roles."eng/search"]
//! weight = 2.5
//! guarantee = "cpus=4"
//! reservations = { gpu-1 = "gpus=2" }
//! ```

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use offerd_resources::Resources;
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer};

use crate::{
    AgentName, Invalid, RoleChange, RoleName, RolePolicy, Weight, format_duration, parse_duration,
};

/// Reads TOML. An error is one line, which names the line of the file and does not quote it.
pub fn parse_toml<T: DeserializeOwned>(text: &str) -> Result<T, Invalid> {
    toml::from_str(text).map_err(|error| match error.span().filter(|span| span.end > 0) {
        // An address or a size with no quotes starts like a number.
        Some(span) if error.message().starts_with("invalid float") => {
            error_at(text, span.start, "this is no number: put text in quotes")
        }
        Some(span) => error_at(text, span.start, error.message()),
        None => Invalid::new(error.message()),
    })
}

/// PEM as a parser expects it, however it was saved or pasted: with no byte order mark, indents or blank lines.
pub fn tidy_pem(text: &str) -> String {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    lines.filter(|line| !line.is_empty()).flat_map(|line| [line, "\n"]).collect()
}

/// An error about the line of `text` that has the byte at `offset`.
pub fn error_at(text: &str, offset: usize, problem: impl Display) -> Invalid {
    Invalid::new(format!("line {}: {problem}", line_at(text, offset)))
}

/// The number of the line of `text` that has the byte at `offset`.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

/// A value in its form on the command line. A number needs no quotes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Text<T>(pub T);

impl<T: FromStr> FromStr for Text<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        text.parse().map(Self)
    }
}

impl<T: Display> Display for Text<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<T>(std::marker::PhantomData<T>);

        impl<T: FromStr<Err: Display>> de::Visitor<'_> for Visitor<T> {
            type Value = Text<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a number or text in quotes, as on the command line")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Text<T>, E> {
                text.parse().map(Text).map_err(E::custom)
            }

            fn visit_i64<E: de::Error>(self, number: i64) -> Result<Text<T>, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_f64<E: de::Error>(self, number: f64) -> Result<Text<T>, E> {
                self.visit_str(&number.to_string())
            }
        }

        deserializer.deserialize_any(Visitor(std::marker::PhantomData))
    }
}

/// A duration that parses as on the command line.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        parse_duration(text).map(Self)
    }
}

/// One role's table.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
struct RoleTable {
    weight: Option<Text<Weight>>,
    guarantee: Option<Text<Resources>>,
    limit: Option<Text<Resources>>,
    min_run: Option<Text<Span>>,
    max_grace: Option<Text<Span>>,
    revoke_under: Option<Text<Span>>,
    max_wait: Option<Text<Span>>,
    reservations: BTreeMap<Text<AgentName>, Text<Resources>>,
}

/// The table `roles`.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct RoleTables(BTreeMap<Text<RoleName>, RoleTable>);

impl RoleTables {
    /// Each table as a change of just what it names.
    pub fn changes(self) -> BTreeMap<RoleName, RoleChange> {
        let change = |table: RoleTable| RoleChange {
            weight: table.weight.map(|Text(weight)| weight),
            guarantee: table.guarantee.map(|Text(guarantee)| guarantee),
            limit: table.limit.map(|Text(limit)| limit),
            min_run: table.min_run.map(|Text(Span(min_run))| min_run),
            max_grace: table.max_grace.map(|Text(Span(grace))| grace),
            revoke_under: table.revoke_under.map(|Text(Span(age))| age),
            max_wait: table.max_wait.map(|Text(Span(wait))| wait),
            reservations: table
                .reservations
                .into_iter()
                .map(|(agent, kept)| (agent.0, kept.0))
                .collect(),
        };
        self.0.into_iter().map(|(name, table)| (name.0, change(table))).collect()
    }
}

/// Reads a policy file.
pub fn parse_roles(text: &str) -> Result<BTreeMap<RoleName, RolePolicy>, Invalid> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct File {
        roles: Option<RoleTables>,
    }
    // An empty file is more often an accident than a wish to remove every role.
    let missing = || {
        Invalid::new(
            "it has no roles: add a table such as [roles.eng], or just [roles] to remove them all",
        )
    };
    let changes = parse_toml::<File>(text)?.roles.ok_or_else(missing)?.changes().into_iter();
    Ok(changes.map(|(name, change)| (name, change.applied_to(&RolePolicy::default()))).collect())
}

/// Writes a policy file that [`parse_roles`] reads back.
pub fn format_roles(roles: &BTreeMap<RoleName, RolePolicy>) -> String {
    // No name and no amount can hold a character that TOML would escape.
    let key =
        |name: &str| if name.contains(['/', '.']) { format!("\"{name}\"") } else { name.into() };
    let table = |(name, policy): (&RoleName, &RolePolicy)| {
        let mut lines =
            vec![format!("[roles.{}]", key(name.as_str())), format!("weight = {}", policy.weight)];
        lines.extend(
            policy
                .settings()
                .into_iter()
                .map(|(setting, value)| format!("{setting} = \"{value}\"")),
        );
        lines.extend(
            policy
                .reservations
                .iter()
                .map(|(agent, kept)| format!("reservations.{} = \"{kept}\"", key(agent.as_str()))),
        );
        lines.join("\n") + "\n"
    };
    if roles.is_empty() {
        "[roles]\n".into()
    } else {
        roles.iter().map(table).collect::<Vec<_>>().join("\n")
    }
}

impl RolePolicy {
    /// What it states, apart from its weight and its reservations.
    pub(crate) fn settings(&self) -> Vec<(&'static str, String)> {
        let all = [
            ("guarantee", self.guarantee.to_string()),
            ("limit", self.limit.to_string()),
            ("min-run", self.min_run.map(format_duration).unwrap_or_default()),
            ("max-grace", self.max_grace.map(format_duration).unwrap_or_default()),
            ("revoke-under", self.revoke_under.map(format_duration).unwrap_or_default()),
            ("max-wait", self.max_wait.map(format_duration).unwrap_or_default()),
        ];
        all.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FULL: &str = r#"[roles.eng]
weight = 3.2
guarantee = "cpus=4,gpus=0"
limit = "mem=1.5GiB"
min-run = "1m 30s"
max-grace = "0s"
revoke-under = "10s"
max-wait = "2h"
reservations."node-1.example" = "gpus=2"

[roles."eng/search"]
weight = 1
"#;

    #[test]
    fn a_file_reads_back_however_it_was_saved() {
        for text in [
            FULL.into(),
            format!("\u{feff}{}", FULL.replace('\n', " \r\n\r\n")),
            FULL.replace("3.2", "'3.20'"),
        ] {
            assert_eq!(format_roles(&parse_roles(&text).unwrap()), FULL);
        }
        assert_eq!(parse_roles(&format_roles(&BTreeMap::new())), Ok(BTreeMap::new()));
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (right, wrong, message) in [
            (
                "weight = 3.2",
                "wieght = 3.2",
                "line 2: unknown field `wieght`, expected one of `weight`",
            ),
            ("3.2", "nan", "line 2: \"NaN\" is not a weight"),
            ("1.5GiB", "1.5GiG", "line 4: \"1.5GiG\" has an unknown unit"),
            ("\"1m 30s\"", "90", "line 5: \"90\" is not a duration"),
            ("eng/search", "eng//search", "line 11: \"eng//search\" cannot be a role's name"),
            ("\"eng/search\"", "eng", "line 11: duplicate key"),
            ("[roles.eng]", "[role.eng]", "line 1: unknown field `role`"),
            (FULL, "", "it has no roles"),
        ] {
            let error = parse_roles(&FULL.replace(right, wrong)).unwrap_err().to_string();
            assert!(error.starts_with(message), "{error}");
        }
    }
}
