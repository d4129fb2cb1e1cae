use std::path::PathBuf;

use anyhow::Result;
use offerd_sim::Baseline;
use offerd_sim::openb::{Packing, Trial, parse_nodes, parse_pods};
use serde::Serialize;

use crate::input::{in_file, open_unzipped};
use crate::render::{self, Column, Format, say};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The nodes, with the columns cpu_milli, memory_mib, gpu and model
    #[arg(value_name = "NODES.csv")]
    nodes: PathBuf,
    /// The pods, with the columns cpu_milli, memory_mib, num_gpu, gpu_milli and perhaps gpu_spec
    #[arg(value_name = "PODS.csv")]
    pods: PathBuf,
    /// The same seed gives the same result
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report<'a> {
    seed: u64,
    #[serde(flatten)]
    offerd: &'a Packing,
    baselines: &'a [Packing],
}

const COLUMNS: &[Column<Packing>] = &[
    ("POLICY", |run| run.policy.clone()),
    ("GPUS ALLOCATED", |run| format!("{:.2}%", run.gpu_allocated_percent)),
    ("CPUS", |run| format!("{:.2}%", run.cpu_allocated_percent)),
    ("MEM", |run| format!("{:.2}%", run.mem_allocated_percent)),
    ("PODS PLACED / TRIED", |run| format!("{} / {}", run.placed, run.pods)),
];

pub(super) fn execute(Args { nodes, pods, seed, format }: Args) -> Result<()> {
    let nodes = parse_nodes(open_unzipped(&nodes)?).map_err(|error| in_file(&nodes, &error))?;
    let pods = parse_pods(open_unzipped(&pods)?).map_err(|error| in_file(&pods, &error))?;
    let trial = Trial::new(nodes, pods, seed)?;
    let runs = super::sim::side_by_side(
        &[Baseline::None, Baseline::FirstFit, Baseline::BestFit],
        |baseline| trial.run(baseline),
    )?;
    if format.json {
        return render::json(&Report { seed, offerd: &runs[0], baselines: &runs[1..] });
    }
    say!("Simulated, with seed {seed}.\n")?;
    render::table(&runs, COLUMNS)
}
