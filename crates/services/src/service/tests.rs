use std::collections::BTreeSet;

use offerd_model::limits::SERVICE_VERSIONS;
use offerd_model::service::{ServiceState, VersionState};

use super::Change;
use super::rig::Rig;

fn versions(rig: &Rig) -> Vec<(u32, VersionState)> {
    rig.service.view().versions.iter().map(|own| (own.version, own.state)).collect()
}

#[test]
fn an_update_has_as_many_more_copies_as_its_surge_and_never_fewer_that_serve() {
    for (surge, most, fewest) in [(0, 4, 3), (1, 5, 4), (3, 7, 4)] {
        let keys = format!("copies = 4\nupdate.surge = {surge}");
        let mut rig = Rig::new(&["a1", "a2", "b1", "b2"], "one", &keys);
        rig.apply("two", &keys);
        rig.pass(30);
        assert_eq!((rig.most, rig.fewest), (most, fewest), "with a surge of {surge}");
        assert_eq!((rig.service.view().up_to_date, rig.service.view().tasks.len()), (4, 4));
    }
}

#[test]
fn copies_spread_over_racks_and_stay_spread_when_there_are_fewer() {
    let mut rig = Rig::new(&["a1", "a2", "a3", "b1"], "one", "copies = 4\ncpus = 0.5");
    let racks = |rig: &Rig| String::from_iter(rig.endpoints().iter().map(|copy| &copy[2..3]));
    assert_eq!(racks(&rig), "aabb");
    rig.change(Change::Scale(2));
    rig.pass(1);
    assert_eq!(racks(&rig), "ab");
}

#[test]
fn an_update_with_no_room_keeps_serving_and_the_old_version_replaces_what_crashes() {
    let mut rig = Rig::new(&["a1"], "one", "copies = 2");
    rig.apply("two", "copies = 2\ncpus = 3");
    rig.pass(30);
    let view = rig.service.view();
    assert_eq!((view.state, rig.fewest), (ServiceState::Updating, 2));
    assert!(view.message.starts_with("a copy of version 2 has no room: "), "{}", view.message);
    rig.crash_a_copy();
    rig.pass(5);
    assert_eq!(rig.endpoints(), ["1@a1", "1@a1"]);
}

#[test]
fn a_copy_that_was_stopped_for_a_successor_with_no_room_comes_back() {
    let mut rig = Rig::new(&["a1"], "one", "copies = 2\nupdate.surge = 0");
    rig.apply("two", "copies = 2\ncpus = 2\nupdate.surge = 0");
    rig.pass(30);
    assert_eq!((rig.endpoints(), rig.fewest), (vec!["1@a1".into(); 2], 1));
    assert_eq!(versions(&rig), [(1, VersionState::Succeeded), (2, VersionState::RolledBack)]);
}

#[test]
fn a_copy_that_keeps_crashing_waits_twice_as_long_each_time_and_moves_on() {
    let mut rig = Rig::new(&["a1", "a2"], "crash", "");
    rig.pass(200);
    let pauses = rig.starts.windows(2).map(|pair| (pair[1].0 - pair[0].0).as_secs());
    assert_eq!(Vec::from_iter(pauses), [1, 2, 4, 8, 16, 32, 60, 60]);
    assert!(rig.starts[1..].windows(2).all(|pair| pair[0].1 != pair[1].1), "{:?}", rig.starts);
    assert_eq!(rig.service.view().state, ServiceState::Failing);
}

#[test]
fn an_update_that_keeps_crashing_is_rolled_back_with_the_old_copies_untouched() {
    let mut rig = Rig::new(&["a1", "b1"], "one", "copies = 2");
    let old = rig.service.endpoints();
    rig.apply("crash", "copies = 2");
    rig.pass(10);
    assert_eq!((rig.service.endpoints(), rig.starts.len()), (old, 2 + 3));
    assert_eq!(versions(&rig), [(1, VersionState::Succeeded), (2, VersionState::RolledBack)]);
}

#[test]
fn an_unreachable_copy_is_replaced_and_stays_listed_only_while_there_is_no_other() {
    let mut rig = Rig::new(&["a1", "b1"], "one", "copies = 2");
    rig.cut_off("a1");
    rig.pass(600);
    assert_eq!(rig.endpoints(), ["1@b1", "1@b1"]);
    rig.cut_off("b1");
    rig.pass(600);
    assert_eq!((rig.endpoints().len(), rig.service.view().healthy), (2, 0));
}

#[test]
fn the_last_versions_are_kept_and_each_rollback_goes_one_further_back() {
    let mut rig = Rig::new(&["a1"], "v1", "");
    for number in 2..=12 {
        rig.apply(&format!("v{number}"), "");
        rig.pass(5);
    }
    assert_eq!((versions(&rig).len(), versions(&rig)[0].0), (SERVICE_VERSIONS, 3));
    for expected in ["11@a1", "10@a1"] {
        rig.change(Change::RollBack(None));
        rig.pass(5);
        assert_eq!(rig.endpoints(), [expected]);
    }
}

#[test]
fn a_replacement_that_keeps_failing_in_a_drain_backs_off() {
    let mut rig = Rig::new(&["a1", "broken"], "one", "");
    rig.pass(100);
    rig.starts.clear();
    rig.drain("a1");
    rig.pass(30);
    assert_eq!((rig.starts.len(), rig.fewest), (5, 1));
}

#[test]
fn with_no_surge_a_drain_stops_a_copy_only_once_there_is_room_for_its_successor() {
    let mut rig = Rig::new(&["a1", "b1"], "one", "copies = 3\nupdate.surge = 0");
    let fuller = rig.endpoints()[1][2..].to_owned();
    rig.drain(&fuller);
    rig.pass(60);
    // The other agent had room for one of the two.
    let left = rig.endpoints().iter().filter(|copy| copy.ends_with(&fuller)).count();
    assert_eq!((rig.endpoints().len(), left, rig.most, rig.fewest), (3, 1, 3, 2));
    assert!(rig.service.view().message.contains("no room"), "{:?}", rig.service.view());
}

#[test]
fn one_crash_leaves_the_copies_spread() {
    let mut rig = Rig::new(&["a1", "b1"], "one", "copies = 2");
    rig.crash_a_copy();
    rig.pass(5);
    assert_eq!((rig.endpoints(), rig.starts.len()), (vec!["1@a1".into(), "1@b1".into()], 3));
}

#[test]
fn a_version_that_has_had_no_copy_is_not_one_to_go_back_to() {
    let mut rig = Rig::new(&["a1"], "one", "");
    rig.apply("crash", "copies = 0");
    rig.pass(5);
    assert_eq!(rig.service.view().state, ServiceState::Healthy);
    rig.change(Change::Scale(1));
    rig.pass(10);
    assert_eq!(rig.endpoints(), ["1@a1"]);
}

#[test]
fn a_label_keeps_the_copies_of_all_versions_apart() {
    let keys = "copies = 3\nlabels = ['web']\nconstraints = ['away from web']\nupdate.surge = 0";
    let mut rig = Rig::new(&["a1", "a2", "b1"], "one", keys);
    rig.apply("two", keys);
    for _ in 0..20 {
        rig.pass(1);
        let agents = BTreeSet::from_iter(rig.endpoints().iter().map(|copy| copy[2..].to_owned()));
        assert_eq!(agents.len(), rig.endpoints().len());
    }
    assert_eq!(rig.endpoints(), ["2@a1", "2@a2", "2@b1"]);
}
