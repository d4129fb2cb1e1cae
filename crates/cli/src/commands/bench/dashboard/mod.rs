//! A shared dashboard before a large cluster: how soon its pages load, and what open pages cost the master.

mod browser;
mod scene;

use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use offerd_client::{Access, Client, TaskFilter, parse_duration};
use offerd_dashboard::Dashboard;
use serde::Serialize;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::Instant;

use self::browser::Browser;
use self::scene::Scene;
use super::fleet::{Fleet, allow_connections};
use super::quantile;
use super::rig::with_rig;
use crate::render::{self, Column, Format, percent, remark, say};

/// Pages are open for this long before their cost is measured, so that it leaves out their first loads, and the pages
/// of the case before.
const SETTLING: Duration = Duration::from_secs(10);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How many emulated agents
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(20..=100_000))]
    agents: u32,
    /// How many tasks run on each. As many more have ended
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(10..=1000))]
    tasks_per_agent: u32,
    /// How long to measure the master in each case. Its agents report every 10 s, so use a multiple of that
    #[arg(long, value_name = "DUR", value_parser = parse_duration, default_value = "20s")]
    time: Duration,
    /// How often to go through the cases. The figures are the medians
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=100))]
    rounds: u32,
    #[command(flatten)]
    format: Format,
}

#[derive(Debug, Serialize)]
struct Outcome {
    tasks: u64,
    /// The seconds that it takes to list them all, as `offerd task list` does.
    listing: f64,
    pages: Vec<Load>,
    /// The first case has no page open, and the second has one.
    open_pages: Vec<Cost>,
}

/// The first load of one page on a new dashboard, until no part of it is missing.
#[derive(Debug, Serialize)]
struct Load {
    page: &'static str,
    seconds: f64,
    ratio_to_listing: f64,
}

#[derive(Debug, Serialize)]
struct Cost {
    open: String,
    /// As a fraction of one core.
    master_cpu_use: f64,
    ratio_to_one_page: f64,
    /// In seconds, of the figures that the pages showed.
    median_age: f64,
    oldest_age: f64,
}

const LOADS: &[Column<Load>] = &[
    ("PAGE", |it| it.page.into()),
    ("FIRST LOAD", |it| format!("{:.0} ms", it.seconds * 1e3)),
    ("TO THE LISTING", |it| format!("{:.2}", it.ratio_to_listing)),
];

const COSTS: &[Column<Cost>] = &[
    ("OPEN", |it| it.open.clone()),
    ("MASTER'S CPU", |it| percent(it.master_cpu_use)),
    ("TO ONE PAGE", |it| format!("{:.2}", it.ratio_to_one_page)),
    ("AGE OF THE FIGURES", |it| {
        format!("{:.1} s at the median, {:.1} s at most", it.median_age, it.oldest_age)
    }),
];

pub(super) async fn execute(args: Args) -> Result<()> {
    allow_connections(args.agents + 4 * scene::PEOPLE as u32)?;
    // The emulated agents keep this thread busy, so the dashboard and the browsers have others.
    let web = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let outcome = with_rig(1, 1, scene::REAL_AGENT, async |rig, client| {
        let operator = Access::load(rig.access("operator"))?;
        let mut fleet = Fleet::with_frameworks(rig, client.clone(), 0).await?;
        fleet.grow_to(args.agents, args.tasks_per_agent).await?;
        let tasks = u64::from(args.agents) * u64::from(args.tasks_per_agent);
        let scene = Scene::set(&mut fleet, &client, tasks).await?;
        measure(&mut fleet, web.handle(), operator, scene, &args).await
    })
    .await;
    web.shutdown_background();
    let outcome = outcome?;
    if args.format.json {
        return render::json(&outcome);
    }
    say!("Listing all {} tasks takes {:.2} s.\n", outcome.tasks, outcome.listing)?;
    render::table(&outcome.pages, LOADS)?;
    say!()?;
    render::table(&outcome.open_pages, COSTS)
}

