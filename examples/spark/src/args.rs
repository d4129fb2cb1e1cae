//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use offerd_client::{
    Class, Classes, Constraint, Demand, Image, Invalid, Kind, Mount, Resources, RoleName, Strategy,
    parse_duration,
};

/// How long to wait for a preferred agent. It is the same as Spark's own wait for locality.
const PREFERENCE_WAIT: Duration = Duration::from_secs(3);
/// In thousandths: one for a worker's calls, and one for its page.
const WORKER_PORTS: u64 = 2000;

/// Runs a spark-submit job on an offerd cluster
///
/// Without --image, Spark, Java and Python must be at the same paths on the agents as here.
#[derive(Debug, clap::Parser)]
#[command(name = "offerd-spark", version, max_term_width = 100)]
#[command(after_help = "Example: offerd-spark --role etl --max-workers 20 -- job.py input.csv")]
pub(crate) struct Args {
    /// The role to charge
    #[arg(long)]
    role: Option<RoleName>,
    /// A name for offerd's listings
    #[arg(long, default_value = "spark")]
    pub(crate) name: String,
    /// The resources of one worker
    #[arg(long, value_name = "RES", default_value = "cpus=1,mem=2GiB")]
    pub(crate) worker: Resources,
    /// Run the workers in this image. It needs the same versions of Spark and Python as this machine
    #[arg(long, value_name = "REF")]
    pub(crate) image: Option<Image>,
    /// Let the workers in the image see a path of their agent, if the agent allows it. It can be given several times
    #[arg(long, value_name = "SRC:DST[:ro]", requires = "image")]
    pub(crate) mount: Vec<Mount>,
    /// Keep at least this many workers, whatever the job asks for
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub(crate) min_workers: u32,
    /// Have at most this many workers
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) max_workers: u32,
    /// Spread the workers over the agents, or over the values of an attribute
    #[arg(long, value_name = "ATTR", num_args = 0..=1, require_equals = true, conflicts_with = "pack")]
    spread: Option<Option<String>>,
    /// Put the workers on as few agents as possible
    #[arg(long)]
    pack: bool,
    /// Wait up to 3 s for room on these agents, as where the data is
    #[arg(long, value_name = "AGENT", value_delimiter = ',')]
    prefer: Vec<String>,
    /// Use only agents that meet this, as rack=a. It can be given several times
    #[arg(long, value_name = "K=V")]
    constraint: Vec<Constraint>,
    /// Also run workers on the cpus that other tasks leave idle
    #[arg(long)]
    borrow: bool,
    /// How long a revoked worker has to finish its tasks and hand over its shuffle data
    #[arg(long, value_name = "DUR", default_value = "1m", value_parser = parse_duration)]
    pub(crate) grace: Duration,
    /// The Unix user of the workers [default: the credential's first, or for an operator $USER]
    #[arg(long)]
    pub(crate) user: Option<String>,
    /// The name or address by which the agents reach this machine [default: its host name]
    #[arg(long, env = "SPARK_LOCAL_IP")]
    pub(crate) host: Option<String>,
    /// Where Spark is [default: that of the pyspark in PATH]
    #[arg(long, value_name = "DIR", env = "SPARK_HOME")]
    pub(crate) spark_home: Option<PathBuf>,
    /// The access file [default: $OFFERD_ACCESS, else the one in the default data folder]
    #[arg(long, value_name = "FILE")]
    pub(crate) access: Option<PathBuf>,
    /// What follows spark-submit, without --master
    #[arg(last = true, required = true, value_name = "SPARK-SUBMIT ARGS")]
    pub(crate) submit: Vec<String>,
}

impl Args {
    /// The demand for workers, with a count of zero.
    pub(crate) fn demand(&self) -> Result<Demand, Invalid> {
        let mut demand =
            Demand::counted("workers".parse()?, self.worker.with(Kind::PORTS, WORKER_PORTS), 0);
        demand.role.clone_from(&self.role);
        demand.placement.constraints.clone_from(&self.constraint);
        demand.placement.strategy = match &self.spread {
            Some(Some(attribute)) => format!("spread={attribute}").parse()?,
            Some(None) => Strategy::Spread,
            None if self.pack => Strategy::Pack,
            None => Strategy::default(),
        };
        if !self.prefer.is_empty() {
            let agents: Constraint = format!("agent={}", self.prefer.join(",")).parse()?;
            demand = demand.constrained(agents.preferred_for(PREFERENCE_WAIT));
        }
        Ok(if self.borrow {
            demand.taking(Classes::default().with(Class::Borrowed))
        } else {
            demand
        })
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn placement_flags_become_the_demand() {
        let line = "offerd-spark --role etl --spread=rack --prefer n1,n2 --borrow --worker cpus=2,mem=4G -- job.py";
        let agents: Constraint = "agent=n1,n2".parse().unwrap();
        let expected = Demand::counted(
            "workers".parse().unwrap(),
            "cpus=2,mem=4G,ports=2".parse().unwrap(),
            0,
        )
        .in_role("etl".parse().unwrap())
        .placed("spread=rack".parse().unwrap())
        .constrained(agents.preferred_for(PREFERENCE_WAIT))
        .taking(Classes::default().with(Class::Borrowed));
        assert_eq!(Args::parse_from(line.split(' ')).demand(), Ok(expected));
    }
}
