//! Processes of frameworks, on the client library's real ledger.
//!
//! A *job* is `offerd run`, with its real scheduler. A *service* keeps some endless tasks running, and
//! its process is now and then killed or taken over.

use std::collections::BTreeSet;
use std::time::Duration;

use offerd_client::{
    Demand, DemandId, Event, FrameworkId, LaunchId, Ledger, Offer, Preemption, Reason,
    Subscription, TaskSpec, TaskState, Term,
};
use offerd_cluster::{Closed, Error};
use offerd_jobs::Job;
use offerd_jobs::scheduler::{Scheduler, Session};
use offerd_model::framework::{self, Call};

use crate::network::{Down, Peer, Up};
use crate::world::{Bug, Step, Verdict, World};

/// No job is away for this long, so none may lose its tasks.
const JOB_FAILOVER: Duration = Duration::from_secs(240);
const SERVICE_TASKS: u64 = 2;

pub(crate) struct Process {
    pub(crate) is_running: bool,
    pub(crate) is_tearing_down: bool,
    pub(crate) library: Library,
    pub(crate) subscription: Subscription,
    work: Work,
    /// The highest term that it has seen.
    term: Term,
    /// The connection on which it last heard that it is subscribed.
    stream: Option<usize>,
    ended: BTreeSet<LaunchId>,
}

enum Work {
    Job {
        scheduler: Box<Scheduler>,
        count: u64,
        is_gang: bool,
    },
    /// The number is its demand's count of launches.
    Service(u64),
}

pub(crate) struct Library(Ledger);

impl Session for Library {
    fn set_demand(&mut self, demand: Demand) -> Result<(), offerd_client::Error> {
        self.0.set_demand(demand);
        Ok(())
    }

    fn accept(
        &mut self,
        offers: &[Offer],
        tasks: Vec<TaskSpec>,
    ) -> Result<(), offerd_client::Error> {
        let accept = self
            .0
            .draft_accept(offers, tasks.into_iter().map(|task| (offers[0].demand.clone(), task)));
        self.0.accept(&accept, offers);
        self.0.calls.push(Call::Accept(accept));
        Ok(())
    }

    fn withdraw_demand(&mut self, id: &DemandId) {
        self.0.withdraw_demand(id);
    }

    fn explain(&mut self, id: &DemandId) {
        self.0.calls.push(Call::Explain(id.clone()));
    }

    fn decline(&mut self, offer: &Offer, filter: Duration) {
        self.0.decline(offer.id, filter);
    }

    fn kill(&mut self, launch: LaunchId, grace: Option<Duration>) {
        self.0.kill(launch, grace);
    }

    fn open_launches(&self) -> Vec<LaunchId> {
        self.0.open_launches().collect()
    }
}

impl Process {
    pub(crate) fn is_job(&self) -> bool {
        matches!(self.work, Work::Job { .. })
    }

    /// Its framework's id, once a master has told it.
    pub(crate) fn id(&self) -> Option<FrameworkId> {
        self.subscription.resume.filter(|_| self.stream.is_some())
    }
}

fn service_demand(count: u64) -> Demand {
    Demand::counted("d".parse().unwrap(), "cpus=1".parse().unwrap(), count)
        .in_role("service".parse().unwrap())
}

impl World {
    pub(crate) fn random_job(&mut self) -> Job {
        let is_gang = self.rng.u8(..5) == 0;
        let count = if is_gang { self.rng.u64(2..=3) } else { self.rng.u64(1..40) };
        let mut task = TaskSpec::new([["200", "5000", "30000"][self.rng.usize(..3)]]);
        task.preemption =
            [Preemption::Restart, Preemption::Pause, Preemption::Pause, Preemption::Wait]
                [self.rng.usize(..4)];
        let mut job = Job::new(task, "cpus=1".parse().unwrap(), count);
        job.role = Some(["a", "b"][self.rng.usize(..2)].parse().unwrap());
        job.placement.gang = is_gang.then_some(count as u32);
        job.give_up_after = Some(Duration::from_secs([1, 1, 600][self.rng.usize(..3)]));
        job
    }

    pub(crate) fn start_job(&mut self) {
        let job = self.random_job();
        let (count, is_gang) = (job.count, job.placement.gang.is_some());
        let mut subscription = Subscription::new("job");
        subscription.failover_timeout = JOB_FAILOVER;
        self.start_process(
            subscription,
            Work::Job { scheduler: Scheduler::new(job, self.now).unwrap().into(), count, is_gang },
        );
    }

    /// With `resume`, it takes a framework over, and replaces only the tasks whose ends it hears.
    pub(crate) fn start_service(&mut self, resume: Option<FrameworkId>) {
        let mut subscription = Subscription::new("service");
        (subscription.resume, subscription.failover_timeout) =
            (resume, Duration::from_secs([10, 60][self.rng.usize(..2)]));
        self.start_process(
            subscription,
            Work::Service(if resume.is_some() { 0 } else { SERVICE_TASKS }),
        );
    }

    fn start_process(&mut self, subscription: Subscription, work: Work) {
        let (peer, mut library) =
            (Peer::Framework(self.processes.len()), Library(Ledger::new(self.rng.u64(..))));
        if let Work::Service(count) = work {
            library.0.set_demand(service_demand(count));
        }
        self.processes.push(Process {
            is_running: true,
            is_tearing_down: false,
            library,
            subscription,
            work,
            term: Term(0),
            stream: None,
            ended: BTreeSet::new(),
        });
        self.after(0..100, Step::Dial(peer));
        self.after(0..2000, Step::Tick(peer));
    }

