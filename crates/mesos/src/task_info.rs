//! A Mesos task as an offerd task, or the reason why it cannot be one.

use std::collections::BTreeMap;

use offerd_client::{AgentName, TaskSpec};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::calls::KillPolicy;
use crate::command::Command;
use crate::container::Container;
use crate::health::Check;
use crate::json::{Id, Nanoseconds, Scalar};
use crate::resources::{self, Resource};

/// Its `name`, `labels`, `discovery` and `data` are not read, since they do not change how a command runs.
#[derive(Debug, Deserialize)]
pub(crate) struct TaskInfo {
    pub(crate) task_id: Id,
    agent_id: Option<Id>,
    #[serde(default)]
    resources: Vec<Resource>,
    #[serde(default)]
    limits: BTreeMap<String, Scalar>,
    #[serde(default)]
    command: Command,
    #[serde(default)]
    container: Container,
    #[serde(default)]
    kill_policy: KillPolicy,
    max_completion_time: Option<Nanoseconds>,
    executor: Option<IgnoredAny>,
    health_check: Option<Check>,
    check: Option<IgnoredAny>,
}

impl TaskInfo {
    /// `user` is the framework's, and `agent` is that of the offers.
    pub(crate) fn into_spec(self, user: &str, agent: &AgentName) -> Result<TaskSpec, String> {
        if let Some(feature) = self.unsupported() {
            return Err(format!("offerd does not support {feature}"));
        }
        if self.task_id.value.is_empty() {
            return Err("a task needs an id".into());
        }
        if self.agent_id.is_some_and(|named| named.value != agent.as_str()) {
            return Err(format!("the task's agent_id is not that of its offer: give it {agent}"));
        }
        let (resources, ports) = resources::sum(&self.resources)?;
        let mut spec =
            self.command.into_spec(user, self.container.image()?)?.named(self.task_id.value);
        self.container.add_volumes(&mut spec)?;
        spec.cap_cpus = resources::check_limits(&self.limits, &resources)?;
        (spec.resources, spec.ports) = (Some(resources), ports.iter().collect());
        spec.grace = self.kill_policy.grace_period.map_or(spec.grace, Into::into);
        spec.timeout = self.max_completion_time.map(Into::into);
        spec.health_check = self.health_check.map(Check::convert).transpose()?;
        spec.validate().map_err(|invalid| invalid.to_string())?;
        Ok(spec)
    }

