//! The messages that carry measurements, and what is lent on the strength of them.

use offerd_model::agent::Isolation;
use offerd_model::usage_views::{
    ClusterSample, ClusterSampleParts, Suggestion, SuggestionParts, UsageHistory,
    UsageHistoryParts, UsageSample, UsageSampleParts, UsageStep, UsageStepParts, UsageView,
    UsageViewParts,
};
use offerd_model::{
    Consumed, ConsumedParts, HostLoad, HostLoadParts, Invalid, Lending, LendingParts, LendingState,
    Lends, LendsCases, PressureParts, Usage, UsageParts,
};

use super::common::bookable;
use super::{
    duration, each, field, names, optional, put_duration, put_each, put_names, put_optional,
    put_time, time,
};
use crate::v1;

impl From<Usage> for v1::Usage {
    fn from(usage: Usage) -> Self {
        let UsageParts { cpus, mem, disk, read_rate, write_rate } = usage.into();
        Self { cpus, mem, disk, read_rate, write_rate }
    }
}

pub(super) fn usage(wire: Option<v1::Usage>) -> Usage {
    let v1::Usage { cpus, mem, disk, read_rate, write_rate } = wire.unwrap_or_default();
    UsageParts { cpus, mem, disk, read_rate, write_rate }.into()
}

impl From<Consumed> for v1::Consumed {
    fn from(consumed: Consumed) -> Self {
        let ConsumedParts { cpu_time, peak_mem, read, written } = consumed.into();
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
    fn from(load: HostLoad) -> Self {
        let HostLoadParts { idle, iowait, steal, mem_available, pressure } = load.into();
        let pressure = pressure
            .map(PressureParts::from)
            .map(|PressureParts { cpu, mem, io }| v1::Pressure { cpu, mem, io });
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
        let LendingParts { state, lendable } = lending.clone().into();
        Self { state: state.code(), lendable: Some((&lendable).into()) }
    }
}

impl TryFrom<v1::Lending> for Lending {
    type Error = Invalid;

    fn try_from(wire: v1::Lending) -> Result<Self, Invalid> {
        let v1::Lending { state, lendable } = wire;
        let state = LendingState::from_code(state).unwrap_or(LendingState::Other);
        Ok(LendingParts { state, lendable: bookable(lendable)? }.into())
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
        let v1::Lends { never, beyond } = wire;
        Ok(match (never, beyond) {
            (true, _) => Self::Never,
            (false, None) => Self::AfterWarmup,
            (false, expected @ Some(_)) => Self::Beyond(bookable(expected)?),
        })
    }
}

pub(super) fn isolation(code: i32) -> Isolation {
    Isolation::from_code(code).unwrap_or(Isolation::Other)
}

impl From<UsageView> for v1::UsageSummary {
    fn from(view: UsageView) -> Self {
        let UsageViewParts {
            framework,
            name,
            roles,
            tasks,
            allocated,
            used,
            idle,
            idle_share,
            suggestions,
            history,
        } = view.into();
        Self {
            framework_id: put_optional(framework),
            name,
            roles: put_names(&roles),
            tasks,
            allocated: Some((&allocated).into()),
            used: Some((&used).into()),
            idle: Some((&idle).into()),
            idle_share,
            suggestions: put_each(suggestions),
            history: put_each(history),
        }
    }
}

impl TryFrom<v1::UsageSummary> for UsageView {
    type Error = Invalid;

    fn try_from(wire: v1::UsageSummary) -> Result<Self, Invalid> {
        let v1::UsageSummary {
            framework_id,
            name,
            roles,
            tasks,
            allocated,
            used,
            idle,
            idle_share,
            suggestions,
            history,
        } = wire;
        let view = UsageViewParts {
            framework: optional(&framework_id)?,
            name,
            roles: names(&roles)?,
            tasks,
            allocated: field(allocated)?,
            used: field(used)?,
            idle: field(idle)?,
            idle_share,
            suggestions: each(suggestions)?,
            history: each(history)?,
        };
        Ok(view.into())
    }
}

impl From<UsageSample> for v1::UsageSample {
    fn from(sample: UsageSample) -> Self {
        let UsageSampleParts { at, allocated, used } = sample.into();
        Self { at: put_time(at), allocated: Some((&allocated).into()), used: Some((&used).into()) }
    }
}

impl TryFrom<v1::UsageSample> for UsageSample {
    type Error = Invalid;

    fn try_from(wire: v1::UsageSample) -> Result<Self, Invalid> {
        let v1::UsageSample { at, allocated, used } = wire;
        let (allocated, used) = (field(allocated)?, field(used)?);
        Ok(UsageSampleParts { at: time(at), allocated, used }.into())
    }
}

impl From<Suggestion> for v1::Suggestion {
    fn from(suggestion: Suggestion) -> Self {
        let SuggestionParts { demand, tasks, shape, suggested } = suggestion.into();
        let [shape, suggested] = [shape, suggested].map(|each| Some((&each).into()));
        Self { demand_id: demand.to_string(), tasks, shape, suggested }
    }
}

impl TryFrom<v1::Suggestion> for Suggestion {
    type Error = Invalid;

    fn try_from(wire: v1::Suggestion) -> Result<Self, Invalid> {
        let v1::Suggestion { demand_id, tasks, shape, suggested } = wire;
        let (shape, suggested) = (field(shape)?, field(suggested)?);
        let demand = demand_id.parse()?;
        Ok(SuggestionParts { demand, tasks, shape, suggested }.into())
    }
}

impl From<ClusterSample> for v1::ClusterSample {
    fn from(sample: ClusterSample) -> Self {
        let ClusterSampleParts { at, capacity, allocated, used } = sample.into();
        let [capacity, allocated, used] =
            [capacity, allocated, used].map(|all| Some((&all).into()));
        Self { at: put_time(at), capacity, allocated, used }
    }
}

impl TryFrom<v1::ClusterSample> for ClusterSample {
    type Error = Invalid;

    fn try_from(wire: v1::ClusterSample) -> Result<Self, Invalid> {
        let v1::ClusterSample { at, capacity, allocated, used } = wire;
        let (capacity, allocated, used) = (field(capacity)?, field(allocated)?, field(used)?);
        Ok(ClusterSampleParts { at: time(at), capacity, allocated, used }.into())
    }
}

impl From<UsageHistory> for v1::UsageHistory {
    fn from(history: UsageHistory) -> Self {
        let UsageHistoryParts { step, steps } = history.into();
        let figures = |step: Option<UsageStep>| {
            step.map(Into::into).map_or((0, 0), |UsageStepParts { cpus, mem }| (cpus, mem))
        };
        let (cpus, mem) = steps.into_iter().map(figures).unzip();
        Self { step: put_duration(step), cpus, mem }
    }
}

impl TryFrom<v1::UsageHistory> for UsageHistory {
    type Error = Invalid;

    fn try_from(v1::UsageHistory { step, cpus, mem }: v1::UsageHistory) -> Result<Self, Invalid> {
        let figures =
            |(cpus, mem)| (cpus > 0 || mem > 0).then(|| UsageStepParts { cpus, mem }.into());
        let steps = cpus.into_iter().zip(mem).map(figures).collect();
        Ok(UsageHistoryParts { step: duration(step)?.unwrap_or_default(), steps }.into())
    }
}
