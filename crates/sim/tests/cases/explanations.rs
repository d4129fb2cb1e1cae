//! Why a role waits, and what a change would do.

use offerd_cluster::DryRun;
use offerd_model::explanation::{Cause, Wait};
use offerd_model::{Classes, RoleChange, SettingKey};
use offerd_resources::Kind;
use offerd_sim::Work;
use offerd_sim::World;

use crate::harness::{Case, endless, placed, resources, secs, some, stream};

/// b holds a quarter of the memory and no cpus. Then both want cpus.
fn with_static_memory(prepare: impl FnOnce(&mut Case)) -> Case {
    let mut case = Case::with_agents(1, "cpus=100,mem=400GiB");
    case.weigh("a", "4");
    case.guarantee("b", "mem=100GiB");
    prepare(&mut case);
    case.arrive("b", some(4, "mem=25GiB"));
    case.rest();
    case.arrive("a", endless("cpus=1"));
    case.arrive("b", endless("cpus=1"));
    case.rest();
    case
}

fn cpus(case: &Case) -> [u64; 2] {
    ["a", "b"].map(|role| case.view(role).allocated.get(&Kind::CPUS) / 1000)
}

#[test]
fn memory_that_decides_a_share_is_named_with_the_setting_that_would_help() {
    let mut case = with_static_memory(|_| {});
    assert!(cpus(&case)[1] <= 1, "{:?}", cpus(&case));
    let explanation = case.explain("b");
    assert_eq!(
        (&explanation.roles[0].deciding_resource, explanation.roles[0].share),
        (&Some(Kind::MEM), 0.25)
    );
    let advice = &explanation.demands[0].advice[0];
    assert!(advice.contains("25% of mem") && advice.contains("fair-resources cpus"), "{advice}");
}

#[test]
fn other_weights_or_fair_resources_undo_that() {
    for case in [
        with_static_memory(|case| case.weigh("a", "3.2")),
        with_static_memory(|case| case.set(SettingKey::FairResources, "cpus").unwrap()),
    ] {
        let [a, b] = cpus(&case);
        assert!(a.abs_diff(80) <= 1 && b.abs_diff(20) <= 1, "{a} and {b}");
    }
}

#[test]
fn following_the_advice_on_a_live_cluster_brings_the_share() {
    let mut case = with_static_memory(|_| {});
    case.set(SettingKey::FairResources, "cpus").unwrap();
    case.rest();
    assert_eq!(cpus(&case), [80, 20]);
}

#[test]
fn every_agent_is_counted_under_one_cause() {
    let mut case = Case::with_agents(3, "cpus=4");
    case.weigh("a", "100");
    case.change_role("g", |change| {
        change.reservations = [("agent-0".parse().unwrap(), resources("cpus=4"))].into()
    });
    case.arrive("g", Work { classes: Classes::GUARANTEED, ..endless("cpus=4") });
    case.arrive("a", endless("cpus=1"));
    case.add_agent(resources("cpus=1")).unwrap();
    let away = case.add_agent(resources("cpus=4")).unwrap();
    case.cut_agent(away);
    case.rest();
    case.arrive("b", some(1, "cpus=2"));
    let causes = vec![
        (Cause::WithinShare, 2),
        (Cause::Disconnected, 1),
        (Cause::TooSmall, 1),
        (Cause::Guaranteed, 1),
    ];
    assert_eq!(case.why("b"), (Wait::Room, causes));
    assert_eq!(case.why("g").0, Wait::Guarantee);
}

#[test]
fn the_wait_follows_a_claim_from_its_start_to_its_end() {
    let mut case = Case::with_agents(1, "cpus=4");
    case.arrive("a", Work { stop_time: secs(5.0), ..endless("cpus=1") });
    case.rest();
    case.arrive("b", some(1, "cpus=1"));
    assert_eq!(case.why("b"), (Wait::Claim, vec![(Cause::CanMakeRoom, 1)]));
    let a = case.explain("a").roles.remove(0);
    assert_eq!((a.share, a.fair_share, a.ahead[0].name.as_str()), (1.0, 0.75, "b"));
    case.run_for(secs(7.0));
    assert_eq!(case.why("b").0, Wait::Victims);
    case.rest();
    assert_eq!(case.explain("b").waiting_demands, 0);
}

#[test]
fn a_dry_run_changes_nothing_and_names_the_tasks_that_the_change_then_revokes() {
    let mut case = Case::with_agents(5, "cpus=4");
    for role in ["a", "b"] {
        case.arrive(role, endless("cpus=1"));
        case.rest();
    }
    let (before, mut change) = (case.tasks(), RoleChange::default());
    change.weight = Some("4".parse().unwrap());
    let forecast = case.operate(|cluster, now| {
        let diffs = cluster.plan_set_role(&"a".parse().unwrap(), &change, false).unwrap();
        cluster.forecast(cluster.dry_run(diffs, now).run())
    });
    case.rest();
    assert_eq!(case.tasks(), before);
    let shares: Vec<_> =
        forecast.roles.iter().map(|role| (role.share_before, role.share_after)).collect();
    assert_eq!(shares, [(0.5, 0.8), (0.5, 0.2)]);

    case.weigh("a", "4");
    case.rest();
    let gone: Vec<_> = before
        .iter()
        .filter(|task| !case.tasks().contains(task))
        .map(|task| task.record.id)
        .collect();
    let mut foreseen: Vec<_> = forecast.revoked.iter().map(|task| task.id).collect();
    foreseen.sort();
    assert_eq!((foreseen, forecast.revocations), (gone, 6));
}

#[test]
fn the_cover_that_a_guarantee_implies_is_shown_when_it_is_too_little() {
    let mut case = Case::with_agents(1, "cpus=8,mem=8GiB");
    case.guarantee("a", "cpus=2");
    case.arrive("a", Work { classes: Classes::GUARANTEED, ..some(1, "cpus=1,mem=3GiB") });
    let summary = case.explain("a").demands.remove(0).summary;
    assert!(summary.contains("comes to cpus=2,mem=2GiB"), "{summary}");
}

#[test]
fn a_copy_made_in_steps_while_tasks_come_and_go_forecasts_as_one_made_at_once() {
    let mut case = Case::on(World::new(1), 600, "cpus=16");
    case.guarantee("b", "cpus=500");
    case.arrive("a", placed(stream(20.0, "cpus=1"), "label web"));
    case.arrive("b", stream(20.0, "cpus=2"));
    case.run_for(secs(15.0));
    let (mut copy, mut steps) = (case.operate(|cluster, _| cluster.begin_copy()), 1);
    let mut change = RoleChange::default();
    change.weight = Some("3".parse().unwrap());
    let (diffs, at_once, now) = loop {
        let last = case.operate(|cluster, now| {
            let diffs = cluster.plan_set_role(&"a".parse().unwrap(), &change, false).unwrap();
            cluster.copy_more(&mut copy).then(|| (diffs.clone(), cluster.dry_run(diffs, now), now))
        });
        if let Some(last) = last {
            break last;
        }
        steps += 1;
        case.run_for(secs(0.2));
    };
    let [at_once, in_steps] =
        [at_once, DryRun::of(copy, diffs, now)].map(|copy| case.cluster().forecast(copy.run()));
    assert!(
        steps > 4 && at_once.revocations > 500,
        "{steps} steps, {} revocations",
        at_once.revocations
    );
    assert_eq!(at_once, in_steps);
}
