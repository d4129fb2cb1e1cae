//! Secrets: values that belong to a role, and that only its tasks are given.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::Serialize;

use crate::{Invalid, Registry, RoleName, SecretName, Time, limits};

/// The bytes of a secret. They are never printed, even by `Debug`.
#[derive(Clone, PartialEq, Eq)]
pub struct SecretValue(Arc<[u8]>);

impl SecretValue {
    /// Any bytes will do for a file. A variable needs text.
    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        Self(bytes.as_ref().into())
    }

    /// The bytes as they were set.
    #[doc(hidden)]
    pub fn expose(&self) -> &[u8] {
        &self.0
    }

    /// The value without what `echo` and editors add to a text: a byte-order mark, and the end of its last line.
    #[doc(hidden)]
    pub fn expose_text(&self) -> Option<&str> {
        let text = str::from_utf8(&self.0).ok().filter(|text| !text.contains('\0'))?;
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        Some(text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text))
    }

    /// The user and the password, if it is a login for a registry.
    #[doc(hidden)]
    pub fn expose_login(&self) -> Option<(&str, &str)> {
        self.expose_text()?.trim().split_once(':')
    }
}

impl fmt::Debug for SecretValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SecretValue")
    }
}

record! {
    /// A secret to set.
    pub struct SecretSpec from SecretSpecParts {
        /// Its name, which is unique within its role.
        pub name: SecretName,
        /// Only tasks of this very role can have it. `None` is the credential's first role, else `default`.
        pub role: Option<RoleName>,
        /// Its value.
        pub value: SecretValue,
        /// With this, the value is `USER:PASSWORD`, and the role's images are pulled from this registry with it.
        pub registry: Option<Registry>,
    }
}

impl SecretSpec {
    /// A secret in the credential's role.
    pub fn new(name: SecretName, value: SecretValue) -> Self {
        Self { name, role: None, value, registry: None }
    }

    /// Checks what the master would check.
    pub fn validate(&self) -> Result<(), Invalid> {
        let problem = if self.value.expose_text() == Some("") {
            "the secret's value is empty".into()
        } else if self.value.expose().len() > limits::SECRET_BYTES {
            format!("a secret can have {} KiB at most", limits::SECRET_BYTES >> 10)
        } else if self.registry.is_some() && self.value.expose_login().is_none() {
            "a login for a registry has the form USER:PASSWORD".into()
        } else {
            return Ok(());
        };
        Err(Invalid::new(problem))
    }
}

record! {
    /// All that can be seen of a secret.
    #[derive(Serialize)]
    pub struct SecretView from SecretViewParts {
        /// Its name.
        pub name: SecretName,
        /// Its role.
        pub role: RoleName,
        /// The registry for which it is the role's login.
        pub registry: Option<Registry>,
        /// When it was last set.
        pub set_at: Time,
        /// The name of the credential that set it.
        pub set_by: String,
        /// Whether the leader has the key that decrypts it. After a restore it may not.
        pub readable: bool,
    }
}

record! {
    /// How a task is given a secret of its role.
    #[derive(Eq)]
    pub struct SecretUse from SecretUseParts {
        /// The secret.
        pub name: SecretName,
        /// The variable to set.
        pub variable: String,
        /// Whether the variable has the path of a file with the value, and not the value itself.
        pub as_file: bool,
    }
}

impl SecretUse {
    /// The value in a variable of the secret's own name.
    pub fn in_variable(name: SecretName) -> Self {
        Self { variable: name.to_string(), name, as_file: false }
    }

    /// The value in a file, whose path is in a variable of the secret's name with `_FILE` added.
    pub fn in_file(name: SecretName) -> Self {
        Self { variable: format!("{name}_FILE"), name, as_file: true }
    }

    /// Reads `NAME` or `NAME=VARIABLE`. `by_default` is one of the two constructors.
    #[doc(hidden)]
    pub fn parse(text: &str, by_default: fn(SecretName) -> Self) -> Result<Self, Invalid> {
        match text.split_once('=') {
            Some((name, variable)) => {
                Ok(Self { variable: variable.trim().into(), ..by_default(name.parse()?) })
            }
            None => Ok(by_default(text.parse()?)),
        }
    }
}

/// `NAME` or `NAME=VARIABLE`, for a value in a variable.
impl FromStr for SecretUse {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::parse(text, Self::in_variable)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_the_same_however_it_was_saved_and_keeps_all_else() {
        for saved in ["a b", "a b\n", "a b\r\n", "\u{feff}a b\r\n"] {
            assert_eq!(SecretValue::new(saved).expose_text(), Some("a b"));
        }
        assert_eq!(SecretValue::new(" a\nb\n\n").expose_text(), Some(" a\nb\n"));
        assert_eq!(
            [b"a\0", b"a\xff"].map(|own| SecretValue::new(own).expose_text().is_some()),
            [false; 2]
        );
        assert_eq!(SecretValue::new("ann:p:w\n").expose_login(), Some(("ann", "p:w")));
        assert!(!format!("{:?}", SecretValue::new("hunter2")).contains("hunter2"));
    }
}
