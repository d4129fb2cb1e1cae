//! What `ListShortages` lists.

use offerd_model::Invalid;
use offerd_model::shortage::{Shortage, ShortageParts};

use super::{each, field, put_each};
use crate::v1;

impl From<Shortage> for v1::Shortage {
    fn from(shortage: Shortage) -> Self {
        let ShortageParts { role, shape, count, constraints, needs, gang } = shortage.into();
        Self {
            role: role.to_string(),
            shape: Some((&shape).into()),
            count,
            constraints: put_each(constraints),
            needs,
            gang: gang.unwrap_or(0),
        }
    }
}

impl TryFrom<v1::Shortage> for Shortage {
    type Error = Invalid;

    fn try_from(wire: v1::Shortage) -> Result<Self, Invalid> {
        let v1::Shortage { role, shape, count, constraints, needs, gang } = wire;
        let shortage = ShortageParts {
            role: role.parse()?,
            shape: field(shape)?,
            count,
            constraints: each(constraints)?,
            needs,
            gang: Some(gang).filter(|&size| size > 0),
        };
        Ok(shortage.into())
    }
}
