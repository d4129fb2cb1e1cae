//! Masters, each for one term.

use std::collections::{BTreeSet, VecDeque};

use offerd_cluster::{Cluster, Error, Link, Notice, Output, Ticket};
use offerd_master::records::{self, Position};
use offerd_model::{Term, Time};

use crate::detached::Controller;
use crate::network::{Down, Up};
use crate::operator::Expectation;
use crate::services::ServiceController;
use crate::store::Writer;
use crate::world::{Bug, MASTERS, Step, Verdict, World};

pub(crate) struct Master {
    pub(crate) cluster: Cluster,
    pub(crate) controller: Controller,
    pub(crate) services: ServiceController,
    /// The last write that it has begun, and the last that has succeeded.
    pub(crate) begun: Position,
    pub(crate) stored: Position,
    pub(crate) frozen_until: Time,
    /// The operator's call that is under way.
    pub(crate) call: Option<(Ticket, Expectation)>,
    pub(crate) is_suspended: bool,
    links: BTreeSet<usize>,
    /// The input that has arrived while it was frozen.
    backlog: VecDeque<Step>,
    wake_at: Option<Time>,
}

impl World {
    /// A master takes over, whether or not the last has gone.
    pub(crate) fn elect(&mut self) -> Verdict {
        if self.now < self.store.full_until {
            self.after(500..2000, Step::Elect);
            return Ok(());
        }
        let (mut contents, old) = (self.store.contents()?, self.store.high_water.term());
        if self.bug != Some(Bug::NewTermTrustsARestoredStore)
            && contents.allow_for(self.store.high_water)
        {
            self.checker.count("term on a store that went back");
        }
        records::apply(&mut self.store.entries, contents.begin_term(self.now));
        let mut begun = Position::start_of(contents.term);
        records::apply(&mut self.store.entries, [begun.advance()]);
        self.store.high_water = self.store.high_water.max(begun);
        self.store.leader = contents.term;
        self.trace(format_args!("{:?} begins", contents.term));
        self.checker.count("term");
        let master = Master {
            cluster: Cluster::recover(contents.term, contents.cluster, self.now),
            controller: Controller::load(contents.jobs, &mut self.rng, self.now),
            services: ServiceController::load(contents.services, &mut self.rng),
            begun,
            stored: begun,
            frozen_until: self.now,
            call: None,
            is_suspended: false,
            links: BTreeSet::new(),
            backlog: VecDeque::new(),
            wake_at: None,
        };
        self.masters.insert(contents.term, master);
        self.after(0..15_000, Step::Suspend(old, true));
        self.after(0..30_000, Step::Crash(old));
        while self.masters.len() > MASTERS {
            self.crash_master(*self.masters.keys().next().unwrap())?;
        }
        self.checker.check_store(&self.store.promises()?)?;
        self.checker.check_stored_jobs(&self.store.entries)?;
        self.flush(contents.term)
    }

    pub(crate) fn crash_master(&mut self, term: Term) -> Verdict {
        if self.masters.remove(&term).is_some() {
            for connection in self.network.connections_to(term) {
                if self.rng.bool() {
                    self.cut(connection)
                } else {
                    self.send_down(connection, Down::Closed(None))
                }
            }
            if term == self.store.leader {
                self.after(0..4000, Step::Elect);
            }
        }
        Ok(())
    }

    pub(crate) fn freeze_master(&mut self, term: Term) {
        let until = self.within(500..15_000);
        self.masters.entry(term).and_modify(|master| master.frozen_until = until);
        self.at(until, Step::Wake(term));
    }

    pub(crate) fn at_master(&mut self, term: Term, step: Step) -> Verdict {
        let Some(master) = self.masters.get_mut(&term) else { return Ok(()) };
        if matches!(step, Step::Up(connection, _) if self.network.is_cut(connection, true)) {
            return Ok(());
        }
        master.backlog.push_back(step);
        if master.frozen_until > self.now {
            return Ok(());
        }
        std::mem::take(&mut master.backlog)
            .into_iter()
            .try_for_each(|step| self.pass_to_cluster(term, step))?;
        self.flush(term)
    }

