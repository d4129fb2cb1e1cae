//! The flags of `offerd run` that say which tasks there are.

use std::path::PathBuf;

use anyhow::Result;
use offerd_client::{IndexSet, Invalid, Items};
use offerd_jobs::Job;
use offerd_model::limits;

use crate::input::{in_file, read_text};
use crate::render::remark;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Many tasks")]
#[group(skip)]
pub(super) struct Flags {
    /// How many times to run it. Each task has its number, from 0, in OFFERD_TASK_INDEX [default: 1]
    #[arg(short = 'n', long, value_parser = count, allow_negative_numbers = true)]
    count: Option<u64>,
    /// One task for each line that is not blank; - is standard input. The line replaces each {} in the command, as part
    /// of one argument, and is in OFFERD_ITEM
    #[arg(long, value_name = "FILE", conflicts_with = "count")]
    each: Option<PathBuf>,
    /// Run only the tasks with these numbers, as 2,5-9
    #[arg(long, value_name = "LIST")]
    indices: Option<IndexSet>,
    /// Have at most so many tasks under way at once
    #[arg(long, value_name = "N", value_parser = count, allow_negative_numbers = true)]
    max_running: Option<u64>,
    /// Start no more tasks once so many have failed for good. Those under way run on
    #[arg(long, value_name = "N", value_parser = count, allow_negative_numbers = true)]
    max_fails: Option<u64>,
}

fn count(text: &str) -> Result<u64, Invalid> {
    text.trim()
        .parse()
        .ok()
        .filter(|&count| count > 0)
        .ok_or_else(|| Invalid::text(text, "is not a count: use a whole number from 1"))
}

impl Flags {
    /// Sets the job's count and limits, and returns its list.
    pub(super) fn apply(self, job: &mut Job) -> Result<Option<Items>> {
        let read = |path: PathBuf| {
            let text = read_text(&path, limits::LIST_BYTES as u64)?;
            let lines = text.split('\n').filter(|line| !line.trim().is_empty());
            Items::new(lines).map_err(|error| in_file(&path, &error))
        };
        let items = self.each.map(read).transpose()?;
        let whole = items.as_ref().map(Items::count).or(self.count);
        (job.count, job.max_running, job.max_fails) =
            (whole.unwrap_or(1), self.max_running, self.max_fails);
        if let Some(indices) = self.indices {
            if let Some(whole) = whole {
                if indices.end() > whole {
                    let (index, last) = (indices.end() - 1, whole - 1);
                    return Err(Invalid::new(format!(
                        "--indices has {index}, and the tasks are 0 to {last}"
                    ))
                    .into());
                }
                // A task that takes its share of the work by its index must take the same share when it is run alone.
                job.task.env.entry("OFFERD_TASK_COUNT".into()).or_insert(whole.to_string());
            }
            job.set_indices(indices);
        }
        if items.is_some() && is_shell_with_placeholder(&job.task.command) {
            remark!(
                "offerd: warning: the shell will read each line as code where it replaces {{}}: write \"$OFFERD_ITEM\" there"
            );
        }
        Ok(items)
    }
}

fn is_shell_with_placeholder(command: &[String]) -> bool {
    let [program, flag, script, ..] = command else { return false };
    let is_shell =
        ["sh", "bash", "dash", "zsh"].contains(&program.rsplit('/').next().unwrap_or(program));
    is_shell
        && flag.starts_with('-')
        && flag.ends_with('c')
        && script.contains("{}")
        && script != "{}"
}
