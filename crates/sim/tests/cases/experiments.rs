//! Scenarios and traces, as `offerd sim` runs them.

use offerd_model::Preemption;
use offerd_sim::report::{Report, Run};
use offerd_sim::{Baseline, Experiment, Replay, RolesFrom, page, parse_scenario, parse_swf};

use crate::harness::{resources, secs};

const SCENARIO: &str = r#"duration = "100s"
[roles.a]
weight = 4
[[agents]]
count = 10
resources = "cpus=8,mem=64GiB"
[[frameworks]]
role = "b"
shape = "cpus=1,mem=1GiB"
duration = "200ms"
jitter = 0.5
[[frameworks]]
role = "a"
shape = "cpus=1,mem=1GiB"
duration = "200ms"
jitter = 0.5
"#;

/// Submit time, run time, processors and group.
const JOBS: [[i32; 4]; 6] = [
    [100, 600, 1, 1],
    [100, 600, 1, 1],
    [200, 50, 1, 2],
    [900, 0, 2, 2],
    [900, -1, 1, 2],
    [900, 5, 3, 2],
];

fn trace() -> String {
    let job = |[at, runs, width, group]: [i32; 4]| {
        format!("1 {at} -1 {runs} {width} -1 -1 -1 -1 -1 1 7 {group} -1 -1 -1 -1 -1\n")
    };
    "; MaxJobs: 2\n".to_owned() + &JOBS.map(job).concat()
}

fn cluster() -> Replay {
    Replay {
        roles_from: RolesFrom::Group,
        preemption: Preemption::Pause,
        agents: 1,
        resources: resources("cpus=2"),
        roles: [].into(),
        seed: 1,
    }
}

fn replay(trace: &[u8]) -> Result<Experiment, String> {
    parse_swf(trace, &cluster()).map_err(|error| error.to_string())
}

fn run(scenario: &str, seed: u64, baseline: Baseline) -> Run {
    parse_scenario(scenario, Some(seed)).unwrap().run(baseline, drop).unwrap()
}

#[test]
fn weights_hold_where_offers_on_a_timer_lose_them_or_leave_the_cluster_idle() {
    let scenario = SCENARIO.replace("100s", "30s");
    let outcome = |baseline| {
        let run = run(&scenario, 1, baseline);
        let [a, b] = [0, 1].map(|role| run.roles[role].tasks.cpu_seconds);
        (a / b, (a + b) / 80.0 / 30.0)
    };
    let (ratio, busy) = outcome(Baseline::None);
    assert!((ratio / 4.0 - 1.0).abs() < 0.02 && busy > 0.99, "{ratio} {busy}");
    for (interval, most_busy) in [(1.0, 0.25), (0.05, 0.92)] {
        let (ratio, busy) = outcome(Baseline::FixedInterval(secs(interval)));
        println!("every {interval} s: {ratio:.2} to 1, {busy:.2} busy");
        assert!(busy < most_busy && busy > most_busy / 2.0, "{interval}: {busy}");
    }
}

#[test]
fn a_run_repeats_from_its_seed_however_the_file_was_saved() {
    let scenario = SCENARIO.replace("100s", "3s");
    let saved = format!("\u{feff}{}", scenario.replace('\n', "\r\n\r\n").replace("cpus", "CPUs"));
    assert_eq!(run(&scenario, 5, Baseline::None), run(&saved, 5, Baseline::None));
    assert_ne!(run(&scenario, 5, Baseline::None), run(&scenario, 6, Baseline::None));
}

#[test]
fn frameworks_come_and_go_and_a_change_keeps_what_it_does_not_name() {
    let scenario = r#"
        duration = "100s"
        roles.a = { weight = 3, limit = "cpus=7" }
        agents = [{ resources = "cpus=8" }]
        frameworks = [
            { role = "a", shape = "cpus=1" },
            { role = "b", shape = "cpus=1", arrives = "20s", leaves = "80s" },
        ]
        changes = [{ at = "50s", roles.a.weight = 1, settings.revoke-after = "0s" }]
    "#;
    let run = run(scenario, 1, Baseline::None);
    let eighths =
        |at: &offerd_sim::report::Averages| (at.roles.values().next().unwrap().share * 8.0).round();
    assert_eq!([1, 3, 6, 9].map(|tenth| eighths(&run.overview[tenth])), [7.0, 6.0, 4.0, 7.0]);
}

