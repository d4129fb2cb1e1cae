//! Running work: `offerd run`, detached jobs, and what an agent does with a task.

mod files;
mod isolation;
mod jobs;
mod needs;
mod processes;
mod run;
mod usage;
