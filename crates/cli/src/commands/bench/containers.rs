//! Measures a cold pull beside skopeo and umoci, and a start from the cache beside a bare crun.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use offerd_client::{Client, Demand, Event, Image, Subscription, TaskSpec, TaskState};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::process::Command;

use super::rig::{Rig, with_rig};
use super::{quantile, seconds};
use crate::render::{Column, Format, remark};

/// Runs `true` in `$1` containers, one after another. Debian's crun refuses a host with both versions of cgroups, so
/// those are hidden from it.
const BARE_LOOP: &str = "mount -t tmpfs none /sys/fs/cgroup; i=0; while [ $i -lt $1 ]; do i=$((i + 1)); \
    crun --root state --cgroup-manager=disabled run bench; done";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// An image that needs no login, and has the program `true`
    #[arg(long, value_name = "REF")]
    image: Image,
    /// How many containers to start in a row
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..))]
    tasks: u32,
    /// How many times to measure offerd and the others. They alternate, and each round has a new agent
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    #[command(flatten)]
    format: Format,
}

/// Times are in seconds. Each figure is the median of the rounds.
#[derive(Debug, Serialize)]
struct Outcome {
    cold_run: f64,
    skopeo_and_umoci: f64,
    pull_ratio: f64,
    bare_crun: f64,
    until_running: f64,
    start_ratio: f64,
    lifecycle: f64,
    lifecycle_ratio: f64,
    one_run: f64,
}

const FIELDS: &[Column<Outcome>] = &[
    ("First run, with its pull", |it| format!("{:.2} s", it.cold_run)),
    ("skopeo copy and umoci unpack", |it| format!("{:.2} s", it.skopeo_and_umoci)),
    ("Ratio of pulls", |it| format!("{:.2}", it.pull_ratio)),
    ("A bare crun run", |it| format!("{:.1} ms", it.bare_crun * 1e3)),
    ("From launch to running", |it| format!("{:.1} ms", it.until_running * 1e3)),
    ("Ratio of starts", |it| format!("{:.2}", it.start_ratio)),
    ("From one offer to the next", |it| format!("{:.1} ms", it.lifecycle * 1e3)),
    ("Ratio of lifecycles", |it| format!("{:.2}", it.lifecycle_ratio)),
    ("One whole run from the cache", |it| format!("{:.1} ms", it.one_run * 1e3)),
];

pub(super) async fn execute(Args { image, tasks, rounds, format }: Args) -> Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "a bare crun needs root: run this as root");
    let mut all = Vec::new();
    for round in 1..=rounds {
        remark!("Round {round} of {rounds}");
        // With one cpu the agent runs one task at a time, as the loop of crun does.
        all.push(
            with_rig(1, 1, "cpus=1,mem=4GiB", async |rig, client| {
                measure(rig, &client, &image, tasks).await
            })
            .await?,
        );
    }
    let median =
        |figure: fn(&Outcome) -> f64| quantile(&mut Vec::from_iter(all.iter().map(figure)), 0.5);
    let outcome = Outcome {
        cold_run: median(|it| it.cold_run),
        skopeo_and_umoci: median(|it| it.skopeo_and_umoci),
        pull_ratio: median(|it| it.pull_ratio),
        bare_crun: median(|it| it.bare_crun),
        until_running: median(|it| it.until_running),
        start_ratio: median(|it| it.start_ratio),
        lifecycle: median(|it| it.lifecycle),
        lifecycle_ratio: median(|it| it.lifecycle_ratio),
        one_run: median(|it| it.one_run),
    };
    format.show(&outcome, FIELDS)
}

