//! The agent's main loop: register, follow orders, report, and register again when that breaks.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use offerd_model::agent::{AgentSpec, Order, Report};
use offerd_model::{Invalid, TaskId};
use offerd_proto::convert::{self, encode_registration, encode_report};
use offerd_proto::v1::agent_order::Order as WireOrder;
use offerd_proto::{Access, Backoff, v1};
use tokio::task::JoinSet;
use tokio::time::{Instant, Interval, MissedTickBehavior};
use tracing::{info, warn};

use crate::keeper::Launch;
use crate::master_link::{Broken, MasterLink};
use crate::measure::Meter;
use crate::tasks::Tasks;
use crate::work_dir::WorkDir;
use crate::{Error, output};

/// How often to say again that the master is still away.
const REMIND_EVERY: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) struct Agent {
    spec: AgentSpec,
    access: Access,
    work_dir: Arc<WorkDir>,
    tasks: Tasks,
    keeper_died: bool,
}

/// What lasts as long as one stream.
#[derive(Debug)]
struct Session {
    link: MasterLink,
    ticks: Interval,
    /// `None` while it is taking a sample.
    meter: Option<Meter>,
    samples: JoinSet<(Meter, Report)>,
    reads: JoinSet<()>,
}

impl Agent {
    pub(crate) async fn start(
        spec: AgentSpec,
        access: Access,
        work_dir: WorkDir,
        launch: Launch,
    ) -> Result<Self, Error> {
        let work_dir = Arc::new(work_dir);
        let tasks = Tasks::adopt(work_dir.clone(), launch).await?;
        Ok(Self { spec, access, work_dir, tasks, keeper_died: false })
    }

    pub(crate) async fn stop(self) {
        self.tasks.detach().await;
    }

    /// An agent that has once been admitted never gives up: a refusal then is more likely a mistake
    /// at the master, and thousands of agents should not have to be started again after it.
    pub(crate) async fn run(&mut self) -> Error {
        let (mut backoff, mut admitted, mut warned_at) =
            (Backoff::default(), false, None::<Instant>);
        loop {
            let broken = match self.register().await {
                Ok(link) => {
                    (backoff, admitted, warned_at) = (Backoff::default(), true, None);
                    self.follow(link).await
                }
                Err(broken) => broken,
            };
            match broken {
                Broken::Refused(why) if !admitted => return Error::Refused(why),
                Broken::Replaced(why) => return Error::Refused(why),
                _ if warned_at.is_some_and(|at| at.elapsed() < REMIND_EVERY) => {}
                Broken::Lost(why) | Broken::Refused(why) => {
                    warn!("{why}; trying again");
                    warned_at = Some(Instant::now());
                }
            }
            if std::mem::take(&mut self.keeper_died)
                && let Err(error) = self.tasks.replace_keeper().await
            {
                return error;
            }
            tokio::time::sleep(backoff.next_pause()).await;
        }
    }

    async fn register(&mut self) -> Result<MasterLink, Broken> {
        let connection = MasterLink::connect(&self.access).await?;
        // What the keeper has to tell has waited in its socket. The rest follows as ordinary reports.
        while let Some(change) = self.tasks.next_change().now_or_never() {
            change.ok_or_else(|| self.note_keeper_died())?;
        }
        self.spec.memory = self.tasks.memory();
        let known = self.tasks.known();
        let tasks = known.len();
        let link = MasterLink::open(connection, encode_registration(&self.spec, known)).await?;
        info!(tasks, "registered with the master");
        Ok(link)
    }

    async fn follow(&mut self, link: MasterLink) -> Broken {
        let (ticks, meter) = (ticks(Duration::from_secs(1)), Some(Meter::default()));
        let mut session =
            Session { link, ticks, meter, samples: JoinSet::new(), reads: JoinSet::new() };
        loop {
            if let Err(broken) = self.step(&mut session).await {
                return broken;
            }
        }
    }

    async fn step(&mut self, session: &mut Session) -> Result<(), Broken> {
        tokio::select! {
            orders = session.link.orders() => {
                orders?.into_iter().filter_map(|order| order.order).try_for_each(|order| self.obey(order, session))
            }
            change = self.tasks.next_change() => {
                let (task, status) = change.ok_or_else(|| self.note_keeper_died())?;
                session.link.send(encode_report(Report::Status(task, status)))
            }
            _ = session.ticks.tick(), if session.meter.is_some() => {
                let (mut meter, roots) = (session.meter.take().unwrap_or_default(), self.tasks.roots());
                session.samples.spawn_blocking(move || {
                    let report = meter.sample(&roots);
                    (meter, report)
                });
                Ok(())
            }
            Some(sample) = session.samples.join_next() => {
                let (meter, report) = sample.map_err(|error| Broken::Lost(format!("measuring failed ({error})")))?;
                session.meter = Some(meter);
                session.link.send(encode_report(report))
            }
            Some(_) = session.reads.join_next() => Ok(()),
        }
    }

    fn obey(&mut self, order: WireOrder, session: &mut Session) -> Result<(), Broken> {
        let garbled = |error: Invalid| {
            Broken::Lost(format!("the master sent an order that makes no sense ({error})"))
        };
        if let WireOrder::Output(read) = order {
            return self.read_output(read, session).map_err(garbled);
        }
        match order.try_into().map_err(garbled)? {
            Order::Registered { report_every, .. } => session.ticks = ticks(report_every),
            Order::Start(start) => {
                let id = start.record.id;
                if let Some(failure) = self.tasks.start(start) {
                    session.link.send(encode_report(Report::Status(id, failure)))?;
                }
            }
            Order::Stop(stop) => self.tasks.stop(&stop),
            Order::Forget(task) => self.tasks.forget(task),
        }
        Ok(())
    }

    fn read_output(&self, read: v1::OutputOrder, session: &mut Session) -> Result<(), Invalid> {
        let task: TaskId = read.task_id.parse()?;
        let wait = convert::duration(read.wait)?.unwrap_or_default();
        let chunk = output::read(
            self.work_dir.output(task),
            read.from.unwrap_or_default(),
            wait,
            self.tasks.ended(task),
        );
        let reports = session.link.sender();
        session.reads.spawn(async move {
            let report = v1::OutputReport { request: read.request, result: Some(chunk.await) };
            _ = reports.send(v1::agent_report::Report::Output(report).into()).await;
        });
        Ok(())
    }

    fn note_keeper_died(&mut self) -> Broken {
        self.keeper_died = true;
        Broken::Lost("the keeper has died, and its tasks with it".into())
    }
}

fn ticks(every: Duration) -> Interval {
    let mut ticks = tokio::time::interval(every);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
