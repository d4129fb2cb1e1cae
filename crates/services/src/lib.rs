//! One service: an ordinary framework that keeps a number of healthy copies, and replaces them one by one.
//!
//! It does no I/O and reads no clock. The master's controller runs it in rounds: it passes on events and requests, calls
//! [`Service::advance`], stores [`Service::saved`], publishes the endpoints, and only then sends the calls.
//!
//! | File | Job |
//! |---|---|
//! | `versions` | Which version is wanted, which was last good, and what became of each |
//! | `copy` | What is known of one copy, and its way from launch to stop |
//! | `plan` | Which copies must go, and how many may start. Every rule of a rolling update is here |
//! | `back_off` | When a copy that has failed is tried again |
//! | `demands` | What is asked of the cluster, and why that waits |
//! | `service` | Joins those to the framework API |

#![allow(missing_docs, reason = "only the master and the simulation of faults use this crate")]

mod back_off;
mod copy;
mod demands;
mod difference;
mod plan;
mod service;
mod versions;

pub use copy::SavedCopy;
pub use service::{Change, Head, Saved, Service};
pub use versions::{Version, Versions};
