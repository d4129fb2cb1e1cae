//! Streams between peers and masters.
//!
//! As with TCP, messages on one arrive in order, and a loss takes all that follows. Each direction can
//! be held up or cut by itself, and what was sent can arrive long after its sender has moved on.
//! Some messages are also repeated, which no real stream does. Offers and accepts are not, since a repeat
//! would count as more launches.

use std::collections::BTreeMap;

use fastrand::Rng;
use offerd_cluster::{Closed, Error};
use offerd_model::agent::{AgentSpec, KnownTask, Order, Report};
use offerd_model::framework::{Call, Event, Subscription};
use offerd_model::{Term, Time};

use crate::world::{Step, Verdict, World};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Peer {
    Agent(usize),
    Framework(usize),
}

#[derive(Debug, Clone)]
pub(crate) enum Up {
    Register(Box<AgentSpec>, Vec<KnownTask>),
    Report(Report),
    /// The second field is the process's true incarnation, for the checker. A planted bug may leave it out of
    /// the subscription.
    Subscribe(Subscription, Option<u64>),
    Call(Call),
    Closed,
}

#[derive(Debug, Clone)]
pub(crate) enum Down {
    Order(Order),
    Event(Box<Event>),
    Refused(Error),
    Closed(Option<Closed>),
}

struct Connection {
    peer: Peer,
    term: Term,
    /// The first goes down to the peer, and the second up to the master.
    lanes: [Lane; 2],
}

#[derive(Default)]
struct Lane {
    busy_until: Time,
    is_cut: bool,
}

pub(crate) struct Network {
    connections: Vec<Connection>,
    /// The connection that each peer is using now.
    current: BTreeMap<Peer, usize>,
    /// Until when a peer cannot reach the master of a term. `None` stands for all masters.
    partitions: BTreeMap<(Peer, Option<Term>), Time>,
    /// The longest usual delay, in milliseconds.
    latency: u64,
}

impl Network {
    pub(crate) fn new(rng: &mut Rng) -> Self {
        Self {
            connections: Vec::new(),
            current: BTreeMap::new(),
            partitions: BTreeMap::new(),
            latency: [2, 50, 400][rng.usize(..3)],
        }
    }

    pub(crate) fn term_of(&self, connection: usize) -> Term {
        self.connections[connection].term
    }

    pub(crate) fn connection_of(&self, peer: Peer) -> Option<usize> {
        self.current.get(&peer).copied()
    }

    pub(crate) fn reader_of(&self, connection: usize) -> Option<Peer> {
        Some(self.connections[connection].peer)
            .filter(|&peer| self.connection_of(peer) == Some(connection))
    }

    pub(crate) fn is_cut(&self, connection: usize, is_up: bool) -> bool {
        self.connections[connection].lanes[usize::from(is_up)].is_cut
    }

    pub(crate) fn connections_to(&self, term: Term) -> Vec<usize> {
        self.current
            .values()
            .copied()
            .filter(|&connection| self.term_of(connection) == term)
            .collect()
    }
}

impl World {
    /// Connects a peer to any master that is up, whether or not it has been replaced.
    pub(crate) fn dial(&mut self, peer: Peer) -> Verdict {
        if !self.is_running(peer) || self.network.connection_of(peer).is_some() {
            return Ok(());
        }
        let is_apart = |term| {
            self.network.partitions.get(&(peer, term)).is_some_and(|&until| until > self.now)
        };
        let awake = self
            .masters
            .iter()
            .filter(|(_, master)| master.frozen_until <= self.now)
            .map(|(&term, _)| term);
        let reachable: Vec<_> =
            awake.filter(|&term| !is_apart(None) && !is_apart(Some(term))).collect();
        let opening = self.rng.choice(reachable).and_then(|term| {
            let opening = match peer {
                Peer::Agent(index) => self.registration(index, term),
                Peer::Framework(index) => self.subscription(index, term),
            };
            opening.map(|opening| (term, opening))
        });
        let Some((term, opening)) = opening else {
            self.after(50..1500, Step::Dial(peer));
            return Ok(());
        };
        self.network.current.insert(peer, self.network.connections.len());
        self.network.connections.push(Connection { peer, term, lanes: Default::default() });
        // Sometimes the first message is delayed, and the peer gives up and dials again before it arrives.
        let is_overtaken = self.fault_strikes(10);
        if is_overtaken {
            self.hold_up(peer, true);
        }
        self.send_up(peer, opening);
        if is_overtaken {
            self.hang_up(peer);
        }
        Ok(())
    }

    pub(crate) fn send_up(&mut self, peer: Peer, message: Up) {
        let Some(connection) = self.network.connection_of(peer) else { return };
        let may_repeat = matches!(message, Up::Report(_) | Up::Call(_))
            && !matches!(message, Up::Call(Call::Accept(_)));
        self.send(connection, true, may_repeat, Step::Up(connection, message));
    }

    pub(crate) fn send_down(&mut self, connection: usize, message: Down) {
        let may_repeat = match &message {
            Down::Event(event) => matches!(**event, Event::Update(_) | Event::Rescinded { .. }),
            _ => true,
        };
        self.send(connection, false, may_repeat, Step::Down(connection, message));
    }

    /// The peer leaves its connection, and dials again if it is still running.
    pub(crate) fn hang_up(&mut self, peer: Peer) {
        self.send_up(peer, Up::Closed);
        self.network.current.remove(&peer);
        self.after(10..500, Step::Dial(peer));
    }

    pub(crate) fn hold_up(&mut self, peer: Peer, is_up: bool) {
        let until = self.within(500..8000);
        if let Some(connection) = self.network.connection_of(peer) {
            let lane = &mut self.network.connections[connection].lanes[usize::from(is_up)];
            lane.busy_until = lane.busy_until.max(until);
        }
    }

    pub(crate) fn cut(&mut self, connection: usize) {
        let [down, up] = [[true, true], [true, false], [false, true]][self.rng.usize(..3)];
        let lanes = &mut self.network.connections[connection].lanes;
        (lanes[0].is_cut, lanes[1].is_cut) = (lanes[0].is_cut || down, lanes[1].is_cut || up);
        self.after(0..15_000, Step::MasterNotices(connection));
        self.after(0..15_000, Step::PeerNotices(connection));
    }

    pub(crate) fn partition(&mut self, peer: Peer, from: Option<Term>) {
        let until = self.within(1000..45_000);
        self.network.partitions.insert((peer, from), until);
        let connection = self.network.connection_of(peer);
        if let Some(connection) =
            connection.filter(|&open| from.is_none_or(|term| term == self.network.term_of(open)))
        {
            self.cut(connection);
        }
    }

    pub(crate) fn end_partitions(&mut self) {
        self.network.partitions.clear();
    }

    fn send(&mut self, connection: usize, is_up: bool, may_repeat: bool, step: Step) {
        let earliest = self.within(0..self.network.latency);
        let lane = &mut self.network.connections[connection].lanes[usize::from(is_up)];
        lane.busy_until = lane.busy_until.max(earliest);
        let at = lane.busy_until;
        if may_repeat && self.fault_strikes(30) {
            self.at(at, step.clone());
        }
        self.at(at, step);
    }
}
