//! `offerd sim`, which needs no cluster.

use std::fs;
use std::io::Write;

use flate2::write::GzEncoder;

use crate::harness::Cluster;

const TRACE: &str = "1 0 -1 60 1 -1 -1 -1 -1 -1 1 1 1 -1 -1 -1 -1 -1\n2 9 -1 60 1 -1 -1 -1 -1 -1 1 1 2 -1 -1 -1 -1 -1\n";

#[test]
fn every_example_scenario_runs() {
    let cluster = Cluster::unstarted();
    let scenarios: Vec<_> =
        fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/scenarios"))
            .unwrap()
            .collect();
    assert!(!scenarios.is_empty());
    for scenario in scenarios {
        let copy =
            cluster.write("scenario.toml", &fs::read_to_string(scenario.unwrap().path()).unwrap());
        let run = &cluster.json(&format!("sim {copy} --html {copy}.html"))["runs"][0];
        assert!(
            run["utilisation"]["cpus"].as_f64().unwrap() > 0.5
                && run["finished"].as_u64().unwrap() > 0
        );
        cluster.offerd(&format!("sim {copy} --html {copy}")).failed(1, &["would overwrite"]);
        assert!(fs::read_to_string(copy + ".html").unwrap().contains("<svg"));
    }
}

#[test]
fn the_page_draws_each_policy_on_the_same_scales() {
    let cluster = Cluster::unstarted();
    let scenario =
        include_str!("../../../examples/scenarios/weights.toml").replace("\"2m\"", "\"20s\"");
    let scenario = cluster.write("weights.toml", &scenario);
    // With offers on a timer each role has a fifth of what it has otherwise.
    cluster.ok(&format!("sim {scenario} --fixed-interval 1s --html {scenario}.html"));
    let labels = |section: &str| {
        let texts = section.split("</text>");
        Vec::from_iter(texts.filter_map(|text| Some(text.rsplit_once("<text")?.1.to_owned())))
    };
    let policies =
        Vec::from_iter(cluster.read("weights.toml.html").split("<h2>Policy: ").skip(1).map(labels));
    assert_eq!((policies.len(), policies[0].len()), (2, 40));
    assert_eq!(policies[0], policies[1]);
}

#[test]
fn a_report_says_that_it_leaves_out_roles() {
    let cluster = Cluster::unstarted();
    let job = |user: u32| format!("{user} 0 -1 60 1 -1 -1 1 900 -1 1 {user} 1 -1 -1 -1 -1 -1\n");
    let trace = cluster.write("trace.swf", &String::from_iter((1..=15).map(job)));
    let printed = cluster.ok(&format!(
        "sim swf {trace} --agents 4 --resources cpus=1 --roles user --html {trace}.html"
    ));
    assert!(printed.contains("largest of 15 roles"), "{printed}");
    assert!(
        cluster.read("trace.swf.html").contains("Only the 12 largest of the 15 roles have a plot")
    );
}

#[test]
fn a_trace_gives_one_result_plain_or_gzipped_and_an_error_if_cut_short() {
    let cluster = Cluster::unstarted();
    let mut zipped = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zipped.write_all(TRACE.as_bytes()).unwrap();
    let zipped = zipped.finish().unwrap();
    let replay = |bytes: &[u8]| {
        fs::write(cluster.path("trace"), bytes).unwrap();
        cluster.offerd(&format!(
            "sim swf {} --agents 1 --resources cpus=1 --no-revocation",
            cluster.path("trace").display()
        ))
    };

    let table = replay(TRACE.as_bytes()).succeeded();
    assert!(
        table.contains("group-2") && table.contains("no revocation") && table.contains("Simulated")
    );
    assert_eq!(replay(&zipped).succeeded(), table);
    replay(&zipped[..zipped.len() - 12]).failed(1, &["trace: line"]);
}
