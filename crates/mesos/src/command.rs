//! A Mesos command as the command line and environment of an offerd task.
//!
//! Without an image, every command is started by a shell, which sets `MESOS_SANDBOX`. That cannot be in the spec, since
//! only the agent knows where the sandbox is. With `shell=false` the task must not notice that shell.

use offerd_client::{Image, Invalid, SecretUse, TaskSpec};
use serde::Deserialize;
use serde_json::Value;

use crate::container::Containerizer;
use crate::json::{IsSet, Loose};
use crate::uris::{self, Uri};

const PRELUDE: &str = "export MESOS_SANDBOX=\"$OFFERD_SANDBOX\"";
/// Variables that dash or bash sets for itself as it starts, or refuses to take. So are all that begin with `BASH`.
const SHELL_VARIABLES: [&str; 20] = [
    "_",
    "EUID",
    "GROUPS",
    "HISTCMD",
    "IFS",
    "LINENO",
    "OLDPWD",
    "OPTARG",
    "OPTERR",
    "OPTIND",
    "PPID",
    "PS1",
    "PS2",
    "PS4",
    "PWD",
    "RANDOM",
    "SECONDS",
    "SHELLOPTS",
    "SHLVL",
    "UID",
];

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Command {
    value: String,
    shell: Option<Loose<bool>>,
    /// The first is the program's name for itself.
    arguments: Vec<String>,
    user: Option<String>,
    environment: Environment,
    uris: Vec<Uri>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Environment {
    variables: Vec<Variable>,
}

#[derive(Debug, Deserialize)]
struct Variable {
    name: String,
    value: Option<Value>,
    #[serde(default)]
    secret: Secret,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Secret {
    reference: Reference,
    value: IsSet,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Reference {
    name: String,
    key: IsSet,
}

impl Command {
    /// The task runs as `user`, the framework's, unless the command names another.
    pub(crate) fn into_spec(
        mut self,
        user: &str,
        image: Option<(Image, Containerizer)>,
    ) -> Result<TaskSpec, String> {
        let mut spec = TaskSpec::new(["/bin/sh", "-c"]);
        spec.user =
            Some(self.user.take().unwrap_or_else(|| user.into())).filter(|user| !user.is_empty());
        for variable in std::mem::take(&mut self.environment.variables) {
            variable.add_to(&mut spec)?;
        }
        // The names are checked now, since some are about to be hidden.
        spec.validate().map_err(|invalid| invalid.to_string())?;
        let uses_shell = self.shell.is_none_or(|Loose(shell)| shell);
        if self.value.is_empty() && (uses_shell || image.is_none()) {
            return Err("a task needs a command, or an image and shell=false".into());
        }
        match image {
            Some(_) if !self.uris.is_empty() => Err("offerd does not support uris together with an image: \
                have the command fetch them. A registry's login is set with `offerd secret set --registry`"
                .into()),
            Some((image, containerizer)) => Ok(self.in_image(spec.in_image(image), containerizer, uses_shell)),
            None => self.on_host(spec, uses_shell),
        }
    }

    /// The command of a health check, which has the task's variables and user.
    pub(crate) fn into_probe(self) -> Result<Vec<String>, String> {
        let mut own = TaskSpec::new([""; 0]);
        for variable in self.environment.variables {
            variable.add_to(&mut own)?;
        }
        if !own.secrets.is_empty() || !self.uris.is_empty() {
            return Err(
                "offerd does not support secrets or uris in a health check: give them to the task"
                    .into(),
            );
        }
        let mut words =
            Vec::from_iter(own.env.iter().map(|(name, value)| format!("{name}={value}")));
        if !words.is_empty() {
            words.insert(0, "env".into());
        }
        if self.value.is_empty() {
            return Err("a health check's command is empty".into());
        } else if self.shell.is_none_or(|Loose(shell)| shell) {
            words.extend(["/bin/sh".into(), "-c".into(), format!("{PRELUDE}; {}", self.value)]);
        } else {
            words.extend([self.value].into_iter().chain(self.arguments.into_iter().skip(1)));
        }
        Ok(words)
    }

    fn on_host(self, mut spec: TaskSpec, uses_shell: bool) -> Result<TaskSpec, String> {
        let prelude = format!("{}{PRELUDE}", uris::fetch(&self.uris, &mut spec)?);
        if uses_shell {
            spec.command.push(format!("{prelude}; {}", self.value));
        } else {
            let restore = hide_variables(&mut spec, &self.value);
            spec.command.extend([format!("{prelude}; exec {restore}\"$0\" \"$@\""), self.value]);
            spec.command.extend(self.arguments.into_iter().skip(1));
        }
        Ok(spec)
    }

    /// Docker passed the value and all the arguments to the image's entrypoint. Mesos's own containerizer did that only
    /// if there was no value, and otherwise ran the value as it would on the host.
    fn in_image(
        self,
        mut spec: TaskSpec,
        containerizer: Containerizer,
        uses_shell: bool,
    ) -> TaskSpec {
        spec.env.insert("MESOS_SANDBOX".into(), TaskSpec::CONTAINER_SANDBOX.into());
        let value = Some(self.value).filter(|value| !value.is_empty());
        spec.skip_entrypoint =
            uses_shell || (containerizer == Containerizer::Mesos && value.is_some());
        if uses_shell {
            spec.command.extend(value);
        } else {
            let arguments = self.arguments.into_iter().skip(spec.skip_entrypoint.into());
            spec.command = value.into_iter().chain(arguments).collect();
        }
        spec
    }
}

impl Variable {
    fn add_to(self, spec: &mut TaskSpec) -> Result<(), String> {
        let Self { name, value, secret: Secret { reference, value: IsSet(is_inline) } } = self;
        if is_inline || reference.key.0 {
            return Err("offerd does not support secrets with a value or a key: store each with \
                `offerd secret set`, and refer to it by name"
                .into());
        }
        if !reference.name.is_empty() {
            if !survives_a_shell(&name) {
                return Err(format!(
                    "a shell would lose the secret in {name:?}: give the variable a plain name"
                ));
            }
            let mut secret = SecretUse::in_variable(
                reference.name.parse().map_err(|invalid: Invalid| invalid.to_string())?,
            );
            secret.variable = name;
            spec.secrets.push(secret);
            return Ok(());
        }
        let value = value.ok_or_else(|| format!("the variable {name:?} has no value"))?;
        spec.env.insert(name, value.as_str().map_or_else(|| value.to_string(), Into::into));
        Ok(())
    }
}

/// A shell drops a variable such as `app.mode`, and changes one such as `IFS`. So each of those travels
/// inside a variable with a plain name. Returns the words that restore them in front of the program.
///
/// They are not simply put on the command line, since that is shown in listings and kept in the history.
fn hide_variables(spec: &mut TaskSpec, program: &str) -> String {
    let hidden = Vec::from_iter(spec.env.extract_if(.., |name, _| !survives_a_shell(name)));
    if hidden.is_empty() {
        return String::new();
    }
    let (mut unset, mut set) = (String::new(), String::new());
    for (number, (name, value)) in hidden.into_iter().enumerate() {
        let carrier = format!("OFFERD_CARRIED_{number}");
        unset += &format!("-u {carrier} ");
        set += &format!("\"${carrier}\" ");
        spec.env.insert(carrier, format!("{name}={value}"));
    }
    // `env` would take a program with '=' in its path for one more variable. `nice -n 0` only runs it.
    let runner = if program.contains('=') { "/usr/bin/nice -n 0 -- " } else { "" };
    format!("/usr/bin/env {unset}-- {set}{runner}")
}

fn survives_a_shell(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && !name.starts_with(|first: char| first.is_ascii_digit())
        && !name.starts_with("BASH")
        && !name.starts_with("OFFERD_CARRIED_")
        && !SHELL_VARIABLES.contains(&name)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn output_of(command: Value) -> String {
        let spec = serde_json::from_value::<Command>(command).unwrap().into_spec("", None).unwrap();
        let mut process = std::process::Command::new(&spec.command[0]);
        process.args(&spec.command[1..]).env_clear().envs(spec.env).env("OFFERD_SANDBOX", "/box");
        String::from_utf8(process.output().unwrap().stdout).unwrap()
    }

    #[test]
    fn without_a_shell_the_arguments_stay_as_they_are() {
        let command =
            json!({"shell": "false", "value": "echo", "arguments": ["echo", "$HOME;", "a  b"]});
        assert_eq!(output_of(command), "$HOME; a  b\n");
    }

    #[test]
    fn without_a_shell_every_variable_arrives() {
        let folder = tempfile::Builder::new().prefix("a=b").tempdir().unwrap();
        let odd_path = folder.path().join("env");
        std::os::unix::fs::symlink("/usr/bin/env", &odd_path).unwrap();
        let names = ["app.mode", "-i", "7up", "é", "a b", "IFS", "OPTIND", "PWD", "PLAIN"];
        let variables = names.map(|name| json!({"name": name, "value": "$x \"y\" *"}));
        for program in ["env", odd_path.to_str().unwrap()] {
            let environment = json!({"variables": variables});
            let seen =
                output_of(json!({"shell": false, "value": program, "environment": environment}));
            for name in names {
                assert!(
                    seen.lines().any(|line| line == format!("{name}=$x \"y\" *")),
                    "{name}: {seen}"
                );
            }
            assert!(seen.contains("MESOS_SANDBOX=/box\n") && !seen.contains("CARRIED"), "{seen}");
        }
    }
}
