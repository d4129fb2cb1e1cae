//! Nobody is told what the store could contradict.

use offerd_cluster::{Closed, Link, Output};

use crate::stage::{AGAIN, FRAMEWORK, Stage, in_rack};

#[test]
fn a_new_peer_that_cannot_be_stored_hears_only_that() {
    for is_agent in [true, false] {
        let mut stage = Stage::new();
        (stage.disk_is_full, stage.framework) = (true, None);
        if is_agent {
            stage.register(AGAIN, in_rack("b"), vec![])
        } else {
            stage.subscribe(AGAIN)
        }
        assert_eq!(stage.outputs(), [Output::Close(AGAIN, Closed::Unstored("full".into()))]);
        assert_eq!(stage.cluster.status("").frameworks, 1);
    }
}

#[test]
fn a_change_that_cannot_be_stored_is_not_made_and_launches_go_on() {
    let mut stage = Stage::new();
    stage.disk_is_full = true;
    stage.change(|cluster| cluster.plan_drain(&["a".parse().unwrap()], Default::default()));
    stage.launch::<1>("cpus=1");
}

#[test]
fn what_could_not_be_stored_is_stored_once_it_can_be() {
    let mut stage = Stage::new();
    stage.disk_is_full = true;
    stage.cluster.teardown(stage.framework.unwrap(), stage.now).unwrap();
    assert_eq!(stage.outputs(), [Output::Close(FRAMEWORK, Closed::Unstored("full".into()))]);
    assert_eq!(stage.stored.frameworks.len(), 1);
    stage.disk_is_full = false;
    stage.after(1);
    assert_eq!(stage.stored.frameworks.len(), 0);
}

#[test]
fn a_suspended_master_offers_nothing_and_gives_nobody_up() {
    let mut stage = Stage::new();
    stage.launch::<1>("cpus=1");
    stage.cluster.suspend(Some("no etcd".into()), stage.now);
    stage.cluster.link_lost(FRAMEWORK, stage.now);
    stage.now = stage.now + std::time::Duration::from_secs(3600);
    stage.cluster.advance(stage.now);
    assert!(stage.cluster.take_outputs().iter().all(|output| matches!(output, Output::Notice(_))));
    assert_eq!((stage.cluster.next_deadline(), stage.cluster.status("").agents), (None, 1));
    stage.cluster.suspend(None, stage.now);
    stage.outputs();
    assert_eq!([stage.cluster.status("").agents, stage.cluster.status("").frameworks], [0, 1]);
}

#[test]
fn a_process_that_is_taken_over_before_it_is_stored_hears_only_that() {
    let mut stage = Stage::new();
    stage.launch::<1>("cpus=1");
    stage.subscribe(AGAIN);
    stage.subscribe(Link(4));
    let mut outputs = stage.outputs();
    outputs.retain(|output| matches!(output, Output::Event(AGAIN, _) | Output::Close(AGAIN, _)));
    assert_eq!(outputs, [Output::Close(AGAIN, Closed::TakenOver)]);
}
