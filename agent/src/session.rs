//! The agent's main loop: register, follow orders, report, and register again when that breaks.

use std::sync::Arc;
use std::time::Duration;

use offerd_model::agent::{AgentSpec, Measurements, Report};
use offerd_model::{Invalid, Reason, TaskId, Term};
use offerd_proto::convert::{self, encode_registration, encode_report};
use offerd_proto::v1::agent_order::Order as WireOrder;
use offerd_proto::{Backoff, Leader, v1};
use tokio::time::Instant;
use tracing::{info, warn};

use crate::connection::{Broken, Dialer, LinkEvent, MasterLink};
use crate::disk::{WorkDir, output};
use crate::error::Error;
use crate::stock::Stockroom;
use crate::streams::Streams;
use crate::supervisor::Supervisor;
use crate::tasks::{Obeyed, Provider, Tasks};

/// How often to say again that the master is still away.
const REMIND_EVERY: Duration = Duration::from_secs(60);

pub(crate) struct Agent {
    spec: AgentSpec,
    dialer: Arc<Dialer>,
    cluster: String,
    /// The term that is written in the work folder.
    kept_term: Term,
    /// The release of the master that was last reached.
    master_version: String,
    work_dir: Arc<WorkDir>,
    tasks: Tasks,
    supervisor: Supervisor,
    stockroom: Stockroom,
    streams: Streams,
    link: MasterLink,
    backoff: Backoff,
    /// Whether any master has ever accepted its registration.
    was_admitted: bool,
    /// Whether the master has accepted its registration on the present stream.
    is_admitted: bool,
    /// When it last warned, and whether that was of a refusal.
    warned: Option<(Instant, bool)>,
}

impl Agent {
    pub(crate) fn new(
        spec: AgentSpec,
        dialer: Arc<Dialer>,
        cluster: String,
        provider: Provider,
        tasks: Tasks,
        supervisor: Supervisor,
    ) -> Self {
        Self {
            link: MasterLink::dial_after(Duration::ZERO, dialer.clone()),
            streams: Streams::new(provider.work_dir.clone(), dialer.masters().clone()),
            spec,
            dialer,
            cluster,
            kept_term: tasks.term(),
            master_version: String::new(),
            work_dir: provider.work_dir.clone(),
            stockroom: Stockroom::new(provider),
            tasks,
            supervisor,
            backoff: Backoff::default(),
            was_admitted: false,
            is_admitted: false,
            warned: None,
        }
    }

    pub(crate) async fn stop(self) {
        drop(self.link);
        self.tasks.detach().await;
    }

    pub(crate) async fn run(&mut self) -> Error {
        loop {
            if let Err(error) = self.step().await {
                return error;
            }
        }
    }

    async fn step(&mut self) -> Result<(), Error> {
        let outcome = tokio::select! {
            event = self.link.next() => event.and_then(|event| self.handle(event)),
            change = self.tasks.next_change() => match change {
                Some(report) => self.send_status(report),
                None => {
                    self.tasks.replace_keeper().await?;
                    Err(Broken::Lost("the keeper has died, and its tasks with it".into()))
                }
            },
            report = self.stockroom.next() => self.link.send(encode_report(report)),
            step = self.supervisor.next() => {
                let sample = self.supervisor.take(step, &mut self.tasks);
                self.send_usage(sample)
            }
        };
        match outcome {
            Ok(()) if self.tasks.keeper_can_retire() => {
                self.tasks.retire_keeper().await?;
                self.start_over(Broken::Lost("the keeper has been replaced".into()))
            }
            outcome => outcome.or_else(|broken| self.start_over(broken)),
        }
    }

    fn send_status(&mut self, report: Report) -> Result<(), Broken> {
        if let Report::Status(id, status) = &report {
            if status.state.is_terminal() {
                self.supervisor.note_end(&self.tasks.all()[id]);
                self.remove_idle_volumes();
            }
            if status.output_lost > 0
                || matches!(status.reason, Some(Reason::AgentFault | Reason::DiskFault))
            {
                self.supervisor.suspect_disk();
                // The master must hear of a busy port first, or it could hand the port out again at once.
                let news = self.supervisor.news_of_health(&self.tasks);
                self.send_usage(news)?;
            }
        }
        self.link.send(encode_report(report))
    }

    fn remove_idle_volumes(&mut self) {
        self.stockroom.remove_idle_volumes(|id| self.tasks.users_of(id).next().is_some());
    }

