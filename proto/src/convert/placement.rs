//! The messages that say on which agents tasks go.

use offerd_model::{Constraint, CpuSpeed, Invalid, Placement, Strategy};

use super::{duration, each, names, optional, put_duration, put_names};
use crate::v1;

impl From<Placement> for v1::Placement {
    fn from(placement: Placement) -> Self {
        let (strategy, spread_over) = match placement.strategy {
            Strategy::Pack => (v1::Strategy::Pack, String::new()),
            Strategy::Spread => (v1::Strategy::Spread, String::new()),
            Strategy::SpreadOver(attribute) => (v1::Strategy::Spread, attribute.to_string()),
            _ => (v1::Strategy::Balance, String::new()),
        };
        let constraint = |constraint: &Constraint| v1::Constraint {
            rule: constraint.rule().to_string(),
            preferred_for: constraint.wait().and_then(put_duration),
        };
        Self {
            strategy: strategy.into(),
            spread_over,
            constraints: placement.constraints.iter().map(constraint).collect(),
            labels: put_names(&placement.labels),
            gang: placement.gang.unwrap_or(0),
        }
    }
}

impl TryFrom<v1::Placement> for Placement {
    type Error = Invalid;

    fn try_from(wire: v1::Placement) -> Result<Self, Invalid> {
        let mut placement = Self::default();
        placement.strategy = match (wire.strategy.try_into(), optional(&wire.spread_over)?) {
            (Ok(v1::Strategy::Unspecified | v1::Strategy::Balance), None) => Strategy::Balance,
            (Ok(v1::Strategy::Pack), None) => Strategy::Pack,
            (Ok(v1::Strategy::Spread), over) => over.map_or(Strategy::Spread, Strategy::SpreadOver),
            (Ok(_), Some(_)) => return Err(Invalid::new("spread_over needs the strategy SPREAD")),
            (Err(_), _) => {
                return Err(Invalid::new("the strategy is one that this release does not know"));
            }
        };
        placement.constraints = each(wire.constraints)?;
        placement.labels = names(&wire.labels)?;
        placement.gang = Some(wire.gang).filter(|&size| size > 0);
        Ok(placement)
    }
}

impl TryFrom<v1::Constraint> for Constraint {
    type Error = Invalid;

    fn try_from(wire: v1::Constraint) -> Result<Self, Invalid> {
        Ok(duration(wire.preferred_for)?.into_iter().fold(wire.rule.parse()?, Self::preferred_for))
    }
}

/// For a view. What only a later release can read is left out, so that the rest can be shown.
pub(super) fn placement_to_show(wire: Option<v1::Placement>) -> Placement {
    let mut wire = wire.unwrap_or_default();
    wire.constraints.retain(|constraint| constraint.rule.parse::<Constraint>().is_ok());
    wire.strategy = wire.strategy().into();
    wire.try_into().unwrap_or_default()
}

pub(super) fn cpu_speed(thousandths: u32) -> Result<CpuSpeed, Invalid> {
    if thousandths == 0 {
        Ok(CpuSpeed::default())
    } else {
        CpuSpeed::from_thousandths(thousandths.into())
    }
}

pub(super) fn put_cpu_speed(speed: CpuSpeed) -> u32 {
    speed.thousandths() as u32
}
