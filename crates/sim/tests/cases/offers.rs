//! What is offered, and what follows each kind of answer.

use offerd_model::framework::{Call, Event};
use offerd_model::{Class, Demand, Offer, Reason, RescindReason, TaskState};
use offerd_sim::{Answer, Work, World};

use crate::harness::{Case, endless, resources, secs, some};

fn open_ended(shape: &str) -> Work {
    Work { open_ended: true, ..endless(shape) }
}

fn rescinded(events: Vec<Event>) -> Vec<RescindReason> {
    let reason =
        |event| if let Event::Rescinded { reason, .. } = event { Some(reason) } else { None };
    events.into_iter().filter_map(reason).collect()
}

/// `busy` fills one agent and wants more.
fn with_a_busy_framework() -> Case {
    let mut case = Case::with_agents(1, "cpus=4");
    case.arrive("busy", endless("cpus=1"));
    case.rest();
    case
}

#[test]
fn frameworks_with_no_demand_get_no_offers_and_delay_nobody() {
    let mut case = with_a_busy_framework();
    let idle: Vec<_> = (0..1000)
        .map(|_| case.add_framework("idle".parse().unwrap(), Answer::Never).unwrap())
        .collect();
    case.add_agent(resources("cpus=4")).unwrap();
    assert_eq!(case.time_until_running("busy", 8), secs(0.001));
    assert!(idle.into_iter().all(|framework| case.offers(framework).is_empty()));
}

#[test]
fn decliners_of_lower_rank_each_get_one_look_before_the_busy_framework() {
    // The slower ones are out of their pause long before the last has answered.
    for answer in [0.001, 0.06, 0.4] {
        let mut case = with_a_busy_framework();
        let roles: Vec<_> = (0..10).map(|index| format!("picky{index}")).collect();
        for role in &roles {
            case.arrive_answering(role, Answer::Decline(secs(answer)), open_ended("cpus=4"));
        }
        case.add_agent(resources("cpus=4")).unwrap();
        assert_eq!(case.time_until_running("busy", 8), secs(answer) * 10 + secs(0.001));
        assert!(roles.iter().all(|role| case.of(role).offers == 1));
    }
}

#[test]
fn an_unanswered_offer_goes_to_whoever_waits_even_if_it_ranks_higher() {
    let mut case = Case::with_agents(1, "cpus=64");
    let b = case.arrive("b", some(64, "cpus=1"));
    case.rest();
    case.add_agent(resources("cpus=4")).unwrap();
    let a = case.arrive_answering("a", Answer::Never, open_ended("cpus=1"));
    assert_eq!(case.offers(a)[0].resources, resources("cpus=4"));

    case.add_work(b, some(1, "cpus=1"));
    assert_eq!(case.time_until_running("b", 65), secs(5.001));
    assert_eq!(rescinded(case.take_heard(a)), [RescindReason::Unanswered]);
}

#[test]
fn an_offer_that_nobody_waits_for_lasts_until_it_expires() {
    let mut case = Case::with_agents(1, "cpus=4");
    let a = case.arrive_answering("a", Answer::Never, open_ended("cpus=1"));
    case.run_for(secs(29.99));
    assert_eq!(rescinded(case.take_heard(a)), []);
    case.run_for(secs(0.01));
    assert_eq!(rescinded(case.take_heard(a)), [RescindReason::Expired]);
}

#[test]
fn a_silent_framework_of_lowest_rank_costs_the_cluster_little() {
    let mut case = Case::on(World::new(1), 1, "cpus=8");
    case.arrive("busy", Work { duration: Some(secs(2.0)), jitter: 0.5, ..endless("cpus=1") });
    case.arrive_answering("silent", Answer::Never, endless("cpus=1"));
    case.run_for(secs(3600.0));
    assert!(case.of("busy").cpu_seconds > 0.95 * 8.0 * 3600.0, "{:?}", case.of("busy"));
    assert_eq!(case.revocations(), 0);
}

