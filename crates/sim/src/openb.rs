//! The GPU packing experiment of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023), on node
//! and pod lists in the format of Alibaba's `openb` trace.
//!
//! The pods are topped up with copies of random ones until they ask for 130% of the gpus, and are
//! shuffled. Each is then stated as a demand, and withdrawn if it is not placed at once. None ends.

use std::io::Read;
use std::time::Duration;

use offerd_cluster::Baseline;
use offerd_model::{Attributes, Demand, Invalid, RoleName};
use offerd_resources::{Kind, Resources, UNIT};
use serde::Serialize;

use crate::experiment::MAX_AGENTS;
use crate::report::policy_name;
use crate::scenario::{DEFAULT_ANSWER, check_agents};
use crate::table::{self, Row};
use crate::{Answer, Machine, Work, World};

const ASKED_PERCENT: u64 = 130;
const MAX_PODS: u64 = 1_000_000;
const MODEL: &str = "gpu-model";

/// The pods of one seed, in order, and the nodes.
#[derive(Debug, Clone)]
pub struct Trial {
    nodes: Vec<Machine>,
    pods: Vec<Work>,
    /// Indices into `pods`.
    order: Vec<usize>,
}

/// What one policy made of a [`Trial`].
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Packing {
    /// The policy, in words.
    pub policy: String,
    /// The percentage of all gpus that is allocated at the end.
    pub gpu_allocated_percent: f64,
    /// The same for cpus.
    pub cpu_allocated_percent: f64,
    /// The same for memory.
    pub mem_allocated_percent: f64,
    /// The pods that were tried.
    pub pods: u64,
    /// Those that found room.
    pub placed: u64,
}

/// Reads a list with the columns `cpu_milli`, `memory_mib`, `gpu` and perhaps `model`.
pub fn parse_nodes(file: impl Read) -> Result<Vec<Machine>, Invalid> {
    table::parse(file, &["cpu_milli", "memory_mib", "gpu"], MAX_AGENTS, |row| {
        let capacity = resources(row, row.number("gpu")?.unwrap_or(0) * UNIT)?;
        check_agents(1, &capacity)?;
        let attributes =
            Attributes::new(row.text("model").map(|model| (MODEL.into(), model.into())))?;
        Ok(Machine { attributes, ..capacity.into() })
    })
}

/// Reads a list with the columns `cpu_milli`, `memory_mib`, `num_gpu`, `gpu_milli` and perhaps
/// `gpu_spec`. A pod that asks for nothing is left out.
pub fn parse_pods(file: impl Read) -> Result<Vec<Work>, Invalid> {
    let pods = table::parse(
        file,
        &["cpu_milli", "memory_mib", "num_gpu", "gpu_milli"],
        MAX_PODS,
        |row| {
            let (count, each) =
                (row.number("num_gpu")?.unwrap_or(0), row.number("gpu_milli")?.unwrap_or(UNIT));
            if (count > 0 && each > UNIT) || (count > 1 && (1..UNIT).contains(&each)) {
                return Err(Invalid::new(
                    "a pod has whole gpus or part of one: gpu_milli is 1000, or less if num_gpu is 1",
                ));
            }
            let mut pod = Work { tasks: Some(1), ..Work::new(resources(row, count * each)?) };
            if pod.shape.is_zero() {
                return Ok(None);
            }
            Demand::counted("0".parse()?, pod.shape.clone(), 1).validate()?;
            if let Some(models) = row.text("gpu_spec").filter(|_| count > 0) {
                pod.placement.constraints.push(format!("{MODEL}={models}").parse()?);
            }
            Ok(Some(pod))
        },
    )?;
    Ok(pods.into_iter().flatten().collect())
}

fn resources(row: &Row<'_>, gpus: u64) -> Result<Resources, Invalid> {
    let (cpus, mib) =
        (row.number("cpu_milli")?.unwrap_or(0), row.number("memory_mib")?.unwrap_or(0));
    Ok(Resources::from_iter([(Kind::CPUS, cpus), (Kind::MEM, mib << 20), (Kind::GPUS, gpus)])
        .without_zeros())
}

impl Trial {
    /// A list that asks for more than 130% by itself has random pods left out.
    pub fn new(nodes: Vec<Machine>, pods: Vec<Work>, seed: u64) -> Result<Self, Invalid> {
        let gpus = |pod: usize| pods[pod].shape.get(&Kind::GPUS);
        let most = nodes.iter().map(|node| node.capacity.get(&Kind::GPUS)).sum::<u64>()
            * ASKED_PERCENT
            / 100;
        let mut order: Vec<_> = (0..pods.len()).collect();
        if most == 0 || order.iter().all(|&pod| gpus(pod) == 0) {
            return Err(Invalid::new(
                "the experiment packs gpus: some node must have one, and some pod ask for one",
            ));
        }
        if nodes.iter().all(|node| node.attributes.get(MODEL).is_none())
            && pods.iter().any(|pod| !pod.placement.constraints.is_empty())
        {
            return Err(Invalid::new(
                "some pods have a gpu_spec, and no node has a model: add that column",
            ));
        }
        let (mut random, mut asked) = (fastrand::Rng::with_seed(seed), 0);
        random.shuffle(&mut order);
        let listed_then_copies =
            order.into_iter().chain(std::iter::repeat_with(|| random.usize(..pods.len())));
        let within = listed_then_copies.take_while(|&pod| {
            asked += gpus(pod);
            asked <= most
        });
        let mut order: Vec<_> = within.take(MAX_PODS as usize + 1).collect();
        if order.len() as u64 > MAX_PODS {
            return Err(Invalid::new(format!(
                "it takes over {MAX_PODS} of these pods to ask for {ASKED_PERCENT}% of the gpus: use fewer nodes"
            )));
        }
        random.shuffle(&mut order);
        Ok(Self { nodes, pods, order })
    }

    /// The policy learns of each pod only when its turn comes.
    pub fn run(&self, baseline: Baseline) -> Result<Packing, Invalid> {
        let refused = |error: offerd_cluster::Error| Invalid::new(error.to_string());
        let mut world = World::new(0).under(baseline);
        self.nodes
            .iter()
            .try_for_each(|node| world.add_agent(node.clone()).map(drop))
            .map_err(refused)?;
        let framework = world
            .add_framework(RoleName::default(), Answer::Launch(Duration::ZERO))
            .map_err(refused)?;
        for &pod in &self.order {
            let demand = world.add_work(framework, self.pods[pod].clone());
            world.run_for(DEFAULT_ANSWER);
            world.withdraw(framework, &demand);
        }
        let status = world.cluster().status("");
        let percent = |kind: Kind| {
            100.0 * status.allocated.get(&kind) as f64 / status.capacity.get(&kind).max(1) as f64
        };
        Ok(Packing {
            policy: policy_name(baseline),
            gpu_allocated_percent: percent(Kind::GPUS),
            cpu_allocated_percent: percent(Kind::CPUS),
            mem_allocated_percent: percent(Kind::MEM),
            pods: self.order.len() as u64,
            placed: status.tasks,
        })
    }
}
