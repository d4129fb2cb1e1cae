/// A value that offerd does not accept. The message is one line, and says what would do.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);

impl Invalid {
    /// An error with this message.
    pub fn new(message: impl Into<String>) -> Self {
        // A library's error can quote input as it is.
        let escaped =
            |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
        Self(message.into().chars().map(escaped).collect())
    }

    /// An error about `text`, which is quoted, escaped and cut short.
    pub fn text(text: &str, problem: impl std::fmt::Display) -> Self {
        offerd_resources::ParseError::new(text, problem).into()
    }
}

impl From<offerd_resources::ParseError> for Invalid {
    fn from(error: offerd_resources::ParseError) -> Self {
        Self(error.to_string())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_message_is_one_line() {
        assert_eq!(super::Invalid::new("é\nb\u{1b}").to_string(), "é\\nb\\u{1b}");
    }
}
