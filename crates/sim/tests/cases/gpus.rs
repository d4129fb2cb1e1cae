//! Whole gpus and parts of one. The model agents check each device for themselves.

use offerd_sim::Baseline;
use offerd_sim::openb::{Trial, parse_nodes, parse_pods};

use crate::harness::{Case, endless, some};

fn devices(case: &Case, role: &str) -> Vec<Vec<u32>> {
    let own = case.tasks().into_iter().filter(|task| task.record.role.as_str() == role);
    own.map(|task| task.record.gpus.clone()).collect()
}

#[test]
fn what_is_free_of_two_devices_does_not_add_up() {
    let mut case = Case::with_agents(1, "cpus=8,gpus=2");
    let framework = case.arrive("a", some(3, "gpus=0.6"));
    case.rest();
    assert_eq!(devices(&case, "a"), [[0], [1]]);
    assert_eq!(case.explain("a").demands[0].agents[0].resource.as_ref().unwrap().name(), "gpus");
    case.add_work(framework, some(2, "gpus=0.4"));
    case.rest();
    assert_eq!(case.running(["a"]), [4]);
}

#[test]
fn parts_share_a_device_so_that_the_others_stay_whole() {
    let mut case = Case::with_agents(1, "cpus=8,gpus=3");
    case.arrive("a", some(4, "gpus=0.25"));
    case.rest();
    case.arrive("b", some(1, "gpus=2"));
    case.rest();
    assert_eq!((devices(&case, "a"), devices(&case, "b")), (vec![vec![0]; 4], vec![vec![1, 2]]));
}

#[test]
fn a_claim_on_a_whole_gpu_clears_one_device() {
    let mut case = Case::with_agents(1, "cpus=8,gpus=4");
    case.arrive("a", endless("gpus=0.25"));
    case.rest();
    case.arrive("b", some(1, "gpus=1"));
    case.rest();
    assert_eq!((case.running(["a", "b"]), case.revocations()), ([12, 1], 4));
}

const NODES: &str = "sn,cpu_milli,memory_mib,gpu,model\nn0,8000,1024,2,T4\nn1,8000,1024,2,V100\n";
const PODS: &str = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n";

fn gpus_packed(nodes: &str, pods: &str) -> Result<f64, String> {
    let trial = parse_nodes(nodes.as_bytes())
        .and_then(|nodes| Trial::new(nodes, parse_pods(pods.as_bytes())?, 1));
    let packing = trial.and_then(|trial| trial.run(Baseline::None));
    packing.map(|packing| packing.gpu_allocated_percent).map_err(|error| error.to_string())
}

#[test]
fn the_packing_experiment_honours_gpu_models_and_devices() {
    for (pod, percent) in [
        ("p,1000,1,1,500,", 100.0),
        ("p,1000,1,1,500,T4", 50.0),
        ("p,1000,1,1,500,T4|V100", 100.0),
        ("p,1000,,1,600,", 60.0),
        ("p,8000,0,1,1000,", 50.0),
    ] {
        assert_eq!(gpus_packed(NODES, &format!("{PODS}{pod}\n")), Ok(percent), "{pod}");
    }
    assert!(
        gpus_packed(&NODES.replace("model", "kind"), &format!("{PODS}p,1,1,1,500,T4"))
            .unwrap_err()
            .contains("no node has a model")
    );
    let as_a_spreadsheet_saves_it = format!("\u{feff}{}", NODES.replace('\n', "\r\n"));
    let five_columns = "name,cpu_milli,memory_mib,num_gpu,gpu_milli\n\"p, q\", 1000,1,1,500";
    assert_eq!(gpus_packed(&as_a_spreadsheet_saves_it, five_columns), Ok(100.0));
}

#[test]
fn a_bad_pod_list_names_the_line_and_the_cause() {
    for (pods, parts) in [
        (format!("{PODS}p,1,1,1,500,\np,x,1,1,500,\n"), ["line 3", "cpu_milli"]),
        (format!("{PODS}p,1,1,2,500,\n"), ["line 2", "part of one"]),
        (format!("{PODS}p,1,1,0,0,\n"), ["packs gpus", "some pod"]),
        (NODES.to_owned(), ["column", "num_gpu"]),
    ] {
        let error = gpus_packed(NODES, &pods).unwrap_err();
        assert!(parts.iter().all(|part| error.contains(part)), "{error}");
    }
}
