//! `balance`, `spread` and `pack`.

use offerd_model::SettingKey;
use offerd_resources::Kind;
use offerd_sim::{Answer, Baseline, World};

use crate::harness::{Case, endless, lasting, placed, resources, secs, some, stream};

fn sorted(mut counts: Vec<usize>) -> Vec<usize> {
    counts.sort_unstable();
    counts
}

fn percent_allocated(case: &Case) -> [u64; 2] {
    let status = case.cluster().status("");
    [Kind::CPUS, Kind::MEM]
        .map(|kind| 100 * status.allocated.get(&kind) / status.capacity.get(&kind))
}

#[test]
fn ten_spread_tasks_see_ten_agents_in_one_batch() {
    let mut case = Case::with_agents(10, "cpus=8");
    let framework = case.arrive_answering("a", Answer::Never, placed(some(10, "cpus=1"), "spread"));
    let batches = case.batches(framework);
    assert_eq!(batches.len(), 1);
    let agents: std::collections::BTreeSet<_> =
        batches[0].iter().map(|offer| &offer.agent).collect();
    assert_eq!((agents.len(), batches[0].len()), (10, 10));
}

#[test]
fn spread_counts_the_demands_own_tasks_and_not_the_load() {
    let mut case = Case::with_agents(3, "cpus=8");
    case.arrive("other", placed(some(6, "cpus=1"), "agent=agent-0"));
    case.rest();
    case.arrive("a", placed(some(6, "cpus=1"), "spread"));
    case.rest();
    assert_eq!(case.layout("a"), [2, 2, 2]);
}

#[test]
fn spread_over_an_attribute_evens_its_values_and_then_the_agents() {
    let mut case = Case::in_racks("aaab", "cpus=8");
    case.add_agent(resources("cpus=8")).unwrap();
    case.arrive("a", placed(some(6, "cpus=1"), "spread=rack"));
    case.rest();
    assert_eq!(case.layout("a"), [1, 1, 1, 3, 0]);
}

#[test]
fn pack_uses_the_fewest_agents() {
    let mut case = Case::with_agents(10, "cpus=8");
    case.arrive("a", placed(some(10, "cpus=1"), "pack"));
    case.rest();
    assert_eq!(sorted(case.layout("a"))[7..], [0, 2, 8]);

    let mut case = Case::with_agents(0, "");
    for capacity in ["cpus=2", "cpus=16", "cpus=6", "cpus=4"] {
        case.add_agent(resources(capacity)).unwrap();
    }
    case.arrive("a", placed(some(5, "cpus=1"), "pack"));
    case.rest();
    assert_eq!(case.layout("a"), [0, 0, 5, 0], "the smallest that holds them all");
}

#[test]
fn balance_leaves_room_that_a_later_shape_can_use() {
    let run = |baseline| {
        let mut case = Case::on(World::new(1).audited().under(baseline), 10, "cpus=48,mem=192GiB");
        if baseline == Baseline::FirstFit {
            case.set(SettingKey::RevokeAfter, "1h").unwrap();
        }
        case.arrive("a", some(80, "cpus=2,mem=16GiB"));
        case.rest();
        case.arrive("b", endless("cpus=1,mem=2GiB"));
        case.run_for(secs(600.0));
        (percent_allocated(&case), case.revocations())
    };
    assert_eq!(run(Baseline::None), ([100, 100], 0));
    assert_eq!(run(Baseline::FirstFit), ([70, 85], 0));
}

#[test]
fn a_small_task_leaves_the_large_agent_to_the_task_that_needs_it() {
    let tasks = [("a", some(1, "cpus=1,disk=1TiB")), ("b", some(1, "cpus=1,disk=5.5TiB"))];
    for disks in [["2TiB", "6TiB"], ["6TiB", "2TiB"]] {
        for order in [[0, 1], [1, 0]] {
            let mut case = Case::with_agents(0, "");
            for disk in disks {
                case.add_agent(resources(&format!("cpus=8,disk={disk}"))).unwrap();
            }
            for (role, work) in order.map(|index| &tasks[index]) {
                case.arrive(role, work.clone());
            }
            case.run_for(secs(0.01));
            assert_eq!(case.running(["a", "b"]), [1, 1], "{disks:?} {order:?}");
        }
    }
}

#[test]
fn a_task_passes_up_room_that_it_would_strand_while_other_room_is_coming() {
    for (baseline, cpu_tasks) in [(Baseline::None, 15), (Baseline::NoDelay, 0)] {
        let mut case = Case::on(World::new(1).audited().under(baseline), 1, "cpus=16,mem=16GiB");
        case.add_agent(resources("cpus=2,mem=32GiB")).unwrap();
        case.arrive("other", placed(stream(0.2, "cpus=1,mem=16GiB"), "agent=agent-1"));
        let cpu = case.arrive("cpu", some(1, "cpus=1"));
        case.run_for(secs(10.0));
        case.arrive("mem", some(1, "cpus=1,mem=16GiB"));
        case.add_work(cpu, placed(some(15, "cpus=1,mem=1GiB"), "agent=agent-0"));
        assert!(case.time_until_running("mem", 1) < secs(1.0));
        assert_eq!((case.of("cpu").running - 1, case.revocations()), (cpu_tasks, 0));
    }
}

#[test]
fn the_delay_costs_no_role_its_share_and_leaves_it_nothing_to_revoke_for() {
    let run = |baseline, delay| {
        let mut case = Case::on(World::new(1).under(baseline), 10, "cpus=48,mem=192GiB");
        case.set(SettingKey::BalanceDelay, delay).unwrap();
        case.arrive("cpu", stream(30.0, "cpus=2,mem=2GiB"));
        case.arrive("mem", stream(300.0, "cpus=2,mem=16GiB"));
        case.run_for(secs(1800.0));
        (["cpu", "mem"].map(|role| case.of(role).cpu_seconds), case.revocations())
    };
    let (without, revocations) = run(Baseline::NoDelay, "1s");
    for delay in ["1s", "1h"] {
        let (with, more) = run(Baseline::None, delay);
        let kept = with.iter().zip(without).all(|(with, without)| *with > 0.99 * without);
        assert!(
            kept && more <= revocations + 5,
            "{delay}: {with:?} and {more}, against {without:?} and {revocations}"
        );
    }
}

#[test]
fn short_jobs_in_turn_are_balanced_over_a_large_cluster() {
    let mut case = Case::with_agents(100, "cpus=8");
    let framework = case.arrive("a", some(0, "cpus=2"));
    for _ in 0..70 {
        let demand = case.add_work(framework, some(1, "cpus=1"));
        case.rest();
        case.withdraw(framework, &demand);
    }
    assert_eq!(case.layout("a").into_iter().max(), Some(1));
}

#[test]
fn a_task_passes_up_room_for_the_delay_and_no_longer() {
    for delay in [1.0, 3.0] {
        let mut case = Case::with_agents(1, "cpus=16,mem=16GiB");
        // Too small for either task. It makes memory cheap beside the cpus that would be stranded.
        case.add_agent(resources("cpus=0.5,mem=64GiB")).unwrap();
        case.set(SettingKey::BalanceDelay, &format!("{delay}s")).unwrap();
        case.arrive("cpu", lasting(0.2, endless("cpus=1,mem=1GiB")));
        case.run_for(secs(10.0));
        case.arrive("mem", some(1, "cpus=1,mem=16GiB"));
        case.run_for(secs(delay));
        assert_eq!(case.of("mem").running, 0);
        case.run_for(secs(0.5));
        assert_eq!(case.of("mem").running, 1);
    }
}
