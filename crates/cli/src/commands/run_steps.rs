//! The flags of `offerd run` that keep a job's results, and make it a step after others.

use anyhow::Result;
use offerd_client::{Client, Input, Invalid, JobView, TaskSpec};
use offerd_files::results::Patterns;
use offerd_jobs::Job;

#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Results and order")]
#[group(skip)]
pub(super) struct Flags {
    /// Files of the sandbox to keep, as 'out/**' or best.pkl. A task has not succeeded until they are stored. Can be
    /// repeated. See `offerd job fetch`
    #[arg(long, value_name = "GLOB")]
    pub(super) output: Vec<String>,
    /// A folder of the sandbox that is saved when a task is stopped, and put back for its next attempt, on any agent
    #[arg(long, value_name = "DIR")]
    checkpoint: Option<String>,
    /// Start when this job has succeeded, and fail if it does not. Can be repeated
    #[arg(long, value_name = "JOB")]
    pub(super) after: Vec<String>,
    /// Start when this job has ended, in any way. Can be repeated
    #[arg(long, value_name = "JOB")]
    pub(super) after_any: Vec<String>,
    /// As --after, and put that job's outputs in each sandbox, in inputs/NAME/INDEX/. Can be repeated
    #[arg(long, value_name = "JOB")]
    input_from: Vec<String>,
}

impl Flags {
    pub(super) fn is_empty(&self) -> bool {
        self.checkpoint.is_none()
            && [&self.output, &self.after, &self.after_any, &self.input_from]
                .iter()
                .all(|list| list.is_empty())
    }

    pub(super) fn apply(&self, task: &mut TaskSpec) -> Result<(), Invalid> {
        Patterns::new(&self.output)?;
        (task.keep.outputs, task.keep.checkpoint) = (self.output.clone(), self.checkpoint.clone());
        Ok(())
    }

    /// Looks up the jobs that are named.
    pub(super) async fn link(&self, job: &mut Job, client: &Client) -> Result<()> {
        for (names, ids) in [(&self.after, &mut job.after), (&self.after_any, &mut job.after_any)] {
            for name in names {
                ids.push(client.find_job(name).await?.id);
            }
        }
        for name in &self.input_from {
            let (JobView { id, name, .. }, inputs) =
                (client.find_job(name).await?, &mut job.task.inputs);
            let by_name = format!("inputs/{name}");
            let is_usable = !name.contains('/') && !["", ".", ".."].contains(&name.as_str());
            if inputs.iter().all(|input| input.job != id) {
                let is_free = is_usable && inputs.iter().all(|input| input.folder != by_name);
                inputs.push(Input::new(id, if is_free { by_name } else { format!("inputs/{id}") }));
            }
        }
        Ok(())
    }
}
