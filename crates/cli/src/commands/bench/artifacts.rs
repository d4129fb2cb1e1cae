//! Stores and fetches one large output, while a framework keeps asking for offers.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use offerd_client::{Client, Demand, Event, Framework, JobState, Kind, Subscription, TaskSpec};
use offerd_jobs::Job;
use procfs::process::Process;
use serde::Serialize;
use tokio::process::Command;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use super::rig::{Node, Rig, with_rig};
use super::{MIB, quantile, seconds, tls_copy};
use crate::commands::amount_of;
use crate::commands::job_watch::Watcher;
use crate::render::{self, Column, Format};

const ASK_EVERY: Duration = Duration::from_millis(5);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The size of the output. TMPDIR needs room for three times that
    #[arg(long, value_name = "SIZE", value_parser = amount_of(Kind::DISK), default_value = "1GiB")]
    size: u64,
    /// Each figure is the median of so many rounds
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=100))]
    rounds: u32,
    #[command(flatten)]
    format: Format,
}

#[derive(Debug, Serialize)]
struct Outcome {
    store: Rate,
    fetch: Rate,
    /// The bytes by which the master's peak of resident memory is above what it had before.
    master_growth: u64,
    /// Beside the plain copy, and beside offerd's own transfers.
    offers_beside_copy: Waits,
    offers_beside_transfers: Waits,
}

#[derive(Debug, Serialize)]
struct Rate {
    bytes_per_second: f64,
    copy_bytes_per_second: f64,
    ratio: f64,
}

/// The seconds from a demand to its offer.
#[derive(Debug, Serialize)]
struct Waits {
    median: f64,
    p99: f64,
}

