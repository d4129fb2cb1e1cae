//! Names that people choose. They are safe in a path, a table and a log line.
//!
//! Stored names are read with these parsers too, so they must go on accepting all that they ever have.
//! A stricter rule belongs in the `validate` of the request that brings a new name.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::{Invalid, limits};

macro_rules! name {
    ($(#[$meta:meta])* $name:ident, $check:expr) => {
        $(#[$meta])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(Arc<str>);

        impl $name {
            /// The name as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                let text = text.trim();
                $check(text).map(|()| Self(text.into()))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }

        serialize_as_text!($name);
    };
}

name!(
    /// Names an agent. It is unique in the cluster.
    AgentName, |text| check_word(text, "an agent's name")
);
name!(
    /// Names a demand. It is unique within its framework.
    DemandId, |text| check_word(text, "a demand's id")
);
name!(
    /// Names a role, such as `eng` or `eng/search`.
    RoleName, check_role
);

name!(
    /// Marks tasks, so that others can ask to be near them or away from them.
    Label,
    |text| check_word(text, "a label")
);

name!(
    /// Names an attribute of agents. Every agent has `agent`, which is its name, `cpu-speed` and `rack-or-agent`.
    AttributeName,
    |text| check_word(text, "an attribute's name")
);

name!(
    /// Names a secret. It is unique within its role.
    SecretName,
    |text| check_word(text, "a secret's name")
);

name!(
    /// Names a volume. It is unique within its role.
    VolumeName,
    |text| check_word(text, "a volume's name")
);

name!(
    /// Names a service. It is unique within its role.
    ServiceName,
    |text| check_word(text, "a service's name")
);

name!(
    /// Names a schedule. It is unique within its role.
    ScheduleName,
    |text| check_word(text, "a schedule's name")
);

impl AttributeName {
    #[doc(hidden)]
    pub const RACK: &str = "rack";
    pub(crate) const RACK_OR_AGENT: &str = "rack-or-agent";
    pub(crate) const AGENT: &str = "agent";
    pub(crate) const CPU_SPEED: &str = "cpu-speed";

    pub(crate) fn agent() -> Self {
        Self(Self::AGENT.into())
    }

    /// A name for offerd's own use. It has a colon, so no user's text can parse to it.
    pub(crate) fn reserved(prefix: &str, name: &str) -> Self {
        Self(format!("{prefix}:{name}").into())
    }

    /// Whether each agent has a value of its own.
    #[doc(hidden)]
    pub fn is_agent(&self) -> bool {
        self.as_str() == Self::AGENT
    }
}

impl RoleName {
    /// The role above this one: `eng` for `eng/search`.
    pub fn parent(&self) -> Option<Self> {
        self.0.rsplit_once('/').map(|(parent, _)| Self(parent.into()))
    }

    /// Whether this is `other`, or beneath it.
    pub fn is_within(&self, other: &Self) -> bool {
        self.0.strip_prefix(&*other.0).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// This role, and then each above it.
    pub fn lineage(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), Self::parent)
    }
}

/// The role named `default`.
impl Default for RoleName {
    fn default() -> Self {
        Self("default".into())
    }
}

fn is_word(text: &str) -> bool {
    text.len() <= limits::NAME_BYTES
        && text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
}

pub(crate) fn check_word(text: &str, what: &str) -> Result<(), Invalid> {
    if is_word(text) {
        return Ok(());
    }
    let most = limits::NAME_BYTES;
    Err(Invalid::text(
        text,
        format!(
            "cannot be {what}: use up to {most} letters, digits, '_', '-' and '.', starting with a letter or digit"
        ),
    ))
}

fn check_role(text: &str) -> Result<(), Invalid> {
    let (bytes, depth) = (limits::ROLE_BYTES, limits::ROLE_DEPTH);
    if text.len() > bytes || text.split('/').count() > depth {
        return Err(Invalid::text(
            text,
            format!("is too long for a role: use up to {bytes} characters and {depth} levels"),
        ));
    }
    if !text.split('/').all(is_word) {
        return Err(Invalid::text(
            text,
            "cannot be a role's name: use letters, digits, '_', '-' and '.', with '/' between levels",
        ));
    }
    Ok(())
}

/// Checks free text that names something: any characters will do but control characters.
pub fn check_label(text: &str, what: &str) -> Result<(), Invalid> {
    if text.len() > limits::NAME_BYTES {
        let most = limits::NAME_BYTES;
        return Err(Invalid::text(text, format!("is too long for {what}: use up to {most} bytes")));
    }
    if text.chars().any(char::is_control) {
        return Err(Invalid::text(
            text,
            format!("cannot be {what}: leave out the control characters"),
        ));
    }
    Ok(())
}

/// Checks that a constraint could name this value of an attribute.
pub(crate) fn check_value(text: &str) -> Result<(), Invalid> {
    check_label(text, "an attribute's value")?;
    if text.is_empty() || text.contains([',', '|', '=', '<', '>']) {
        return Err(Invalid::text(
            text,
            "cannot be an attribute's value: give one value, with none of , | = < >",
        ));
    }
    Ok(())
}

/// An agent's attributes, such as `rack=a`. Cheap to clone.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize)]
pub struct Attributes(Arc<BTreeMap<String, String>>);

impl Attributes {
    /// Checks and collects keys and values.
    pub fn new(pairs: impl IntoIterator<Item = (String, String)>) -> Result<Self, Invalid> {
        let mut map = BTreeMap::new();
        for (key, value) in pairs {
            let (key, value) = (key.parse::<AttributeName>()?.to_string(), value.trim().to_owned());
            check_value(&value)?;
            if [AttributeName::AGENT, AttributeName::CPU_SPEED].contains(&key.as_str()) {
                return Err(Invalid::text(
                    &key,
                    "is an attribute that every agent has: use --name or --cpu-speed",
                ));
            }
            if map.contains_key(&key) {
                return Err(Invalid::text(&key, "is given twice as an attribute: keep one"));
            }
            if map.len() == limits::ATTRIBUTES {
                let most = limits::ATTRIBUTES;
                return Err(Invalid::new(format!("an agent can have {most} attributes at most")));
            }
            map.insert(key, value);
        }
        Ok(Self(Arc::new(map)))
    }

    /// For attributes that a master has accepted before, perhaps under the rules of an earlier release.
    #[doc(hidden)]
    pub fn unchecked(attributes: BTreeMap<String, String>) -> Self {
        Self(Arc::new(attributes))
    }

    /// The value of one attribute.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// Keys and values, in order of key.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_a_folder_or_drive_a_terminal() {
        for text in ["", "..", "a/b", "-a", "a b", "a\x1b[2J", &"a".repeat(254)] {
            assert!(text.parse::<AgentName>().is_err(), "{text:?}");
        }
        assert!("node-7.example.org".parse::<AgentName>().is_ok());
    }

    #[test]
    fn a_role_has_no_empty_level() {
        for text in ["/a", "a/", "a//b", "a/../b", "a/b/c/d/e/f/g/h/i"] {
            assert!(text.parse::<RoleName>().is_err(), "{text:?}");
        }
        assert_eq!(" eng/search ".parse::<RoleName>().unwrap().as_str(), "eng/search");
    }
}
