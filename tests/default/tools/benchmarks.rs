//! The benchmarks run to their end. How fast is not checked.

use crate::harness::{Cluster, number};

#[test]
fn emulated_agents_run_tasks_and_bring_them_back_to_a_restarted_master() {
    let outcome = Cluster::unstarted().json("bench scale --agents 20 --frameworks 4 --time 2s");
    assert_eq!([&outcome["tasks"], &outcome["most_unreachable"]], [200, 0]);
    let [median, p99] = ["median_wait", "p99_wait"].map(|key| number(&outcome[key]));
    assert!(0.0 < median && median <= p99, "{outcome}");
    assert!(number(&outcome["lifecycles_per_second"]) > 0.0, "{outcome}");
}

#[test]
fn launches_are_measured_beside_xargs() {
    let outcome = Cluster::unstarted().json("bench launch --tasks 20 --rounds 1");
    let [own, theirs, ratio] =
        ["tasks_per_second", "xargs_per_second", "ratio_to_xargs"].map(|key| number(&outcome[key]));
    assert!(
        (own / theirs - ratio).abs() < 1e-9 && number(&outcome["agent"]["private"]) > 0.0,
        "{outcome}"
    );
}

#[test]
fn a_masters_memory_is_sampled_as_tasks_end() {
    let outcome = Cluster::unstarted().json("bench endurance --tasks 100");
    assert!(number(&outcome["tasks"]) >= 100.0, "{outcome}");
    let samples = Vec::from_iter(outcome["resident"].as_array().unwrap().iter().map(number));
    assert!(samples.len() == 10 && samples.iter().all(|&bytes| bytes > 0.0), "{outcome}");
}

#[test]
fn an_output_is_stored_and_fetched_beside_a_plain_copy() {
    let outcome = Cluster::unstarted().json("bench artifacts --size 3MiB --rounds 1");
    for step in ["store", "fetch"] {
        let [own, copy, ratio] = ["bytes_per_second", "copy_bytes_per_second", "ratio"]
            .map(|key| number(&outcome[step][key]));
        assert!((own / copy / ratio - 1.0).abs() < 1e-9, "{outcome}");
    }
    assert!(number(&outcome["offers_beside_transfers"]["median"]) > 0.0, "{outcome}");
}

#[test]
fn every_page_of_the_dashboard_loads_and_is_kept_open() {
    let outcome = Cluster::unstarted().json("bench dashboard --agents 20 --time 500ms --rounds 1");
    assert_eq!(outcome["tasks"], 201);
    assert_eq!(["pages", "open_pages"].map(|key| outcome[key].as_array().unwrap().len()), [20, 6]);
}
