//! An agent for benchmarks. It has the real one's connection, protocol and task table, and no processes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use offerd_model::agent::{AgentSpec, Measurements, Report};
use offerd_model::{AgentName, Consumed, Status, TaskId, TaskState, Term, Usage};
use offerd_proto::convert::{encode_registration, encode_report};
use offerd_proto::v1::agent_order::Order as WireOrder;
use offerd_proto::{Access, Backoff};
use offerd_resources::Resources;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};

use crate::connection::{Broken, Dialer, LinkEvent, MasterLink};
use crate::error::Error;
use crate::task_table::{Action, TaskTable};

/// Bounds how many emulated agents dial at once. They share one machine, so if all dialled together,
/// every handshake would time out.
static DIALLING: Semaphore = Semaphore::const_new(256);

struct Emulated {
    spec: AgentSpec,
    dialer: Arc<Dialer>,
    link: MasterLink,
    backoff: Backoff,
    table: TaskTable<()>,
    ends: BTreeSet<(Instant, TaskId)>,
    /// When it next reports its usage, and how often.
    reports: Option<(Instant, Duration)>,
}

/// Runs until a master refuses it. A task whose command is `sleep N` lasts N seconds, and any other
/// ends at once. Each report has new figures for every task, as from an agent whose tasks are all busy.
pub async fn emulate(access: Access, name: AgentName, capacity: Resources) -> Error {
    let spec = AgentSpec {
        instance: fastrand::u64(..),
        memory: fastrand::u64(..),
        ..AgentSpec::new(name, capacity)
    };
    let dialer = Arc::new(Dialer::new(access, &spec, None));
    let mut agent = Emulated {
        spec,
        link: dial_in_turn(Duration::ZERO, dialer.clone()),
        dialer,
        backoff: Backoff::default(),
        table: TaskTable::new(Term::default()),
        ends: BTreeSet::new(),
        reports: None,
    };
    loop {
        match agent.step().await {
            Ok(()) => {}
            Err(Broken::Lost(_)) => {
                agent.link = dial_in_turn(agent.backoff.next_pause(), agent.dialer.clone());
                agent.reports = None;
            }
            Err(Broken::Refused(why) | Broken::Dismissed(why)) => return Error::Refused(why),
        }
    }
}

fn dial_in_turn(pause: Duration, dialer: Arc<Dialer>) -> MasterLink {
    let dial = async move {
        tokio::time::sleep(pause).await;
        let _turn = DIALLING.acquire().await;
        dialer.dial().await
    };
    MasterLink::Dialling(dial.boxed())
}

impl Emulated {
    async fn step(&mut self) -> Result<(), Broken> {
        let due = self
            .ends
            .first()
            .map(|&(at, _)| at)
            .into_iter()
            .chain(self.reports.map(|(at, _)| at))
            .min();
        tokio::select! {
            event = self.link.next() => self.handle(event?)?,
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
        }
        let now = Instant::now();
        while let Some(&(_, task)) = self.ends.first().filter(|&&(at, _)| at <= now) {
            self.ends.pop_first();
            self.note(task, Status::new(TaskState::Finished, SystemTime::now().into()))?;
        }
        match self.reports.take_if(|(at, _)| *at <= now) {
            Some((_, every)) => self.report_usage(now + every, every),
            None => Ok(()),
        }
    }

    fn handle(&mut self, event: LinkEvent) -> Result<(), Broken> {
        match event {
            LinkEvent::Orders(orders) => orders
                .into_iter()
                .filter_map(|order| order.order)
                .try_for_each(|order| self.obey(order)),
            LinkEvent::Answered(leader) => {
                let (spec, known) =
                    self.table.register(&self.spec, leader.term, SystemTime::now().into())?;
                self.link = MasterLink::open(
                    *leader,
                    self.dialer.masters().clone(),
                    encode_registration(&spec, known),
                );
                Ok(())
            }
        }
    }

    fn obey(&mut self, order: WireOrder) -> Result<(), Broken> {
        let Ok(order) = order.try_into() else { return Ok(()) };
        let (now, wall_clock) = (Instant::now(), SystemTime::now().into());
        match self.table.obey(order)? {
            Some(Action::Report(every)) => {
                (self.backoff, self.reports) =
                    (Backoff::default(), Some((now + every.mul_f64(fastrand::f64()), every)));
            }
            Some(Action::Spawn(start)) => {
                let seconds = match &start.spec.command[..] {
                    [program, seconds] if program == "sleep" => seconds.parse::<u32>().unwrap_or(0),
                    _ => 0,
                };
                self.ends.insert((now + Duration::from_secs(seconds.into()), start.record.id));
                self.note(start.record.id, Status::new(TaskState::Running, wall_clock))?;
            }
            Some(Action::Stop(stop))
                if self.ends.extract_if(.., |&(_, task)| task == stop.task).count() > 0 =>
            {
                self.note(
                    stop.task,
                    Status::new(stop.reason.state_when_stopped(), wall_clock)
                        .because(stop.reason, ""),
                )?;
            }
            Some(_) | None => {}
        }
        Ok(())
    }

    fn note(&mut self, task: TaskId, status: Status) -> Result<(), Broken> {
        self.link
            .send(self.table.note(task, status, Some(())).map(encode_report).unwrap_or_default())
    }

    fn report_usage(&mut self, next_at: Instant, every: Duration) -> Result<(), Broken> {
        self.reports = Some((next_at, every));
        let figures = |&(_, task): &(Instant, TaskId)| {
            let mut used = Usage::default();
            (used.cpus, used.mem) = (fastrand::u64(..1000), fastrand::u64(..1 << 30));
            (task, used, Consumed::default())
        };
        let sample = Measurements {
            tasks: self.ends.iter().map(figures).collect(),
            ..Measurements::default()
        };
        self.link.send(encode_report(Report::Usage(sample.into())))
    }
}
