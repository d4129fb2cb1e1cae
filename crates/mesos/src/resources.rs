//! The resources and limits of a Mesos task, in offerd's units.

use std::collections::BTreeMap;

use offerd_client::{Kind, Ports, Resources};
use offerd_model::limits::RESOURCE_KINDS;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::json::{IsSet, Loose, Number, Scalar};

/// Its `role` and `allocation_info` are not read, since the offer decides which role is charged.
#[derive(Debug, Deserialize)]
pub(crate) struct Resource {
    name: String,
    scalar: Option<Scalar>,
    ranges: Option<Ranges>,
    disk: Option<IgnoredAny>,
    shared: Option<IgnoredAny>,
    provider_id: Option<IgnoredAny>,
    revocable: Option<IgnoredAny>,
    #[serde(default)]
    reservation: IsSet,
    #[serde(default)]
    reservations: IsSet,
}

#[derive(Debug, Deserialize)]
struct Ranges {
    #[serde(default)]
    range: Vec<Range>,
}

#[derive(Debug, Deserialize)]
struct Range {
    begin: Loose<u16>,
    end: Loose<u16>,
}

impl Resource {
    /// What it asks for that offerd lacks, with the next step.
    pub(crate) fn unsupported(&self) -> Option<&'static str> {
        if self.disk.is_some() || self.shared.is_some() || self.provider_id.is_some() {
            Some("volumes: use the sandbox, or a path on the agents")
        } else if self.revocable.is_some() {
            Some("revocable resources through the gateway: use those of the offer")
        } else if self.reservation.0 || self.reservations.0 {
            Some(
                "reservations in a task: use the resources of the offer, and `offerd agent reserve`",
            )
        } else {
            None
        }
    }
}

/// Sums the resources of a task. A kind can be listed several times, for example once for each role.
pub(crate) fn sum(listed: &[Resource]) -> Result<(Resources, Ports), String> {
    let (mut scalars, mut ranges) = (Vec::new(), Vec::new());
    for Resource { name, scalar, ranges: ports, .. } in listed {
        match (name.parse() == Ok(Kind::PORTS), scalar, ports) {
            (true, Some(Scalar { value: Number(count) }), None) if *count != 0.0 => {
                return Err("the resource \"ports\" is a scalar: give ranges from the offer".into());
            }
            (true, _, ports) => {
                let listed = ports.iter().flat_map(|ports| &ports.range);
                ranges.extend(listed.map(|range| range.begin.0..=range.end.0));
            }
            (false, Some(amount), _) => scalars.push((name.as_str(), *amount)),
            (false, None, _) => {
                return Err(format!(
                    "the resource {name:?} is not a scalar, as all but ports must be"
                ));
            }
        }
    }
    if let Some((begin, end)) =
        ranges.iter().find(|it| it.is_empty()).map(|it| (it.start(), it.end()))
    {
        return Err(format!("the ports from {begin} to {end} are no range: give the lower first"));
    }
    let ports = Ports::from_iter(ranges);
    scalars.push(("ports", Scalar { value: Number(ports.count() as f64) }));
    Ok((sum_scalars(scalars)?, ports))
}

pub(crate) fn sum_scalars<'a>(
    scalars: impl IntoIterator<Item = (&'a str, Scalar)>,
) -> Result<Resources, String> {
    let mut sum = Resources::default();
    for (name, Scalar { value: Number(amount) }) in scalars {
        let kind = name.parse::<Kind>().map_err(|error| error.to_string())?;
        sum = sum.saturating_add(&amount_of(&kind, amount)?).without_zeros();
        if sum.iter().count() > RESOURCE_KINDS {
            return Err(format!(
                "a cluster has at most {RESOURCE_KINDS} kinds of resource: name fewer"
            ));
        }
    }
    Ok(sum)
}

/// Checks a task's `limits`, and returns whether it is to be held to its cpus.
///
/// In Mesos a task may burst from its request up to its limit. In offerd its memory is capped at what it
/// asked for, and its cpus either likewise or not at all. Any other limit would be silently wrong.
pub(crate) fn check_limits(
    limits: &BTreeMap<String, Scalar>,
    requested: &Resources,
) -> Result<bool, String> {
    let mut caps_cpus = false;
    for (name, &Scalar { value: Number(limit) }) in limits {
        let is_requested = |kind| {
            let limit = amount_of(&kind, limit).map(|limit| limit.get(&kind));
            limit == Ok(requested.get(&kind)) && limit != Ok(0)
        };
        let problem = match name.as_str() {
            "cpus" if limit == f64::INFINITY => continue,
            "cpus" if is_requested(Kind::CPUS) => {
                caps_cpus = true;
                continue;
            }
            "mem" if is_requested(Kind::MEM) => continue,
            "cpus" => {
                "limits.cpus other than the task's cpus: make them equal, or leave the limit out"
            }
            "mem" => "limits.mem other than the task's mem: ask for all the mem that it may use",
            _ => "limits on anything but cpus and mem: leave them out",
        };
        return Err(format!("offerd does not support {problem}"));
    }
    Ok(caps_cpus)
}

/// Both systems keep three decimals, and take a bare size for MiB.
fn amount_of(kind: &Kind, amount: f64) -> Result<Resources, String> {
    let amount = (amount * 1000.0).round() / 1000.0;
    format!("{kind}={amount}").parse::<Resources>().map_err(|error| error.to_string())
}
