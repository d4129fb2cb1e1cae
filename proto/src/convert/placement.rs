//! The messages that say on which agents tasks go.

use offerd_model::constraint::ConstraintParts;
use offerd_model::{
    Constraint, CpuSpeed, Invalid, Placement, PlacementParts, Strategy, StrategyCases,
};

use super::{duration, each, names, optional, put_duration, put_each, put_names, put_optional};
use crate::v1;

impl From<Placement> for v1::Placement {
    fn from(placement: Placement) -> Self {
        let PlacementParts { strategy, constraints, labels, gang } = placement.into();
        let (strategy, spread_over) = match strategy.into() {
            StrategyCases::Balance => (v1::Strategy::Balance, None),
            StrategyCases::Pack => (v1::Strategy::Pack, None),
            StrategyCases::Spread => (v1::Strategy::Spread, None),
            StrategyCases::SpreadOver(attribute) => (v1::Strategy::Spread, Some(attribute)),
        };
        Self {
            strategy: strategy.into(),
            spread_over: put_optional(spread_over),
            constraints: put_each(constraints),
            labels: put_names(&labels),
            gang: gang.unwrap_or(0),
        }
    }
}

impl TryFrom<v1::Placement> for Placement {
    type Error = Invalid;

    fn try_from(wire: v1::Placement) -> Result<Self, Invalid> {
        use v1::Strategy::{Balance, Pack, Spread, Unspecified};
        let v1::Placement { strategy, spread_over, constraints, labels, gang } = wire;
        let strategy = match (strategy.try_into(), optional(&spread_over)?) {
            (Ok(Unspecified | Balance), None) => Strategy::Balance,
            (Ok(Pack), None) => Strategy::Pack,
            (Ok(Spread), over) => over.map_or(Strategy::Spread, Strategy::SpreadOver),
            (Ok(Unspecified | Balance | Pack), Some(_)) => {
                return Err(Invalid::new("spread_over needs the strategy SPREAD"));
            }
            (Err(_), _) => {
                return Err(Invalid::new("the strategy is one that this release does not know"));
            }
        };
        let placement = PlacementParts {
            strategy,
            constraints: each(constraints)?,
            labels: names(&labels)?,
            gang: Some(gang).filter(|&size| size > 0),
        };
        Ok(placement.into())
    }
}

impl From<Constraint> for v1::Constraint {
    fn from(constraint: Constraint) -> Self {
        let ConstraintParts { rule, wait } = constraint.into();
        Self { rule: rule.to_string(), preferred_for: wait.and_then(put_duration) }
    }
}

/// This only decodes. A constraint is validated with its demand.
impl TryFrom<v1::Constraint> for Constraint {
    type Error = Invalid;

    fn try_from(v1::Constraint { rule, preferred_for }: v1::Constraint) -> Result<Self, Invalid> {
        let must = Self::decode(&rule)?;
        Ok(match duration(preferred_for)? {
            Some(wait) => must.preferred_for(wait),
            None => must,
        })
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