#[test]
fn an_accept_that_loses_its_race_never_starts() {
    let mut case = Case::with_agents(1, "cpus=4");
    let a = case.arrive_answering("a", Answer::Never, some(1, "cpus=4"));
    let offers = case.offers(a);
    case.arrive("b", some(1, "cpus=4"));
    case.time_until_running("b", 1);

    case.launch(a, &offers, &["cpus=4"]);
    let [update] = &case.updates(a)[..] else { panic!("a should hear once") };
    assert_eq!(
        (update.status.state, update.status.reason),
        (TaskState::NeverStarted, Some(Reason::OfferGone))
    );
    assert_eq!(case.cluster().status("").allocated, resources("cpus=4"));
    assert_eq!(case.view("a").waiting, 0, "a refused launch counts toward its demand");
}

#[test]
fn an_offer_can_be_used_only_once_and_only_by_its_framework() {
    let mut case = Case::with_agents(1, "cpus=4");
    let a = case.arrive_answering("a", Answer::Never, some(1, "cpus=2"));
    let thief = case.add_framework("a".parse().unwrap(), Answer::Never).unwrap();
    let offer = case.offers(a).remove(0);
    case.launch(thief, std::slice::from_ref(&offer), &["cpus=2"]);
    case.launch(a, &[offer.clone(), offer.clone()], &["cpus=2", "cpus=2"]);

    assert_eq!(case.updates(thief)[0].status.reason, Some(Reason::OfferGone));
    let refusal = case.updates(a).remove(0).status;
    assert_eq!(refusal.reason, Some(Reason::InvalidLaunch));
    assert_eq!(refusal.message, "the launches need cpus=4, and the offers hold cpus=2");
    assert!(case.tasks().is_empty());
}

#[test]
fn tenths_of_a_cpu_fill_an_agent_exactly() {
    let mut case = Case::with_agents(1, "cpus=0.3");
    case.arrive("a", endless("cpus=0.1"));
    case.rest();
    assert_eq!(case.running(["a"]), [3]);
}

#[test]
fn the_books_return_to_zero_after_a_hundred_thousand_tasks() {
    let mut case = Case::on(World::new(1), 1, "cpus=100.1");
    case.arrive("a", Work { duration: Some(secs(1.0)), ..some(100_000, "cpus=1.001") });
    case.rest();
    let status = case.cluster().status("");
    assert_eq!((case.of("a").finished, case.cluster().audit()), (100_000, Ok(())));
    assert!(status.allocated.is_zero() && status.offered.is_zero());

    case.arrive("b", some(1, "cpus=100.1"));
    assert_eq!(case.time_until_running("b", 1), secs(0.001));
}

#[test]
fn a_round_is_one_batch_of_whole_shapes_and_no_more_than_was_asked() {
    let mut case = Case::with_agents(3, "cpus=8,mem=8GiB");
    let a = case.arrive_answering("a", Answer::Never, some(7, "cpus=1.5"));
    let [batch] = &case.batches(a)[..] else { panic!("there should be one batch") };
    let offered: Vec<_> =
        batch.iter().map(|offer| (offer.slots, offer.resources.to_string())).collect();
    assert_eq!(offered, [(3, "cpus=4.5".into()), (2, "cpus=3".into()), (2, "cpus=3".into())]);
}

#[test]
fn offers_on_one_agent_can_be_accepted_together() {
    let mut case = Case::with_agents(1, "cpus=4");
    let a = case.arrive_answering("a", Answer::Never, some(1, "cpus=1"));
    case.add_work(a, some(1, "cpus=2"));
    let offers = case.offers(a);
    case.launch(a, &offers, &["cpus=3"]);
    assert_eq!(case.updates(a).last().unwrap().status.state, TaskState::Running);
}

#[test]
fn lowering_a_count_rescinds_the_surplus() {
    let mut case = Case::with_agents(3, "cpus=1");
    let a = case.arrive_answering("a", Answer::Never, some(3, "cpus=1"));
    let offer = case.offers(a).remove(0);
    case.call(
        a,
        Call::SetDemand(Demand::counted(offer.demand, offer.resources, 1).in_role(offer.role)),
    );
    case.run_for(secs(0.0));
    assert_eq!(rescinded(case.take_heard(a)), [RescindReason::DemandChanged; 2]);
}

