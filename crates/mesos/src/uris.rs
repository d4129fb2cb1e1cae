//! A command's `uris`, as shell commands that fetch them into the sandbox before the task's own.
//!
//! They thus run as the task's user and within its limits, and a task can fetch nothing that it could not by itself.

use offerd_client::TaskSpec;
use serde::Deserialize;

use crate::json::Loose;

const CURL_SCHEMES: [&str; 4] = ["http", "https", "ftp", "ftps"];
const TAR_ENDINGS: [&str; 7] = [".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz"];

/// Its `cache` is not read. Each task fetches for itself.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Uri {
    value: String,
    executable: Loose<bool>,
    extract: Option<Loose<bool>>,
    output_file: Option<String>,
}

/// Returns the start of the task's script, which ends the task if a step fails.
///
/// Addresses and names travel in variables of `spec`. So the shell never parses them, and a signed address is not shown
/// in listings.
pub(crate) fn fetch(uris: &[Uri], spec: &mut TaskSpec) -> Result<String, String> {
    let mut script = String::new();
    for (number, uri) in uris.iter().enumerate() {
        let (from, to) = (format!("OFFERD_URI_{number}"), format!("OFFERD_URI_FILE_{number}"));
        let (source, name) = (uri.source()?, uri.file_name()?);
        let mut steps = vec![format!("mkdir -p \"${{{to}%/*}}\"")];
        steps.push(if source.starts_with('/') {
            format!("cp \"${from}\" \"${to}\"")
        } else {
            format!("curl -fsSLg --retry 3 -o \"${to}\" \"${from}\"")
        });
        steps.extend(uri.last_step(&name, &to));
        script += &format!("{} || exit; unset {from} {to}; ", steps.join(" && "));
        spec.env.extend([(from, source.into()), (to, format!("./{name}"))]);
    }
    Ok(script)
}

impl Uri {
    /// An address for curl, or an absolute path.
    fn source(&self) -> Result<&str, String> {
        let value = self.value.trim();
        let path = value.strip_prefix("file://localhost").or(value.strip_prefix("file://"));
        match (path.unwrap_or(value), value.split_once("://")) {
            (path, _) if path.starts_with('/') => Ok(path),
            (_, Some((scheme, _))) if CURL_SCHEMES.contains(&&*scheme.to_lowercase()) => Ok(value),
            _ => Err("offerd does not support uris other than http, https, ftp, ftps and absolute paths: \
                have the command fetch them"
                .into()),
        }
    }

    fn file_name(&self) -> Result<String, String> {
        let source = self.source()?;
        let path = match source.split_once("://").filter(|_| !source.starts_with('/')) {
            Some((_, rest)) => {
                let address = rest.split(['?', '#']).next().unwrap_or_default();
                address.split_once('/').map_or("", |(_host, path)| path)
            }
            None => source,
        };
        let name = self.output_file.as_deref().filter(|name| !name.is_empty());
        let name = name.unwrap_or_else(|| path.rsplit('/').next().unwrap_or_default());
        if name.split('/').any(|part| ["", ".."].contains(&part)) {
            return Err(format!(
                "a uri cannot be saved as {name:?}: give it an output_file within the sandbox"
            ));
        }
        Ok(name.into())
    }

    /// As in Mesos, the file's name says whether it is an archive, and a program is never one.
    fn last_step(&self, name: &str, variable: &str) -> Option<String> {
        if self.executable.0 {
            Some(format!("chmod +x \"${variable}\""))
        } else if self.extract.is_some_and(|Loose(extract)| !extract) {
            None
        } else if TAR_ENDINGS.iter().any(|ending| name.ends_with(ending)) {
            Some(format!("tar -xof \"${variable}\""))
        } else if name.ends_with(".zip") {
            Some(format!("unzip -oq \"${variable}\""))
        } else if name.ends_with(".gz") {
            Some(format!("gzip -dc \"${variable}\" >\"${{{variable}%.gz}}\""))
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use serde_json::{Value, json};

    use super::*;

    fn uri(json: Value) -> Uri {
        serde_json::from_value(json).unwrap()
    }

    #[test]
    fn a_file_is_named_after_its_path_and_stays_in_the_sandbox() {
        let name = |json| uri(json).file_name();
        assert_eq!(name(json!({"value": "https://h/a/b.tgz?sig=x/y"})).unwrap(), "b.tgz");
        assert_eq!(name(json!({"value": "file:///a/b?c"})).unwrap(), "b?c");
        assert_eq!(name(json!({"value": "/a/b", "output_file": "c/d"})).unwrap(), "c/d");
        for output_file in ["../x", "/x", "a/../../x"] {
            assert!(name(json!({"value": "/a", "output_file": output_file})).is_err());
        }
        for value in ["http://host", "http://host/a/", "hdfs://h/a", "relative", "-o"] {
            assert!(name(json!({"value": value})).is_err(), "{value}");
        }
    }

    #[test]
    fn files_are_copied_and_unpacked_and_a_failure_ends_the_task() {
        let folder = tempfile::tempdir().unwrap();
        let run = |uris: &[Uri], script: &str| {
            let mut spec = TaskSpec::new(["sh"]);
            let script = fetch(uris, &mut spec).unwrap() + script;
            let mut shell = Command::new("sh");
            let output = shell.args(["-c", &script]).envs(spec.env).current_dir(&folder).output();
            String::from_utf8(output.unwrap().stdout).unwrap()
        };
        run(
            &[],
            "mkdir from; cd from; echo 'echo ran' >'$(x) y'; echo in >a; tar -czf a.tgz a; gzip <a >b.gz",
        );
        let at = |name: &str| folder.path().join("from").join(name);
        let uris = [
            uri(json!({"value": at("$(x) y"), "executable": true})),
            uri(json!({"value": at("a.tgz"), "output_file": "deep/-c.tgz"})),
            uri(json!({"value": at("b.gz")})),
            uri(json!({"value": at("b.gz"), "output_file": "c.gz", "extract": false})),
        ];
        let script = "./'$(x) y'; cat a b; ls deep c*; env | grep OFFERD_URI";
        assert_eq!(run(&uris, script), "ran\nin\nin\nc.gz\n\ndeep:\n-c.tgz\n");
        assert_eq!(run(&[uri(json!({"value": at("missing")}))], "echo ran"), "");
    }
}
