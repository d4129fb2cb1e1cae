//! Tests of the whole system: the real binary, as daemons and as commands, over TLS on loopback.
//!
//! All suites are in this one test binary, because linking is slow.

// What the suites share.
mod harness;

// The suite that `cargo test` runs, with a folder for each topic.
mod default;

// Suites that need other software. Their tests are ignored, and each folder has a script, `run`, that
// runs them. The suites `deployment` and `install` are scripts only.
mod containers;
mod dashboard;
mod engines;
mod etcd;
mod guest;
mod pipelines;
mod promtool;
mod services;
mod upgrade;
