//! What an operator does with a cluster, and sees of it.

mod clock;
mod commands;
mod configuration;
mod dashboard;
mod draining;
mod full_disk;
mod history;
mod monitoring;
mod option_sources;
mod over_time;
mod task_search;
