//! Agents, frameworks and masters come and go. The tests play every peer and the store, message by message.

mod draining;
mod recovery;
mod stage;
mod storing;
mod tasks;
