/// Defines a struct that users of the client library see, and that may gain fields.
///
/// Such a struct is `#[non_exhaustive]`, which also stops our own crates from building or
/// destructuring it whole. So each record has a twin with the same fields, named `...Parts`, and
/// converts to and from it. The client library does not export the twin. Code that goes through the
/// twin fails to compile when the record gains a field.
macro_rules! record {
    (
        $(#[$meta:meta])*
        pub struct $name:ident from $parts:ident {
            $($(#[$field_meta:meta])* pub $field:ident: $type:ty,)*
        }
    ) => {
        $(#[$meta])*
        #[derive(Debug, Clone, PartialEq)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$field_meta])* pub $field: $type,)*
        }

        #[doc(hidden)]
        #[derive(Debug)]
        pub struct $parts {
            $(pub $field: $type,)*
        }

        impl From<$parts> for $name {
            fn from(parts: $parts) -> Self {
                Self { $($field: parts.$field,)* }
            }
        }

        impl From<$name> for $parts {
            fn from(record: $name) -> Self {
                Self { $($field: record.$field,)* }
            }
        }
    };
}

/// Defines an enum that users of the client library see, and that may gain variants.
///
/// Like a `record!` it has an exhaustive twin, so that our own crates can match it with no `_` arm.
macro_rules! open_enum {
    (
        $(#[$meta:meta])*
        pub enum $name:ident into $cases:ident {
            $($(#[$variant_meta:meta])* $variant:ident $(($value:ident: $type:ty))?,)*
        }
    ) => {
        $(#[$meta])*
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_meta])* $variant $(($type))?,)*
        }

        #[doc(hidden)]
        #[derive(Debug)]
        pub enum $cases {
            $($variant $(($type))?,)*
        }

        impl From<$name> for $cases {
            fn from(open: $name) -> Self {
                match open {
                    $($name::$variant $(($value))? => Self::$variant $(($value))?,)*
                }
            }
        }
    };
}

/// Defines `Capability` from a table, which gives each its name and what it lets an agent do.
macro_rules! capabilities {
    ($($variant:ident = ($name:literal, $action:literal),)*) => {
        /// Something that a task can need of its agent, and that not every agent can do.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Capability {
            $(#[doc = concat!("The agent can ", $action, ".")] $variant,)*
        }

        impl Capability {
            /// Every capability that this release knows.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Its name in the protocol.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// What it lets an agent do, in words that can follow "can".
            pub fn action(self) -> &'static str {
                match self {
                    $(Self::$variant => $action,)*
                }
            }
        }
    };
}

/// Defines an enum whose variants have a number on the wire and a word in listings.
macro_rules! coded_enum {
    (
        $(#[$meta:meta])*
        pub enum $name:ident {
            $($(#[$variant_meta:meta])* $variant:ident = ($code:literal, $word:literal),)*
        }
    ) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_meta])* $variant,)*
        }

        impl $name {
            /// Every value that this release knows.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The word for it in listings and JSON.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                }
            }

            /// Its number in the protocol.
            pub fn code(self) -> i32 {
                match self {
                    $(Self::$variant => $code,)*
                }
            }

            /// The value with this number in the protocol, if this release knows one.
            pub fn from_code(code: i32) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        serialize_as_text!($name);
    };
}

macro_rules! serialize_as_text {
    ($name:ident) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    };
}

/// Defines a number from 0.001 to `most` that is kept in thousandths, and is 1 by default.
macro_rules! factor {
    ($(#[$meta:meta])* pub struct $name:ident, most: $most:literal, else: $complaint:literal) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name(u32);

        impl $name {
            /// The value of this many thousandths.
            pub fn from_thousandths(thousandths: u64) -> Result<Self, Invalid> {
                if (1..=$most * UNIT).contains(&thousandths) {
                    Ok(Self(thousandths as u32))
                } else {
                    Err(Invalid::text(&Thousandths(thousandths).to_string(), $complaint))
                }
            }

            /// Its value in thousandths.
            pub fn thousandths(self) -> u64 {
                self.0.into()
            }
        }

        /// A value of 1.
        impl Default for $name {
            fn default() -> Self {
                Self(UNIT as u32)
            }
        }

        impl std::str::FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                let Thousandths(thousandths) =
                    text.parse().map_err(|_| Invalid::text(text, $complaint))?;
                Self::from_thousandths(thousandths)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(&Thousandths(self.thousandths()), f)
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serde::Serialize::serialize(&Thousandths(self.thousandths()), serializer)
            }
        }
    };
}
