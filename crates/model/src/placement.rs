use std::fmt;
use std::str::FromStr;

use crate::{AttributeName, Constraint, Invalid, Label, limits};

record! {
    /// On which agents a demand's tasks go.
    #[derive(Default, Eq, serde::Serialize)]
    pub struct Placement from PlacementParts {
        /// How to choose among the agents that have room.
        pub strategy: Strategy,
        /// Which agents will do.
        pub constraints: Vec<Constraint>,
        /// What its tasks are called in the `near` and `away from` constraints of any framework.
        pub labels: Vec<Label>,
        /// Its tasks are offered, launched and revoked this many at a time.
        pub gang: Option<u32>,
    }
}

open_enum! {
    /// How to choose among the agents that have room.
    #[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
    pub enum Strategy into StrategyCases {
        /// Where it leaves the least that no shape in demand could use.
        #[default]
        Balance,
        /// On as few agents as will hold the demand's tasks.
        Pack,
        /// On the agent that has the fewest of the demand's tasks.
        Spread,
        /// Where this attribute has the value with the fewest of them. Agents without it are not used.
        SpreadOver(attribute: AttributeName),
    }
}

impl Placement {
    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        self.constraints.iter().try_for_each(Constraint::validate)?;
        let problem = if self.constraints.len() > limits::CONSTRAINTS {
            format!(
                "a demand can have {} constraints: list several values in one, as agent=n1,n2",
                limits::CONSTRAINTS
            )
        } else if self.constraints.iter().map(|each| each.rule().to_string().len()).sum::<usize>()
            > limits::CONSTRAINT_BYTES
        {
            format!(
                "a demand's constraints can have {} KiB together: give the agents an attribute, and test that",
                limits::CONSTRAINT_BYTES >> 10
            )
        } else if self.labels.len() > limits::LABELS {
            format!("a demand can have {} labels: use fewer", limits::LABELS)
        } else if self.gang.is_some_and(|size| !(1..=limits::GANG).contains(&size)) {
            format!("a gang can have from 1 to {} tasks", limits::GANG)
        } else {
            return Ok(());
        };
        Err(Invalid::new(problem))
    }
}

/// What differs from the default, as `gang of 4; pack; rack=a`.
impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gang = self.gang.map(|size| format!("gang of {size}")).into_iter();
        let parts = gang
            .chain((self.strategy != Strategy::Balance).then(|| self.strategy.to_string()))
            .chain(self.constraints.iter().map(ToString::to_string))
            .chain(self.labels.iter().map(|label| format!("label {label}")));
        f.write_str(&parts.collect::<Vec<_>>().join("; "))
    }
}

/// `balance`, `pack`, `spread`, or `spread=rack`.
impl FromStr for Strategy {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (word, attribute) =
            text.split_once('=').map_or((text, None), |(word, rest)| (word, Some(rest.trim())));
        match (word.trim().to_ascii_lowercase().as_str(), attribute) {
            ("balance", None) => Ok(Self::Balance),
            ("pack", None) => Ok(Self::Pack),
            ("spread", None | Some(AttributeName::AGENT)) => Ok(Self::Spread),
            ("spread", Some(attribute)) => attribute.parse().map(Self::SpreadOver),
            _ => Err(Invalid::text(
                text,
                "is not a placement: use balance, pack, spread or spread=ATTRIBUTE",
            )),
        }
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Balance => f.write_str("balance"),
            Self::Pack => f.write_str("pack"),
            Self::Spread => f.write_str("spread"),
            Self::SpreadOver(attribute) => write!(f, "spread={attribute}"),
        }
    }
}

serialize_as_text!(Strategy);
