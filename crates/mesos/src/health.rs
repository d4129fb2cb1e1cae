//! A Mesos health check as one of offerd's.

use std::time::Duration;

use offerd_client::{HealthCheck, Probe};
use offerd_model::limits;
use serde::Deserialize;

use crate::command::Command;
use crate::json::{Loose, Number};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Check {
    #[serde(rename = "type")]
    kind: Option<String>,
    command: Option<Command>,
    http: Option<Address>,
    tcp: Option<Address>,
    delay_seconds: Option<Number>,
    interval_seconds: Option<Number>,
    timeout_seconds: Option<Number>,
    grace_period_seconds: Option<Number>,
    consecutive_failures: Option<Loose<u32>>,
}

#[derive(Debug, Deserialize)]
struct Address {
    port: Loose<u16>,
    #[serde(default)]
    path: String,
    scheme: Option<String>,
}

impl Check {
    /// What is unset has the default of Mesos.
    pub(crate) fn convert(self) -> Result<HealthCheck, String> {
        let (probe, port) = match (self.kind.as_deref(), self.command, self.http, self.tcp) {
            (None | Some("COMMAND"), Some(command), ..) => {
                (Probe::Command(command.into_probe()?), None)
            }
            (None | Some("HTTP"), _, Some(Address { port, path, scheme }), _) => {
                if scheme.is_some_and(|scheme| scheme != "http") {
                    return Err("offerd does not support health checks by https: use http, TCP or a command".into());
                }
                (Probe::Http(if path.is_empty() { "/".into() } else { path }), Some(port.0))
            }
            (None | Some("TCP"), .., Some(Address { port, .. })) => (Probe::Tcp, Some(port.0)),
            _ => {
                return Err(
                    "a health check needs the command, http or tcp that its type names".into()
                );
            }
        };
        let seconds = |stated: Option<Number>, default| {
            let time = stated.map_or(Some(Duration::from_secs(default)), Number::seconds);
            Ok(time.ok_or("the times of a health check cannot be negative")?.min(limits::DURATION))
        };
        let [delay, grace, interval, timeout]: [Result<_, &str>; 4] = [
            seconds(self.delay_seconds, 15),
            seconds(self.grace_period_seconds, 10),
            seconds(self.interval_seconds, 10),
            seconds(self.timeout_seconds, 20),
        ];
        let mut check = HealthCheck::new(probe);
        check.port = port;
        check.failures = self.consecutive_failures.map_or(3, |Loose(count)| count.max(1));
        check.interval = interval?.max(limits::PROBE_INTERVAL);
        // To Mesos a timeout of 0 is none.
        check.timeout = Some(timeout?).filter(|time| !time.is_zero()).unwrap_or(limits::DURATION);
        // Mesos begins to count failures only after the delay and the grace period.
        let counting = check.interval.saturating_mul(check.failures - 1).min(limits::DURATION);
        check.start_within = (delay?.max(grace?) + counting).min(limits::DURATION);
        Ok(check)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn convert(check: Value) -> Result<HealthCheck, String> {
        serde_json::from_value::<Check>(check).unwrap().convert()
    }

    #[test]
    fn a_task_that_never_passes_is_unhealthy_when_mesos_would_have_killed_it() {
        let check = convert(json!({"type": "HTTP", "http": {"port": "31000"}})).unwrap();
        assert_eq!((check.probe, check.port), (Probe::Http("/".into()), Some(31000)));
        assert_eq!(
            [check.interval, check.timeout, check.start_within].map(|time| time.as_secs()),
            [10, 20, 35]
        );
        let slow =
            json!({"tcp": {"port": 1}, "grace_period_seconds": 300, "consecutive_failures": 1});
        assert_eq!(convert(slow).unwrap().start_within.as_secs(), 300);
    }

    #[test]
    fn a_command_is_read_as_a_tasks_is_and_has_its_own_variables() {
        let words = |command| match convert(json!({"command": command})).unwrap().probe {
            Probe::Command(words) => words.join("|"),
            other => panic!("{other:?}"),
        };
        assert_eq!(
            words(json!({"shell": false, "value": "test", "arguments": ["test", "-e", "a b"]})),
            "test|-e|a b"
        );
        let environment = json!({"variables": [{"name": "A", "value": "b c"}]});
        assert_eq!(
            words(json!({"value": "test $A", "environment": environment})),
            "env|A=b c|/bin/sh|-c|export MESOS_SANDBOX=\"$OFFERD_SANDBOX\"; test $A"
        );
    }
}
