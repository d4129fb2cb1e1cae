//! The messages that carry measurements, and what is lent on the strength of them.

use offerd_model::agent::Isolation;
use offerd_model::usage_views::{
    Suggestion, SuggestionParts, UsageSample, UsageSampleParts, UsageView, UsageViewParts,
};
use offerd_model::{
    Consumed, ConsumedParts, HostLoad, HostLoadParts, Invalid, Lending, LendingParts, LendingState,
    Lends, LendsCases, Pressure, PressureParts, Usage, UsageParts,
};

use super::common::bookable;
use super::{
    duration, each, field, names, optional, put_duration, put_each, put_names, put_optional,
    put_time, time,
};
use crate::v1;

impl From<Usage> for v1::Usage {
    fn from(Usage { cpus, mem, disk, read_rate, write_rate, .. }: Usage) -> Self {
        Self { cpus, mem, disk, read_rate, write_rate }
    }
}

pub(super) fn usage(wire: Option<v1::Usage>) -> Usage {
    let v1::Usage { cpus, mem, disk, read_rate, write_rate } = wire.unwrap_or_default();
    UsageParts { cpus, mem, disk, read_rate, write_rate }.into()
}

impl From<Consumed> for v1::Consumed {
    fn from(Consumed { cpu_time, peak_mem, read, written, .. }: Consumed) -> Self {
        Self { cpu_time: put_duration(cpu_time), peak_mem, read, written }
    }
}

impl From<v1::Consumed> for Consumed {
    fn from(v1::Consumed { cpu_time, peak_mem, read, written }: v1::Consumed) -> Self {
        let cpu_time = duration(cpu_time).ok().flatten().unwrap_or_default();
        ConsumedParts { cpu_time, peak_mem, read, written }.into()
    }
}

impl From<HostLoad> for v1::HostLoad {
    fn from(HostLoad { idle, iowait, steal, mem_available, pressure, .. }: HostLoad) -> Self {
        let pressure = pressure.map(|Pressure { cpu, mem, io, .. }| v1::Pressure { cpu, mem, io });
        Self { idle, iowait, steal, mem_available, pressure }
    }
}

pub(super) fn host_load(wire: Option<v1::HostLoad>) -> HostLoad {
    let v1::HostLoad { idle, iowait, steal, mem_available, pressure } = wire.unwrap_or_default();
    let pressure =
        pressure.map(|v1::Pressure { cpu, mem, io }| PressureParts { cpu, mem, io }.into());
    HostLoadParts { idle, iowait, steal, mem_available, pressure }.into()
}

impl From<&Lending> for v1::Lending {
    fn from(lending: &Lending) -> Self {
        Self { state: lending.state.code(), lendable: Some((&lending.lendable).into()) }
    }
}

impl TryFrom<v1::Lending> for Lending {
    type Error = Invalid;

    fn try_from(wire: v1::Lending) -> Result<Self, Invalid> {
        let state = LendingState::from_code(wire.state).unwrap_or(LendingState::Other);
        Ok(LendingParts { state, lendable: bookable(wire.lendable)? }.into())
    }
}

pub(super) fn put_lends(lends: Lends) -> Option<v1::Lends> {
    match lends.into() {
        LendsCases::AfterWarmup => None,
        LendsCases::Beyond(expected) => {
            Some(v1::Lends { never: false, beyond: Some((&expected).into()) })
        }
        LendsCases::Never => Some(v1::Lends { never: true, beyond: None }),
    }
}

impl TryFrom<v1::Lends> for Lends {
    type Error = Invalid;

    fn try_from(wire: v1::Lends) -> Result<Self, Invalid> {
        Ok(match wire.beyond {
            _ if wire.never => Self::Never,
            None => Self::AfterWarmup,
            expected => Self::Beyond(bookable(expected)?),
        })
    }
}

pub(super) fn isolation(code: i32) -> Isolation {
    Isolation::from_code(code).unwrap_or(Isolation::Other)
}

impl From<UsageView> for v1::UsageSummary {
    fn from(view: UsageView) -> Self {
        Self {
            framework_id: put_optional(view.framework),
            name: view.name,
            roles: put_names(&view.roles),
            tasks: view.tasks,
            allocated: Some((&view.allocated).into()),
            used: Some((&view.used).into()),
            idle: Some((&view.idle).into()),
            idle_share: view.idle_share,
            suggestions: put_each(view.suggestions),
            history: put_each(view.history),
        }
    }
}

impl TryFrom<v1::UsageSummary> for UsageView {
    type Error = Invalid;

    fn try_from(wire: v1::UsageSummary) -> Result<Self, Invalid> {
        let view = UsageViewParts {
            framework: optional(&wire.framework_id)?,
            name: wire.name,
            roles: names(&wire.roles)?,
            tasks: wire.tasks,
            allocated: field(wire.allocated)?,
            used: field(wire.used)?,
            idle: field(wire.idle)?,
            idle_share: wire.idle_share,
            suggestions: each(wire.suggestions)?,
            history: each(wire.history)?,
        };
        Ok(view.into())
    }
}

impl From<UsageSample> for v1::UsageSample {
    fn from(UsageSample { at, allocated, used, .. }: UsageSample) -> Self {
        Self { at: put_time(at), allocated: Some((&allocated).into()), used: Some((&used).into()) }
    }
}

impl TryFrom<v1::UsageSample> for UsageSample {
    type Error = Invalid;

    fn try_from(wire: v1::UsageSample) -> Result<Self, Invalid> {
        let (allocated, used) = (field(wire.allocated)?, field(wire.used)?);
        Ok(UsageSampleParts { at: time(wire.at), allocated, used }.into())
    }
}

impl From<Suggestion> for v1::Suggestion {
    fn from(Suggestion { demand, tasks, shape, suggested, .. }: Suggestion) -> Self {
        let [shape, suggested] = [shape, suggested].map(|each| Some((&each).into()));
        Self { demand_id: demand.to_string(), tasks, shape, suggested }
    }
}

impl TryFrom<v1::Suggestion> for Suggestion {
    type Error = Invalid;

    fn try_from(wire: v1::Suggestion) -> Result<Self, Invalid> {
        let (shape, suggested) = (field(wire.shape)?, field(wire.suggested)?);
        let demand = wire.demand_id.parse()?;
        Ok(SuggestionParts { demand, tasks: wire.tasks, shape, suggested }.into())
    }
}
