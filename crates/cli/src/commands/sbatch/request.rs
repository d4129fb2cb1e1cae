//! What Slurm's options ask for, and the job that gives it.

use std::collections::BTreeMap;
use std::path::{Component, Path};
use std::time::Duration;

use anyhow::Result;
use offerd_client::{
    Constraint, IndexSet, Invalid, Kind, Preemption, Resources, RoleName, TaskSpec,
};
use offerd_jobs::Job;
use offerd_resources::UNIT;

use super::FOLDER;
use super::directives::Directive;
use super::values::{count, hosts, size, time};
use crate::commands::{run, run_files, run_steps};

const DEFAULT_MEM_PER_CPU: u64 = 1 << 30;
/// Variables that describe the submitter's machine or session, and would be wrong in the task.
const NOT_EXPORTED: [&str; 10] = [
    "CUDA_VISIBLE_DEVICES",
    "DISPLAY",
    "HOSTNAME",
    "LOGNAME",
    "OLDPWD",
    "PWD",
    "SHLVL",
    "TMPDIR",
    "USER",
    "_",
];

#[derive(Debug, Default)]
pub(super) struct Request {
    name: String,
    role: Option<RoleName>,
    array: Option<(IndexSet, Option<u64>)>,
    timeout: Option<Duration>,
    nodes: Option<u64>,
    tasks: Option<u64>,
    tasks_per_node: Option<u64>,
    cpus_per_task: Option<u64>,
    mem: Option<(u64, Per)>,
    gpus: Option<(u64, Per)>,
    constraints: Vec<Constraint>,
    /// The patterns of the files for standard output and standard error.
    logs: [Option<String>; 2],
    appends: bool,
    folder: Option<String>,
    export: Option<String>,
    pub(super) files: run_files::Flags,
    pub(super) steps: run_steps::Flags,
    pub(super) is_parsable: bool,
    pub(super) waits: bool,
}

/// What an amount is for.
#[derive(Debug, Clone, Copy)]
enum Per {
    Job,
    Node,
    Task,
    Cpu,
    Gpu,
}

