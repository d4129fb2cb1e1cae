//! Agents, frameworks and masters come and go. The tests play every peer and the store, message by message.

mod caps;
mod commands;
mod draining;
mod health;
mod history;
mod lies;
mod needs;
mod past;
mod paused;
mod prerequisites;
mod recovery;
mod reporting;
mod set_aside;
mod stage;
mod storing;
mod tasks;
