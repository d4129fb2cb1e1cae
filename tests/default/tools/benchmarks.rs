//! The benchmarks run to their end. How fast is not checked.

use crate::harness::Cluster;

#[test]
fn emulated_agents_run_tasks_and_bring_them_back_to_a_restarted_master() {
    let outcome = Cluster::unstarted().json("bench scale --agents 20 --frameworks 4 --time 2s");
    assert_eq!([&outcome["tasks"], &outcome["most_unreachable"]], [200, 0]);
    assert!(outcome["p99_wait"].as_f64() >= outcome["median_wait"].as_f64(), "{outcome}");
    assert!(outcome["lifecycles_per_second"].as_f64() > Some(0.0), "{outcome}");
}

#[test]
fn launches_are_measured_beside_xargs() {
    let outcome = Cluster::unstarted().json("bench launch --tasks 20 --rounds 1");
    let [own, theirs, ratio] = ["tasks_per_second", "xargs_per_second", "ratio_to_xargs"]
        .map(|key| outcome[key].as_f64().unwrap());
    assert!(
        (own / theirs - ratio).abs() < 1e-9 && outcome["agent"]["private"].as_u64() > Some(0),
        "{outcome}"
    );
}

#[test]
fn a_masters_memory_is_sampled_as_tasks_end() {
    let outcome = Cluster::unstarted().json("bench endurance --tasks 100");
    assert!(
        outcome["tasks"].as_u64() >= Some(100) && outcome["resident"][9].as_u64() > Some(0),
        "{outcome}"
    );
}