impl Request {
    pub(super) fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Returns why, if the option or a part of it is not honoured. One that must not be ignored is an error.
    pub(super) fn apply(
        &mut self,
        Directive { name, value, .. }: &Directive,
    ) -> Result<Option<&'static str>, Invalid> {
        match name.as_str() {
            "job-name" => self.name = value.clone(),
            "array" => {
                let (indices, most) = value
                    .split_once('%')
                    .map_or((&value[..], None), |(indices, most)| (indices, Some(most)));
                self.array = Some((indices.parse()?, most.map(count).transpose()?));
            }
            "time" => self.timeout = time(value)?,
            "nodes" => self.nodes = Some(count(value.split('-').next().unwrap_or(value))?),
            "ntasks" => self.tasks = Some(count(value)?),
            "ntasks-per-node" | "tasks-per-node" => self.tasks_per_node = Some(count(value)?),
            "cpus-per-task" => self.cpus_per_task = Some(count(value)?),
            "mem" if size(value)? == 0 => {
                return Ok(Some("a job cannot ask for all of a node: give a size"));
            }
            "mem" => self.mem = Some((size(value)?, Per::Node)),
            "mem-per-cpu" => self.mem = Some((size(value)?, Per::Cpu)),
            "mem-per-gpu" => self.mem = Some((size(value)?, Per::Gpu)),
            "gres" => {
                let (gpus, others): (Vec<_>, Vec<_>) =
                    value.split(',').partition(|each| each.split(':').next() == Some("gpu"));
                let note = gpus
                    .last()
                    .map(|gpu| self.set_gpus(gpu[3..].trim_start_matches(':'), Per::Node))
                    .transpose()?;
                return Ok(if others.is_empty() {
                    note.flatten()
                } else {
                    Some("of these resources, only gpu is")
                });
            }
            "gpus" => return self.set_gpus(value, Per::Job),
            "gpus-per-node" => return self.set_gpus(value, Per::Node),
            "gpus-per-task" => return self.set_gpus(value, Per::Task),
            "dependency" => self.set_dependencies(value)?,
            "output" => self.logs[0] = Some(value.clone()),
            "error" => self.logs[1] = Some(value.clone()),
            "chdir" => self.folder = Some(value.clone()),
            "export" => self.export = Some(value.clone()),
            "open-mode" => self.appends = value.starts_with('a'),
            "nodelist" => self.constraints.push(format!("agent={}", hosts(value)?).parse()?),
            "exclude" => self.constraints.push(format!("agent!={}", hosts(value)?).parse()?),
            "role" => self.role = Some(value.parse()?),
            "file" => self.files.file.push(value.into()),
            "keep" => self.steps.output.push(value.clone()),
            "parsable" => self.is_parsable = true,
            "wait" => self.waits = true,
            "wrap" | "requeue" | "quiet" => {}
            "account" => {
                return Ok(Some("the job is charged to your credential's role, or to --role"));
            }
            "partition" | "qos" => return Ok(Some("offerd has one queue, which roles share")),
            "mail-type" | "mail-user" => return Ok(Some("offerd sends no mail")),
            "no-requeue" => {
                return Ok(Some("a job that is revoked, or whose agent is lost, runs again"));
            }
            "test-only" | "hold" | "begin" => {
                return Err(Invalid::new(
                    "offerd cannot do that, and would run the job now: leave it out",
                ));
            }
            _ => return Ok(Some("offerd has no such option")),
        }
        Ok(None)
    }

    /// `text` is `[TYPE:]COUNT` or `TYPE`.
    fn set_gpus(&mut self, text: &str, per: Per) -> Result<Option<&'static str>, Invalid> {
        let number = text.rsplit(':').next().and_then(|last| last.parse().ok());
        self.gpus = Some((number.unwrap_or(1), per));
        let has_type = text.contains(':') || (number.is_none() && !text.is_empty());
        Ok(has_type.then_some("the job gets GPUs of any type"))
    }

    fn set_dependencies(&mut self, text: &str) -> Result<(), Invalid> {
        (self.steps.after, self.steps.after_any) = Default::default();
        for condition in text.split(',').filter(|condition| !condition.is_empty()) {
            let (list, jobs) = match condition.split_once(':').filter(|_| !text.contains('?')) {
                Some(("afterok", jobs)) => (&mut self.steps.after, jobs),
                Some(("afterany", jobs)) => (&mut self.steps.after_any, jobs),
                _ => {
                    return Err(Invalid::new(
                        "offerd knows afterok:JOB and afterany:JOB, and would otherwise start the job too soon",
                    ));
                }
            };
            list.extend(jobs.split(':').map(String::from));
        }
        Ok(())
    }

    pub(super) fn job(&mut self, script: &str, arguments: &[String]) -> Result<Job> {
        let from_tasks =
            self.tasks.zip(self.tasks_per_node).map(|(tasks, per_node)| tasks.div_ceil(per_node));
        let nodes = self.nodes.or(from_tasks).unwrap_or(1);
        let tasks = self.tasks_per_node.unwrap_or(self.tasks.unwrap_or(1).div_ceil(nodes));
        let cpus = tasks.saturating_mul(self.cpus_per_task.unwrap_or(1));
        let on_node = |(amount, per): (u64, Per), gpus: u64| match per {
            Per::Job => amount.div_ceil(nodes),
            Per::Node => amount,
            Per::Task => amount.saturating_mul(tasks),
            Per::Cpu => amount.saturating_mul(cpus),
            Per::Gpu => amount.saturating_mul(gpus.max(1)),
        };
        let gpus = self.gpus.map_or(0, |gpus| on_node(gpus, 0));
        let mem = on_node(self.mem.unwrap_or((DEFAULT_MEM_PER_CPU, Per::Cpu)), gpus);
        let amounts = [(Kind::CPUS, cpus), (Kind::GPUS, gpus), (Kind::PORTS, u64::from(nodes > 1))];
        let amounts = amounts
            .map(|(kind, count)| (kind, count.saturating_mul(UNIT)))
            .into_iter()
            .chain([(Kind::MEM, mem)]);
        let shape: Resources = amounts.filter(|&(_, amount)| amount > 0).collect();

        // Only bash passes on the functions that bash has exported, such as `module`.
        let shell = if script.lines().next().is_some_and(|line| line.contains("bash")) {
            "bash"
        } else {
            "sh"
        };
        let command =
            [shell.into(), format!("{FOLDER}/launch")].into_iter().chain(arguments.iter().cloned());
        let mut job = Job::new(TaskSpec::new(command).named(&self.name), shape, nodes);
        (job.role, job.task.timeout, job.task.preemption) =
            (self.role.clone(), self.timeout, Preemption::Pause);
        run::set_user(&mut job.task, None);
        job.placement.constraints = self.constraints.clone();
        if nodes > 1 {
            if self.array.is_some() {
                return Err(Invalid::new(
                    "the tasks of an array can have one node each: leave out --nodes or --array",
                )
                .into());
            }
            job.placement.gang = Some(nodes.try_into().unwrap_or(u32::MAX));
            job.placement.constraints.push("max 1 per agent".parse()?);
        }
        job.task.env = exported(self.export.as_deref().unwrap_or("ALL"));
        job.task.env.extend(self.variables(nodes, tasks, [cpus, gpus, mem])?);
        if let Some((indices, most)) = self.array.clone() {
            job.set_indices(indices);
            job.max_running = most;
        }
        self.steps.output.extend(self.log_patterns().iter().filter_map(|pattern| glob_of(pattern)));
        self.steps.apply(&mut job.task)?;
        Ok(job)
    }

    /// The second is empty if standard error goes with standard output.
    fn log_patterns(&self) -> [String; 2] {
        let default = if self.array.is_some() { "slurm-%A_%a.out" } else { "slurm-%j.out" };
        let [out, error] = self.logs.clone();
        let out = out.unwrap_or(default.into());
        [out.clone(), error.filter(|error| *error != out).unwrap_or_default()]
    }

    /// The variables that are known now. `launch.sh` sets the others.
    fn variables(
        &self,
        nodes: u64,
        tasks: u64,
        [cpus, gpus, mem]: [u64; 3],
    ) -> Result<BTreeMap<String, String>> {
        let (here, [out, error]) = (std::env::current_dir()?, self.log_patterns());
        let folder = self.folder.as_ref().map(|folder| here.join(folder).display().to_string());
        let array = self.array.as_ref().map(|(indices, _)| indices);
        let numbers = [
            ("SLURM_NNODES", Some(nodes)),
            ("SLURM_JOB_NUM_NODES", Some(nodes)),
            ("SLURM_NTASKS", Some(self.tasks.unwrap_or(tasks.saturating_mul(nodes)))),
            ("SLURM_NTASKS_PER_NODE", Some(tasks)),
            ("SLURM_CPUS_PER_TASK", Some(cpus / tasks)),
            ("SLURM_CPUS_ON_NODE", Some(cpus)),
            ("SLURM_JOB_CPUS_PER_NODE", Some(cpus)),
            ("SLURM_MEM_PER_NODE", Some(mem >> 20)),
            ("SLURM_GPUS_ON_NODE", Some(gpus).filter(|&gpus| gpus > 0)),
            ("SLURM_ARRAY_TASK_COUNT", array.map(IndexSet::count)),
            ("SLURM_ARRAY_TASK_MIN", array.and_then(|indices| indices.next_from(0))),
            ("SLURM_ARRAY_TASK_MAX", array.map(|indices| indices.end() - 1)),
            ("OFFERD_SBATCH_APPEND", (self.appends || nodes > 1).then_some(1)),
        ];
        let texts = [
            ("SLURM_JOB_NAME", self.name.clone()),
            (
                "SLURM_SUBMIT_DIR",
                if self.files.file.is_empty() { here.display().to_string() } else { String::new() },
            ),
            ("SLURM_SUBMIT_HOST", offerd_agent::host_name()),
            ("OFFERD_SBATCH_CHDIR", folder.unwrap_or_default()),
            ("OFFERD_SBATCH_OUTPUT", out),
            ("OFFERD_SBATCH_ERROR", error),
        ];
        let numbers =
            numbers.into_iter().filter_map(|(name, number)| Some((name, number?.to_string())));
        Ok(numbers.chain(texts).map(|(name, value)| (name.into(), value)).collect())
    }
}

