//! Running work: `offerd run`, detached jobs, and what an agent does with a task.

mod checkpoints;
mod files;
mod hanging_starts;
mod hosts;
mod isolation;
mod jobs;
mod needs;
mod orphans;
mod outputs;
mod processes;
mod run;
mod sbatch;
mod secrets;
mod steps;
mod streams;
mod sweeps;
mod usage;
mod volumes;
