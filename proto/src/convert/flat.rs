//! What peers of release 0.2 read and write in place of a task's spec and a set of capabilities.
//!
//! Release 0.2 spells some of a spec's fields out flat in its messages. Those fields still travel
//! there, and only there, so one message suits a peer of any release and holds nothing large twice.
//! The rest of the spec travels in the message's field `spec`, which release 0.2 ignores.
//!
//! This file is frozen. A new field of a spec travels in `spec`, with no change here. That is why
//! this is the one conversion that does not name every field.

use std::mem::take;

use offerd_model::{Capabilities, Capability};

use crate::v1;

/// The releases before 0.2 had neither, and they never set `takes_files`.
fn capabilities_of_0_2() -> Capabilities {
    [Capability::Files, Capability::SignalFirstOnly].into_iter().collect()
}

/// What a peer can do, from the names that it lists and the flag that release 0.2 sets instead.
pub(super) fn capabilities(names: &[String], takes_files: bool) -> Capabilities {
    let implied = if takes_files { capabilities_of_0_2() } else { Capabilities::default() };
    Capabilities::from_names(names).union(implied)
}

pub(super) fn takes_files(capabilities: Capabilities) -> bool {
    capabilities_of_0_2().without(capabilities).is_empty()
}

pub(super) fn put_start(record: v1::TaskRecord, mut spec: v1::TaskSpec) -> v1::StartOrder {
    // The record has the command.
    spec.command.clear();
    v1::StartOrder {
        record: Some(record),
        env: take(&mut spec.env),
        cwd: take(&mut spec.cwd),
        timeout: take(&mut spec.timeout),
        discard_output: take(&mut spec.discard_output),
        cap_cpus: take(&mut spec.cap_cpus),
        files: take(&mut spec.files),
        signal_first_only: take(&mut spec.signal_first_only),
        spec: Some(spec),
    }
}

/// Undoes [`put_start`], and also reads an order from a master of release 0.2.
pub(super) fn start(order: v1::StartOrder) -> (v1::TaskRecord, v1::TaskSpec) {
    let v1::StartOrder {
        record,
        env,
        cwd,
        timeout,
        discard_output,
        cap_cpus,
        files,
        signal_first_only,
        spec,
    } = order;
    let record = record.unwrap_or_default();
    let rest = spec.unwrap_or_else(|| v1::TaskSpec {
        name: record.name.clone(),
        index: record.index,
        user: record.user.clone(),
        priority: record.priority,
        grace: record.grace,
        lends: record.lends.clone(),
        ..v1::TaskSpec::default()
    });
    let command = record.command.clone();
    let spec = v1::TaskSpec {
        command,
        env,
        cwd,
        timeout,
        discard_output,
        cap_cpus,
        files,
        signal_first_only,
        ..rest
    };
    (record, spec)
}
