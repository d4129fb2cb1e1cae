//! `offerd sbatch`: submits a script that was written for Slurm as a detached job.
//!
//! The job's command is `launch.sh`, which gives the script Slurm's variables, its folder and its output files.

mod directives;
mod request;
mod values;

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use offerd_client::Invalid;
use offerd_jobs::Attachments;
use offerd_model::limits::TEXT_FILE_BYTES;

use self::request::Request;
use super::{job, run_submit};
use crate::input::read_text;
use crate::render::{remark, say};
use crate::target::Target;

/// The folder of the sandbox that has the script and its helpers.
const FOLDER: &str = ".sbatch";
const HELPERS: [(&str, &str); 3] = [
    ("launch", include_str!("launch.sh")),
    ("bin/srun", include_str!("srun.sh")),
    ("bin/scontrol", include_str!("scontrol.sh")),
];

#[derive(Debug, clap::Args)]
#[command(
    override_usage = "offerd sbatch [OPTIONS] SCRIPT [ARGUMENTS]",
    after_help = "These options of Slurm work, here and in #SBATCH lines: --job-name, --array, --time, --nodes, --ntasks, \
    --ntasks-per-node, --cpus-per-task, --mem, --mem-per-cpu, --mem-per-gpu, --gres=gpu, --gpus, --gpus-per-node, \
    --gpus-per-task, --dependency (afterok, afterany), --output, --error, --open-mode, --chdir, --export, --nodelist, --exclude, --wrap, \
    --parsable and --wait. Each other one is named, and ignored.\n\n\
    The script runs in the folder that you are in if its agent has that too, and otherwise in its sandbox. offerd adds \
    --role ROLE, --file PATH to copy something to the sandbox and run there, and --keep GLOB to store files of the sandbox \
    for `offerd job fetch`."
)]
pub(crate) struct Args {
    /// Options, and then the script and its arguments. With no script, it is read from standard input
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "SCRIPT")]
    words: Vec<String>,
}

pub(crate) async fn execute(Args { words }: Args, target: &Target) -> Result<ExitCode> {
    let (given, command) = directives::of_command_line(words);
    let wrapped = given
        .iter()
        .rfind(|each| each.name == "wrap")
        .map(|wrap| format!("#!/bin/sh\n{}\n", wrap.value));
    let path = Path::new(command.first().map_or("-", String::as_str));
    let script = match wrapped {
        Some(_) if !command.is_empty() => {
            return Err(Invalid::new("--wrap takes the place of a script: give one of them").into());
        }
        Some(script) => script,
        None => read_text(path, TEXT_FILE_BYTES)?.trim_start().into(),
    };
    if script.is_empty() {
        return Err(Invalid::new("the script is empty").into());
    }
    let mut request = Request::new(
        path.file_name()
            .filter(|_| path != "-")
            .map_or("sbatch".into(), |name| name.to_string_lossy()),
    );
    let (stated, late) = directives::of_script(&script)?;
    for directive in stated.into_iter().chain(given) {
        let ignored =
            request.apply(&directive).map_err(|why| Invalid::new(format!("{directive}: {why}")))?;
        if let Some(why) = ignored {
            remark!("offerd: warning: {directive} is not honoured: {why}");
        }
    }
    for line in late {
        remark!(
            "offerd: warning: line {line} is not honoured: like Slurm, offerd reads no #SBATCH line after the first command"
        );
    }
    let (mut job, mut attachments) =
        (request.job(&script, command.get(1..).unwrap_or_default())?, Attachments::default());
    if job.placement.gang.is_some() {
        remark!(
            "offerd: note: the script runs on each of its {} nodes, and srun starts only that node's tasks",
            job.count
        );
    }
    let folder = tempfile::tempdir()?;
    request
        .files
        .file
        .push(write_script(folder.path(), &script).context("cannot write the script to TMPDIR")?);
    attachments.files = request.files.pack(target).await?;
    let client = target.connect().await?;
    request.steps.link(&mut job, &client).await?;
    let job = run_submit::submit(job, attachments, &client).await?;
    say!("{}{}", if request.is_parsable { "" } else { "Submitted batch job " }, job.id)?;
    if job.is_ruled_out {
        run_submit::warn_of_endless_wait(&client, job.id).await;
    }
    if request.waits { job::wait(&client, &job).await } else { Ok(ExitCode::SUCCESS) }
}

fn write_script(within: &Path, script: &str) -> std::io::Result<PathBuf> {
    let folder = within.join(FOLDER);
    fs::create_dir_all(folder.join("bin"))?;
    for (name, text) in HELPERS.into_iter().chain([("script", script)]) {
        fs::write(folder.join(name), text)?;
        fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o755))?;
    }
    Ok(folder)
}

/// Warns if the command of `offerd run` is a script for Slurm, or gives one to a shell. `files` are what it sends.
pub(super) fn warn_of_directives(command: &[String], files: &[PathBuf]) {
    const WORDS: usize = 3;
    const SEARCH_FOR: std::time::Duration = std::time::Duration::from_secs(1);
    const HEAD_BYTES: u64 = 16 << 10;
    let has_directives = |path: &PathBuf| {
        let mut head = Vec::new();
        path.is_file()
            && fs::File::open(path)
                .and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head))
                .is_ok()
            && encoding_rs::UTF_8
                .decode(&head)
                .0
                .lines()
                .any(|line| line.starts_with(directives::MARK))
    };
    let places = |word: &String| {
        let sent = files.iter().map(|file| {
            file.parent().filter(|_| file.file_name().is_some()).unwrap_or(file).join(word)
        });
        Vec::from_iter(sent.chain([word.into()]))
    };
    let places = Vec::from_iter(command.iter().take(WORDS).flat_map(places));
    // A file system that hangs must not hold up a job for the sake of a warning.
    let (found, search) = std::sync::mpsc::channel();
    std::thread::spawn(move || found.send(places.into_iter().find(has_directives)));
    if let Ok(Some(path)) = search.recv_timeout(SEARCH_FOR) {
        remark!(
            "offerd: warning: {} has #SBATCH lines, which `offerd run` does not read: use `offerd sbatch`",
            path.display()
        );
    }
}