async fn measure(rig: &Rig, client: &Client, image: &Image, tasks: u32) -> Result<Outcome> {
    let mut run = Command::new("/proc/self/exe");
    run.arg("run").arg("--access").arg(rig.access("operator"));
    run.args(["--image", &image.to_string(), "--no-entrypoint", "--", "true"]);
    let tool = |folder: &Path, words: &[&str]| {
        let mut tool = Command::new(words[0]);
        tool.args(&words[1..]).current_dir(folder);
        tool
    };
    // Each pull begins with nothing waiting to be written, and so does each row of starts.
    rustix::fs::sync();
    let source = format!("docker://{image}");
    let copy = ["skopeo", "copy", "--src-tls-verify=false", &source, "oci:layout:bench"];
    let unpack = ["umoci", "unpack", "--image", "layout:bench", "bundle"];
    let skopeo_and_umoci = seconds(&mut tool(&rig.folder, &copy)).await?
        + seconds(&mut tool(&rig.folder, &unpack)).await?;
    rustix::fs::sync();
    let cold_run = seconds(&mut run).await?;
    rustix::fs::sync();

    let bundle = rig.folder.join("bundle");
    make_comparable(&bundle.join("config.json")).context("cannot edit umoci's bundle")?;
    let bare = ["unshare", "--mount", "sh", "-ec", BARE_LOOP, "sh", &tasks.to_string()];
    let bare_crun = seconds(&mut tool(&bundle, &bare)).await? / f64::from(tasks);
    let (until_running, lifecycle) = run_in_turn(client, image, tasks).await?;
    let mut singles = Vec::new();
    for _ in 0..tasks.min(21) {
        singles.push(seconds(&mut run).await?);
    }
    Ok(Outcome {
        cold_run,
        skopeo_and_umoci,
        pull_ratio: cold_run / skopeo_and_umoci,
        bare_crun,
        until_running,
        start_ratio: until_running / bare_crun,
        lifecycle,
        lifecycle_ratio: lifecycle / bare_crun,
        one_run: quantile(&mut singles, 0.5),
    })
}

/// The mean seconds from a task's launch until its framework hears that it runs, and those for the whole of a task.
async fn run_in_turn(client: &Client, image: &Image, tasks: u32) -> Result<(f64, f64)> {
    let mut spec = TaskSpec::new(["true"]).in_image(image.clone());
    spec.skip_entrypoint = true;
    let demand = Demand::counted("bench".parse()?, "cpus=1,mem=1GiB".parse()?, tasks.into());
    let mut framework = client.subscribe(Subscription::new("bench")).await?;
    framework.set_demand(demand.for_tasks_like(&spec))?;
    let (began, mut starting, mut ended) = (Instant::now(), Duration::ZERO, 0);
    let mut launched_at = Vec::new();
    while ended < tasks {
        let task = match framework.next().await? {
            Event::Offers(offers) => {
                for offer in offers {
                    let index = launched_at.len() as u64;
                    launched_at.push(Some(Instant::now()));
                    framework.accept(&offer, [spec.clone().with_index(index)])?;
                }
                continue;
            }
            Event::TaskUpdated(task) if task.status.state == TaskState::Running => task,
            // It may never have been reported as running.
            Event::TaskEnded(task) => {
                ensure!(task.status.state == TaskState::Finished, "a task has {}", task.status);
                ended += 1;
                task
            }
            _ => continue,
        };
        starting +=
            launched_at[task.index as usize].take().map_or(Duration::ZERO, |at| at.elapsed());
    }
    let whole = began.elapsed();
    framework.teardown().await?;
    Ok(((starting / tasks).as_secs_f64(), (whole / tasks).as_secs_f64()))
}

/// Has the bundle run `true` on the host's network and with no cgroup. Either of those would slow crun down.
fn make_comparable(file: &Path) -> Result<()> {
    let mut config: Value = serde_json::from_slice(&fs::read(file)?)?;
    (config["process"]["args"], config["process"]["terminal"]) = (json!(["true"]), false.into());
    config["linux"] = json!({
        "namespaces": [{ "type": "pid" }, { "type": "ipc" }, { "type": "uts" }, { "type": "mount" }],
        "maskedPaths": config["linux"]["maskedPaths"],
        "readonlyPaths": config["linux"]["readonlyPaths"],
    });
    config["mounts"]
        .as_array_mut()
        .context("it has no mounts")?
        .retain(|mount| mount["type"] != "cgroup");
    Ok(fs::write(file, config.to_string())?)
}
