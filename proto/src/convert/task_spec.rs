//! The one conversion of a task's spec. Frameworks, stored jobs, agents and keepers all use it.

use offerd_model::{Invalid, TaskSpec, TaskSpecParts, TerminalSize};

use super::usage::put_lends;
use super::{
    duration, each, field, names, non_empty, optional, port_list, put_duration, put_each,
    put_names, put_optional, put_port_list,
};
use crate::v1;

impl From<TaskSpec> for v1::TaskSpec {
    fn from(spec: TaskSpec) -> Self {
        let TaskSpecParts {
            command,
            name,
            index,
            resources,
            env,
            user,
            user_is_default,
            cwd,
            priority,
            grace,
            timeout,
            discard_output,
            lends,
            cap_cpus,
            files,
            ports,
            signal_first_only,
            preemption,
            image,
            skip_entrypoint,
            mounts,
            volumes,
            secrets,
            job,
            attempt,
            more_files,
            keep,
            inputs,
            has_input,
            terminal,
            health_check,
            shutdown_delay,
        } = spec.into();
        Self {
            command,
            name,
            index,
            resources: resources.as_ref().map(Into::into),
            env,
            user: user.unwrap_or_default(),
            user_is_default,
            cwd: cwd.unwrap_or_default(),
            priority,
            grace: put_duration(grace),
            timeout: timeout.and_then(put_duration),
            discard_output,
            lends: put_lends(lends),
            cap_cpus,
            files: put_optional(files),
            ports: put_port_list(&ports),
            signal_first_only,
            preemption: preemption.code(),
            image: put_optional(image),
            skip_entrypoint,
            mounts: put_each(mounts),
            volumes: put_each(volumes),
            secrets: put_each(secrets),
            job_id: put_optional(job),
            attempt,
            more_files: put_names(&more_files),
            keep: (!keep.is_empty()).then(|| keep.into()),
            inputs: put_each(inputs),
            has_input,
            terminal: terminal.map(Into::into),
            health_check: health_check.map(Into::into),
            shutdown_delay: super::put_any_duration(shutdown_delay),
        }
    }
}

/// This only decodes. Whoever takes a spec from a client calls [`TaskSpec::validate`].
impl TryFrom<v1::TaskSpec> for TaskSpec {
    type Error = Invalid;

    fn try_from(wire: v1::TaskSpec) -> Result<Self, Invalid> {
        let v1::TaskSpec {
            command,
            name,
            index,
            resources,
            env,
            user,
            user_is_default,
            cwd,
            priority,
            grace,
            timeout,
            discard_output,
            lends,
            cap_cpus,
            files,
            ports,
            signal_first_only,
            preemption,
            image,
            skip_entrypoint,
            mounts,
            volumes,
            secrets,
            job_id,
            attempt,
            more_files,
            keep,
            inputs,
            has_input,
            terminal,
            health_check,
            shutdown_delay,
        } = wire;
        let spec = TaskSpecParts {
            command,
            name,
            index,
            resources: resources.map(TryInto::try_into).transpose()?,
            env,
            user: non_empty(user),
            user_is_default,
            cwd: non_empty(cwd),
            priority,
            grace: duration(grace)?.unwrap_or(Self::DEFAULT_GRACE),
            timeout: duration(timeout)?,
            discard_output,
            lends: field(lends)?,
            cap_cpus,
            files: optional(&files)?,
            ports: port_list(ports)?,
            signal_first_only,
            preemption: super::common::preemption(preemption),
            image: optional(&image)?,
            skip_entrypoint,
            mounts: mounts.into_iter().map(Into::into).collect(),
            volumes: each(volumes)?,
            secrets: each(secrets)?,
            job: optional(&job_id)?,
            attempt,
            more_files: names(&more_files)?,
            keep: keep.unwrap_or_default().into(),
            inputs: each(inputs)?,
            has_input,
            terminal: terminal.map(Into::into),
            health_check: health_check.map(TryInto::try_into).transpose()?,
            shutdown_delay: duration(shutdown_delay)?.unwrap_or_default(),
        };
        Ok(spec.into())
    }
}

impl From<TerminalSize> for v1::TerminalSize {
    fn from(TerminalSize { rows, columns }: TerminalSize) -> Self {
        Self { rows: rows.into(), columns: columns.into() }
    }
}

impl From<v1::TerminalSize> for TerminalSize {
    fn from(v1::TerminalSize { rows, columns }: v1::TerminalSize) -> Self {
        let [rows, columns] = [rows, columns].map(|size| size.try_into().unwrap_or(u16::MAX));
        Self { rows, columns }
    }
}

/// A spec in which no field has its default, for the tests of every message that carries one.
#[cfg(test)]
pub(super) fn example() -> TaskSpec {
    use std::time::Duration;

    let spec = TaskSpecParts {
        command: vec!["echo".into(), "an argumént".into()],
        name: "one".into(),
        index: 7,
        resources: Some("cpus=0.5,licences=2".parse().unwrap()),
        env: [("TOKEN".into(), "a secret".into())].into(),
        user: Some("nobody".into()),
        user_is_default: true,
        cwd: Some("/a/folder".into()),
        priority: -3,
        grace: Duration::from_millis(250),
        timeout: Some(Duration::from_millis(1500)),
        discard_output: true,
        lends: offerd_model::Lends::Beyond("cpus=0".parse().unwrap()),
        cap_cpus: true,
        files: Some("0f".repeat(32).parse().unwrap()),
        ports: vec![80, 65535],
        signal_first_only: true,
        preemption: offerd_model::Preemption::Pause,
        image: Some("python:3.12".parse().unwrap()),
        skip_entrypoint: true,
        mounts: vec!["/data:/in:ro".parse().unwrap()],
        volumes: vec!["cache:/cache:ro".parse().unwrap()],
        secrets: vec![offerd_model::secret::SecretUse::in_file("KEY".parse().unwrap())],
        job: Some("j1-2".parse().unwrap()),
        attempt: 3,
        more_files: vec!["1e".repeat(32).parse().unwrap()],
        keep: v1::Keep { outputs: vec!["out/**".into()], checkpoint: "state".into() }.into(),
        inputs: vec![offerd_model::artifacts::Input::new("j1-1".parse().unwrap(), "inputs/a")],
        has_input: true,
        terminal: Some(TerminalSize { rows: 24, columns: 80 }),
        health_check: Some(
            offerd_model::health::HealthCheckParts {
                probe: offerd_model::Probe::Http("/ready".into()),
                port: Some(80),
                interval: Duration::from_secs(1),
                timeout: Duration::from_secs(3),
                start_within: Duration::ZERO,
                failures: 7,
            }
            .into(),
        ),
        shutdown_delay: Duration::from_secs(4),
    };
    spec.into()
}
