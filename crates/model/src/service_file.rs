//! The TOML file that describes a service. `docs/services.md` lists its keys.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use offerd_resources::{Kind, Resources};
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::{Spanned, Value};

use crate::files::{Span, Text, error_at, parse_toml};
use crate::secret::SecretUse;
use crate::service::ServiceSpec;
use crate::{
    Constraint, HealthCheck, Image, Invalid, Label, Lends, Mount, Probe, RoleName, ServiceName,
    Strategy, TaskSpec, VolumeMount,
};

const DEFAULT_SHAPE: &str = "cpus=1,mem=1GiB";

/// A key that may be left out, with its place in the file.
type Key<T> = Option<Spanned<T>>;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct File {
    name: Option<Text<ServiceName>>,
    role: Option<Text<RoleName>>,
    copies: Key<Text<Count>>,
    image: Key<Text<Image>>,
    command: Key<Words<String>>,
    files: Option<Words<PathBuf>>,
    exclude: Option<Words<String>>,
    #[serde(alias = "no_entrypoint")]
    no_entrypoint: Key<bool>,
    cpus: Key<Text<String>>,
    mem: Key<Text<String>>,
    gpus: Key<Text<String>>,
    ports: Key<Text<String>>,
    resources: Key<Text<Resources>>,
    #[serde(default)]
    env: BTreeMap<String, Spanned<Value>>,
    user: Key<String>,
    cwd: Key<String>,
    secrets: Key<Words<Text<SecretUse>>>,
    #[serde(alias = "secret_files")]
    secret_files: Key<Words<String>>,
    volumes: Key<Words<Text<VolumeMount>>>,
    mounts: Key<Words<Text<Mount>>>,
    grace: Option<Text<Span>>,
    #[serde(alias = "shutdown_delay")]
    shutdown_delay: Option<Text<Span>>,
    lend: Option<bool>,
    placement: Option<Text<Strategy>>,
    constraints: Key<Words<Text<Constraint>>>,
    labels: Key<Words<Text<Label>>>,
    health: Key<HealthTable>,
    #[serde(default)]
    update: UpdateTable,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct HealthTable {
    http: Key<String>,
    tcp: Key<bool>,
    command: Key<Words<String>>,
    interval: Key<Text<Span>>,
    timeout: Key<Text<Span>>,
    #[serde(alias = "start_within")]
    start_within: Option<Text<Span>>,
    failures: Key<Text<Count>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct UpdateTable {
    surge: Key<Text<Count>>,
    #[serde(alias = "min_healthy")]
    min_healthy: Option<Text<Span>>,
}

struct Count(u32);

impl std::str::FromStr for Count {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        text.trim()
            .parse()
            .map(Self)
            .map_err(|_| Invalid::text(text, "is not a count: use a whole number from 0"))
    }
}

/// A list, with an error that shows how one is written.
struct Words<T>(Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Words<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct List<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for List<T> {
            type Value = Words<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(r#"a list, as ["one", "two"]"#)
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Words<T>, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(items)).map(Words)
            }
        }

        deserializer.deserialize_seq(List(PhantomData))
    }
}

impl<T> Words<Text<T>> {
    fn values(self) -> Vec<T> {
        self.0.into_iter().map(|Text(value)| value).collect()
    }
}

/// A spec that is valid, and is checked again after each key. So the first key that makes it invalid is to blame, and the
/// rules need not be written twice in order to name a line.
struct Draft<'a> {
    text: &'a str,
    spec: ServiceSpec,
}