/// `list` is `ALL`, `NONE`, names and assignments, separated by commas.
fn exported(list: &str) -> BTreeMap<String, String> {
    let is_portable = |name: &str| {
        !NOT_EXPORTED.contains(&name) && !name.starts_with("OFFERD_") && !name.starts_with("SLURM_")
    };
    let own = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let is_named =
        |name: &str| list.split(',').any(|word| word == name || word.eq_ignore_ascii_case("all"));
    let assigned = list
        .split(',')
        .filter_map(|word| word.split_once('='))
        .map(|(name, value)| (name.into(), value.into()));
    own.filter(|(name, _)| is_portable(name) && is_named(name)).chain(assigned).collect()
}

/// The pattern of `--output` that matches a log file, if that is within the folder. It has a wildcard, so that a task
/// which ran elsewhere than in its sandbox does not fail for want of the file.
fn glob_of(pattern: &str) -> Option<String> {
    let is_within = Path::new(pattern)
        .components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    let mut parts = pattern.split('%');
    let first = globset::escape(parts.next().filter(|_| is_within && !pattern.is_empty())?);
    let rest = parts.map(|part| {
        part.trim_start_matches(|c: char| c.is_ascii_digit()).chars().skip(1).collect::<String>()
    });
    let glob = rest.fold(first, |glob, text| {
        format!("{}*{}", glob.trim_end_matches('*'), globset::escape(&text))
    });
    Some(if pattern.contains('%') { glob } else { glob + "*" })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(options: &str) -> Job {
        let mut request = Request::new("name");
        for directive in
            super::super::directives::of_script(&format!("#SBATCH {options}")).unwrap().0
        {
            request.apply(&directive).unwrap();
        }
        request.job("", &[]).unwrap()
    }

    #[test]
    fn the_shape_is_what_one_node_needs() {
        for (options, shape, count) in [
            ("--mem=500", "cpus=1,mem=500MiB", 1),
            ("-n 4 -c 2 --mem-per-cpu=2gb --gres=gpu", "cpus=8,mem=16GiB,gpus=1", 1),
            ("-N 2 -n 8 --gpus=a100:4 --mem-per-gpu=3G", "cpus=4,mem=6GiB,gpus=2,ports=1", 2),
            ("-n 6 --ntasks-per-node=2 --gpus-per-task=1", "cpus=2,mem=2GiB,gpus=2,ports=1", 3),
            ("--array=1-9:2%3 --gres=gpu:v100:2", "cpus=1,mem=1GiB,gpus=2", 5),
        ] {
            let job = job(options);
            assert_eq!((job.shape, job.count), (shape.parse().unwrap(), count), "{options}");
        }
    }

    #[test]
    fn log_files_are_kept_if_they_are_within_the_folder() {
        assert_eq!(job("-o logs/%x%3a.[1] -e /dev/null").task.keep.outputs, ["logs/*.[[]1[]]"]);
    }
}
