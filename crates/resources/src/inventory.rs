use std::str::FromStr;

use crate::{Kind, ParseError, Ports, Resources, UNIT, list};

/// What an operator says that a machine has. Unlike in a shape, `ports` lists port numbers.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Inventory {
    /// Everything but ports.
    pub scalars: Resources,
    /// The ports, if any were named.
    pub ports: Option<Ports>,
}

impl FromStr for Inventory {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut inventory = Self::default();
        for (kind, value) in list::split(text)? {
            if kind == Kind::PORTS {
                inventory.ports = Some(value.parse()?);
                continue;
            }
            let amount = kind.parse_amount(value)?;
            if kind == Kind::GPUS && !amount.is_multiple_of(UNIT) {
                return Err(ParseError::new(value, "is not a whole number of gpus"));
            }
            inventory.scalars = inventory.scalars.with(kind, amount);
        }
        Ok(inventory)
    }
}
