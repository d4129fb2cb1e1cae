//! The benchmark runs to its end. How fast is not checked.

use super::Rig;
use crate::harness::number;

#[test]
#[ignore = "run by tests/containers/run"]
fn pulls_and_starts_are_measured_beside_other_tools() {
    let rig = Rig::without_agents();
    let image = rig.registry.image("busybox:1");
    let outcome = rig.json(&format!("bench containers --image {image} --tasks 5 --rounds 1"));
    let figure = |key: &str| number(&outcome[key]);
    for (own, theirs, ratio) in [
        ("cold_run", "skopeo_and_umoci", "pull_ratio"),
        ("until_running", "bare_crun", "start_ratio"),
        ("lifecycle", "bare_crun", "lifecycle_ratio"),
    ] {
        assert!(
            figure(own) > 0.0 && (figure(own) / figure(theirs) - figure(ratio)).abs() < 1e-9,
            "{outcome}"
        );
    }
}
