//! Roles within roles.

use std::time::Duration;

use crate::harness::{Case, endless, some};

#[test]
fn children_split_their_parents_share_by_their_weights() {
    let set_up = || {
        let mut case = Case::with_agents(1, "cpus=12");
        case.weigh("eng/b", "2");
        case
    };
    for (wanted, shares) in [(endless("cpus=1"), [6, 2, 4]), (some(1, "cpus=1"), [6, 1, 5])] {
        let arrivals =
            [("ops", endless("cpus=1")), ("eng/a", wanted), ("eng/b", endless("cpus=1"))];
        Case::in_any_order(set_up, &arrivals, |case| {
            assert_eq!(case.running(["ops", "eng/a", "eng/b"]), shares)
        });
    }
}

#[test]
fn a_child_with_all_the_cpus_does_not_starve_its_sibling_of_gpus() {
    Case::in_any_order(
        || Case::with_agents(1, "cpus=10,gpus=10"),
        &[("n1", endless("gpus=1")), ("n2/a", endless("cpus=1")), ("n2/b", endless("gpus=1"))],
        |case| assert_eq!(case.running(["n1", "n2/a", "n2/b"]), [5, 10, 5]),
    );
}

#[test]
fn a_resource_that_has_run_out_is_not_held_against_a_parent() {
    let (cpus, gpus) = (|role| (role, endless("cpus=1")), |role| (role, endless("gpus=1")));
    Case::in_any_order(
        || Case::with_agents(1, "cpus=12,gpus=12"),
        &[cpus("n1"), cpus("n2"), cpus("n3/a"), gpus("n3/b"), gpus("n4")],
        |case| assert_eq!(case.running(["n1", "n2", "n3/a", "n3/b", "n4"]), [4, 4, 4, 6, 6]),
    );
}

#[test]
fn a_parents_own_frameworks_stand_beside_its_children() {
    Case::in_any_order(
        || Case::with_agents(1, "cpus=12"),
        &[("ops", endless("cpus=1")), ("eng", endless("cpus=1")), ("eng/a", endless("cpus=1"))],
        |case| {
            assert_eq!(
                (case.running(["ops", "eng", "eng/a"]), case.view("eng").share),
                ([6, 3, 3], 0.5)
            )
        },
    );
}

#[test]
fn a_child_has_its_parents_min_run_unless_it_states_one_even_of_zero() {
    for (own, waits) in [(None, 600.0), (Some(0), 5.0)] {
        let mut case = Case::with_agents(1, "cpus=4");
        case.change_role("eng", |change| change.min_run = Some(Duration::from_secs(595)));
        case.change_role("eng/a", |change| change.min_run = own.map(Duration::from_secs));
        case.arrive("eng/a", endless("cpus=1"));
        case.rest();
        case.arrive("ops", endless("cpus=1"));
        assert_eq!(case.time_until_running("ops", 2).as_secs_f64().round(), waits);
    }
}
