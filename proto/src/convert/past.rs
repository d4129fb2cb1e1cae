//! The messages that say what roles were owed and what they received.

use offerd_model::Invalid;
use offerd_model::explanation::Wait;
use offerd_model::past::{
    PastExplanation, PastExplanationParts, PastPeriod, PastPeriodParts, PastWait, PastWaitParts,
    RolePast, RolePastParts,
};

use super::{each, optional_time, put_each, put_time, time};
use crate::v1;

impl From<PastWait> for v1::PastWait {
    fn from(past: PastWait) -> Self {
        let PastWaitParts { wait, seconds, short_seconds, short } = past.into();
        Self { wait: wait.code(), seconds, short_seconds, short }
    }
}

impl From<v1::PastWait> for PastWait {
    fn from(v1::PastWait { wait, seconds, short_seconds, short }: v1::PastWait) -> Self {
        let wait = Wait::from_code(wait).unwrap_or(Wait::Other);
        PastWaitParts { wait, seconds, short_seconds, short }.into()
    }
}

impl From<RolePast> for v1::RolePast {
    fn from(role: RolePast) -> Self {
        let RolePastParts { name, owed, received, short, estimated_seconds, waits } = role.into();
        Self {
            name: name.to_string(),
            owed,
            received,
            short,
            estimated_seconds,
            waits: put_each(waits),
        }
    }
}

impl TryFrom<v1::RolePast> for RolePast {
    type Error = Invalid;

    fn try_from(wire: v1::RolePast) -> Result<Self, Invalid> {
        let v1::RolePast { name, owed, received, short, estimated_seconds, waits } = wire;
        let (name, waits) = (name.parse()?, waits.into_iter().map(Into::into).collect());
        Ok(RolePastParts { name, owed, received, short, estimated_seconds, waits }.into())
    }
}

impl From<PastPeriod> for v1::PastPeriod {
    fn from(period: PastPeriod) -> Self {
        let PastPeriodParts { from, until, share, fair_share } = period.into();
        Self { from: put_time(from), until: put_time(until), share, fair_share }
    }
}

impl From<v1::PastPeriod> for PastPeriod {
    fn from(v1::PastPeriod { from, until, share, fair_share }: v1::PastPeriod) -> Self {
        PastPeriodParts { from: time(from), until: time(until), share, fair_share }.into()
    }
}

impl From<PastExplanation> for v1::PastExplanation {
    fn from(past: PastExplanation) -> Self {
        let PastExplanationParts { from, until, whole_from, roles, periods } = past.into();
        Self {
            from: put_time(from),
            until: put_time(until),
            whole_from: whole_from.and_then(put_time),
            roles: put_each(roles),
            periods: put_each(periods),
        }
    }
}

impl TryFrom<v1::PastExplanation> for PastExplanation {
    type Error = Invalid;

    fn try_from(wire: v1::PastExplanation) -> Result<Self, Invalid> {
        let v1::PastExplanation { from, until, whole_from, roles, periods } = wire;
        let past = PastExplanationParts {
            from: time(from),
            until: time(until),
            whole_from: optional_time(whole_from),
            roles: each(roles)?,
            periods: periods.into_iter().map(Into::into).collect(),
        };
        Ok(past.into())
    }
}