impl Draft<'_> {
    fn set<T>(
        &mut self,
        key: Key<T>,
        apply: impl FnOnce(&mut ServiceSpec, T),
    ) -> Result<(), Invalid> {
        self.try_set(key, |spec, value| {
            apply(spec, value);
            Ok(())
        })
    }

    fn try_set<T>(
        &mut self,
        key: Key<T>,
        apply: impl FnOnce(&mut ServiceSpec, T) -> Result<(), Invalid>,
    ) -> Result<(), Invalid> {
        let Some(key) = key else { return Ok(()) };
        let span = key.span();
        apply(&mut self.spec, key.into_inner())
            .and_then(|()| self.spec.validate())
            .map_err(|why| self.error(span, why))
    }

    fn error(&self, span: Range<usize>, problem: impl fmt::Display) -> Invalid {
        error_at(self.text, span.start, problem)
    }

    fn set_shape(
        &mut self,
        listed: Key<Text<Resources>>,
        keys: [(Kind, Key<Text<String>>); 4],
    ) -> Result<(), Invalid> {
        let named = listed.as_ref().map(|listed| listed.get_ref().0.clone()).unwrap_or_default();
        self.set(listed, |spec, Text(listed)| spec.shape = spec.shape.overridden_by(&listed))?;
        for (kind, key) in keys {
            self.try_set(key, |spec, Text(amount)| {
                if named.names(&kind) {
                    return Err(Invalid::new(format!("`resources` names {kind} too: keep one")));
                }
                spec.shape = spec.shape.with(kind.clone(), kind.parse_amount(&amount)?);
                Ok(())
            })?;
        }
        Ok(())
    }

    fn set_health(&mut self, table: Spanned<HealthTable>) -> Result<(), Invalid> {
        let span = table.span();
        let HealthTable { http, tcp, command, interval, timeout, start_within, failures } =
            table.into_inner();
        let probes = [
            http.map(|path| Spanned::new(path.span(), Probe::Http(path.into_inner()))),
            tcp.filter(|tcp| *tcp.get_ref()).map(|tcp| Spanned::new(tcp.span(), Probe::Tcp)),
            command.map(|words| Spanned::new(words.span(), Probe::Command(words.into_inner().0))),
        ];
        let mut probes = Vec::from_iter(probes.into_iter().flatten());
        probes.sort_by_key(|probe| probe.span().start);
        if probes.len() != 1 {
            let at = probes.get(1).map_or(span, Spanned::span);
            return Err(
                self.error(at, "[health] needs exactly one of http, tcp = true and command")
            );
        }
        self.set(probes.pop(), |spec, probe| {
            spec.task.health_check = Some(HealthCheck::new(probe))
        })?;
        fn check(spec: &mut ServiceSpec) -> &mut HealthCheck {
            spec.task.health_check.as_mut().expect("it has just been set")
        }
        if let Some(Text(Span(time))) = start_within {
            check(&mut self.spec).start_within = time;
        }
        self.set(interval, |spec, Text(Span(time))| check(spec).interval = time)?;
        self.set(timeout, |spec, Text(Span(time))| check(spec).timeout = time)?;
        self.set(failures, |spec, Text(Count(count))| check(spec).failures = count)
    }
}

/// What a service file says.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct ServiceFile {
    /// The service, without its files.
    pub spec: ServiceSpec,
    /// The files and folders for each copy's sandbox. A relative path starts at the service file's folder.
    pub files: Vec<PathBuf>,
    /// What to leave out of those, as lines of a `.gitignore`.
    pub exclude: Vec<String>,
}

