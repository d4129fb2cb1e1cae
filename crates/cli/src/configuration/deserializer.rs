//! Lets serde read a struct of options from their text.
//!
//! The options of a command share one flat set of names. So a field that is itself a struct, as clap's
//! `flatten` makes it, is read from the same settings as its parent.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use offerd_client::Invalid;
use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Error as _, IntoDeserializer, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};

use super::sources::Setting;

type Settings = BTreeMap<String, Setting>;

pub(super) fn read<T: DeserializeOwned>(settings: &Settings) -> Result<T, Invalid> {
    T::deserialize(Field::named("", settings)).map_err(|error| Invalid::new(error.to_string()))
}

/// For `deserialize_with`. Unlike serde's own `PathBuf`, this takes a path that is not UTF-8.
pub(crate) fn path<'de, D: Deserializer<'de>>(field: D) -> Result<Option<PathBuf>, D::Error> {
    let bytes = Option::<&[u8]>::deserialize(field)?;
    Ok(bytes.map(|bytes| OsString::from_vec(bytes.to_vec()).into()))
}

/// One field of a struct: an option, one value of a repeated option, or a group of options.
#[derive(Clone, Copy)]
struct Field<'de> {
    settings: &'de Settings,
    source: &'de str,
    values: &'de [OsString],
}

impl<'de> Field<'de> {
    fn named(name: &str, settings: &'de Settings) -> Self {
        match settings.get(name) {
            Some(Setting { source, values }) => Self { settings, source, values },
            None => Self { settings, source: "", values: &[] },
        }
    }

    /// Parses the field's one value, and puts its source in front of any error.
    fn parse<T>(self, parse: impl FnOnce(&'de OsStr) -> Result<T, Error>) -> Result<T, Error> {
        let value = self.values.first().map_or(OsStr::new(""), OsString::as_os_str);
        parse(value).map_err(|error| Error::custom(format_args!("{}: {error}", self.source)))
    }
}

impl<'de> Deserializer<'de> for Field<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.parse(|value| match value.to_str() {
            Some(text) => visitor.visit_borrowed_str(text),
            None => Err(Error::custom(format_args!("{value:?} is not UTF-8"))),
        })
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.parse(|value| match value.to_string_lossy().trim().to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => visitor.visit_bool(true),
            "false" | "no" | "off" | "0" => visitor.visit_bool(false),
            other => Err(Error::custom(format_args!("{other:?} is neither true nor false"))),
        })
    }

    /// Only paths are read as bytes.
    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.parse(|value| match value.as_bytes() {
            [] => Err(Error::custom("the path is empty: give one, or leave the option out")),
            bytes => visitor.visit_borrowed_bytes(bytes),
        })
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.values.is_empty() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = self.values.chunks(1).map(|values| Self { values, ..self });
        visitor.visit_seq(SeqDeserializer::new(items))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let entries = fields.iter().map(|&name| (name, Self::named(name, self.settings)));
        visitor.visit_map(MapDeserializer::new(entries))
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string byte_buf unit unit_struct
        newtype_struct tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'de> IntoDeserializer<'de> for Field<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
