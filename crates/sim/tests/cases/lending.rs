//! Model agents measure their tasks, and lend by the real agent's policy.

use std::time::Duration;

use offerd_model::framework::Event;
use offerd_model::{Class, LendingState, Lends, Reason, RescindReason};
use offerd_resources::Kind;
use offerd_sim::report::{Measured, Run};
use offerd_sim::{Answer, Baseline, LendingConfig, Machine, Uses, Work, World, parse_scenario};

use crate::harness::{Case, endless, lasting, only_borrowing, resources, secs, some};

const WARMUP: Duration = Duration::from_secs(60);

fn lender(machine: impl Into<Machine>, memory: bool) -> Case {
    let config = LendingConfig { warmup: WARMUP, memory, ..LendingConfig::default() };
    let mut case = Case(World::new(1).audited().measuring(config));
    case.add_agent(machine).unwrap();
    case
}

/// Work that uses each fraction of its cpus from that second on.
fn using(steps: &[(f64, f64)], work: Work) -> Work {
    let ends = steps.iter().skip(1).map(|&(at, _)| at - 0.01).chain([1e6]);
    let cpus = steps
        .iter()
        .zip(ends)
        .flat_map(|(&(from, part), to)| [(secs(from), part), (secs(to), part)]);
    Work { uses: Uses { cpus: cpus.collect(), ..Uses::default() }.into(), ..work }
}

fn lendable(case: &Case) -> f64 {
    case.cluster().status("").lendable.get(&Kind::CPUS) as f64 / 1000.0
}

/// What is lent in each of so many seconds, with one owner of 20 cpus.
fn lent_over(seconds: usize, owner: Work) -> Vec<f64> {
    let mut case = lender(resources("cpus=20"), false);
    case.arrive("owner", owner);
    case.run_for(secs(0.5));
    let lent = |_| {
        case.run_for(secs(1.0));
        lendable(&case)
    };
    (0..seconds).map(lent).collect()
}

fn run(scenario: &str, baseline: Baseline) -> (Run, Vec<Measured>) {
    let run = parse_scenario(scenario, None).unwrap().run(baseline, |_| {}).unwrap();
    let measured = run.timeline.iter().map(|at| at.measured.unwrap()).collect();
    (run, measured)
}

#[test]
fn use_stays_above_90_percent_while_that_of_the_executors_sinks_to_65() {
    let scenario = include_str!("../../../../examples/scenarios/executors.toml");
    let [(with, lent), (_, unlent)] =
        [Baseline::None, Baseline::NoLending].map(|baseline| run(scenario, baseline));
    // Nothing can be lent in the first two minutes, which are the warm-up.
    let warm: Vec<_> = with
        .timeline
        .iter()
        .zip(lent)
        .filter(|(at, _)| at.from >= 120.0)
        .map(|(_, at)| at.cpus_used)
        .collect();
    assert!(warm.len() > 190 && warm.iter().all(|&used| used >= 0.9), "{warm:?}");
    assert!((0.64..0.66).contains(&unlent.last().unwrap().cpus_used));
    assert_eq!(
        (with.roles[0].tasks.revocations, with.roles[0].tasks.stalled_cpu_seconds),
        (0, 0.0)
    );
}

#[test]
fn nothing_is_lent_of_a_task_that_idles_within_its_warm_up_and_then_computes() {
    let lent = lent_over(300, using(&[(0.0, 0.0), (30.0, 1.0)], some(1, "cpus=20")));
    assert_eq!(lent, [0.0; 300]);
}

#[test]
fn lending_starts_after_the_warm_up_rises_slowly_keeps_a_margin_and_falls_at_once() {
    let lent = lent_over(200, using(&[(0.0, 0.5), (80.0, 0.9), (90.0, 0.5)], some(1, "cpus=20")));
    assert_eq!(lent[58..65], [0.0, 2.0, 4.0, 6.0, 8.0, 9.0, 9.0]);
    assert_eq!(lent[78..80], [9.0, 1.0]);
    // The busy seconds are remembered for most of a minute.
    assert_eq!((lent[140], lent[155]), (1.0, 9.0));
}

#[test]
fn a_task_can_waive_its_warm_up_or_refuse_to_lend() {
    let owner = |lends, part| Work { lends, ..using(&[(0.0, part)], some(1, "cpus=20")) };
    let expecting = || Lends::Beyond(resources("cpus=5"));
    assert_eq!(lent_over(10, owner(expecting(), 0.0))[9], 14.0);
    assert_eq!(lent_over(10, owner(expecting(), 0.5))[9], 9.0);
    assert_eq!(lent_over(100, owner(Lends::Never, 0.0)), [0.0; 100]);
}

#[test]
fn borrowers_on_a_saturated_disk_fall_in_number_and_only_without_the_guard_spiral_up() {
    let reading = |disk_rate, part, work| Work {
        uses: Uses { cpus: vec![(secs(0.0), part)], disk_rate, ..Uses::default() }.into(),
        ..work
    };
    let [(guarded, stalled), (unguarded, stalled_without)] = [Baseline::None, Baseline::NoGuard]
        .map(|baseline| {
            let mut case = Case(World::new(1).under(baseline).measuring(LendingConfig::default()));
            case.add_agent(Machine { disk_speed: Some(200), ..resources("cpus=48").into() })
                .unwrap();
            case.arrive("owner", reading(100, 0.7, some(1, "cpus=48")));
            case.arrive("b", reading(40, 0.2, only_borrowing(lasting(300.0, endless("cpus=1")))));
            let each_second = |_| {
                case.run_for(secs(1.0));
                case.of("b").running
            };
            (
                Vec::from_iter((0..3600).map(each_second)),
                case.of("owner").stalled_cpu_seconds / case.of("owner").cpu_seconds,
            )
        });
    // The disk has room for two and a half of them, and the first rise lets nine in before it shows.
    let most = |counts: &[u64]| counts.iter().copied().max().unwrap();
    assert_eq!([most(&guarded[..150]), most(&guarded[150..])], [9, 5]);
    assert_eq!([unguarded[130], unguarded[3599]].map(|count| count > 40), [false, true]);
    assert!(stalled < 0.1 && stalled_without > 0.8, "{stalled} {stalled_without}");
}