#[test]
fn a_mistake_in_a_scenario_is_named_with_its_line() {
    for (right, wrong, message) in [
        ("count", "cuont", "line 5: unknown field `cuont`"),
        ("weight = 4", "weight = 0", "line 3: \"0\" is not a weight"),
        ("\"100s\"", "100", "line 1: \"100\" is not a duration"),
        ("count = 10", "count = 1000000", "line 4: a simulation can have from 1 to 100000 agents"),
        ("jitter = 0.5", "jitter = 2", "line 7: jitter must be"),
        ("jitter = 0.5", "every = \"1s\"", "line 7: `every` repeats"),
        ("jitter = 0.5", "answers-in = \"0s\"", "line 7: `answers-in` and `every` must be"),
        ("cpus=1,mem=1GiB", "mem=1B", "line 7: a simulation can run"),
        (
            "[roles.a]\nweight = 4",
            "[settings]\nrevoke-afetr = \"1s\"",
            "line 3: \"revoke-afetr\" is not a setting",
        ),
        (
            "[roles.a]\nweight = 4",
            "[settings]\nfair-resources = \"cpsu\"",
            "line 3: no agent has a resource named cpsu",
        ),
    ] {
        let outcome = parse_scenario(&SCENARIO.replacen(right, wrong, 1), None)
            .and_then(|experiment| experiment.run(Baseline::None, drop));
        let error = outcome.map(drop).unwrap_err().to_string();
        assert!(error.starts_with(message), "{error}");
    }
}

#[test]
fn a_trace_gives_the_waits_and_the_lost_work_that_can_be_worked_out_by_hand() {
    let experiment = replay(trace().as_bytes()).unwrap();
    assert_eq!(
        experiment.notes.iter().map(|note| note.rsplit(' ').next().unwrap()).collect::<Vec<_>>(),
        ["4.", "1.", "1."]
    );
    // Group 2 arrives at 100 s. It takes a cpu 5 s later, or waits until 600 s.
    for (preemption, baseline, wait, lost, pauses) in [
        (Preemption::Pause, Baseline::None, 5.0, 0.0, 1),
        (Preemption::Restart, Baseline::None, 5.0, 105.0, 0),
        (Preemption::Wait, Baseline::None, 500.0, 0.0, 0),
        (Preemption::Pause, Baseline::NoRevocation, 500.0, 0.0, 0),
    ] {
        let experiment = parse_swf(trace().as_bytes(), &Replay { preemption, ..cluster() });
        let run = experiment.unwrap().run(baseline, drop).unwrap();
        let near = |figure: f64, right: f64| (figure - right).abs() < 0.6;
        assert_eq!((run.tasks.finished, run.tasks.waiting, run.tasks.pauses), (4, 0, pauses));
        assert!(
            near(run.tasks.waits.unwrap().max, wait) && near(run.tasks.lost_cpu_seconds, lost),
            "{:?}",
            run.tasks
        );
        assert!(
            near(run.fairness_error.unwrap() * run.seconds, 0.5 * wait),
            "{}",
            run.fairness_error.unwrap() * run.seconds
        );
    }
}

/// Each is a submit time, a run time, processors, a requested time and a user.
fn stated_trace(jobs: &[[i32; 5]]) -> String {
    let job = |&[at, runs, width, stated, user]: &[i32; 5]| {
        format!("1 {at} -1 {runs} {width} -1 -1 -1 {stated} -1 1 {user} 1 -1 -1 -1 -1 -1\n")
    };
    jobs.iter().map(job).collect()
}

#[test]
fn easy_backfills_only_what_does_not_delay_the_first_in_the_queue() {
    // The second job is promised 100 s. The third would delay it and starts at 200 s. The fourth starts at once.
    let jobs = [[0, 100, 2, 100, 1], [0, 100, 4, 100, 1], [0, 50, 2, 150, 1], [0, 50, 2, 90, 1]];
    let cluster = Replay { resources: resources("cpus=4"), ..cluster() };
    let experiment = parse_swf(stated_trace(&jobs).as_bytes(), &cluster).unwrap();
    // offerd comes to the same schedule.
    for run in [experiment.run_easy(), experiment.run(Baseline::None, drop).unwrap()] {
        let figures = [run.seconds, run.tasks.waits.unwrap().mean, run.tasks.cpu_seconds];
        assert_eq!(figures.map(f64::round), [250.0, 75.0, 800.0], "{}", run.policy);
        let slowdown = run.tasks.bounded_slowdown.unwrap();
        assert!((slowdown - (1.0 + 2.0 + 5.0 + 1.0) / 4.0).abs() < 0.01, "{slowdown}");
    }
}