    fn pass_to_cluster(&mut self, term: Term, step: Step) -> Verdict {
        let (master, now) = (self.masters.get_mut(&term).unwrap(), self.now);
        let (connection, message) = match step {
            Step::Up(connection, message) => (connection, message),
            Step::MasterNotices(connection) => (connection, Up::Closed),
            Step::Stored(_, Writer::Jobs, outcome) => return self.note_jobs_stored(term, outcome),
            Step::Stored(_, Writer::Services, outcome) => {
                return self.note_service_stored(term, outcome);
            }
            Step::Stored(_, Writer::Cluster, outcome) => {
                master.cluster.written(outcome, now);
                return Ok(());
            }
            Step::Suspend(_, is_suspended) => {
                master.is_suspended = is_suspended;
                master.cluster.suspend(is_suspended.then(|| "it has lost the store".into()), now);
                return Ok(());
            }
            _ => return Ok(()),
        };
        let (cluster, link) = (&mut master.cluster, Link(connection as u64));
        let is_first = master.links.insert(connection);
        let admitted = match message {
            Up::Register(spec, known) if is_first => cluster.register(link, *spec, known, now),
            Up::Subscribe(subscription, incarnation) if is_first => {
                let admitted = cluster.subscribe(link, subscription, now);
                if let (Ok(id), Some(incarnation), true) =
                    (&admitted, incarnation, term == self.store.leader)
                {
                    self.checker.check_return(*id, incarnation)?;
                }
                admitted.map(drop)
            }
            message => {
                match message {
                    Up::Report(report) => cluster.handle_report(link, report, now),
                    Up::Call(call) => cluster.handle_call(link, call, now),
                    _ => cluster.link_lost(link, now),
                }
                Ok(())
            }
        };
        if let Err(error) = admitted {
            match &error {
                Error::Unavailable(why) if why.contains("has a later") => {
                    self.checker.count("overtaken")
                }
                Error::Unavailable(why) if why.contains("is still there") => {
                    self.checker.count("rival")
                }
                _ => {}
            }
            self.send_down(connection, Down::Refused(error));
        }
        Ok(())
    }

    /// Advances a master and carries out its outputs, as the real driver does after each burst.
    pub(crate) fn flush(&mut self, term: Term) -> Verdict {
        loop {
            self.control_jobs(term)?;
            self.control_service(term)?;
            let master = self.masters.get_mut(&term).unwrap();
            master.cluster.advance(self.now);
            let outputs = master.cluster.take_outputs();
            if outputs.is_empty() {
                if !master.is_suspended {
                    master.cluster.audit()?;
                }
                master.wake_at.take_if(|at| *at <= self.now);
                let deadlines = [
                    master.cluster.next_deadline(),
                    master.controller.next_deadline(self.now),
                    master.services.next_deadline(self.now),
                ];
                if let Some(at) = deadlines
                    .into_iter()
                    .flatten()
                    .min()
                    .filter(|&at| master.wake_at.is_none_or(|set| at < set))
                {
                    master.wake_at = Some(at);
                    self.at(at, Step::Wake(term));
                }
                return Ok(());
            }
            outputs.into_iter().try_for_each(|output| self.carry_out(term, output))?;
        }
    }

    fn send_to(&mut self, term: Term, link: Link, message: Down) {
        if ServiceController::owns(link) {
            self.trace(format_args!("{term:?} tells the service {message:?}"));
            self.masters.get_mut(&term).unwrap().services.deliver(link, message);
        } else if Controller::owns(link) {
            self.masters.get_mut(&term).unwrap().controller.deliver(link, message);
        } else {
            self.send_down(link.0 as usize, message);
        }
    }

    fn carry_out(&mut self, term: Term, output: Output) -> Verdict {
        match output {
            Output::Order(link, order) => self.send_down(link.0 as usize, Down::Order(order)),
            Output::Event(link, event) => {
                self.checker.check_announcement(term, &event)?;
                self.checker.copies.note_event(&event);
                self.send_to(term, link, Down::Event(event.into()));
            }
            Output::Close(link, why) => self.send_to(term, link, Down::Closed(Some(why))),
            Output::History(_) => {}
            Output::Notice(notice) => {
                self.trace(format_args!("{term:?} {notice:?}"));
                match notice {
                    Notice::TaskPaused { task, .. } => _ = self.checker.paused.insert(task),
                    Notice::TaskResumed { task, .. } => _ = self.checker.paused.remove(&task),
                    _ => {}
                }
            }
            Output::Write(changed) => {
                self.trace(format_args!("{term:?} writes {changed:?}"));
                self.after(
                    0..300,
                    Step::Store(
                        term,
                        Writer::Cluster,
                        changed.iter().flat_map(records::encode).collect(),
                    ),
                );
                if self.bug == Some(Bug::AnswersBeforeStoring) {
                    self.after(0..1, Step::Stored(term, Writer::Cluster, Ok(())));
                }
            }
            Output::Written(ticket, outcome) => {
                let call = self
                    .masters
                    .get_mut(&term)
                    .unwrap()
                    .call
                    .take_if(|(awaited, _)| *awaited <= ticket);
                if let (Some((_, expectation)), Ok(())) = (call, outcome) {
                    self.checker.note_acknowledged(term, expectation);
                    self.checker.check_store(&self.store.promises()?)?;
                }
            }
        }
        Ok(())
    }
}
