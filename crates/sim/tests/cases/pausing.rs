//! Taking cpus back by pausing tasks, which lose nothing.

use offerd_model::{SettingKey, Time};
use offerd_sim::Work;

use crate::harness::{Case, HOUR, batch, lasting, no_pause, placed, resources, secs, some, timed};

const SMALL: &str = "cpus=1,mem=1GiB";

/// Role `a` has had all 8 cpus for three hours, with memory to spare.
fn busy_with(work: Work) -> Case {
    let mut case = Case::with_agents(1, "cpus=8,mem=64GiB");
    case.job("a", "ann", work);
    case.run_for(secs(3.0 * HOUR));
    case
}

#[test]
fn long_tasks_pause_for_another_role_and_resume_with_nothing_lost() {
    let mut case = busy_with(lasting(5.0 * HOUR, batch(8, SMALL)));
    case.job("b", "bob", lasting(600.0, batch(4, SMALL)));
    assert_eq!(case.time_until_running("b", 4).as_secs(), 5);
    assert_eq!((case.of("a").running, case.of("a").paused), (4, 4));
    // A paused task keeps its memory.
    assert_eq!(case.view("a").allocated.to_string(), "cpus=4,mem=8GiB");

    assert_eq!(case.time_until_running("a", 8).as_secs(), 600);
    case.rest();
    let a = case.of("a");
    assert_eq!((a.finished, a.pauses, a.revoked), (8, 4, 0));
    assert_eq!(a.cpu_seconds.round(), 8.0 * 5.0 * HOUR);
}

#[test]
fn paused_time_does_not_count_toward_a_timeout() {
    let mut case = busy_with(timed(4.0 * HOUR, batch(8, SMALL)));
    case.job("b", "bob", lasting(2.0 * HOUR, batch(4, SMALL)));
    case.rest();
    assert_eq!((case.of("a").pauses, case.of("a").cpu_seconds.round()), (4, 8.0 * 4.0 * HOUR));
}

#[test]
fn a_task_is_revoked_if_it_is_new_or_says_that_it_loses_nothing() {
    let outcome = |work, runs_for| {
        let mut case = Case::with_agents(1, "cpus=8,mem=64GiB");
        case.job("a", "ann", work);
        case.run_for(secs(runs_for));
        case.job("b", "bob", batch(4, SMALL));
        assert_eq!(case.time_until_running("b", 4).as_secs(), 5);
        (case.of("a").revoked, case.of("a").paused)
    };
    assert_eq!(outcome(batch(8, SMALL), 50.0), (4, 0));
    assert_eq!(outcome(batch(8, SMALL), 56.0), (0, 4));
    assert_eq!(outcome(no_pause(batch(8, SMALL)), 50.0), (4, 0));
    assert_eq!(outcome(some(8, SMALL), HOUR), (4, 0));
}

#[test]
fn the_window_for_new_tasks_is_a_setting_that_their_role_can_override() {
    let revoked = |of_role: Option<f64>| {
        let mut case = busy_with(batch(8, SMALL));
        case.set(SettingKey::RevokeUnder, "4h").unwrap();
        case.change_role("a", |change| change.revoke_under = of_role.map(secs));
        case.job("b", "bob", batch(4, SMALL));
        case.time_until_running("b", 4);
        case.of("a").revoked
    };
    assert_eq!([revoked(None), revoked(Some(HOUR))], [4, 0]);
}

#[test]
fn a_gang_pauses_whole_and_resumes_whole() {
    let mut case = Case::with_agents(2, "cpus=4,mem=64GiB");
    for _ in 0..2 {
        case.job("a", "ann", placed(batch(4, SMALL), "gang 4; max 2 per agent"));
    }
    case.run_for(secs(HOUR));
    case.job("b", "bob", lasting(600.0, batch(1, SMALL)));
    case.time_until_running("b", 1);
    let paused: Vec<_> =
        case.tasks().into_iter().filter(|task| task.record.pauses.is_paused()).collect();
    assert_eq!(paused.len(), 4);
    assert!(paused.iter().all(|task| task.record.gang == paused[0].record.gang));

    // Three of its cpus are idle, and none of its tasks takes one.
    case.run_for(secs(590.0));
    assert_eq!(case.of("a").paused, 4);
    case.rest();
    assert_eq!((case.of("a").running, case.of("a").pauses, case.revocations()), (8, 4, 0));
}

#[test]
fn paused_tasks_resume_before_their_job_starts_others() {
    let mut case = busy_with(batch(100, SMALL));
    case.job("b", "bob", lasting(600.0, batch(4, SMALL)));
    case.rest();
    assert_eq!((case.of("a").running, case.of("a").paused, case.tasks().len()), (8, 0, 8));
}

#[test]
fn paused_tasks_take_their_cpus_back_when_their_role_is_owed_them() {
    let mut case = busy_with(batch(8, SMALL));
    case.job("b", "bob", batch(8, SMALL));
    case.rest();
    case.run_for(secs(HOUR));
    case.weigh("a", "3");
    assert_eq!(case.time_until_running("a", 6).as_secs(), 5);
    case.rest();
    assert_eq!((case.running(["a", "b"]), case.revocations()), ([6, 2], 0));
}

#[test]
fn a_paused_task_can_be_killed_and_gives_up_its_memory() {
    let mut case = busy_with(batch(8, SMALL));
    case.job("b", "bob", batch(4, SMALL));
    case.rest();
    for task in case.tasks().into_iter().filter(|task| task.record.pauses.is_paused()) {
        case.operate(|cluster, now| cluster.kill(task.record.id, None, now)).unwrap();
    }
    case.rest();
    assert_eq!((case.of("a").running, case.of("a").paused), (4, 0));
    assert_eq!(case.view("a").allocated.to_string(), "cpus=4,mem=4GiB");
}