#[test]
fn an_agent_says_why_it_has_stopped_lending_and_evicts_the_newest_first() {
    let mut case = lender(Machine { disk_speed: Some(100), ..resources("cpus=20").into() }, false);
    case.arrive("owner", using(&[(0.0, 0.1)], some(1, "cpus=20")));
    let reader = |count| Work {
        uses: Uses { disk_rate: 50, ..Uses::default() }.into(),
        ..only_borrowing(some(count, "cpus=1"))
    };
    case.arrive("old", reader(2));
    case.run_for(secs(100.0));
    case.arrive("new", reader(2));
    case.run_for(secs(7.0));
    assert_eq!(case.running(["old", "new"]), [2, 0]);
    let agent = case.cluster().agents(None).items.remove(0);
    assert_eq!((agent.lending.state, lendable(&case)), (LendingState::IoPressure, 0.0));
}

#[test]
fn when_lendable_cpus_fall_from_4_to_1_the_offer_is_rescinded_and_borrowers_are_evicted_down_to_1()
{
    let mut case = lender(resources("cpus=20"), false);
    case.arrive("owner", using(&[(0.0, 0.75), (100.0, 0.9)], some(1, "cpus=20")));
    case.arrive("busy", only_borrowing(some(3, "cpus=1")));
    case.run_for(secs(99.0));
    let slow = case.arrive_answering("slow", Answer::Never, only_borrowing(some(1, "cpus=1")));
    let offer = case.offers(slow).remove(0);
    let oldest =
        case.tasks().into_iter().find(|task| task.record.class == Class::Borrowed).unwrap();
    assert_eq!((lendable(&case), case.of("busy").running, offer.class), (4.0, 3, Class::Borrowed));

    case.run_for(secs(1.5));
    assert_eq!(
        case.take_heard(slow),
        [Event::Rescinded { offer: offer.id, reason: RescindReason::NoLongerLent }]
    );
    case.run_for(secs(3.0));
    assert_eq!((lendable(&case), case.cluster().status("").borrowed), (1.0, resources("cpus=1")));
    assert_eq!(case.tasks()[1].record.id, oldest.record.id);
    assert_eq!((case.view("busy").revocations, case.of("owner").revoked), (2, 0));
}

#[test]
fn one_busy_second_costs_no_borrower_its_work() {
    let mut case = lender(resources("cpus=20"), false);
    case.arrive("owner", using(&[(0.0, 0.5), (100.0, 1.0), (101.0, 0.5)], some(1, "cpus=20")));
    case.arrive("b", only_borrowing(endless("cpus=1")));
    case.run_for(secs(200.0));
    assert_eq!((case.of("b").running, case.revocations()), (9, 0));
}

#[test]
fn borrowers_outlast_an_owner_that_ends_until_its_cpus_are_allocated_again() {
    let mut case = lender(resources("cpus=20"), false);
    case.arrive("owner", lasting(100.0, using(&[(0.0, 0.5)], some(1, "cpus=20"))));
    case.arrive("b", only_borrowing(endless("cpus=1")));
    case.run_for(secs(200.0));
    assert_eq!((case.of("b").running, lendable(&case)), (9, 0.0));
    case.arrive("next", some(1, "cpus=15"));
    case.run_for(secs(5.0));
    assert_eq!(case.running(["next", "b"]), [1, 5]);
}

#[test]
fn memory_is_lent_only_if_the_operator_says_so() {
    let borrowed = |memory| {
        let mut case = lender(resources("cpus=20,mem=10GiB"), memory);
        let uses = Uses { cpus: vec![(secs(0.0), 0.1)], mem: 0.45, ..Uses::default() }.into();
        case.arrive("owner", Work { uses, ..some(1, "cpus=20,mem=10GiB") });
        case.run_for(secs(1.0));
        case.arrive("b", only_borrowing(endless("cpus=1,mem=1GiB")));
        case.run_for(secs(100.0));
        case.view("b").borrowed
    };
    assert_eq!([false, true].map(borrowed), ["", "cpus=4,mem=4GiB"].map(resources));
}

#[test]
fn a_gang_that_loses_a_task_to_eviction_is_revoked_whole() {
    let mut case = lender(resources("cpus=20"), false);
    case.arrive("owner", using(&[(0.0, 0.75), (100.0, 0.8)], some(1, "cpus=20")));
    case.arrive("gang", crate::harness::placed(only_borrowing(some(4, "cpus=1")), "gang 4"));
    case.run_for(secs(99.0));
    let gang = case.tasks().split_off(1);
    case.run_for(secs(10.0));
    let reasons =
        gang.iter().map(|task| case.cluster().task(task.record.id).unwrap().status.reason.unwrap());
    assert_eq!(
        reasons.collect::<Vec<_>>(),
        [Reason::Gang, Reason::Gang, Reason::Gang, Reason::Evicted]
    );
    assert_eq!((case.of("gang").running, case.revocations()), (0, 4));
}
