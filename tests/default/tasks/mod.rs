//! Running work: `offerd run`, detached jobs, and what an agent does with a task.

mod files;
mod hanging_starts;
mod hosts;
mod isolation;
mod jobs;
mod needs;
mod orphans;
mod processes;
mod run;
mod secrets;
mod usage;
mod volumes;
