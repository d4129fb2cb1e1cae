coded_enum! {
    /// How firmly a task holds its resources.
    pub enum Class {
        /// A class that this release does not know.
        Other = (0, "other"),
        /// It may be revoked to give another its share.
        Revocable = (1, "revocable"),
        /// It is within its role's guarantee, and is never revoked for another's sake.
        Guaranteed = (2, "guaranteed"),
        /// It uses cpus that other tasks hold and leave idle, and is evicted when they are needed.
        Borrowed = (3, "borrowed"),
    }
}

/// The classes that a demand takes. This is how a framework chooses which tasks get the guarantee.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Classes(u32);

impl Classes {
    /// Only guaranteed resources. Such a demand has the first call on its role's guarantee.
    pub const GUARANTEED: Self = Self::only(Class::Guaranteed);
    /// Only revocable resources. Its tasks leave the guarantee to others, and are never promoted.
    pub const REVOCABLE: Self = Self::only(Class::Revocable);
    /// Only borrowed resources. Its tasks start only where an agent lends.
    pub const BORROWED: Self = Self::only(Class::Borrowed);

    const fn only(class: Class) -> Self {
        Self(1 << class as u32)
    }

    /// These, and `class` too.
    #[must_use]
    pub const fn with(self, class: Class) -> Self {
        Self(self.0 | Self::only(class).0)
    }

    /// Whether `class` is one of them.
    pub fn contains(self, class: Class) -> bool {
        self.0 & Self::only(class).0 != 0
    }

    /// Each of them.
    pub fn iter(self) -> impl Iterator<Item = Class> {
        Class::ALL.iter().copied().filter(move |&class| self.contains(class))
    }
}

/// Guaranteed resources while the role's guarantee lasts, and then revocable ones.
impl Default for Classes {
    fn default() -> Self {
        Self(Self::GUARANTEED.0 | Self::REVOCABLE.0)
    }
}

/// No class at all stands for the default.
impl FromIterator<Class> for Classes {
    fn from_iter<I: IntoIterator<Item = Class>>(classes: I) -> Self {
        classes.into_iter().map(Self::only).reduce(|a, b| Self(a.0 | b.0)).unwrap_or_default()
    }
}