    fn send_usage(&self, sample: Option<Measurements>) -> Result<(), Broken> {
        sample.map_or(Ok(()), |sample| self.link.send(encode_report(Report::Usage(sample.into()))))
    }

    /// Dials again after a pause, unless the agent must give up.
    ///
    /// An agent that has once been admitted does not give up when it is refused. A refusal then is more likely a mistake
    /// at the master, and thousands of agents should not have to be started again after it.
    fn start_over(&mut self, broken: Broken) -> Result<(), Error> {
        let is_refusal = matches!(broken, Broken::Refused(_));
        match broken {
            Broken::Refused(why) if !self.was_admitted => return Err(Error::Refused(why)),
            Broken::Dismissed(why) => return Err(Error::Refused(why)),
            _ if self.warned.is_some_and(|(at, was_refusal)| {
                at.elapsed() < REMIND_EVERY && (was_refusal || !is_refusal)
            }) => {}
            Broken::Lost(why) | Broken::Refused(why) => {
                warn!("{why}; trying again");
                self.warned = Some((Instant::now(), is_refusal));
            }
        }
        self.link = MasterLink::dial_after(self.backoff.next_pause(), self.dialer.clone());
        self.is_admitted = false;
        Ok(())
    }

    fn handle(&mut self, event: LinkEvent) -> Result<(), Broken> {
        let outcome = match event {
            LinkEvent::Answered(leader) => self.register(*leader),
            LinkEvent::Orders(orders) => orders
                .into_iter()
                .filter_map(|order| order.order)
                .try_for_each(|order| self.obey(order)),
        };
        if self.kept_term < self.tasks.term() {
            self.kept_term = self.tasks.term();
            self.dialer.masters().admit(self.kept_term);
            let (term, cluster) = (self.kept_term, self.cluster.clone());
            tokio::spawn(self.work_dir.run(move |work_dir| work_dir.keep_term(term, &cluster)));
        }
        outcome
    }

    fn register(&mut self, leader: Leader) -> Result<(), Broken> {
        let (spec, known) = self.tasks.register(&self.spec, leader.term)?;
        (self.is_admitted, self.master_version) = (false, leader.version.clone());
        self.link = MasterLink::open(
            leader,
            self.dialer.masters().clone(),
            encode_registration(&spec, known),
        );
        let news = self.supervisor.first_news_of_health(&self.tasks);
        self.send_usage(news)?;
        self.stockroom.first_news().map_or(Ok(()), |stock| self.link.send(encode_report(stock)))
    }

    fn obey(&mut self, order: WireOrder) -> Result<(), Broken> {
        let garbled = |error: Invalid| {
            Broken::Lost(format!("the master sent an order that makes no sense ({error})"))
        };
        let order = match order {
            WireOrder::Output(read) => return self.read_output(read).map_err(garbled),
            WireOrder::Stream(order) => {
                self.streams.answer(order, &mut self.tasks);
                return Ok(());
            }
            order => order,
        };
        match self.tasks.obey(order.try_into().map_err(garbled)?)? {
            Obeyed::Registered(every) => {
                if !std::mem::replace(&mut self.is_admitted, true) {
                    let (tasks, term) = (self.tasks.all().len(), self.tasks.term().0);
                    info!(tasks, term, version = self.master_version, "registered with the master");
                }
                (self.backoff, self.was_admitted, self.warned) = (Backoff::default(), true, None);
                self.supervisor.report_afresh(every);
            }
            Obeyed::Changed(report) => self.send_status(report)?,
            Obeyed::LookUp(lookup) => {
                let answer = self.stockroom.look_up(lookup);
                self.link.send_later(async move { encode_report(answer.await).remove(0) });
            }
            Obeyed::RemoveVolume(id) => {
                self.stockroom.doom_volume(id);
                self.remove_idle_volumes();
            }
            Obeyed::Done => {}
        }
        Ok(())
    }

    fn read_output(&mut self, order: v1::OutputOrder) -> Result<(), Invalid> {
        let v1::OutputOrder { request, task_id, from, wait } = order;
        let task: TaskId = task_id.parse()?;
        let wait = convert::duration(wait)?.unwrap_or_default();
        let from = from.unwrap_or_default();
        let following = self
            .tasks
            .follow(task, (!wait.is_zero()).then(|| from.stdout.saturating_add(from.stderr)));
        let chunk = output::read(self.work_dir.clone(), task, from, wait, following);
        self.link.send_later(async move {
            let report = v1::OutputReport { request, result: Some(chunk.await) };
            v1::agent_report::Report::Output(report).into()
        });
        Ok(())
    }
}
