//! What peers of release 0.2 read and write in place of a task's spec and a set of capabilities.
//!
//! Release 0.2 spells some of a spec's fields out flat in its messages. Those fields still travel
//! there, and only there, so one message suits a peer of any release and holds nothing large twice.
//! The rest of the spec travels in the message's field `spec`, which release 0.2 ignores.
//!
//! This file is frozen. A new field of a spec travels in `spec`, with no change here. That is why
//! this is the one conversion that does not name every field.

use std::mem::take;
use std::time::Duration;

use offerd_model::{Capabilities, Capability, Invalid, TaskSpec};

use super::put_duration;
use crate::v1;

/// The releases before 0.2 had neither, and they never set `takes_files`.
fn capabilities_of_0_2() -> Capabilities {
    [Capability::Files, Capability::SignalFirstOnly].into_iter().collect()
}

/// What a peer can do, from the names that it lists and the flag that release 0.2 sets instead.
pub fn capabilities(names: &[String], takes_files: bool) -> Capabilities {
    let implied = if takes_files { capabilities_of_0_2() } else { Capabilities::default() };
    Capabilities::from_names(names).union(implied)
}

/// The flag to set for a peer of release 0.2.
pub fn takes_files(capabilities: Capabilities) -> bool {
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
        secrets: None,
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
        ..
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

/// A task's spec as it is spread over the fields of a [`Spawn`](crate::keeper::Spawn).
#[derive(Debug)]
#[expect(missing_docs, reason = "keeper.proto documents the fields")]
pub struct SpawnSpec {
    pub command: Vec<String>,
    pub cwd: Option<String>,
    pub timeout_micros: Option<u64>,
    pub grace_micros: u64,
    pub signal_first_only: bool,
    pub spec: Option<v1::TaskSpec>,
}

/// The variables are left out, since a `Spawn` has the whole environment.
impl From<TaskSpec> for SpawnSpec {
    fn from(mut spec: TaskSpec) -> Self {
        let micros = |duration: Duration| duration.as_micros() as u64;
        spec.env.clear();
        Self {
            command: take(&mut spec.command),
            cwd: take(&mut spec.cwd),
            timeout_micros: take(&mut spec.timeout).map(micros),
            grace_micros: micros(take(&mut spec.grace)),
            signal_first_only: take(&mut spec.signal_first_only),
            spec: Some(spec.into()),
        }
    }
}

/// This also reads a request from an agent of release 0.2.
impl TryFrom<SpawnSpec> for TaskSpec {
    type Error = Invalid;

    fn try_from(flat: SpawnSpec) -> Result<Self, Invalid> {
        let SpawnSpec { command, cwd, timeout_micros, grace_micros, signal_first_only, spec } =
            flat;
        let spec = v1::TaskSpec {
            command,
            cwd: cwd.unwrap_or_default(),
            timeout: timeout_micros.map(Duration::from_micros).and_then(put_duration),
            grace: put_duration(Duration::from_micros(grace_micros)),
            signal_first_only,
            ..spec.unwrap_or_default()
        };
        spec.try_into()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use offerd_model::agent::{AgentSpec, Order, Start};
    use prost::Message;

    use super::super::{encode_registration, task_spec};
    use super::*;
    use crate::v1::agent_order::Order as WireOrder;
    use crate::v1::agent_report::Report as WireReport;

    /// The record that a master of any release makes for the example.
    fn record() -> v1::TaskRecord {
        let spec = v1::TaskSpec::from(task_spec::example());
        v1::TaskRecord {
            id: "t1-1".into(),
            framework_id: "f1-1".into(),
            demand_id: "d".into(),
            role: "r".into(),
            agent: "a".into(),
            name: spec.name,
            index: spec.index,
            command: spec.command,
            user: spec.user,
            priority: spec.priority,
            grace: spec.grace,
            lends: spec.lends,
            ..v1::TaskRecord::default()
        }
    }

    /// What a master of release 0.2 sends for the example, and all that an agent of it reads.
    fn order_of_0_2() -> v1::StartOrder {
        v1::StartOrder {
            record: Some(record()),
            env: [("TOKEN".into(), "a secret".into())].into(),
            cwd: "/a/folder".into(),
            timeout: put_duration(Duration::from_millis(1500)),
            discard_output: true,
            cap_cpus: true,
            files: "0f".repeat(32),
            signal_first_only: true,
            spec: None,
            secrets: None,
        }
    }

    #[test]
    fn a_start_order_carries_the_whole_spec_and_suits_an_agent_of_0_2() {
        let record = std::sync::Arc::new(record().try_into().unwrap());
        let order =
            Order::Start(Start { record, spec: task_spec::example().into(), secrets: None });
        let WireOrder::Start(wire) = order.clone().into() else { panic!("it is a start order") };
        assert_eq!(WireOrder::Start(wire.clone()).try_into(), Ok(order));

        let bytes = String::from_utf8_lossy(&wire.encode_to_vec()).into_owned();
        let copies =
            ["an argumént", "a secret", "/a/folder"].map(|text| bytes.matches(text).count());
        assert_eq!(copies, [1, 1, 1]);
        assert_eq!(
            v1::StartOrder { record: Some(self::record()), spec: None, ..wire },
            order_of_0_2()
        );
    }

    #[test]
    fn a_start_order_from_a_master_of_0_2_gives_the_agent_all_that_it_acts_on() {
        let Ok(Order::Start(start)) = WireOrder::Start(order_of_0_2()).try_into() else {
            panic!("it should be read as a start order")
        };
        let of_0_2 = |spec: TaskSpec| {
            let process = (spec.command, spec.env, spec.user, spec.cwd, spec.files, spec.index);
            let flags = (spec.discard_output, spec.cap_cpus, spec.signal_first_only);
            (process, flags, spec.grace, spec.timeout, spec.lends)
        };
        assert_eq!(of_0_2(*start.spec), of_0_2(task_spec::example()));
    }

    #[test]
    fn a_keeper_gets_the_whole_spec_but_for_its_variables() {
        let mut spec = task_spec::example();
        let arrived = TaskSpec::try_from(SpawnSpec::from(spec.clone()));
        spec.env = BTreeMap::new();
        assert_eq!(arrived, Ok(spec));
    }

    #[test]
    fn an_agent_and_a_master_of_different_releases_agree_on_capabilities() {
        let register = |capabilities| {
            let spec = AgentSpec::new("a".parse().unwrap(), "cpus=1".parse().unwrap());
            let reports = encode_registration(&AgentSpec { capabilities, ..spec }, vec![]);
            let Some(WireReport::Register(register)) = reports[0].report.clone() else {
                panic!("the first report is Register")
            };
            register
        };
        let heard = |register| AgentSpec::try_from(register).unwrap().capabilities;
        let (all, none) = (Capabilities::KNOWN, Capabilities::default());
        for each in [all, Capability::Files.into(), none] {
            assert_eq!(heard(register(each)), each);
        }
        assert_eq!([all, none].map(|each| register(each).takes_files), [true, false]);
        let of_0_2 = v1::Register { capabilities: vec![], ..register(all) };
        assert_eq!(heard(of_0_2).names(), ["files", "signal-first-only"]);
    }
}
