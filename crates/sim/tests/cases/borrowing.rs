//! How the master shares out what agents lend. Here the test says what that is.

use offerd_model::explanation::{Cause, Wait};
use offerd_model::{Class, Reason, TaskState};
use offerd_sim::{AgentIndex, Answer, World};

use crate::harness::{Case, borrowing, endless, only_borrowing, placed, resources, secs, some};

/// One agent of 20 cpus and 40 GiB, whose cpus and half of whose memory are held by `owner`.
fn lending(lendable: &str) -> (Case, AgentIndex) {
    let mut case = Case(World::new(1).audited());
    let agent = case.add_agent(resources("cpus=20,mem=40GiB")).unwrap();
    case.guarantee("owner", "cpus=20");
    case.arrive("owner", some(1, "cpus=20,mem=20GiB"));
    case.rest();
    case.lend(agent, lendable);
    (case, agent)
}

#[test]
fn lent_cpus_are_shared_by_weight_in_any_order_of_arrival() {
    let work = borrowing(endless("cpus=1,mem=1GiB"));
    let set_up = || {
        let (mut case, _) = lending("cpus=10");
        case.weigh("a", "4");
        case
    };
    Case::in_any_order(set_up, &[("a", work.clone()), ("b", work)], |case| {
        assert_eq!(case.running(["a", "b", "owner"]), [8, 2, 1]);
        let a = case.view("a");
        assert_eq!(
            (a.share, a.allocated, a.borrowed),
            (0.0, resources("mem=8GiB"), resources("cpus=8"))
        );
    });
}

#[test]
fn nested_roles_and_the_frameworks_of_a_role_share_them_as_they_do_the_rest() {
    let work = only_borrowing(endless("cpus=1"));
    let set_up = || {
        let (mut case, _) = lending("cpus=12");
        case.weigh("eng/b", "2");
        case
    };
    let arrivals = ["ops", "ops", "eng/a", "eng/b"].map(|role| (role, work.clone()));
    Case::in_any_order(set_up, &arrivals, |case| {
        assert_eq!(case.running(["ops", "eng/a", "eng/b"]), [6, 2, 4]);
        let frameworks = case.cluster().frameworks(None).items;
        assert!(frameworks.iter().filter(|each| each.name == "ops").all(|each| each.tasks == 3));
    });
}

#[test]
fn what_a_role_holds_outright_does_not_count_against_what_it_borrows() {
    let (mut case, _) = lending("cpus=10");
    for role in ["owner", "b"] {
        case.arrive(role, only_borrowing(endless("cpus=1")));
        case.rest();
    }
    assert_eq!([case.of("owner").borrowing, case.of("b").borrowing], [5, 5]);
}

#[test]
fn a_demand_takes_free_room_first_and_is_offered_no_more_than_its_count_in_all() {
    let mut case = Case(World::new(1).audited());
    let agent = case.add_agent(resources("cpus=20,mem=40GiB")).unwrap();
    case.arrive("owner", some(1, "cpus=18"));
    case.rest();
    case.lend(agent, "cpus=10,mem=10GiB");
    let framework =
        case.arrive_answering("b", Answer::Never, borrowing(some(5, "cpus=1,mem=1GiB")));
    let offers = case.offers(framework);
    let slots = |class| {
        offers.iter().filter(|offer| offer.class == class).map(|offer| offer.slots).sum::<u64>()
    };
    assert_eq!(
        ([Class::Revocable, Class::Borrowed].map(slots), case.view("b").waiting),
        ([2, 3], 0)
    );

    case.launch(framework, &offers, &["cpus=1"]);
    let refusal = case.updates(framework).remove(0).status;
    assert_eq!(
        (refusal.state, refusal.reason),
        (TaskState::NeverStarted, Some(Reason::InvalidLaunch))
    );
}

