//! The store that the masters share, and what can happen to it.
//!
//! It is fenced as etcd's is. Leases are not modelled: a master that has been replaced may go on acting for seconds, so
//! safety must come from terms alone.

use std::sync::LazyLock;

use fastrand::Rng;
use offerd_cluster::{Record, Stored};
use offerd_master::records::{self, Contents, Entries, Position, Write};
use offerd_model::{SettingKey, Settings, Term, Time};

use crate::world::{Bug, Step, Verdict, World};

/// The first entries of a store. They are made once, since making a CA takes longer than a whole simulation.
static NEW_CLUSTER: LazyLock<Vec<Write>> =
    LazyLock::new(|| Contents::new().unwrap().begin_term(Time::default()));

pub(crate) struct Store {
    pub(crate) entries: Entries,
    /// The only term that can write.
    pub(crate) leader: Term,
    /// Until then it cannot be reached, and a write may or may not arrive.
    pub(crate) failing_until: Time,
    /// Until then it refuses every write.
    pub(crate) full_until: Time,
    /// The highest position that the masters have noted in their own folders.
    pub(crate) high_water: Position,
    snapshot: Option<(Entries, Term)>,
}

/// Who in a master has made a write. Each has one under way at most.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Writer {
    Cluster,
    Jobs,
    Services,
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
            (SettingKey::RevokeUnder, ["0s", "2s"]),
            (SettingKey::MaxWait, ["20s", "1h"]),
        ] {
            settings.set(key, values[rng.usize(..2)]).unwrap();
            records::apply(&mut entries, records::encode(&Record::Setting(key, settings.clone())));
        }
        let (failing_until, full_until, high_water) = Default::default();
        Self { entries, leader: Term(0), failing_until, full_until, high_water, snapshot: None }
    }

    pub(crate) fn contents(&self) -> Result<Contents, String> {
        Contents::decode(&self.entries)
            .map_err(|problem| format!("the store cannot be read: {problem:?}"))
    }

    /// The records that operators and frameworks are promised. Decoding the rest at each write would take too long.
    pub(crate) fn promises(&self) -> Result<Stored, String> {
        let is_bulk = |key: &str| {
            ["job/", "service:", "agent/", "shares:", "past-use:"]
                .iter()
                .any(|kind| key.starts_with(kind))
        };
        let entries = self.entries.iter().filter(|(key, _)| !is_bulk(key));
        let entries = entries.map(|(key, value)| (key.clone(), value.clone())).collect();
        let contents = Contents::decode(&entries);
        contents
            .map(|contents| contents.cluster)
            .map_err(|problem| format!("the store cannot be read: {problem:?}"))
    }
}

impl World {
    /// A write reaches the store.
    pub(crate) fn write(&mut self, term: Term, writer: Writer, mut writes: Vec<Write>) -> Verdict {
        let is_fenced = term != self.store.leader && self.bug != Some(Bug::StoreIsNotFenced);
        let fails = self.now < self.store.failing_until || self.fault_strikes(25);
        let (is_stored, what) = match (fails, self.rng.bool()) {
            _ if is_fenced => (false, "write fenced"),
            _ if self.has_gone_back(term) => (false, "write to a store that went back"),
            _ if self.now < self.store.full_until => (false, "write to a full store"),
            (true, true) => (true, "write stored in spite of its error"),
            (true, false) => (false, "write failed"),
            (false, _) => (true, "write"),
        };
        self.checker.count(what);
        let outcome = if what == "write" { Ok(()) } else { Err(what.into()) };
        if let Some(master) = self.masters.get_mut(&term) {
            writes.push(master.begun.advance());
            if outcome.is_ok() {
                master.stored = master.begun;
                self.store.high_water = self.store.high_water.max(master.stored);
            }
        } else if self.checker.restored_in >= Some(term) {
            // Restoring a store breaks its connections, and the write of a master that has gone is not sent again.
            return Ok(());
        }
        if self.bug != Some(Bug::AnswersBeforeStoring) {
            self.after(0..300, Step::Stored(term, writer, outcome));
        }
        if !is_stored {
            return Ok(());
        }
        records::apply(&mut self.store.entries, writes);
        match writer {
            Writer::Cluster => self.checker.check_store(&self.store.promises()?),
            Writer::Jobs => self.checker.check_stored_jobs(&self.store.entries),
            Writer::Services => Ok(()),
        }
    }

    /// Whether the store lacks a write that it has confirmed to this master.
    fn has_gone_back(&self, term: Term) -> bool {
        let stored = self.masters.get(&term).map(|master| master.stored);
        self.checker.restored_in.is_some()
            && Some(Position::of(&self.store.entries)) < stored
            && self.bug != Some(Bug::MasterTrustsARestoredStore)
    }

    pub(crate) fn take_snapshot(&mut self) {
        self.store.snapshot = Some((self.store.entries.clone(), self.store.leader));
    }

    /// Puts a snapshot in the store's place, under the masters that are running. It has the leader key of its time.
    pub(crate) fn restore_snapshot(&mut self) {
        let Some((entries, leader)) = self.store.snapshot.take() else { return };
        self.checker.note_restore(self.store.high_water.term(), self.now);
        (self.store.entries, self.store.leader) = (entries, leader);
        self.after(0..3000, Step::CheckStore(leader));
    }

    /// A leader stands down if it finds the store behind, or another master announces a later term. The key of one that
    /// has gone lapses.
    pub(crate) fn check_store(&mut self, term: Term) -> Verdict {
        let is_sound = self.masters.contains_key(&term)
            && !self.has_gone_back(term)
            && term == self.store.high_water.term();
        if self.store.leader != term || is_sound {
            return Ok(());
        }
        self.after(0..2000, Step::Elect);
        self.crash_master(term)
    }
}