#[test]
fn open_ended_demands_get_whole_agents_while_there_are_enough_and_then_parts() {
    let mut case = Case::with_agents(3, "cpus=8,mem=32GiB");
    let [a, b] = ["a", "b"]
        .map(|role| case.arrive_answering(role, Answer::Never, open_ended("cpus=1,mem=4GiB")));
    for framework in [a, b] {
        let sizes: Vec<_> =
            case.offers(framework).iter().map(|offer| offer.resources.to_string()).collect();
        assert_eq!(sizes, ["cpus=8,mem=32GiB", "cpus=4,mem=16GiB"]);
    }
}

#[test]
fn what_is_declined_does_not_come_back_within_a_tenth_of_a_second() {
    let mut case = Case::with_agents(1, "cpus=4");
    case.arrive_answering("a", Answer::Decline(secs(0.0)), open_ended("cpus=1"));
    case.run_for(secs(0.999));
    assert_eq!(case.of("a").offers, 10);
}

#[test]
fn a_filter_lasts_its_time_unless_the_demand_changes() {
    let mut case = Case::with_agents(1, "cpus=4");
    let a = case.arrive_answering("a", Answer::Never, some(1, "cpus=1"));
    let offer = case.offers(a).remove(0);
    case.decline(a, &offer, secs(20.0));
    case.run_for(secs(19.99));
    assert_eq!(case.offers(a), []);
    case.run_for(secs(0.01));
    let offer = case.offers(a).remove(0);

    case.decline(a, &offer, secs(20.0));
    case.run_for(secs(1.0));
    case.call(
        a,
        Call::SetDemand(Demand::counted(offer.demand, offer.resources, 2).in_role(offer.role)),
    );
    assert_eq!(case.offers(a)[0].slots, 2);
}

#[test]
fn a_filter_keeps_a_demand_off_only_that_agent() {
    let mut case = Case::with_agents(1, "cpus=4");
    let a = case.arrive_answering("a", Answer::Never, some(1, "cpus=1"));
    let offer = case.offers(a).remove(0);
    case.decline(a, &offer, secs(20.0));
    case.run_for(secs(1.0));
    case.add_agent(resources("cpus=4")).unwrap();
    assert_eq!(case.offers(a)[0].agent.as_str(), "agent-1");
}

#[test]
fn a_demand_for_a_named_resource_waits_for_an_agent_that_has_it() {
    let mut case = Case::with_agents(1, "cpus=4");
    case.arrive("a", endless("cpus=1,licences=1"));
    case.rest();
    assert_eq!(case.of("a").offers, 0);
    case.add_agent(resources("cpus=4,licences=2")).unwrap();
    case.rest();
    assert_eq!(case.running(["a"]), [2]);
}

/// Two frameworks arrive together with open-ended demands, and never answer.
fn first_offers(mut case: Case) -> [Vec<Offer>; 2] {
    let frameworks =
        ["a", "b"].map(|role| case.arrive_answering(role, Answer::Never, open_ended("cpus=1")));
    frameworks.map(|framework| case.offers(framework))
}

#[test]
fn idle_agents_are_shared_by_weight_and_mostly_whole() {
    let mut case = Case::with_agents(10, "cpus=8");
    case.weigh("a", "3");
    let offers = first_offers(case);
    let slots = offers.each_ref().map(|offers| offers.iter().map(|offer| offer.slots).sum::<u64>());
    assert!(
        slots[0] + slots[1] == 80 && slots[0].abs_diff(60) < 8,
        "{slots:?} is an agent or more from 3:1"
    );
    let whole = offers.concat().iter().filter(|offer| offer.slots == 8).count();
    assert!(whole >= 8, "{offers:?}");
}

#[test]
fn fewer_idle_agents_than_frameworks_are_cut_to_the_weights() {
    let mut case = Case::with_agents(1, "cpus=80");
    case.weigh("a", "3");
    let offers = first_offers(case);
    let slots = offers.each_ref().map(|offers| offers.iter().map(|offer| offer.slots).sum::<u64>());
    assert_eq!(slots, [60, 20]);
}

#[test]
fn an_open_ended_demand_gets_its_guarantee_in_few_offers() {
    let mut case = Case::with_agents(10, "cpus=8");
    case.guarantee("a", "cpus=12");
    let [offers, _] = first_offers(case);
    let guaranteed = offers.iter().filter(|offer| offer.class == Class::Guaranteed);
    assert_eq!(Vec::from_iter(guaranteed.map(|offer| offer.slots)), [8, 4]);
}
