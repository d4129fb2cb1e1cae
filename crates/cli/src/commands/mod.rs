//! One file for each command or noun: its flags, and what it does.

pub(crate) mod access;
pub(crate) mod agent;
mod agent_containers;
mod agent_drain;
mod agent_start;
mod backup;
pub(crate) mod bench;
pub(crate) mod config;
pub(crate) mod cron;
pub(crate) mod dashboard;
pub(crate) mod demand;
pub(crate) mod demo;
pub(crate) mod dev;
mod etcd_flags;
pub(crate) mod events;
pub(crate) mod explain;
mod explain_past;
pub(crate) mod framework;
pub(crate) mod job;
mod job_coverage;
mod job_end;
mod job_fetch;
mod job_logs;
mod job_show;
mod job_watch;
pub(crate) mod master;
pub(crate) mod mesos_gateway;
pub(crate) mod offer;
pub(crate) mod role;
mod role_changes;
pub(crate) mod run;
mod run_container;
mod run_display;
mod run_files;
mod run_input;
mod run_placement;
mod run_steps;
mod run_submit;
mod run_sweep;
pub(crate) mod sbatch;
pub(crate) mod secret;
pub(crate) mod service;
pub(crate) mod sim;
mod sim_openb;
pub(crate) mod status;
pub(crate) mod task;
mod task_output;
mod task_reach;
pub(crate) mod top;
pub(crate) mod usage;
mod usage_since;
pub(crate) mod volume;

use offerd_client::{ErrorKind, Invalid, Kind, ParseError, Time, parse_since};

fn amount_of(kind: Kind) -> impl Fn(&str) -> Result<u64, ParseError> + Clone {
    move |text| kind.parse_amount(text)
}

/// Parses the word of one of `values`.
fn one_of<T: Copy + std::fmt::Display>(
    values: &'static [T],
) -> impl Fn(&str) -> Result<T, Invalid> + Clone {
    move |text| {
        let found = values.iter().find(|value| value.to_string().eq_ignore_ascii_case(text.trim()));
        found.copied().ok_or_else(|| {
            Invalid::text(text, format!("is not one of {}", crate::render::listed(values)))
        })
    }
}

fn key_value(text: &str) -> Result<(String, String), Invalid> {
    let (key, value) =
        text.split_once('=').ok_or_else(|| Invalid::text(text, "is not KEY=VALUE"))?;
    Ok((key.trim().into(), value.into()))
}

fn since(text: &str) -> Result<Time, Invalid> {
    parse_since(text, std::time::SystemTime::now().into())
}

/// Repeats a call for as long as no master is available. Use it only after a first call has
/// succeeded, so that a wrong address is still an error.
async fn retry_while_unavailable<T>(
    mut call: impl AsyncFnMut() -> Result<T, offerd_client::Error>,
) -> Result<T, offerd_client::Error> {
    let mut has_said = false;
    loop {
        match call().await {
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                if !has_said {
                    crate::render::remark!("offerd: {error}; trying again");
                    has_said = true;
                }
                tokio::time::sleep(std::time::Duration::from_millis(500)).await;
            }
            outcome => return outcome,
        }
    }
}
