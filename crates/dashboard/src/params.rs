//! The fields of a query or of a form, and links that carry such fields.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use offerd_client::Invalid;

/// A field that is missing is the same as one that was left empty.
#[derive(Debug, Clone, Default)]
pub(crate) struct Params(BTreeMap<String, String>);

impl Params {
    pub(crate) fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().collect())
    }

    /// Without the spaces around it.
    pub(crate) fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", |value| value.trim())
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        !self.text(name).is_empty()
    }

    /// Whether a checkbox is ticked.
    pub(crate) fn is_on(&self, name: &str) -> bool {
        self.text(name) == "true"
    }

    pub(crate) fn optional<T: FromStr<Err: Display>>(
        &self,
        name: &str,
    ) -> Result<Option<T>, Invalid> {
        self.read(name, str::parse)
    }

    pub(crate) fn required<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T, Invalid> {
        self.optional(name)?.ok_or_else(|| missing(name))
    }

    pub(crate) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, Invalid> {
        self.read(name, |text| {
            text.parse()
                .map_err(|_| Invalid::text(text, "is not a number from 0 up, or is too large"))
        })
    }

    /// An error names the field.
    pub(crate) fn read<T, E: Display>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Invalid> {
        let parsed = self.has(name).then(|| parse(self.text(name))).transpose();
        parsed.map_err(|error| Invalid::new(format!("{name}: {error}")))
    }

    /// The one of `all` that has this word.
    pub(crate) fn choice<T: Display + Copy>(
        &self,
        name: &str,
        all: &[T],
    ) -> Result<Option<T>, Invalid> {
        self.read(name, |word| {
            let found =
                all.iter().copied().find(|each| each.to_string().eq_ignore_ascii_case(word));
            found.ok_or_else(|| {
                Invalid::text(word, format!("is not one of {}", offerd_text::listed(all)))
            })
        })
    }

    pub(crate) fn required_choice<T: Display + Copy>(
        &self,
        name: &str,
        all: &[T],
    ) -> Result<T, Invalid> {
        self.choice(name, all)?.ok_or_else(|| missing(name))
    }

    /// Whether `texts` has each word of the field `q`, in any case.
    pub(crate) fn finds(&self, texts: impl FnOnce() -> String) -> bool {
        if !self.has("q") {
            return true;
        }
        let texts = texts().to_lowercase();
        self.text("q").to_lowercase().split_whitespace().all(|word| texts.contains(word))
    }

    #[must_use]
    pub(crate) fn with(&self, name: &str, value: impl Display) -> Self {
        let mut params = self.clone();
        params.0.insert(name.into(), value.to_string());
        params
    }

    /// A link to `page` with these fields. It is relative, so it keeps the token and any prefix of a proxy.
    pub(crate) fn link(&self, page: &str) -> String {
        let fields = self.0.iter().filter(|(_, value)| !value.is_empty());
        match form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish() {
            none if none.is_empty() => page.into(),
            query => format!("{page}?{query}"),
        }
    }
}

/// A link to `page` with one field.
pub(crate) fn link(page: &str, name: &str, value: impl Display) -> String {
    Params::default().with(name, value).link(page)
}

fn missing(name: &str) -> Invalid {
    Invalid::new(format!("{name}: it is missing"))
}