async fn measure(
    fleet: &mut Fleet<'_>,
    web: &Handle,
    access: Access,
    scene: Scene,
    args: &Args,
) -> Result<Outcome> {
    remark!("Loading each page");
    let mut outcome = web.spawn(load_each(access.clone(), scene.pages)).await??;
    let sign_in = async move {
        let ((url, server), mut people) = (serve(access).await?, Vec::new());
        for (token, link) in scene.people {
            people.push((Browser::sign_in(&url, &token).await?, link));
        }
        anyhow::Ok((server, people))
    };
    let (_server, people) = web.spawn(sign_in).await??;
    let on = |page: &str, count| {
        Vec::from_iter(
            people.iter().take(count).map(|(browser, _)| (browser.clone(), page.to_owned())),
        )
    };
    let cases = [
        ("no page".into(), Vec::new()),
        ("the jobs, for one person".into(), on("jobs", 1)),
        (format!("the jobs, for {} people", people.len()), on("jobs", usize::MAX)),
        ("the cluster, for one person".into(), on("cluster", 1)),
        (format!("the cluster, for {} people", people.len()), on("cluster", usize::MAX)),
        (format!("pages of every kind, for {} people", people.len()), people.clone()),
    ];
    let (time, settling) = (args.time, SETTLING.min(args.time));
    let mut measured = vec![(Vec::new(), Vec::new()); cases.len()];
    for _ in 0..args.rounds {
        for ((open, tabs), (cpu_uses, ages)) in cases.iter().zip(&mut measured) {
            remark!("Keeping open: {open}");
            let keep_open = move |(browser, link): (Browser, String)| async move {
                browser.keep_open(&link, settling + time).await
            };
            let watching = web.spawn(try_join_all(tabs.iter().cloned().map(keep_open)));
            tokio::time::sleep(settling).await;
            cpu_uses.push(fleet.cpu_use_over(time).await?);
            ages.extend(watching.await??.concat());
        }
    }
    let one_page = quantile(&mut measured[1].0, 0.5);
    for ((open, _), (mut cpu_uses, mut ages)) in cases.into_iter().zip(measured) {
        let (master_cpu_use, median_age) =
            (quantile(&mut cpu_uses, 0.5), quantile(&mut ages, 0.5).max(0.0));
        let (ratio_to_one_page, oldest_age) =
            (master_cpu_use / one_page, ages.last().copied().unwrap_or(0.0));
        outcome.open_pages.push(Cost {
            open,
            master_cpu_use,
            ratio_to_one_page,
            median_age,
            oldest_age,
        });
    }
    Ok(outcome)
}

async fn load_each(access: Access, pages: Vec<(&'static str, String)>) -> Result<Outcome> {
    let mut loads = Vec::new();
    for (page, link) in pages {
        let (url, _server) = serve(access.clone()).await?;
        loads.push((page, Browser::sign_in(&url, &access.token).await?.load(&link).await?));
    }
    let (client, started) = (Client::connect(access).await?, Instant::now());
    let tasks = client.tasks(&TaskFilter::default()).await?.all().await?.len() as u64;
    let listing = started.elapsed().as_secs_f64();
    let pages = loads.into_iter().map(|(page, seconds)| Load {
        page,
        seconds,
        ratio_to_listing: seconds / listing,
    });
    Ok(Outcome { tasks, listing, pages: pages.collect(), open_pages: Vec::new() })
}

/// Returns the address of a new dashboard, which stops when the set is dropped.
async fn serve(access: Access) -> Result<(String, JoinSet<std::io::Result<()>>)> {
    let (listener, mut server) = (TcpListener::bind("127.0.0.1:0").await?, JoinSet::new());
    let url = format!("http://{}/", listener.local_addr()?);
    server.spawn(Dashboard::shared(access, Duration::from_hours(24)).await?.serve(listener));
    Ok((url, server))
}
