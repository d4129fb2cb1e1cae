//! Guarantees and reservations.

use offerd_model::{Classes, RoleChange};
use offerd_sim::Work;

use crate::harness::{Case, endless, resources, secs, some};

/// Ten cpus, all held by a role of weight 100 while g's guarantee of four is idle.
fn beside_a_heavy_role() -> Case {
    let mut case = Case::with_agents(1, "cpus=10,mem=100GiB");
    case.weigh("a", "100");
    case.guarantee("g", "cpus=4");
    case.arrive("a", endless("cpus=1"));
    case.rest();
    assert_eq!(case.running(["a"]), [10]);
    case
}

fn only(classes: Classes, work: Work) -> Work {
    Work { classes, ..work }
}

#[test]
fn an_idle_guarantee_is_used_by_others_and_taken_back_whatever_the_ranks() {
    for (shape, tasks) in [("cpus=1", [6, 4]), ("cpus=3", [7, 1])] {
        let mut case = beside_a_heavy_role();
        case.arrive("g", endless(shape));
        case.rest();
        assert_eq!(case.running(["a", "g"]), tasks);
        assert_eq!(
            (case.guaranteed("g").len() as u64, case.revocations()),
            (tasks[1], 10 - tasks[0])
        );
    }
}

#[test]
fn what_a_guarantee_does_not_name_is_covered_up_to_its_dominant_share() {
    let mut case = beside_a_heavy_role();
    case.arrive("g", endless("cpus=1,mem=15GiB"));
    case.rest();
    assert_eq!(case.running(["a", "g"]), [8, 2]);
}

#[test]
fn when_a_guaranteed_task_ends_a_revocable_one_is_promoted() {
    let mut case = Case::with_agents(1, "cpus=10");
    case.guarantee("g", "cpus=2");
    case.arrive("g", some(5, "cpus=1"));
    case.rest();
    let first = case.guaranteed("g")[0].record.id;
    case.operate(|cluster, now| cluster.kill(first, None, now)).unwrap();
    case.rest();
    assert_eq!((case.running(["g"]), case.guaranteed("g").len()), ([4], 2));
}

#[test]
fn a_framework_chooses_which_tasks_get_the_guarantee() {
    let mut case = beside_a_heavy_role();
    let framework = case.arrive("g", only(Classes::REVOCABLE, endless("cpus=1")));
    case.rest();
    assert_eq!(case.running(["g"]), [0]);
    case.add_work(framework, only(Classes::GUARANTEED, endless("cpus=2")));
    case.rest();
    assert_eq!((case.view("g").allocated, case.guaranteed("g").len()), (resources("cpus=4"), 2));
}

#[test]
fn a_demand_for_only_guaranteed_resources_leaves_free_room_alone() {
    let mut case = Case::with_agents(1, "cpus=10");
    case.guarantee("g", "cpus=4");
    case.arrive("g", only(Classes::GUARANTEED, endless("cpus=1")));
    case.rest();
    assert_eq!(case.running(["g"]), [4]);
}

#[test]
fn lowering_a_guarantee_makes_its_tasks_revocable() {
    let mut case = beside_a_heavy_role();
    case.arrive("g", endless("cpus=1"));
    case.rest();
    case.guarantee("g", "cpus=1");
    case.rest();
    assert_eq!((case.running(["a", "g"]), case.guaranteed("g").len()), ([9, 1], 1));
}

#[test]
fn a_guarantee_that_is_raised_again_promotes_the_tasks_of_a_demand_that_takes_nothing_else() {
    let mut case = Case::with_agents(1, "cpus=8");
    case.guarantee("g", "cpus=4");
    case.arrive("g", only(Classes::GUARANTEED, endless("cpus=1")));
    case.arrive("a", endless("cpus=1"));
    case.rest();
    for (guarantee, guaranteed) in [("cpus=1", 1), ("cpus=3", 3)] {
        case.guarantee("g", guarantee);
        case.rest();
        assert_eq!((case.running(["a", "g"]), case.guaranteed("g").len()), ([4, 4], guaranteed));
    }
    assert_eq!(case.revocations(), 0);
}

