//! The clock, the queue of steps, and the masters, machines and processes that take part.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use offerd_master::records::Write;
use offerd_model::{TaskId, Term, Time};

use crate::agent::Machine;
use crate::checker::Checker;
use crate::framework::Process;
use crate::master::Master;
use crate::network::{Down, Network, Peer, Up};
use crate::store::{Store, Writer};

pub(crate) type Verdict = Result<(), String>;

pub(crate) const MASTERS: usize = 3;
pub(crate) const FAULTY_FOR: Duration = Duration::from_secs(90);
const START: Time = Time::from_micros(1_000_000_000);

/// A bug that is planted in the wiring around the real logic, to show that the checker would catch it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Bug {
    AnswersBeforeStoring,
    StoreIsNotFenced,
    AgentIgnoresTerms,
    RegistrationsHaveNoStamps,
    KeeperHidesAReboot,
    AgentHidesATask,
    AgentObeysRepeats,
    FrameworkReturnsAsATakeover,
    JobLaunchesBeforeStoring,
    MasterTrustsARestoredStore,
    NewTermTrustsARestoredStore,
    KeeperIgnoresPauses,
    ServiceActsBeforeStoring,
}

#[derive(Debug, Clone)]
pub(crate) enum Step {
    /// A message arrives on a connection.
    Up(usize, Up),
    Down(usize, Down),
    /// Keepalive tells one end that a connection is dead.
    MasterNotices(usize),
    PeerNotices(usize),
    Dial(Peer),
    /// A peer reports, acts on its deadlines, and looks whether its master has been replaced.
    Tick(Peer),
    /// A start that hung goes on, or its time is up.
    Unblock(usize, TaskId),
    StartTimesOut(usize, TaskId),
    Exit(usize, TaskId),
    /// A task's health check comes to a verdict.
    Probe(usize, TaskId),
    StartAgent(usize),
    Wake(Term),
    /// A write reaches the store.
    Store(Term, Writer, Vec<Write>),
    /// Its outcome reaches the master.
    Stored(Term, Writer, Verdict),
    /// The holder of the leader key looks whether the store has gone back.
    CheckStore(Term),
    Submit,
    Elect,
    Suspend(Term, bool),
    Crash(Term),
    Operate,
    TendService,
    InjectFault,
}

pub(crate) struct World {
    pub(crate) now: Time,
    pub(crate) rng: Rng,
    pub(crate) bug: Option<Bug>,
    pub(crate) network: Network,
    pub(crate) store: Store,
    pub(crate) masters: BTreeMap<Term, Master>,
    pub(crate) machines: Vec<Machine>,
    pub(crate) processes: Vec<Process>,
    pub(crate) checker: Checker,
    /// Whether the owner now wants the service removed.
    pub(crate) is_service_done: bool,
    is_traced: bool,
    queue: BTreeMap<(Time, u64), Step>,
    scheduled: u64,
}

impl World {
    pub(crate) fn new(seed: u64, bug: Option<Bug>, is_traced: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut world = Self {
            now: START,
            bug,
            network: Network::new(&mut rng),
            store: Store::new(&mut rng),
            masters: BTreeMap::new(),
            machines: (0..rng.usize(3..=5)).map(|index| Machine::new(index, &mut rng)).collect(),
            processes: Vec::new(),
            checker: Checker::default(),
            is_service_done: false,
            rng,
            is_traced,
            queue: BTreeMap::new(),
            scheduled: 0,
        };
        for step in [Step::Elect, Step::Operate, Step::InjectFault] {
            world.after(0..1, step);
        }
        for index in 0..world.machines.len() {
            world.after(0..2000, Step::StartAgent(index));
            world.after(0..2000, Step::Tick(Peer::Agent(index)));
        }
        world.after(1..2000, Step::Submit);
        world.after(1..2000, Step::TendService);
        world.start_job();
        world.start_service(None);
        world
    }

    pub(crate) fn run(&mut self) -> Verdict {
        self.run_until(FAULTY_FOR, |world| !world.is_faulty())?;
        self.heal()
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.now - START
    }

