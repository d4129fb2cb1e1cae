//! A Mesos command as the command line and environment of an offerd task.
//!
//! Every command is started by a shell, which sets `MESOS_SANDBOX`. That cannot be in the spec, since only
//! the agent knows where the sandbox is. With `shell=false` the task must not notice that shell.

use offerd_client::TaskSpec;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::json::{IsSet, Loose};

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
    value: Option<Value>,
    #[serde(default)]
    secret: IsSet,
}

impl Command {
    pub(crate) fn is_empty(&self) -> bool {
        self.value.is_empty()
    }

    /// What it asks for that offerd lacks, with the next step.
    pub(crate) fn unsupported(&self) -> Option<&'static str> {
        if !self.uris.is_empty() {
            Some("fetching uris: have the command fetch them")
        } else if self.environment.variables.iter().any(|variable| variable.secret.0) {
            Some("secrets: give each variable a value")
        } else {
            None
        }
    }

    /// The task runs as `user`, the framework's, unless the command names another.
    pub(crate) fn into_spec(self, user: &str) -> Result<TaskSpec, String> {
        let mut spec = TaskSpec::new(["/bin/sh", "-c"]);
        spec.user = Some(self.user.unwrap_or_else(|| user.into())).filter(|user| !user.is_empty());
        for Variable { name, value, .. } in self.environment.variables {
            let value = value.ok_or_else(|| {
                format!("the variable {name:?} has no value, and offerd does not support secrets")
            })?;
            spec.env.insert(name, value.as_str().map_or_else(|| value.to_string(), Into::into));
        }
        // The names are checked now, since some are about to be hidden.
        spec.validate().map_err(|invalid| invalid.to_string())?;
        if self.shell.is_none_or(|Loose(shell)| shell) {
            spec.command.push(format!("{PRELUDE}; {}", self.value));
        } else {
            let restore = hide_variables(&mut spec, &self.value);
            spec.command.extend([format!("{PRELUDE}; exec {restore}\"$0\" \"$@\""), self.value]);
            spec.command.extend(self.arguments.into_iter().skip(1));
        }
        Ok(spec)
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
        let spec = serde_json::from_value::<Command>(command).unwrap().into_spec("").unwrap();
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