#[test]
fn a_job_that_is_wider_than_an_agent_is_a_gang_and_users_can_be_the_roles() {
    let jobs = [[0, 100, 1, 100, 1], [1, 70, 6, 60, 2], [1, 10, 7, 10, 2]];
    let cluster = Replay { agents: 3, roles_from: RolesFrom::User, ..cluster() };
    let cluster = Replay { preemption: Preemption::Wait, ..cluster };
    let experiment = parse_swf(stated_trace(&jobs).as_bytes(), &cluster).unwrap();
    assert!(experiment.notes[1].contains("wider than the 6 cpus"), "{:?}", experiment.notes);
    let run = experiment.run(Baseline::None, drop).unwrap();
    let roles = run.roles.iter().map(|role| (role.name.as_str(), role.tasks.finished));
    assert_eq!(roles.collect::<Vec<_>>(), [("user-1", 1), ("user-2", 3)]);
    // The gang needs every cpu, and ends at its requested time.
    assert_eq!([run.seconds, run.tasks.cpu_seconds].map(f64::round), [160.0, 460.0]);
}

#[test]
fn a_trace_reads_the_same_however_it_was_saved() {
    let run = |bytes: &[u8]| replay(bytes).unwrap().run(Baseline::None, drop).unwrap();
    let loose = format!("\u{feff}{}", trace().replace(' ', " \t").replace('\n', "\r\n\r\n"));
    let latin = [b"; Univerit\xe4t\n", trace().trim_end().as_bytes()].concat();
    assert_eq!([run(loose.as_bytes()), run(&latin)], [(); 2].map(|()| run(trace().as_bytes())));
}

#[test]
fn a_mistake_in_a_trace_is_named_with_its_line() {
    for (text, message) in [
        (trace().replace(" 200 ", " 2oo "), "line 4: \"2oo\" cannot be field 2, the submit time"),
        (trace().replace(" 50 ", " nan "), "line 4: \"nan\" cannot be field 4"),
        (
            trace().replace(" 50 ", " "),
            "line 4: a job has 18 fields split by spaces, and this has 17",
        ),
        ("x".repeat(100_000), "line 1: it is over 64 KiB"),
        ("; only a header".into(), "it has no job to replay"),
    ] {
        let error = replay(text.as_bytes()).map(drop).unwrap_err();
        assert!(error.starts_with(message), "{error}");
    }
}

#[test]
fn the_page_has_a_line_for_each_figure_and_keeps_a_title_as_text() {
    let runs = vec![run(&SCENARIO.replace("100s", "1s"), 1, Baseline::None)];
    let page = page("<script>", &Report { seed: 1, notes: Vec::new(), runs });
    // Two resources, the fairness error, and the share and fair share of two roles.
    assert_eq!(page.matches("<polyline").count(), 7);
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("NaN"));
}

#[test]
fn what_can_have_no_effect_in_a_scenario_is_noted() {
    let text = r#"duration = "1m"
        agents = [{ resources = "cpus=4" }]
        frameworks = [
            { role = "eng/a", shape = "cpus=1" },
            { shape = "cpus=5" },
            { shape = "cpus=1", arrives = "2m" },
            { shape = "cpus=1", class = "guaranteed" },
            { shape = "cpus=1", constraints = ["rack=z"] },
        ]
        roles = { eng = { limit = "cups=2" }, prdo = { weight = 2 } }"#;
    let notes = [
        "The framework of line 5 runs nothing: no agent could fit its shape.",
        "The framework of line 6 runs nothing: it arrives after the end.",
        "The framework of line 7 runs nothing: it takes only guaranteed resources, and its role has no guarantee.",
        "The framework of line 8 runs nothing: no agent that could fit its shape has the attributes that it needs.",
        "The policy of role eng names cups, which no agent has.",
        "Role prdo has a policy and no framework.",
    ];
    assert_eq!(offerd_sim::parse_scenario(text, None).unwrap().notes, notes);
}