    pub(crate) fn end_process(&mut self, index: usize) {
        self.processes[index].is_running = false;
        self.hang_up(Peer::Framework(index));
    }

    pub(crate) fn subscription(&mut self, index: usize, term: Term) -> Option<Up> {
        let process = &mut self.processes[index];
        process.term = process.term.max(term);
        let mut subscription = process.subscription.next_attempt();
        let incarnation = subscription.returning.map(|returning| returning.incarnation);
        subscription.returning.take_if(|_| self.bug == Some(Bug::FrameworkReturnsAsATakeover));
        (term == process.term).then_some(Up::Subscribe(subscription, incarnation))
    }

    pub(crate) fn framework_hears(&mut self, index: usize, message: Down) -> Verdict {
        let (peer, process) = (Peer::Framework(index), &mut self.processes[index]);
        match message {
            Down::Event(event) => {
                if let framework::Event::Subscribed { framework, incarnation, term } = *event {
                    process.subscription.confirm(framework, incarnation);
                    process.stream = self.network.connection_of(peer);
                    self.checker.note_subscribed(term, framework, incarnation, process.is_job());
                    process
                        .library
                        .0
                        .calls
                        .extend(process.is_tearing_down.then_some(Call::Teardown));
                }
                process.library.0.hear(*event);
                return self.run_framework(index);
            }
            Down::Closed(None | Some(Closed::Unstored(_)))
            | Down::Refused(Error::Unavailable(_)) => self.hang_up(peer),
            Down::Closed(Some(Closed::Done)) => {
                self.checker.note_torn_down(process.term, process.id().unwrap());
                self.end_process(index);
            }
            Down::Refused(Error::NotFound(_)) if process.is_tearing_down || !process.is_job() => {
                if let Some(id) = process.id() {
                    self.checker.note_torn_down(process.term, id);
                }
                self.end_process(index)
            }
            Down::Refused(Error::NotFound(_))
                if process
                    .id()
                    .is_some_and(|id| self.checker.was_born_in_a_split(id, process.term)) =>
            {
                self.end_process(index)
            }
            Down::Closed(Some(Closed::TakenOver)) | Down::Refused(Error::TakenOver)
                if !process.is_job() =>
            {
                self.checker.count("shut out");
                self.end_process(index);
            }
            other => return Err(format!("process {index} got {other:?}")),
        }
        Ok(())
    }

    pub(crate) fn tear_down(&mut self, index: usize) {
        let process = &mut self.processes[index];
        if !std::mem::replace(&mut process.is_tearing_down, true) {
            if let Some(id) = process.id() {
                self.checker.note_leaving(id);
            }
            process.library.0.calls.push(Call::Teardown);
        }
    }

    /// Handles a process's events and deadlines. As in the client library, a call is dropped if there is no stream.
    pub(crate) fn run_framework(&mut self, index: usize) -> Verdict {
        let peer = Peer::Framework(index);
        let Some(id) = self.processes[index].id().filter(|_| self.is_running(peer)) else {
            return Ok(());
        };
        while !self.processes[index].is_tearing_down {
            let event = self.processes[index].library.0.next_event();
            let is_idle = event.is_none();
            self.handle(index, id, event)?;
            if is_idle {
                break;
            }
        }
        let process = &mut self.processes[index];
        let calls = std::mem::take(&mut process.library.0.calls);
        if process.stream == self.network.connection_of(peer) {
            for call in calls {
                self.send_up(peer, Up::Call(call));
            }
        }
        Ok(())
    }

    fn handle(&mut self, index: usize, id: FrameworkId, event: Option<Event>) -> Verdict {
        let (Process { library, work, ended, .. }, now) = (&mut self.processes[index], self.now);
        if let Some(Event::TaskUpdated(task) | Event::Revoking(task) | Event::TaskEnded(task)) =
            &event
        {
            if ended.contains(&task.launch) {
                return Err(format!("process {index} heard more after the end of {}", task.id));
            }
            if task.status.state.is_terminal() {
                ended.insert(task.launch);
                self.checker.note_end(id, task)?;
            }
        }
        match (work, event) {
            (Work::Service(_), Some(Event::Offers(offers))) => {
                for offer in offers.chunks(1) {
                    library
                        .accept(offer, vec![TaskSpec::new(["endless"]); offer[0].slots as usize])
                        .unwrap();
                }
            }
            (Work::Service(count), Some(Event::TaskEnded(_))) => {
                *count += 1;
                library.0.set_demand(service_demand(*count));
            }
            (Work::Service(_), _) => {}
            (Work::Job { scheduler, count, is_gang }, event) => {
                match event {
                    Some(Event::Offers(offers)) => {
                        scheduler.offered(&offers, library, now).unwrap()
                    }
                    Some(
                        Event::TaskUpdated(task) | Event::Revoking(task) | Event::TaskEnded(task),
                    ) => _ = scheduler.updated(&task, library, now),
                    _ => {}
                }
                scheduler.advance(library, now).unwrap();
                for end in scheduler.ends.drain(..) {
                    if end.task.status.state == TaskState::Lost
                        && end.task.status.reason == Some(Reason::AgentUnreachable)
                    {
                        self.checker.count("attempt given up");
                    }
                    self.checker.note_attempt(id, &end)?;
                }
                if scheduler.is_over(now) {
                    self.checker.check_job(id, *count, *is_gang)?;
                    self.tear_down(index);
                }
            }
        }
        Ok(())
    }
}
