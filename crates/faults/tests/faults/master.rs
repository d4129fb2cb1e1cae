//! Masters, each for one term, and the store that they share.
//!
//! The store is fenced as etcd's is. Leases are not modelled: a master that has been replaced may go on
//! acting for seconds, so safety must come from terms alone.

use std::collections::{BTreeSet, VecDeque};
use std::sync::LazyLock;

use fastrand::Rng;
use offerd_cluster::{Cluster, Error, Link, Output, Record, Ticket};
use offerd_master::records::{self, Contents, Entries, Write};
use offerd_model::{SettingKey, Settings, Term, Time};

use crate::network::{Down, Up};
use crate::operator::Expectation;
use crate::world::{Bug, MASTERS, Step, Verdict, World};

/// The first entries of a store. They are made once, since making a CA takes longer than a whole simulation.
static NEW_CLUSTER: LazyLock<Vec<Write>> =
    LazyLock::new(|| Contents::new().unwrap().begin_term(Time::default()));

pub(crate) struct Store {
    pub(crate) entries: Entries,
    /// The only term that can write.
    pub(crate) leader: Term,
    pub(crate) failing_until: Time,
}

impl Store {
    pub(crate) fn new(rng: &mut Rng) -> Self {
        let (mut entries, mut settings) = (Entries::new(), Settings::default());
        records::apply(&mut entries, NEW_CLUSTER.clone());
        for (key, values) in [
            (SettingKey::AgentTimeout, ["8s", "20s"]),
            (SettingKey::RevokeAfter, ["500ms", "5s"]),
            (SettingKey::OfferTimeout, ["5s", "30s"]),
            (SettingKey::FairHalfLife, ["off", "30s"]),
        ] {
            settings.set(key, values[rng.usize(..2)]).unwrap();
            records::apply(&mut entries, records::encode(&Record::Setting(key, settings.clone())));
        }
        Self { entries, leader: Term(0), failing_until: Time::default() }
    }

    pub(crate) fn contents(&self) -> Result<Contents, String> {
        Contents::decode(&self.entries)
            .map_err(|problem| format!("the store cannot be read: {problem:?}"))
    }
}

pub(crate) struct Master {
    pub(crate) cluster: Cluster,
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
        let (mut contents, old) = (self.store.contents()?, self.store.leader);
        records::apply(&mut self.store.entries, contents.begin_term(self.now));
        self.store.leader = contents.term;
        self.trace(format_args!("{:?} begins", contents.term));
        self.checker.count("term");
        let master = Master {
            cluster: Cluster::recover(contents.term, contents.cluster, self.now),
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
        self.checker.check_store(&self.store.contents()?.cluster)?;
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

    pub(crate) fn write(&mut self, term: Term, writes: Vec<Write>) -> Verdict {
        let is_fenced = term != self.store.leader && self.bug != Some(Bug::StoreIsNotFenced);
        let fails = self.now < self.store.failing_until || self.fault_strikes(25);
        let (is_stored, what) = match (is_fenced, fails, self.rng.bool()) {
            (true, ..) => (false, "write fenced"),
            (_, true, true) => (true, "write stored in spite of its error"),
            (_, true, false) => (false, "write failed"),
            (_, false, _) => (true, "write"),
        };
        self.checker.count(what);
        if self.bug != Some(Bug::AnswersBeforeStoring) {
            self.after(
                0..300,
                Step::Stored(term, if is_fenced || fails { Err(what.into()) } else { Ok(()) }),
            );
        }
        if is_stored {
            records::apply(&mut self.store.entries, writes);
        }
        self.checker.check_store(&self.store.contents()?.cluster)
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
            Step::Stored(_, outcome) => {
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
            if matches!(&error, Error::Unavailable(why) if why.contains("has a later")) {
                self.checker.count("overtaken");
            }
            self.send_down(connection, Down::Refused(error));
        }
        Ok(())
    }

    /// Advances a master and carries out its outputs, as the real driver does after each burst.
    pub(crate) fn flush(&mut self, term: Term) -> Verdict {
        loop {
            let master = self.masters.get_mut(&term).unwrap();
            master.cluster.advance(self.now);
            let outputs = master.cluster.take_outputs();
            if outputs.is_empty() {
                if !master.is_suspended {
                    master.cluster.audit()?;
                }
                master.wake_at.take_if(|at| *at <= self.now);
                if let Some(at) = master
                    .cluster
                    .next_deadline()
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

    fn carry_out(&mut self, term: Term, output: Output) -> Verdict {
        match output {
            Output::Order(link, order) => self.send_down(link.0 as usize, Down::Order(order)),
            Output::Event(link, event) => {
                self.checker.check_announcement(term, &event)?;
                self.send_down(link.0 as usize, Down::Event(event.into()));
            }
            Output::Close(link, why) => self.send_down(link.0 as usize, Down::Closed(Some(why))),
            Output::History(_) => {}
            Output::Notice(notice) => self.trace(format_args!("{term:?} {notice:?}")),
            Output::Write(changed) => {
                self.trace(format_args!("{term:?} writes {changed:?}"));
                self.after(
                    0..300,
                    Step::Store(term, changed.iter().flat_map(records::encode).collect()),
                );
                if self.bug == Some(Bug::AnswersBeforeStoring) {
                    self.after(0..1, Step::Stored(term, Ok(())));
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
                    self.checker.note_acknowledged(expectation);
                    self.checker.check_store(&self.store.contents()?.cluster)?;
                }
            }
        }
        Ok(())
    }
}
