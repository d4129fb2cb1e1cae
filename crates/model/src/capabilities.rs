//! What an agent can do, and what a task needs it to do. `spec.rs` lists the capabilities.

use std::fmt;

use offerd_resources::{Kind, Resources};

use crate::constraint::{Rule, Test};
use crate::{AttributeName, Capability, Constraint, Invalid};

/// A set of things that an agent can do, or that a task needs its agent to do.
///
/// [`TaskSpec::needs`](crate::TaskSpec::needs) gives those of a task. The default is the empty set.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Capabilities(u64);

/// This bit stands for all the names that only a later release knows.
const UNKNOWN: u64 = 1 << 63;
const _: () = assert!(Capability::ALL.len() < 64);

impl Capabilities {
    /// Those that are in either set.
    #[must_use]
    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Whether the set is empty.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

#[doc(hidden)]
impl Capabilities {
    /// All that this release knows. Its keeper has every one, and so has its agent if its machine allows.
    pub const KNOWN: Self = Self((1 << Capability::ALL.len()) - 1);

    /// Any name is accepted, since a peer may be of a later release.
    pub fn from_names(names: &[String]) -> Self {
        let bit = |name: &String| {
            let known = Capability::ALL.iter().find(|known| known.name() == name);
            known.map_or(UNKNOWN, |&known| Self::from(known).0)
        };
        Self(names.iter().map(bit).fold(0, |all, bit| all | bit))
    }

    /// The names of those that this release knows.
    pub fn names(self) -> Vec<String> {
        self.iter().map(|capability| capability.name().into()).collect()
    }

    /// Those that this release knows.
    pub fn iter(self) -> impl Iterator<Item = Capability> {
        Capability::ALL.iter().copied().filter(move |&each| self.has(each))
    }

    #[must_use]
    pub fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    #[must_use]
    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn has(self, capability: Capability) -> bool {
        self.0 & Self::from(capability).0 != 0
    }

    /// Adds what follows from a task's resources: a container sees a GPU only if its agent can pass it on.
    #[must_use]
    pub fn for_shape(self, shape: &Resources) -> Self {
        let needs_gpus = self.has(Capability::Containers) && shape.get(&Kind::GPUS) > 0;
        if needs_gpus { self.union(Capability::ContainerGpus.into()) } else { self }
    }

    /// What they let an agent do, in words that can follow "can".
    pub fn actions(self) -> String {
        self.iter().map(Capability::action).collect::<Vec<_>>().join(" and ")
    }

    /// Refuses a need that this release does not know. The master would drop the field that has
    /// the need from each task, so not even an agent with the capability could run them rightly.
    pub fn validate_as_needs(self) -> Result<(), Invalid> {
        if self.0 & UNKNOWN == 0 {
            return Ok(());
        }
        Err(Invalid::new(format!(
            "the tasks need something that this master does not know: name only {}, or upgrade it",
            Self::KNOWN.names().join(", ")
        )))
    }
}

impl From<Capability> for Capabilities {
    fn from(capability: Capability) -> Self {
        Self(1 << capability as u32)
    }
}

impl FromIterator<Capability> for Capabilities {
    fn from_iter<I: IntoIterator<Item = Capability>>(capabilities: I) -> Self {
        capabilities.into_iter().map(Self::from).fold(Self::default(), Self::union)
    }
}

impl fmt::Debug for Capabilities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unknown = (self.0 & UNKNOWN != 0).then_some("other");
        f.debug_set().entries(self.iter().map(Capability::name).chain(unknown)).finish()
    }
}

/// Placement treats a need as a constraint on an attribute that no user can name.
///
/// An agent has the attribute `lacks:NAME` for each capability that it lacks. Marking what is
/// lacking, and not what is there, costs nothing for the agents that are up to date.
impl Capability {
    /// The attribute and value of an agent that lacks this capability.
    pub(crate) fn lacking_fact(self) -> (AttributeName, String) {
        (AttributeName::reserved("lacks", self.name()), "true".into())
    }

    /// The constraint that only agents with this capability meet. It is for the allocator, and
    /// must not be shown or sent to anyone.
    pub fn constraint(self) -> Constraint {
        let (attribute, value) = self.lacking_fact();
        Constraint::must(Rule { attribute, test: Test::NoneOf([value].into()) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Attributes;

    #[test]
    fn a_name_of_a_later_release_is_tolerated_in_an_agent_and_refused_as_a_need() {
        let later = Capabilities::from_names(&["files".into(), "teleport".into()]);
        assert_eq!(later.intersection(Capabilities::KNOWN), Capability::Files.into());
        let error = later.validate_as_needs().unwrap_err().to_string();
        assert!(error.contains("does not know: name only files, "), "{error}");
        assert_eq!(Capabilities::from_names(&Capabilities::KNOWN.names()), Capabilities::KNOWN);
    }

    #[test]
    fn no_user_can_write_the_attribute_or_the_constraint_of_a_capability() {
        let (attribute, value) = Capability::Files.lacking_fact();
        assert!(Attributes::new([(attribute.to_string(), value)]).is_err());
        assert!(Constraint::decode(&Capability::Files.constraint().to_string()).is_err());
    }
}