#[test]
fn a_demand_that_does_not_ask_is_offered_nothing_that_is_lent_and_is_told_that_it_could_be() {
    let (mut case, _) = lending("cpus=10");
    case.arrive("b", offerd_sim::Work { open_ended: true, ..endless("cpus=1") });
    case.rest();
    assert_eq!(case.of("b").offers, 0);
    assert!(
        case.explain("b").demands[0].advice.iter().any(|line| line.contains("lend 10 idle cpus"))
    );
}

#[test]
fn borrowers_yield_their_memory_to_any_ordinary_task_and_before_any_other_victim() {
    for other_victims in [false, true] {
        let mut case = Case(World::new(1).audited());
        let agent = case.add_agent(resources("cpus=20,mem=40GiB")).unwrap();
        case.weigh("poor", "100");
        case.change_role("poor", |change| change.min_run = Some(secs(1e6)));
        case.arrive("rich", some(4, "cpus=4,mem=5GiB"));
        case.rest();
        case.lend(agent, "cpus=10");
        case.arrive("poor", only_borrowing(endless("cpus=1,mem=2GiB")));
        case.rest();
        let claimant = if other_victims { "new" } else { "rich" };
        case.arrive(claimant, some(1, "cpus=1,mem=6GiB"));
        case.rest();
        assert_eq!(
            (case.view(claimant).waiting, case.of("poor").running, case.of("rich").revoked),
            (0, 7, 0)
        );
    }
}

#[test]
fn a_borrower_revokes_no_ordinary_task_whatever_its_weight() {
    let (mut case, _) = lending("cpus=10");
    case.arrive("hog", endless("mem=1GiB"));
    case.rest();
    case.weigh("b", "1000");
    case.arrive("b", only_borrowing(endless("cpus=1,mem=1GiB")));
    case.rest();
    assert_eq!((case.running(["hog", "b"]), case.revocations()), ([20, 0], 0));
}

#[test]
fn a_limit_caps_what_is_borrowed_and_counts_the_memory_beside_it() {
    for (limit, tasks) in [("cpus=3", 3), ("mem=4GiB", 2)] {
        let (mut case, _) = lending("cpus=10");
        case.limit("b", limit);
        case.arrive("b/x", borrowing(endless("cpus=1,mem=2GiB")));
        case.rest();
        assert_eq!(case.of("b/x").running, tasks);
    }
}

#[test]
fn a_cap_per_agent_counts_tasks_of_every_class() {
    let (mut case, _) = lending("cpus=10,mem=10GiB");
    case.arrive("b", placed(borrowing(endless("cpus=1,mem=1GiB")), "max 3 per agent"));
    case.rest();
    assert_eq!(case.of("b").running, 3);
}

#[test]
fn a_demand_that_only_borrows_waits_for_lending_and_is_not_told_that_it_never_fits() {
    let (mut case, agent) = lending("cpus=0.5");
    case.arrive("b", only_borrowing(some(1, "cpus=1")));
    case.rest();
    assert_eq!(case.why("b"), (Wait::Lending, vec![(Cause::NotLent, 1)]));
    case.lend(agent, "cpus=1");
    case.time_until_running("b", 1);
}

#[test]
fn borrowers_are_adopted_as_borrowers_and_a_returning_agent_lends_nothing_until_it_says_so() {
    let (mut case, agent) = lending("cpus=4");
    case.arrive("b", borrowing(endless("cpus=1,mem=1GiB")));
    case.rest();
    case.cut_agent(agent);
    case.set(offerd_model::SettingKey::AgentTimeout, "1s").unwrap();
    case.run_for(secs(2.0));
    assert!(case.cluster().status("").borrowed.is_zero());
    case.connect_agent(agent).unwrap();
    case.run_for(secs(0.5));
    let status = case.cluster().status("");
    assert_eq!(
        [status.borrowed, status.lendable, status.allocated],
        ["cpus=4", "", "cpus=20,mem=24GiB"].map(resources)
    );
}