/// Reads a service file. An error names its line. If it names no user, the task has none.
pub fn parse_service(text: &str) -> Result<ServiceFile, Invalid> {
    let file: File = parse_toml(text)?;
    let Text(name) = file.name.ok_or_else(|| {
        Invalid::new(r#"it has no name: add a line such as name = "web" at the top"#)
    })?;
    if file.command.is_none() && file.image.is_none() {
        return Err(Invalid::new(
            r#"it has neither a command nor an image: add a line such as command = ["serve"], above any [table]"#,
        ));
    }
    let mut draft = Draft {
        text,
        spec: ServiceSpec::new(name, TaskSpec::new(["unset"]), DEFAULT_SHAPE.parse()?, 1),
    };
    draft.spec.role = file.role.map(|Text(role)| role);
    draft.set(file.image, |spec, Text(image)| {
        (spec.task.image, spec.task.command) = (Some(image), Vec::new())
    })?;
    draft.set(file.command, |spec, Words(words)| spec.task.command = words)?;
    draft.set(file.no_entrypoint, |spec, skips| spec.task.skip_entrypoint = skips)?;
    let amounts = [
        (Kind::GPUS, file.gpus),
        (Kind::CPUS, file.cpus),
        (Kind::MEM, file.mem),
        (Kind::PORTS, file.ports),
    ];
    draft.set_shape(file.resources, amounts)?;
    for (name, value) in file.env {
        draft.try_set(Some(value), |spec, value| {
            let value = match value {
                Value::String(text) => text,
                Value::Integer(number) => number.to_string(),
                Value::Boolean(truth) => truth.to_string(),
                _ => {
                    return Err(Invalid::text(
                        &name,
                        "has a value that is not text: put it in quotes",
                    ));
                }
            };
            spec.task.env.insert(name, value);
            Ok(())
        })?;
    }
    draft.set(file.user, |spec, user| spec.task.user = Some(user))?;
    draft.set(file.cwd, |spec, folder| spec.task.cwd = Some(folder))?;
    draft.set(file.secrets, |spec, secrets| spec.task.secrets = secrets.values())?;
    draft.try_set(file.secret_files, |spec, Words(words)| {
        let secrets = words.iter().map(|word| SecretUse::parse(word, SecretUse::in_file));
        spec.task.secrets.extend(secrets.collect::<Result<Vec<_>, _>>()?);
        Ok(())
    })?;
    draft.set(file.volumes, |spec, volumes| spec.task.volumes = volumes.values())?;
    draft.set(file.mounts, |spec, mounts| spec.task.mounts = mounts.values())?;
    draft.set(file.copies, |spec, Text(Count(copies))| spec.copies = copies)?;
    draft.set(file.constraints, |spec, rules| spec.placement.constraints = rules.values())?;
    draft.set(file.labels, |spec, labels| spec.placement.labels = labels.values())?;
    draft.set(file.update.surge, |spec, Text(Count(surge))| spec.surge = surge)?;
    file.health.map_or(Ok(()), |table| draft.set_health(table))?;

    let (mut spec, time) = (draft.spec, |key: Option<Text<Span>>| key.map(|Text(Span(time))| time));
    let has_ports = spec.shape.get(&Kind::PORTS) > 0;
    let usual_delay = if has_ports { ServiceSpec::DEFAULT_SHUTDOWN_DELAY } else { Duration::ZERO };
    spec.task.shutdown_delay = time(file.shutdown_delay).unwrap_or(usual_delay);
    spec.task.grace = time(file.grace).unwrap_or(spec.task.grace);
    spec.min_healthy = time(file.update.min_healthy).unwrap_or(spec.min_healthy);
    spec.placement.strategy =
        file.placement.map_or(spec.placement.strategy, |Text(strategy)| strategy);
    if file.lend == Some(false) {
        spec.task.lends = Lends::Never;
    }
    let files = file.files.map_or(Vec::new(), |Words(paths)| paths);
    Ok(ServiceFile { spec, files, exclude: file.exclude.map_or(Vec::new(), |Words(lines)| lines) })
}

#[cfg(test)]
mod tests {
    use super::*;

    const WEB: &str = r#"name = "web"
role = "shop"
copies = 3
image = "registry.example.org/shop/web:4"    # optional
command = ["serve"]
cpus = 0.5
mem = "256MiB"
ports = 1
secrets = ["DB_PASSWORD"]
env = { WORKERS = 4 }

[health]
http = "/ready"
interval = "5s"
start-within = "1m"
"#;

    #[test]
    fn a_file_means_the_same_however_it_was_saved_or_its_amounts_are_written() {
        let spec = parse_service(WEB).unwrap().spec;
        assert_eq!(
            (spec.copies, &spec.shape),
            (3, &"cpus=0.5,mem=256MiB,ports=1".parse().unwrap())
        );
        assert_eq!(spec.task.health_check, Some(HealthCheck::new(Probe::Http("/ready".into()))));
        assert_eq!((&*spec.task.env["WORKERS"], spec.task.shutdown_delay.as_secs()), ("4", 8));
        for text in [
            format!("\u{feff}{}", WEB.replace('\n', " \r\n\r\n")),
            WEB.replace("0.5", "'500m'").replace("\"256MiB\"", "256").replace("= 3", "= \"3\""),
            WEB.replace("ports = 1", "resources = 'ports=1'")
                .replace("start-within", "start_within"),
        ] {
            assert_eq!(parse_service(&text).unwrap().spec, spec, "{text}");
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (right, wrong, message) in [
            ("copies", "replicas", "line 3: unknown field `replicas`"),
            ("copies = 3", "copies = -1", "line 3: \"-1\" is not a count"),
            ("copies = 3", "copies = 1001", "line 3: a service can have 1000 copies"),
            (
                "[\"serve\"]",
                "\"serve --all\"",
                "line 5: invalid type: string \"serve --all\", expected a list, as",
            ),
            ("[\"serve\"]", "[\"\"]", "line 5: the command is empty"),
            ("\"256MiB\"", "\"256MiG\"", "line 7: \"256MiG\" has an unknown unit"),
            ("\"256MiB\"", "256MiB", "line 7: "),
            ("ports = 1", "ports = 0", "line 13: the health check probes the task's first port"),
            (
                "ports = 1",
                "ports = 1\nresources = 'ports=2'",
                "line 8: `resources` names ports too",
            ),
            ("ports = 1", "ports = 1\nvolumes = ['db:/db']", "line 3: volume db has one writer"),
            ("ports = 1", "ports = 1\ncwd = 'here'", "line 9: \"here\" cannot be a task's folder"),
            ("WORKERS = 4", "RATIO = 1.10", "line 10: \"RATIO\" has a value that is not text"),
            ("WORKERS", "OFFERD_PORTS", "line 10: \"OFFERD_PORTS\" is set by offerd"),
            ("WORKERS", "DB_PASSWORD", "line 9: \"DB_PASSWORD\" is the variable of a secret"),
            ("\"/ready\"", "\"ready\"", "line 13: \"ready\" is not a path"),
            ("http = \"/ready\"", "", "line 12: [health] needs exactly one"),
            ("interval = \"5s\"", "tcp = true", "line 14: [health] needs exactly one"),
            ("\"5s\"", "5", "line 14: \"5\" is not a duration"),
            ("\"5s\"", "\"1ms\"", "line 14: a health check's interval"),
            ("start-within", "start-in", "line 15: unknown field `start-in`"),
            ("\"web\"", "\"my web\"", "line 1: \"my web\" cannot be a service's name"),
            (WEB, "", "it has no name"),
            (WEB, "name = 'web'", "it has neither a command nor an image"),
        ] {
            let error = parse_service(&WEB.replace(right, wrong)).unwrap_err().to_string();
            assert!(error.starts_with(message), "{wrong}: {error}");
        }
    }
}