#[test]
fn a_guarantee_pauses_what_it_can_and_revokes_the_rest_at_once() {
    for (shape, revoked_and_paused) in [(SMALL, (0, 4)), ("cpus=1,mem=8GiB", (1, 3))] {
        let mut case = busy_with(timed(100.0 * HOUR, batch(8, shape)));
        case.guarantee("b", "cpus=4,mem=4GiB");
        case.job("b", "bob", batch(4, SMALL));
        assert!(case.time_until_running("b", 4) < secs(6.0));
        assert_eq!((case.of("a").revoked, case.of("a").paused), revoked_and_paused, "{shape}");
    }
}

#[test]
fn paused_tasks_finish_on_an_agent_that_is_draining() {
    let mut case = busy_with(lasting(4.0 * HOUR, batch(8, SMALL)));
    case.job("b", "bob", lasting(600.0, batch(4, SMALL)));
    case.time_until_running("b", 4);
    case.drain("agent-0", |_| ());
    case.rest();
    assert_eq!((case.of("a").finished, case.revocations()), (8, 0));
}

#[test]
fn a_task_that_is_paused_for_four_times_as_long_as_it_ran_starts_again_where_there_is_idle_room() {
    for (ran, rule, waits) in
        [(1000.0, "", Some(4020)), (100.0, "", Some(600)), (100.0, "agent=agent-0", None)]
    {
        let mut case = Case::with_agents(1, "cpus=2,mem=64GiB");
        case.job("a", "ann", placed(batch(2, SMALL), rule));
        case.guarantee("b", "cpus=2");
        case.run_for(secs(ran));
        case.job("b", "bob", batch(2, SMALL));
        case.time_until_running("b", 2);
        case.add_agent(resources("cpus=1,mem=64GiB")).unwrap();

        let start = case.elapsed();
        case.rest();
        let moved = u64::from(waits.is_some());
        assert_eq!((case.of("a").running, case.of("a").paused), (moved, 2 - moved));
        assert_eq!(case.revocations(), moved);
        let started = case.tasks().iter().map(|task| task.record.launched_at).max().unwrap();
        let waited = (started - Time::default()).saturating_sub(start).as_secs();
        assert!(waited.abs_diff(waits.unwrap_or(0)) <= 1, "{waited}");
    }
}

#[test]
fn a_paused_gang_starts_again_elsewhere_only_once_room_for_all_of_it_has_stayed_idle() {
    let mut case = Case::with_agents(1, "cpus=3,mem=64GiB");
    case.job("a", "ann", placed(batch(3, SMALL), "gang 3"));
    case.guarantee("b", "cpus=2");
    case.run_for(secs(100.0));
    case.job("b", "bob", batch(2, SMALL));
    case.time_until_running("b", 2);
    for (new_agents, seconds, running, paused) in
        [(1, HOUR, 0, 3), (1, 590.0, 0, 3), (0, 20.0, 3, 0)]
    {
        for _ in 0..new_agents {
            case.add_agent(resources("cpus=1,mem=64GiB")).unwrap();
        }
        case.run_for(secs(seconds));
        assert_eq!((case.of("a").running, case.of("a").paused), (running, paused));
    }
}

#[test]
fn paused_work_that_was_revoked_twice_waits_longer_and_then_starts_again_too() {
    let mut case = Case::with_agents(1, "cpus=1,mem=64GiB");
    case.job("a", "ann", batch(1, SMALL));
    case.guarantee("b", "cpus=1");
    for _ in 0..2 {
        case.run_for(secs(1000.0));
        // This needs the task's memory too, so a pause will not do.
        case.job("b", "bob", lasting(60.0, batch(1, "cpus=1,mem=64GiB")));
        case.time_until_running("b", 1);
        case.time_until_running("a", 1);
    }
    case.run_for(secs(1000.0));
    case.job("b", "bob", batch(1, SMALL));
    case.time_until_running("b", 1);
    assert_eq!((case.of("a").revoked, case.of("a").paused), (2, 1));
    case.add_agent(resources("cpus=1,mem=64GiB")).unwrap();
    case.run_for(secs(4.0 * 3000.0));
    assert_eq!(case.of("a").paused, 1);
    case.run_for(secs(200.0));
    assert_eq!((case.of("a").running, case.of("a").paused), (1, 0));
}

#[test]
fn a_dry_run_tells_the_tasks_that_would_pause_from_those_that_would_be_revoked() {
    let mut case = Case::with_agents(1, "cpus=8,mem=64GiB");
    case.weigh("b", "0.01");
    case.job("a", "ann", batch(6, SMALL));
    case.arrive("a", some(2, SMALL));
    case.run_for(secs(HOUR));
    case.job("b", "bob", batch(8, SMALL));
    case.run_for(secs(10.0));
    let mut change = offerd_model::RoleChange::default();
    change.weight = Some("3".parse().unwrap());
    let forecast = case.operate(|cluster, now| {
        let diffs = cluster.plan_set_role(&"b".parse().unwrap(), &change, true).unwrap();
        cluster.forecast(cluster.dry_run(diffs, now).run())
    });

    case.weigh("b", "3");
    case.time_until_running("b", 6);
    let paused = case.tasks().into_iter().filter(|task| task.record.pauses.is_paused());
    let mut foreseen: Vec<_> = forecast.paused.iter().map(|task| task.id).collect();
    foreseen.sort_unstable();
    assert_eq!(foreseen, paused.map(|task| task.record.id).collect::<Vec<_>>());
    assert_eq!((forecast.pauses, forecast.revocations), (case.of("a").pauses, case.revocations()));
    assert!(forecast.pauses > 0 && forecast.revocations > 0, "{forecast:?}");
}
