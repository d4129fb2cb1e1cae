//! Keeps some copies of a server running, spread over racks. Each finds its port in `OFFERD_PORTS`.
//!
//! ```sh
//! offerd-service --copies 3 --state web.id -- sh -c 'exec python3 -m http.server $OFFERD_PORTS'
//! ```
//!
//! The copies outlive this program by a day, and it takes them over when it starts again. To end
//! them, stop it and run `offerd framework teardown $(cat web.id)`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result};
use clap::Parser;
use offerd_client::{
    Access, Client, Demand, ErrorKind, Event, Framework, LaunchId, Resources, RoleName, Strategy,
    Subscription, TaskSpec, TaskState, TaskUpdate,
};
use tokio::time::{Instant, sleep_until};

/// A server that keeps failing is not started again in a tight loop.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Keeps copies of a server running on an offerd cluster
#[derive(Debug, Parser)]
#[command(name = "offerd-service", version)]
pub(crate) struct Service {
    /// How many copies
    #[arg(long, value_name = "N", default_value_t = 1)]
    copies: usize,
    /// A file that holds the framework's id from one run to the next
    #[arg(long, value_name = "FILE")]
    state: PathBuf,
    /// A name for listings
    #[arg(long, default_value = "service")]
    name: String,
    /// The role to charge
    #[arg(long)]
    role: Option<RoleName>,
    /// The resources of one copy
    #[arg(long, value_name = "RES", default_value = "cpus=0.5,mem=256MiB,ports=1")]
    shape: Resources,
    /// How to place the copies. Agents need the attribute that it names
    #[arg(long, value_name = "STRATEGY", default_value = "spread=rack")]
    placement: Strategy,
    /// The server and its arguments
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

/// The last word on each copy. There is none yet for one that was only just launched.
type Copies = BTreeMap<LaunchId, Option<TaskUpdate>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let service = Service::parse();
    service.keep(&Client::connect(Access::find()?).await?).await
}

impl Service {
    /// Runs until the framework is torn down or taken over.
    pub(crate) async fn keep(&self, client: &Client) -> Result<()> {
        let mut framework = self.subscribe(client).await?;
        let mut demand = Demand::counted("copies".parse()?, self.shape.clone(), 0)
            .placed(self.placement.clone());
        demand.role.clone_from(&self.role);
        framework.set_demand(demand.clone())?;

        let (mut copies, mut pause) = (Copies::new(), None);
        loop {
            self.retire_surplus(&mut copies, &mut framework);
            let staying =
                copies.values().filter(|copy| copy.as_ref().is_none_or(is_staying)).count();
            let mut missing = if pause.is_some() { 0 } else { self.copies.saturating_sub(staying) };
            framework.demand_exactly(&demand.id, missing as u64);

            let event = tokio::select! {
                event = framework.next() => event?,
                () = sleep_until(pause.unwrap_or_else(Instant::now)), if pause.is_some() => {
                    pause = None;
                    continue;
                }
            };
            match event {
                Event::Offers(offers) => {
                    for offer in offers {
                        let count = missing.min(offer.slots as usize);
                        missing -= count;
                        let tasks = vec![TaskSpec::new(&self.command).named(&self.name); count];
                        copies.extend(
                            framework
                                .accept(&offer, tasks)?
                                .into_iter()
                                .map(|launch| (launch, None)),
                        );
                    }
                }
                Event::TaskUpdated(task) | Event::Revoking(task) => {
                    report(&task);
                    copies.insert(task.launch, Some(task));
                }
                Event::TaskEnded(task) => {
                    report(&task);
                    copies.remove(&task.launch);
                    if task.status.state != TaskState::Killed && !task.status.was_interrupted() {
                        pause = Some(Instant::now() + PAUSE_AFTER_FAILURE);
                    }
                }
                Event::Waiting(why) => eprintln!("{}", why.summary),
                _ => {}
            }
        }
    }

    async fn subscribe(&self, client: &Client) -> Result<Framework> {
        let in_state = || format!("cannot use the state in {}", self.state.display());
        let mut subscription = Subscription::new(&self.name);
        subscription.failover_timeout = Duration::from_secs(24 * 3600);
        subscription.resume = match fs::read_to_string(&self.state) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            text => Some(text.with_context(in_state)?.trim().parse().with_context(in_state)?),
        };
        let framework = match client.subscribe(subscription.clone()).await {
            // It was torn down, and its copies with it.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                subscription.resume = None;
                client.subscribe(subscription).await?
            }
            subscribed => subscribed?,
        };
        // Renamed into place, so that a crash leaves the old id or the new.
        let draft = self.state.with_added_extension("new");
        fs::write(&draft, format!("{}\n", framework.id()))
            .and_then(|()| fs::rename(draft, &self.state))
            .with_context(in_state)?;
        Ok(framework)
    }

    /// A copy on a draining agent serves until its replacement runs. So does one that was unreachable and is back.
    fn retire_surplus(&self, copies: &mut Copies, framework: &mut Framework) {
        let mut running = Vec::from_iter(
            copies.values_mut().flatten().filter(|copy| copy.status.state == TaskState::Running),
        );
        running.sort_by_key(|copy| (copy.draining, copy.id));
        for copy in running.into_iter().skip(self.copies) {
            framework.kill(copy.launch, None);
            copy.status.state = TaskState::Stopping;
        }
    }
}

fn is_staying(copy: &TaskUpdate) -> bool {
    matches!(copy.status.state, TaskState::Starting | TaskState::Running) && !copy.draining
}

fn report(task: &TaskUpdate) {
    // An IPv6 address needs brackets before a port.
    let host = if task.host.contains(':') { format!("[{}]", task.host) } else { task.host.clone() };
    let address = task.ports.iter().fold(host, |address, port| format!("{address}:{port}"));
    println!("{} {address} {}", task.id, task.status);
}