    fn unsupported(&self) -> Option<&'static str> {
        if self.executor.is_some() {
            return Some("custom executors: give the task a command");
        }
        if self.check.is_some() {
            return Some("a general check: use health_check");
        }
        let in_resources = self.resources.iter().find_map(Resource::unsupported);
        self.container.unsupported().or(in_resources)
    }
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
        crate::json::normalize(&mut task);
        serde_json::from_value::<TaskInfo>(task).unwrap().into_spec("me", &"n1".parse().unwrap())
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
    fn limits_that_offerd_can_keep_are_kept() {
        let resources = [("cpus", 2), ("mem", 64)]
            .map(|(name, value)| json!({"name": name, "scalar": {"value": value}}));
        let caps_cpus =
            |limits| convert(json!({"resources": resources, "limits": limits})).unwrap().cap_cpus;
        assert!(caps_cpus(json!({"cpus": {"value": 2}, "mem": {"value": 64.0}})));
        assert!(caps_cpus(json!([{"key": "cpus", "value": {"value": "2"}}])));
        assert!(!caps_cpus(json!({"cpus": {"value": "Infinity"}})));
    }

    #[test]
    fn fields_that_ask_for_nothing_change_nothing() {
        let container = json!({
            "type": "MESOS", "hostname": "", "rlimit_info": {"rlimits": []}, "linux_info": {"share_cgroups": true},
            "network_infos": {"port_mappings": [{"host_port": 31000, "container_port": 8888}]},
        });
        let labels = json!({"labels": [{"key": "a"}]});
        let task = json!({"container": container, "limits": {}, "labels": labels, "agent_id": {"value": "n1"}});
        assert_eq!(convert(task).unwrap(), convert(json!({})).unwrap());
    }

    #[test]
    fn each_containerizer_reads_a_command_in_its_own_way() {
        let docker = json!({"type": "DOCKER", "docker": {"image": "a:1", "network": "HOST"}});
        let mesos = json!({"type": "MESOS", "mesos": {"image": {"docker": {"name": "a:1"}}}});
        let bare = json!({"shell": false, "arguments": ["x", "y"]});
        let valued = json!({"shell": false, "value": "v", "arguments": ["x", "y"]});
        for (container, command, words, skips_entrypoint) in [
            (&docker, &json!({"value": "v w"}), "/bin/sh|-c|v w", true),
            (&docker, &json!({"shell": false}), "", false),
            (&docker, &bare, "x|y", false),
            (&docker, &valued, "v|x|y", false),
            (&mesos, &json!({"value": "v w"}), "/bin/sh|-c|v w", true),
            (&mesos, &bare, "x|y", false),
            (&mesos, &valued, "v|y", true),
        ] {
            let spec = convert(json!({"container": container, "command": command})).unwrap();
            assert_eq!((&*spec.command.join("|"), spec.skip_entrypoint), (words, skips_entrypoint));
            assert_eq!((spec.image, &*spec.env["MESOS_SANDBOX"]), ("a:1".parse().ok(), "/sandbox"));
        }
    }

    #[test]
    fn volumes_and_secrets_are_passed_on() {
        let volumes = json!([
            {"host_path": "/data", "container_path": "/in", "mode": "RO"},
            {"source": {"type": "HOST_PATH", "host_path": {"path": "/out"}}, "container_path": "/out", "mode": "RW"},
            {"source": {"type": "DOCKER_VOLUME", "docker_volume": {"name": "db"}}, "container_path": "/db"},
        ]);
        let variable =
            json!({"name": "PASS", "type": "SECRET", "secret": {"reference": {"name": "db"}}});
        let spec = convert(json!({
            "container": {"docker": {"image": "a"}, "volumes": volumes},
            "command": {"shell": false, "environment": {"variables": variable}},
        }));
        let spec = spec.unwrap();
        assert_eq!(spec.mounts, ["/data:/in:ro", "/out:/out"].map(|it| it.parse().unwrap()));
        assert_eq!(spec.volumes, ["db:/db".parse().unwrap()]);
        assert_eq!(spec.secrets, ["db=PASS".parse().unwrap()]);
    }

    #[test]
    fn what_is_not_supported_is_named() {
        let with_variable = |it: Value| json!({"command": {"shell": false, "value": "true", "environment": {"variables": it}}});
        for (change, cause) in [
            (json!({"executor": {}}), "custom executors"),
            (
                json!({"container": {"docker": {"image": "x", "network": "BRIDGE"}}}),
                "other than HOST",
            ),
            (json!({"container": {"docker": {"image": "x", "privileged": true}}}), "privileged"),
            (
                json!({"container": {"docker": {"image": "x", "parameters": {"key": "a"}}}}),
                "parameters",
            ),
            (json!({"container": {"docker": {"image": "x y"}}}), "x y"),
            (json!({"container": {"mesos": {"image": {"appc": {"name": "x"}}}}}), "names no image"),
            (
                json!({"container": {"mesos": {"image": {"docker": {"config": {"type": "VALUE"}}}}}}),
                "secret set",
            ),
            (json!({"container": {"volumes": [{}]}}), "volumes other than"),
            (
                json!({"container": {"volumes": {"host_path": "/a", "container_path": "/a"}}}),
                "has no image",
            ),
            (json!({"resources": [{"name": "disk", "disk": {"persistence": {}}}]}), "volumes"),
            (
                json!({"command": {"value": "true", "uris": {"value": "s3://a/b"}}}),
                "uris other than",
            ),
            (
                json!({"command": {"value": "true", "uris": {"value": "/a"}}, "container": {"docker": {"image": "x"}}}),
                "uris together with an image",
            ),
            (json!({"check": {}}), "general check"),
            (json!({"health_check": {}}), "needs the command, http or tcp"),
            (json!({"health_check": {"http": {"port": 1, "scheme": "https"}}}), "by https"),
            (json!({"health_check": {"http": {"port": 1, "path": "a b"}}}), "not a path"),
            (json!({"container": {"type": "DOCKER"}}), "names no image"),
            (json!({"container": {"network_infos": [{"name": "overlay"}]}}), "network_infos"),
            (json!({"container": {"network_infos": {"ip_addresses": [{}]}}}), "network_infos"),
            (
                json!({"container": {"rlimit_info": {"rlimits": [{"type": "RLMT_CORE"}]}}}),
                "rlimit_info",
            ),
            (json!({"container": {"hostname": "db"}}), "hostname"),
            (json!({"container": {"tty_info": {}}}), "tty_info"),
            (json!({"container": {"linux_info": {"bounding_capabilities": {}}}}), "linux_info"),
            (json!({"container": {"linux_info": {"share_pid_namespace": false}}}), "linux_info"),
            (json!({"limits": {"mem": {"value": 512}}}), "limits.mem"),
            (json!({"limits": {"mem": {"value": "Infinity"}}}), "limits.mem"),
            (json!({"limits": {"cpus": {"value": 2}}}), "limits.cpus"),
            (json!({"limits": {"disk": {"value": 2}}}), "anything but cpus and mem"),
            (json!({"agent_id": {"value": "n2"}}), "not that of its offer"),
            (json!({"resources": {"name": "cpus", "revocable": {}}}), "revocable"),
            (
                json!({"resources": {"name": "cpus", "reservations": [{"role": "a"}]}}),
                "reservations",
            ),
            (json!({"resources": {"name": "ports", "scalar": {"value": 2}}}), "give ranges"),
            (
                json!({"resources": {"name": "ports", "ranges": {"range": {"begin": 9, "end": 8}}}}),
                "no range",
            ),
            (
                with_variable(
                    json!({"name": "A", "value": "", "secret": {"type": "VALUE", "value": {"data": "eA=="}}}),
                ),
                "secrets",
            ),
            (with_variable(json!({"name": "a=b", "value": ""})), "cannot name a variable"),
            (json!({"command": {}}), "needs a command"),
            (json!({"resources": []}), "asks for nothing"),
            (json!({"resources": [{"name": "cpus", "scalar": {"value": -1}}]}), "-1"),
        ] {
            let refusal = convert(change).unwrap_err();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
