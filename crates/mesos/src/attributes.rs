//! An attribute's type. In offerd every value is text, and Mesos gave each a type by how it was written.

use serde_json::{Value, json};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Attribute<'a> {
    Scalar(f64),
    /// As in `[1-5]`. There is only one, since an attribute of offerd has no comma.
    Range(u64, u64),
    Text(&'a str),
}

impl<'a> Attribute<'a> {
    pub(crate) fn of(text: &'a str) -> Self {
        let range = || {
            let (begin, end) = text.strip_prefix('[')?.strip_suffix(']')?.split_once('-')?;
            Some(Self::Range(begin.trim().parse().ok()?, end.trim().parse().ok()?))
        };
        let number = text.parse().ok().filter(|number: &f64| number.is_finite());
        number.map(Self::Scalar).or_else(range).unwrap_or(Self::Text(text))
    }

    pub(crate) fn describe(self, name: &str) -> Value {
        let (kind, value) = match self {
            Self::Scalar(number) => ("SCALAR", json!({"value": number})),
            Self::Range(begin, end) => ("RANGES", json!({"range": [{"begin": begin, "end": end}]})),
            Self::Text(text) => ("TEXT", json!({"value": text})),
        };
        json!({"name": name, "type": kind, kind.to_lowercase(): value})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_finite_number_is_a_scalar() {
        assert_eq!(["7", "-0.5"].map(Attribute::of), [7.0, -0.5].map(Attribute::Scalar));
        assert_eq!(Attribute::of("[1-5]"), Attribute::Range(1, 5));
        for text in ["a7", "1.2.3", "nan", "inf", "123e456", "[a-b]"] {
            assert_eq!(Attribute::of(text), Attribute::Text(text));
        }
    }
}
