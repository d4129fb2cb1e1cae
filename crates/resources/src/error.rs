/// Text that does not describe resources. The message quotes the text and says what to write.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(String);

impl ParseError {
    #[doc(hidden)]
    pub fn new(text: &str, problem: impl std::fmt::Display) -> Self {
        const QUOTED_CHARS: usize = 40;
        let shown: String = text.chars().take(QUOTED_CHARS).collect();
        let cut = if shown.len() < text.len() { "..." } else { "" };
        Self(format!("{shown:?}{cut} {problem}"))
    }
}
