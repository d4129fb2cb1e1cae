use std::time::Duration;

use offerd_model::agent::Isolation;
use offerd_model::explanation::{Cause, Wait};
use offerd_model::framework::{Accept, Call, Event, Launch, Resize};
use offerd_model::job::{JobSpec, JobState};
use offerd_model::views::AgentState;
use offerd_model::{
    Attributes, Class, Constraint, Demand, LaunchId, LendingState, Offer, OfferId, OfferParts,
    Reason, RescindReason, Status, Strategy, TaskState, Term, Time, limits,
};
use prost::Message;

use super::*;

#[test]
fn every_enum_has_the_same_numbers_and_words_in_the_model_and_on_the_wire() {
    macro_rules! check {
        ($model:ident, $prefix:literal) => {
            for code in 1..100 {
                let wire =
                    v1::$model::try_from(code).ok().map(|value| value.as_str_name().to_owned());
                let model = $model::from_code(code)
                    .map(|value| format!("{}_{value}", $prefix).to_uppercase());
                assert_eq!(wire, model);
            }
        };
    }
    check!(TaskState, "TASK_STATE");
    check!(Reason, "REASON");
    check!(RescindReason, "RESCIND_REASON");
    check!(Wait, "WAIT");
    check!(Cause, "CAUSE");
    check!(Class, "CLASS");
    check!(AgentState, "AGENT_STATE");
    check!(LendingState, "LENDING_STATE");
    check!(Isolation, "ISOLATION");
    check!(JobState, "JOB_STATE");
}

#[test]
fn every_field_of_a_call_survives_the_wire() {
    let spec = task_spec::example();
    let mut job = JobSpec::new(spec.clone(), "cpus=2".parse().unwrap(), 9);
    (job.role, job.classes, job.retries) = ("a".parse().ok(), offerd_model::Classes::BORROWED, 3);
    (job.placement.gang, job.give_up_after) = (Some(9), Some(Duration::ZERO));
    assert_eq!(v1::JobSpec::from(job.clone()).try_into(), Ok(job));
    let launch = Launch { id: LaunchId(u64::MAX), demand: "d".parse().unwrap(), spec };
    let demand = Demand::counted("d".parse().unwrap(), "mem=1G".parse().unwrap(), 0)
        .in_role("a/b".parse().unwrap());
    let near: Constraint = "near db in rack".parse().unwrap();
    for call in [
        Call::SetDemand(demand.clone()),
        Call::SetDemand(demand.clone().naming_ports().needing(launch.spec.needs())),
        Call::SetDemand(
            demand
                .clone()
                .placed("spread=rack".parse().unwrap())
                .in_gangs_of(3)
                .labelled("db".parse().unwrap()),
        ),
        Call::SetDemand(
            demand
                .clone()
                .placed(Strategy::Pack)
                .constrained(near.clone())
                .constrained(near.preferred_for(Duration::ZERO)),
        ),
        Call::SetDemand(demand.taking(offerd_model::Classes::GUARANTEED)),
        Call::Resize(Resize {
            task: "t1-1".parse().unwrap(),
            resources: "cpus=2,disk=0".parse().unwrap(),
            offer: Some((OfferId::new(Term(9), 1), "d".parse().unwrap())),
        }),
        Call::Accept(Accept {
            offers: vec![OfferId::new(Term(9), 1)],
            launches: vec![launch],
            filter: Duration::from_secs(2),
        }),
    ] {
        assert_eq!(v1::FrameworkCall::from(call.clone()).try_into(), Ok(call));
    }
}

#[test]
fn a_batch_of_offers_too_large_for_a_message_arrives_as_one() {
    let attributes =
        Attributes::new((0..64).map(|key| (key.to_string(), "v".repeat(250)))).unwrap();
    let offer = |serial| OfferParts {
        id: OfferId::new(Term(1), serial),
        framework: "f1-1".parse().unwrap(),
        demand: "d".parse().unwrap(),
        role: "r".parse().unwrap(),
        agent: "a".parse().unwrap(),
        host: "h".into(),
        attributes: attributes.clone(),
        cpu_speed: "1.5".parse().unwrap(),
        resources: "cpus=1".parse().unwrap(),
        ports: "[80,90-99]".parse().unwrap(),
        slots: 1,
        class: Class::Revocable,
        expires_at: Time::from_micros(1_000_001),
        volumes: Vec::new(),
    };
    let event = Event::Offers((0..400).map(offer).map(Offer::from).collect());
    let mut wire = Vec::new();
    encode_event(event.clone(), &mut wire);
    assert!(wire.len() > 4 && wire.iter().all(|part| part.encoded_len() < limits::MESSAGE_BYTES));

    let mut decoder = EventDecoder::default();
    let decoded: Vec<_> =
        wire.into_iter().filter_map(|part| decoder.decode(part).unwrap()).collect();
    assert_eq!(decoded, [event]);
}

#[test]
fn what_a_later_master_adds_is_tolerated() {
    assert_eq!(EventDecoder::default().decode(v1::FrameworkEvent { event: None }), Ok(None));
    let status =
        Status::try_from(v1::Status { state: 6, reason: 999, ..v1::Status::default() }).unwrap();
    assert_eq!((status.state, status.reason), (TaskState::Failed, Some(Reason::Other)));
}

#[test]
fn a_duration_out_of_range_is_refused() {
    for (seconds, nanos) in [(-1, 0), (0, -1), (i64::MAX, i32::MAX), (i64::MIN, i32::MIN)] {
        assert!(
            duration(Some(prost_types::Duration { seconds, nanos })).is_err(),
            "{seconds} {nanos}"
        );
    }
}