#[test]
fn a_parents_guarantee_covers_its_children_less_what_is_carved_out_for_one() {
    let mut case = beside_a_heavy_role();
    case.guarantee("g/own", "cpus=1");
    case.arrive("g/other", endless("cpus=1"));
    case.rest();
    assert_eq!(case.running(["g/other"]), [3]);
    case.arrive("g/own", endless("cpus=1"));
    case.rest();
    assert_eq!(case.running(["a", "g/other", "g/own"]), [6, 3, 1]);
}

#[test]
fn a_reservation_is_taken_back_on_its_own_agent() {
    let mut case = Case::with_agents(3, "cpus=4");
    case.weigh("a", "100");
    case.change_role("r", |change| {
        change.reservations = [("agent-1".parse().unwrap(), resources("cpus=3"))].into()
    });
    case.arrive("a", endless("cpus=1"));
    case.rest();
    assert_eq!(case.running(["a"]), [12]);
    case.arrive("r", endless("cpus=1"));
    case.rest();
    let agents: Vec<_> =
        case.guaranteed("r").iter().map(|task| task.record.agent.to_string()).collect();
    assert_eq!((agents, case.running(["a", "r"])), (vec!["agent-1".to_owned(); 3], [9, 3]));
}

#[test]
fn min_run_holds_off_a_claim_by_rank_and_not_one_by_guarantee() {
    let mut case = Case::with_agents(1, "cpus=12");
    case.change_role("a", |change| change.min_run = Some(secs(600.0)));
    case.guarantee("g", "cpus=2");
    case.arrive("a/child", endless("cpus=1"));
    case.rest();
    case.arrive("b", endless("cpus=1"));
    case.arrive("g", some(2, "cpus=1"));
    case.run_for(secs(590.0));
    assert_eq!(case.running(["a/child", "b", "g"]), [10, 0, 2]);
    case.run_for(secs(30.0));
    assert_eq!(case.running(["a/child", "b", "g"]), [5, 5, 2]);
}

#[test]
fn a_promise_that_cannot_be_kept_is_refused_unless_forced() {
    let mut case = beside_a_heavy_role();
    case.limit("capped", "cpus=1");
    let guarantee = |text| move |change: &mut RoleChange| change.guarantee = Some(resources(text));
    let reserve = |agent: &str| [(agent.parse().unwrap(), resources("cpus=11"))].into();
    type Edit<'a> = (&'a str, &'a dyn Fn(&mut RoleChange), &'a str);
    let edits: [Edit<'_>; 6] = [
        ("b", &guarantee("cpus=7"), "add up to 11 cpus, and the cluster has 10"),
        ("g/child", &guarantee("cpus=5"), "its own is 4"),
        ("capped", &guarantee("cpus=2"), "limited to 1"),
        ("b", &|change| change.limit = Some(resources("cpsu=1")), "which no agent has"),
        ("b", &|change| change.reservations = reserve("agent-9"), "add up to 15 cpus"),
        (
            "b",
            &|change| {
                change.reservations = [("agent-9".parse().unwrap(), resources("cpus=1"))].into()
            },
            "no agent agent-9",
        ),
    ];
    for (role, edit, cause) in edits {
        let mut change = RoleChange::default();
        edit(&mut change);
        let plan = |force| case.cluster().plan_set_role(&role.parse().unwrap(), &change, force);
        let error = plan(false).unwrap_err().to_string();
        assert!(error.contains(cause) && plan(true).is_ok(), "{error}");
    }
}

#[test]
fn a_task_that_is_demoted_and_revoked_at_once_is_not_called_guaranteed() {
    let mut case = Case::with_agents(1, "cpus=2");
    case.guarantee("a", "cpus=2");
    case.arrive("a", endless("cpus=1"));
    case.rest();
    case.guarantee("a", "");
    case.limit("a", "cpus=1");
    case.rest();
    assert_eq!((case.of("a").revoked, case.guaranteed("a").len()), (1, 0));
}
