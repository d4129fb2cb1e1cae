//! The default suite, by topic. It needs only Rust and a C compiler, and `cargo test` runs it.

mod access;
mod failures;
pub(crate) mod frameworks;
mod input;
mod layers;
mod operating;
mod scheduling;
pub(crate) mod services;
mod tasks;
mod tools;
