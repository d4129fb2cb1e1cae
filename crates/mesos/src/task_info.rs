//! A Mesos task as an offerd task, or the reason why it cannot be one.

use offerd_client::{Kind, Ports, Resources, TaskSpec};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::calls::{Id, KillPolicy, Loose, Nanoseconds, Number};

/// Runs before each command. The variable cannot be set in the spec, since only the agent knows
/// where the sandbox is.
const PRELUDE: &str = "export MESOS_SANDBOX=\"$OFFERD_SANDBOX\"";

#[derive(Debug, Deserialize)]
pub(crate) struct TaskInfo {
    pub(crate) task_id: Id,
    #[serde(default)]
    resources: Vec<Resource>,
    #[serde(default)]
    command: Command,
    #[serde(default)]
    container: Container,
    #[serde(default)]
    kill_policy: KillPolicy,
    max_completion_time: Option<Nanoseconds>,
    executor: Option<IgnoredAny>,
    health_check: Option<IgnoredAny>,
    check: Option<IgnoredAny>,
}

#[derive(Debug, Deserialize)]
struct Resource {
    name: String,
    scalar: Option<Scalar>,
    ranges: Option<Ranges>,
    disk: Option<IgnoredAny>,
}

#[derive(Debug, Deserialize)]
struct Scalar {
    value: Number,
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

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Command {
    value: String,
    shell: Option<Loose<bool>>,
    /// The first is the program's name for itself.
    arguments: Vec<String>,
    user: Option<String>,
    environment: Environment,
    uris: Vec<IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Environment {
    variables: Vec<Variable>,
}

#[derive(Debug, Deserialize)]
struct Variable {
    name: String,
    value: Option<serde_json::Value>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Container {
    docker: Option<IgnoredAny>,
    mesos: MesosContainer,
    volumes: Vec<IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
struct MesosContainer {
    image: Option<IgnoredAny>,
}

impl TaskInfo {
    /// The task runs as `user`, the framework's, unless its command names another.
    pub(crate) fn into_spec(self, user: &str) -> Result<TaskSpec, String> {
        if let Some(feature) = self.unsupported() {
            return Err(format!("offerd does not support {feature}"));
        }
        if self.task_id.value.is_empty() || self.command.value.is_empty() {
            return Err("a task needs an id and a command".into());
        }
        let (resources, ports) = read_resources(&self.resources)?;
        let mut spec = TaskSpec::new(self.command.line()).named(self.task_id.value);
        (spec.resources, spec.ports) = (Some(resources), ports.iter().collect());
        spec.user =
            Some(self.command.user.unwrap_or_else(|| user.into())).filter(|user| !user.is_empty());
        spec.grace = self.kill_policy.grace_period.map_or(spec.grace, Into::into);
        spec.timeout = self.max_completion_time.map(Into::into);
        for Variable { name, value } in self.command.environment.variables {
            let value = value.ok_or_else(|| {
                format!("the variable {name:?} has no value, and offerd does not support secrets")
            })?;
            spec.env.insert(name, value.as_str().map_or_else(|| value.to_string(), Into::into));
        }
        spec.validate().map_err(|invalid| invalid.to_string())?;
        Ok(spec)
    }

    fn unsupported(&self) -> Option<&'static str> {
        let Container { docker, mesos, volumes } = &self.container;
        let has_volume = self.resources.iter().any(|resource| resource.disk.is_some());
        let features = [
            (self.executor.is_some(), "custom executors: give the task a command"),
            (
                docker.is_some() || mesos.image.is_some(),
                "container images: install the program on the agents",
            ),
            (
                has_volume || !volumes.is_empty(),
                "volumes: use the sandbox, or a path on the agents",
            ),
            (!self.command.uris.is_empty(), "fetching uris: have the command fetch them"),
            (self.health_check.is_some() || self.check.is_some(), "health checks: leave them out"),
        ];
        features.into_iter().find_map(|(is_used, feature)| is_used.then_some(feature))
    }
}

impl Command {
    fn line(&self) -> Vec<String> {
        let shell = ["/bin/sh".into(), "-c".into()].into_iter();
        if self.shell.is_none_or(|Loose(shell)| shell) {
            return shell.chain([format!("{PRELUDE}; {}", self.value)]).collect();
        }
        let program = [format!("{PRELUDE}; exec \"$0\" \"$@\""), self.value.clone()];
        shell.chain(program).chain(self.arguments.iter().skip(1).cloned()).collect()
    }
}

/// Sums the resources of a task. A kind can be listed several times, for example once for each role.
fn read_resources(listed: &[Resource]) -> Result<(Resources, Ports), String> {
    let (mut sum, mut ranges) = (Resources::default(), Vec::new());
    for Resource { name, scalar, ranges: ports, .. } in listed {
        match (name.as_str(), scalar, ports) {
            ("ports", _, ports) => {
                let listed = ports.iter().flat_map(|ports| &ports.range);
                ranges.extend(listed.map(|range| range.begin.0..=range.end.0));
            }
            (_, Some(Scalar { value: Loose(amount) }), _) => {
                let kind = name.parse::<Kind>().map_err(|error| error.to_string())?;
                sum = sum.saturating_add(&amount_of(&kind, *amount)?);
            }
            _ => {
                return Err(format!(
                    "the resource {name:?} is not a scalar, as all but ports must be"
                ));
            }
        }
    }
    let ports = Ports::from_iter(ranges);
    let count = amount_of(&Kind::PORTS, ports.count() as f64)?;
    Ok((sum.saturating_add(&count).without_zeros(), ports))
}

/// Both systems keep three decimals, and take a bare size for MiB.
fn amount_of(kind: &Kind, amount: f64) -> Result<Resources, String> {
    let amount = (amount * 1000.0).round() / 1000.0;
    format!("{kind}={amount}").parse::<Resources>().map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn convert(change: Value) -> Result<TaskSpec, String> {
        let mut task = json!({
            "task_id": {"value": "t"},
            "command": {"value": "true"},
            "resources": [{"name": "cpus", "scalar": {"value": 1}}],
        });
        task.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        serde_json::from_value::<TaskInfo>(task).unwrap().into_spec("me")
    }

    #[test]
    fn resources_are_summed_in_the_units_of_mesos() {
        let scalar = |name, value: f64| json!({"name": name, "scalar": {"value": value}});
        let ports = json!({"name": "ports", "ranges": {"range": [{"begin": 7, "end": "8"}]}});
        let listed = [
            scalar("cpus", 0.1),
            scalar("cpus", 0.2),
            scalar("mem", 1536.0),
            scalar("gpus", 0.0),
            ports,
        ];
        let spec = convert(json!({"resources": listed, "container": {"type": "MESOS"}})).unwrap();
        assert_eq!(spec.resources, "cpus=0.3,mem=1.5GiB,ports=2".parse().ok());
        assert_eq!((spec.ports, spec.user), (vec![7, 8], Some("me".into())));
    }

    #[test]
    fn without_a_shell_the_arguments_stay_as_they_are() {
        let command =
            json!({"shell": "false", "value": "echo", "arguments": ["echo", "$HOME;", "a  b"]});
        let line = convert(json!({"command": command})).unwrap().command;
        let output = std::process::Command::new(&line[0]).args(&line[1..]).output().unwrap();
        assert_eq!(output.stdout, b"$HOME; a  b\n");
    }

    #[test]
    fn what_is_not_supported_is_named() {
        for (change, cause) in [
            (json!({"executor": {}}), "custom executors"),
            (json!({"container": {"docker": {"image": "x"}}}), "container images"),
            (json!({"container": {"mesos": {"image": {}}}}), "container images"),
            (json!({"container": {"volumes": [{}]}}), "volumes"),
            (json!({"resources": [{"name": "disk", "disk": {"persistence": {}}}]}), "volumes"),
            (json!({"command": {"value": "true", "uris": [{}]}}), "uris"),
            (json!({"health_check": {}}), "health checks"),
            (json!({"command": {}}), "needs an id and a command"),
            (json!({"resources": []}), "asks for nothing"),
            (json!({"resources": [{"name": "cpus", "scalar": {"value": -1}}]}), "-1"),
        ] {
            let refusal = convert(change).unwrap_err();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