type Row = (&'static str, String, String, String);

const COLUMNS: &[Column<Row>] = &[
    ("", |row| row.0.into()),
    ("OFFERD", |row| row.1.clone()),
    ("PLAIN TLS COPY", |row| row.2.clone()),
    ("RATIO", |row| row.3.clone()),
];

pub(super) async fn execute(args: Args) -> Result<()> {
    let outcome =
        with_rig(1, 1, "cpus=2,mem=2GiB", async |rig, client| measure(rig, &client, &args).await)
            .await?;
    if args.format.json {
        return render::json(&outcome);
    }
    let rate = |what, rate: &Rate| {
        let [own, copy] = [rate.bytes_per_second, rate.copy_bytes_per_second]
            .map(|rate| format!("{:.0} MiB/s", rate / MIB));
        (what, own, copy, format!("{:.2}", rate.ratio))
    };
    let wait = |what, of: fn(&Waits) -> f64| {
        let [own, copy] = [&outcome.offers_beside_transfers, &outcome.offers_beside_copy].map(of);
        (
            what,
            format!("{:.2} ms", own * 1e3),
            format!("{:.2} ms", copy * 1e3),
            format!("{:.2}", own / copy),
        )
    };
    let rows = [
        rate("Stored, and on the disk", &outcome.store),
        rate("Fetched", &outcome.fetch),
        wait("An offer meanwhile, median", |waits| waits.median),
        wait("An offer meanwhile, 99th percentile", |waits| waits.p99),
        ("The master grew by", render::size(outcome.master_growth), String::new(), String::new()),
    ];
    render::table(&rows, COLUMNS)
}

async fn measure(rig: &mut Rig, client: &Client, args: &Args) -> Result<Outcome> {
    let [source, copy, fetched] = ["source", "copy", "fetched"].map(|name| rig.folder.join(name));
    write_noise(&source, args.size)?;
    let master = Process::new(rig.pid(Node::Master(0))?.as_raw_pid())?;
    let before = master.status()?.vmrss.unwrap_or(0);
    let mut job = Job::new(
        TaskSpec::new(["ln".into(), source.to_string_lossy(), "big".into()]),
        "cpus=1,mem=64MiB".parse()?,
        1,
    );
    job.task.keep.outputs = vec!["big".into()];
    let mut asker =
        Asker { framework: client.subscribe(Subscription::new("asker")).await?, asked: 0 };
    let (mut rounds, [beside_copy, beside_own]) =
        (Vec::new(), [(); 2].map(|()| RefCell::new(Vec::new())));
    for _ in 0..args.rounds {
        let (from, to) = (source.clone(), copy.clone());
        warm_up(&source)?;
        let copying = async { spawn_blocking(move || tls_copy::copy(&from, &to)).await? };
        let [written, synced] = asker.beside(copying, &beside_copy).await?;
        fs::remove_file(&copy)?;
        let store = async {
            let (started, id) = (Instant::now(), client.submit_job(&job).await?.id);
            let ended = Watcher::new(client, id, false).until_ended().await?;
            ensure!(
                ended.state == JobState::Finished,
                "the output was not stored: {:?}",
                ended.last_failure
            );
            Ok((id, started.elapsed().as_secs_f64()))
        };
        warm_up(&source)?;
        let (id, stored) = asker.beside(store, &beside_own).await?;
        let mut fetch = Command::new(std::env::current_exe()?);
        fetch
            .args(["job", "fetch", &id.to_string()])
            .arg(&fetched)
            .arg("--access")
            .arg(rig.access("operator"));
        warm_up(&source)?;
        let fetch = asker.beside(seconds(&mut fetch), &beside_own).await?;
        ensure!(
            fetched.join("0/big").metadata()?.len() == args.size,
            "the output was fetched wrongly"
        );
        fs::remove_dir_all(&fetched)?;
        client.delete_outputs(id).await?;
        rounds.push([(stored, synced), (fetch, written)]);
    }
    let rate = |step: usize| {
        let median = |of: fn((f64, f64)) -> f64| {
            quantile(&mut Vec::from_iter(rounds.iter().map(|round| of(round[step]))), 0.5)
        };
        Rate {
            bytes_per_second: args.size as f64 / median(|(own, _)| own),
            copy_bytes_per_second: args.size as f64 / median(|(_, copy)| copy),
            ratio: median(|(own, copy)| copy / own),
        }
    };
    let waits = |all: RefCell<Vec<f64>>| {
        let mut all = all.into_inner();
        Waits { median: quantile(&mut all, 0.5), p99: quantile(&mut all, 0.99) }
    };
    Ok(Outcome {
        store: rate(0),
        fetch: rate(1),
        master_growth: master.status()?.vmhwm.unwrap_or(0).saturating_sub(before) << 10,
        offers_beside_copy: waits(beside_copy),
        offers_beside_transfers: waits(beside_own),
    })
}

/// A virtual machine gives unused memory back to its host, and is slow to get it again. So each timed step, the baseline's
/// too, begins when as much as it will write has just been used and freed.
fn warm_up(source: &Path) -> Result<()> {
    let scratch = source.with_extension("scratch");
    fs::copy(source, &scratch)?;
    Ok(fs::remove_file(scratch)?)
}

fn write_noise(path: &Path, size: u64) -> Result<()> {
    let (mut file, mut piece) = (File::create(path)?, vec![0; 1 << 20]);
    for start in (0..size).step_by(piece.len()) {
        fastrand::fill(&mut piece);
        file.write_all(&piece[..piece.len().min((size - start) as usize)])?;
    }
    Ok(file.sync_all()?)
}

/// States one demand after another, and withdraws each when it has had an offer.
struct Asker {
    framework: Framework,
    asked: u64,
}

impl Asker {
    /// Notes in `waits` how long each offer takes until `work` is done. There is at least one.
    async fn beside<T>(
        &mut self,
        work: impl Future<Output = Result<T>>,
        waits: &RefCell<Vec<f64>>,
    ) -> Result<T> {
        let is_done = std::cell::Cell::new(false);
        let ask = async {
            loop {
                let wait = self.ask().await?;
                waits.borrow_mut().push(wait);
                if is_done.get() {
                    return Ok(());
                }
                sleep(ASK_EVERY).await;
            }
        };
        Ok(tokio::try_join!(ask, async { work.await.inspect(|_| is_done.set(true)) })?.1)
    }

    async fn ask(&mut self) -> Result<f64> {
        self.asked += 1;
        let demand = Demand::counted(format!("d{}", self.asked).parse()?, "cpus=0.1".parse()?, 1);
        let (id, started) = (demand.id.clone(), Instant::now());
        self.framework.set_demand(demand)?;
        while !matches!(self.framework.next().await?, Event::Offers(offers) if offers[0].demand == id)
        {
        }
        self.framework.withdraw_demand(&id);
        Ok(started.elapsed().as_secs_f64())
    }
}
