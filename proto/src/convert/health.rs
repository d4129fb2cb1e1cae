//! A task's health check.

use offerd_model::health::{HealthCheckParts, ProbeCases};
use offerd_model::{HealthCheck, Invalid, Probe};

use super::{duration, port, put_duration};
use crate::v1;
use crate::v1::health_check::Probe as WireProbe;

impl From<HealthCheck> for v1::HealthCheck {
    fn from(check: HealthCheck) -> Self {
        let HealthCheckParts { probe, port, interval, timeout, start_within, failures } =
            check.into();
        Self {
            probe: Some(match probe.into() {
                ProbeCases::Http(path) => WireProbe::Http(path),
                ProbeCases::Tcp => WireProbe::Tcp(true),
                ProbeCases::Command(words) => WireProbe::Command(v1::ProbeCommand { words }),
            }),
            port: port.map_or(0, u32::from),
            interval: put_duration(interval),
            timeout: put_duration(timeout),
            start_within: put_duration(start_within),
            failures,
        }
    }
}

impl TryFrom<v1::HealthCheck> for HealthCheck {
    type Error = Invalid;

    fn try_from(wire: v1::HealthCheck) -> Result<Self, Invalid> {
        let v1::HealthCheck { probe, port: number, interval, timeout, start_within, failures } =
            wire;
        let defaults = Self::new(match probe {
            Some(WireProbe::Http(path)) => Probe::Http(path),
            Some(WireProbe::Tcp(true)) => Probe::Tcp,
            Some(WireProbe::Command(v1::ProbeCommand { words })) => Probe::Command(words),
            Some(WireProbe::Tcp(false)) | None => {
                return Err(Invalid::new("a health check needs one of http, tcp and command"));
            }
        });
        let check = HealthCheckParts {
            probe: defaults.probe,
            port: Some(port(number)?).filter(|&port| port > 0),
            interval: duration(interval)?.unwrap_or(defaults.interval),
            timeout: duration(timeout)?.unwrap_or(defaults.timeout),
            start_within: duration(start_within)?.unwrap_or(defaults.start_within),
            failures: if failures == 0 { defaults.failures } else { failures },
        };
        Ok(check.into())
    }
}