    pub(crate) fn is_faulty(&self) -> bool {
        self.elapsed() < FAULTY_FOR
    }

    /// Whether `goal` came about within `limit`.
    pub(crate) fn run_until(
        &mut self,
        limit: Duration,
        goal: impl Fn(&Self) -> bool,
    ) -> Result<bool, String> {
        let deadline = self.now + limit;
        while !goal(self) && self.now <= deadline {
            let ((at, _), step) = self.queue.pop_first().expect("ticks go on for ever");
            self.now = at;
            if self.is_traced {
                println!("{:?} {step:?}", self.elapsed());
            }
            self.take(step)?;
        }
        Ok(goal(self))
    }

    pub(crate) fn at(&mut self, at: Time, step: Step) {
        self.scheduled += 1;
        self.queue.insert((at.max(self.now), self.scheduled), step);
    }

    pub(crate) fn after(&mut self, millis: Range<u64>, step: Step) {
        let at = self.within(millis);
        self.at(at, step);
    }

    pub(crate) fn within(&mut self, millis: Range<u64>) -> Time {
        self.now + Duration::from_millis(self.rng.u64(millis))
    }

    /// Returns true one time in `one_in`, and never once the faults have stopped.
    pub(crate) fn fault_strikes(&mut self, one_in: u32) -> bool {
        self.is_faulty() && self.rng.u32(..one_in) == 0
    }

    pub(crate) fn trace(&self, what: std::fmt::Arguments<'_>) {
        if self.is_traced {
            println!("    {what}");
        }
    }

    fn take(&mut self, step: Step) -> Verdict {
        match step {
            Step::Up(connection, _) | Step::MasterNotices(connection) => {
                self.at_master(self.network.term_of(connection), step)
            }
            Step::Wake(term) | Step::Stored(term, ..) | Step::Suspend(term, _) => {
                self.at_master(term, step)
            }
            Step::Down(connection, _) if self.network.is_cut(connection, false) => Ok(()),
            Step::Down(connection, message) => self.at_peer(connection, message),
            Step::PeerNotices(connection) => self.at_peer(connection, Down::Closed(None)),
            Step::Dial(peer) => self.dial(peer),
            Step::Tick(peer) => self.tick(peer),
            Step::Unblock(machine, task) => self.unblock(machine, task),
            Step::StartTimesOut(machine, task) => self.time_out_start(machine, task),
            Step::Exit(machine, task) => self.exit(machine, task),
            Step::Probe(machine, task) => self.probe(machine, task),
            Step::TendService => self.tend_service(),
            Step::StartAgent(machine) => self.start_agent(machine),
            Step::Store(term, writer, writes) => self.write(term, writer, writes),
            Step::CheckStore(term) => self.check_store(term),
            Step::Submit => self.submit_job(self.store.leader),
            Step::Elect => self.elect(),
            Step::Crash(term) => self.crash_master(term),
            Step::Operate => self.operate(),
            Step::InjectFault => self.inject_fault(),
        }
    }

    fn at_peer(&mut self, connection: usize, message: Down) -> Verdict {
        match self.network.reader_of(connection) {
            Some(Peer::Agent(index)) => self.agent_hears(index, message),
            Some(Peer::Framework(index)) => self.framework_hears(index, message),
            None => Ok(()),
        }
    }

    fn tick(&mut self, peer: Peer) -> Verdict {
        if self.is_running(peer) || matches!(peer, Peer::Agent(_)) {
            self.after(1500..2500, Step::Tick(peer));
        }
        let is_replaced = self.network.connection_of(peer).is_some_and(|connection| {
            self.network.term_of(connection) < self.store.high_water.term()
        });
        if is_replaced && !self.fault_strikes(2) {
            self.hang_up(peer);
        }
        match peer {
            Peer::Agent(index) => self.report_usage(index),
            Peer::Framework(index) => self.run_framework(index),
        }
    }

    pub(crate) fn is_running(&self, peer: Peer) -> bool {
        match peer {
            Peer::Agent(index) => self.machines[index].agent.is_some(),
            Peer::Framework(index) => self.processes[index].is_running,
        }
    }
}
