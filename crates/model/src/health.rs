//! Health checks. A task's agent runs them, and reports the verdict in the task's status.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::{Invalid, format_duration, limits};

open_enum! {
    /// One test of a task.
    #[derive(Debug, Clone, PartialEq, Eq, Serialize)]
    #[serde(rename_all = "snake_case")]
    pub enum Probe into ProbeCases {
        /// A GET of this path is answered with a status from 200 to 399.
        Http(path: String),
        /// The port takes a connection.
        Tcp,
        /// This command exits with status 0. It runs as the task's user, in its cgroup and its container.
        Command(command: Vec<String>),
    }
}

record! {
    /// How to tell whether a task is fit to serve. Its agent only reports the verdict, and never stops a task for it.
    #[derive(Eq, Serialize)]
    pub struct HealthCheck from HealthCheckParts {
        /// The test.
        pub probe: Probe,
        /// The port to probe. `None` is the task's first.
        pub port: Option<u16>,
        /// The time between probes. Until the first success they come more often.
        #[serde(serialize_with = "crate::time::serialize_seconds")]
        pub interval: Duration,
        /// A probe that takes longer has failed.
        #[serde(serialize_with = "crate::time::serialize_seconds")]
        pub timeout: Duration,
        /// How long after its start the task may take to pass for the first time.
        #[serde(serialize_with = "crate::time::serialize_seconds")]
        pub start_within: Duration,
        /// So many failures in a row make it unhealthy.
        pub failures: u32,
    }
}

coded_enum! {
    /// The verdict of a running task's health check.
    pub enum TaskHealth {
        /// There is none yet, since the task or its agent has only just started.
        Pending = (1, "pending"),
        /// It has passed, and has not failed too often since.
        Healthy = (2, "healthy"),
        /// It has failed too often in a row, or did not pass in time. It is healthy again when it next passes.
        Unhealthy = (3, "unhealthy"),
    }
}

impl HealthCheck {
    /// A probe every 5 s, with a timeout of 2 s. The task has a minute to start, and may then fail twice in a row.
    pub fn new(probe: Probe) -> Self {
        Self {
            probe,
            port: None,
            interval: Duration::from_secs(5),
            timeout: Duration::from_secs(2),
            start_within: Duration::from_secs(60),
            failures: 3,
        }
    }

    /// Whether it probes the task's first port, so that the task must have one.
    pub fn uses_first_port(&self) -> bool {
        self.port.is_none() && !matches!(self.probe, Probe::Command(_))
    }

    /// Checks what the master would check.
    pub fn validate(&self) -> Result<(), Invalid> {
        self.probe.validate()?;
        let problem = if self.interval < limits::PROBE_INTERVAL {
            let least = format_duration(limits::PROBE_INTERVAL);
            &format!("a health check's interval must be {least} or more")
        } else if self.timeout.is_zero() {
            "a health check's timeout of 0 would let no probe pass: give it some time"
        } else if self.failures == 0 {
            "a health check's failures must be 1 or more"
        } else if self.port == Some(0) {
            "a health check cannot probe port 0: leave the port out for the task's first"
        } else {
            return Ok(());
        };
        Err(Invalid::new(problem))
    }
}

impl Probe {
    /// Checks what the master would check.
    pub fn validate(&self) -> Result<(), Invalid> {
        let words = match self {
            Self::Tcp => return Ok(()),
            Self::Http(path) => {
                if !path.starts_with('/') || !path.bytes().all(|byte| byte.is_ascii_graphic()) {
                    return Err(Invalid::text(
                        path,
                        "is not a path to probe: write it as in a URL, such as /ready",
                    ));
                }
                std::slice::from_ref(path)
            }
            Self::Command(command) => command,
        };
        let problem = if words.first().is_none_or(String::is_empty) {
            "a health check's command is empty: name a program"
        } else if words.iter().any(|word| word.contains('\0')) {
            "a health check's command holds a NUL byte, which a process cannot be given"
        } else if words.iter().map(|word| word.len() + 1).sum::<usize>() > limits::PROBE_BYTES {
            &format!(
                "a health check's command or path can have {} KiB: put a long one in a script",
                limits::PROBE_BYTES >> 10
            )
        } else {
            return Ok(());
        };
        Err(Invalid::new(problem))
    }
}

/// For example `GET /ready every 5s`.
impl fmt::Display for HealthCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.probe {
            Probe::Http(path) => write!(f, "GET {path}"),
            Probe::Tcp => write!(f, "a connection"),
            Probe::Command(command) => write!(f, "{command:?}"),
        }?;
        if let Some(port) = self.port {
            write!(f, " on port {port}")?;
        }
        write!(f, " every {}", format_duration(self.interval))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_cannot_add_to_the_request_or_name_another_host() {
        let check = |path: &str| HealthCheck::new(Probe::Http(path.into())).validate();
        assert_eq!(check("/ready?deep=1"), Ok(()));
        for path in ["", "ready", "@example.org/", "/a b", "/a\r\nHost: b", "/é", &"/".repeat(5000)]
        {
            assert!(check(path).is_err(), "{path}");
        }
    }
}
