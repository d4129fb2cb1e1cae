use offerd_model::framework::{Call, Event, Resize};
use offerd_model::{Class, Demand, Offer, Reason, TaskId};
use offerd_sim::{Answer, FrameworkIndex};

use crate::harness::{Case, endless, resources, some};

/// A framework played by the test, with one task of 6 of the first agent's 8 cpus.
fn executor(case: &mut Case) -> (FrameworkIndex, TaskId) {
    let shape = "cpus=6,mem=4GiB,gpus=1";
    let framework = case.arrive_answering("a", Answer::Never, some(1, shape));
    let offers = case.offers(framework);
    case.launch(framework, &offers, &[shape]);
    (framework, case.updates(framework)[0].id)
}

fn one_agent() -> Case {
    Case::with_agents(1, "cpus=8,mem=8GiB,gpus=2")
}

/// An offer for a second demand, which has so many launches in all.
fn more(case: &mut Case, framework: FrameworkIndex, count: u64, on: &str) -> Option<Offer> {
    let demand = Demand::counted("more".parse().unwrap(), resources("cpus=2"), count);
    let demand =
        demand.in_role("a".parse().unwrap()).constrained(format!("agent={on}").parse().unwrap());
    case.call(framework, Call::SetDemand(demand));
    case.offers(framework).pop()
}

/// The task's new resources, or why it has its old ones.
fn resize(
    case: &mut Case,
    (framework, task): (FrameworkIndex, TaskId),
    to: &str,
    offer: Option<&Offer>,
) -> Result<String, (Reason, String)> {
    let offer = offer.map(|offer| (offer.id, offer.demand.clone()));
    case.call(framework, Call::Resize(Resize { task, resources: resources(to), offer }));
    case.run_for(std::time::Duration::ZERO);
    let answer = |event| match event {
        Event::Update(update) => Some(Ok(update.allocated.to_string())),
        Event::ResizeRefused(refused) => Some(Err((refused.reason, refused.message))),
        _ => None,
    };
    case.take_heard(framework).into_iter().find_map(answer).unwrap()
}

#[test]
fn what_a_task_hands_back_goes_to_whoever_waits_with_nothing_revoked() {
    let mut case = one_agent();
    let task = executor(&mut case);
    case.arrive("b", endless("cpus=1"));
    case.time_until_running("b", 2);
    assert_eq!(resize(&mut case, task, "cpus=2", None).unwrap(), "cpus=2,mem=4GiB,gpus=1");
    case.rest();
    assert_eq!((case.running(["a", "b"]), case.revocations()), ([1, 6], 0));
}

#[test]
fn a_task_grows_by_an_offer_which_uses_up_one_launch_whatever_the_answer() {
    let mut case = one_agent();
    let task @ (framework, _) = executor(&mut case);
    let offer = more(&mut case, framework, 1, "agent-0").unwrap();
    let refusal = resize(&mut case, task, "cpus=9", Some(&offer)).unwrap_err();
    assert_eq!(
        refusal,
        (Reason::InvalidLaunch, "to grow, the task needs an offer of cpus=3".into())
    );
    assert_eq!(resize(&mut case, task, "cpus=7", Some(&offer)).unwrap_err().0, Reason::OfferGone);
    case.rest();
    assert_eq!(more(&mut case, framework, 2, "agent-0"), None);

    let offer = more(&mut case, framework, 3, "agent-0").unwrap();
    assert_eq!(
        resize(&mut case, task, "cpus=7,mem=1GiB", Some(&offer)).unwrap(),
        "cpus=7,mem=1GiB,gpus=1"
    );
    case.rest();
    let role = case.view("a");
    assert_eq!(
        (role.allocated, role.offered, role.waiting),
        (resources("cpus=7,mem=1GiB,gpus=1"), resources(""), 0)
    );
}

#[test]
fn what_cannot_be_resized_is_refused_with_its_cause() {
    let mut case = one_agent();
    let task @ (framework, id) = executor(&mut case);
    case.add_agent(resources("cpus=8")).unwrap();
    let elsewhere = more(&mut case, framework, 1, "agent-1");
    let stranger = case.add_framework("a".parse().unwrap(), Answer::Never).unwrap();
    for (who, to, offer, cause) in [
        (task, "cpus=7", None, "needs an offer of cpus=1"),
        (task, "cpus=7", elsewhere, "on the task's agent"),
        (task, "gpus=0", None, "keeps the gpus"),
        (task, "mem=0", None, "cannot give up all its mem"),
        ((stranger, id), "cpus=1", None, "no such task"),
    ] {
        let (_, message) = resize(&mut case, who, to, offer.as_ref()).unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
    assert_eq!(case.view("a").allocated, resources("cpus=6,mem=4GiB,gpus=1"));
}

#[test]
fn a_task_that_shrinks_into_its_guarantee_is_promoted_and_cannot_grow_out_of_it() {
    let mut case = one_agent();
    case.guarantee("a", "cpus=4");
    let task @ (framework, id) = executor(&mut case);
    resize(&mut case, task, "cpus=3", None).unwrap();
    assert_eq!(case.cluster().task(id).unwrap().record.class, Class::Guaranteed);
    let offer = more(&mut case, framework, 1, "agent-0");
    assert!(
        resize(&mut case, task, "cpus=5", offer.as_ref())
            .unwrap_err()
            .1
            .contains("guarantee has no room")
    );
}
