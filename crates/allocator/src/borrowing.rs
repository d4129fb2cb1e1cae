//! Borrowing: running on what agents say that their tasks leave idle.
//!
//! A role borrows through a hidden child, its *borrower*, whose rank counts only what is lent and
//! lies above every ordinary rank. All else then follows from the ordinary rules:
//!
//! - Borrowers are served after everyone else, and among themselves by weight.
//! - A borrower's ordinary memory counts toward its role's limit, but not toward its share, and any
//!   ordinary claim may take it.
//! - A borrower can revoke only other borrowers.
//!
//! When an agent lends less, only offers and holds are taken back here. The agent evicts by itself.

use offerd_model::RescindReason;
use offerd_resources::{Kind, Resources};

use crate::amounts::{Amounts, LENT, LENT_CPUS, LENT_MEM};
use crate::books::Stage;
use crate::rank::Rank;
use crate::roles::Role;
use crate::{AgentKey, Allocator, GrantKey, RoleKey};

/// How much of a task is borrowed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) enum Loan {
    #[default]
    None,
    Cpus,
    CpusAndMem,
}

impl Loan {
    pub(crate) fn in_books(amounts: &Amounts) -> Self {
        Self::of(amounts[LENT_CPUS], amounts[LENT_MEM])
    }

    pub(crate) fn on_record(borrowed: &Resources) -> Self {
        Self::of(borrowed.get(&Kind::CPUS), borrowed.get(&Kind::MEM))
    }

    fn of(cpus: u64, mem: u64) -> Self {
        match (cpus, mem) {
            (0, _) => Self::None,
            (_, 0) => Self::Cpus,
            _ => Self::CpusAndMem,
        }
    }

    /// A task's amounts as they are booked.
    pub(crate) fn book(self, mut amounts: Amounts) -> Amounts {
        for (lent, kind) in LENT.into_iter().take(self as usize) {
            amounts[lent] = std::mem::take(&mut amounts[kind]);
        }
        amounts
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Borrowing {
    /// What all agents lend.
    pub(crate) lendable: Amounts,
    /// The roles that have a borrower.
    pub(crate) roles: usize,
}

impl Allocator {
    /// Sets the most that borrowers may hold on an agent. An offline agent lends nothing.
    pub fn set_lendable(&mut self, key: AgentKey, lendable: &Resources) {
        let agent = &mut self.agents[key];
        let mut capacity = agent.capacity.unlent();
        for (lent, kind) in LENT.into_iter().filter(|_| agent.online) {
            capacity[lent] = lendable.get(&self.kinds.name(kind)).min(capacity[kind]);
        }
        let old = agent.replace_capacity(capacity);
        if old == capacity {
            return;
        }
        (agent.released, agent.requalified) = (true, true);
        self.borrowing.lendable = self.borrowing.lendable - &old.lent() + &capacity.lent();
        self.agents.touch(key);
        if self.borrowing.roles > 0 {
            self.claims.note_change();
            self.nesting.stale = true;
        }
        while let Some(grant) = self.overlent(key) {
            match self.grants[grant].stage {
                Stage::Hold => self.end_hold(grant),
                _ => self.take_back_offer(grant, RescindReason::NoLongerLent),
            }
        }
    }

    /// What all agents lend.
    pub fn lendable(&self) -> Resources {
        self.kinds.resources(&self.borrowing.lendable)
    }

    /// The part of a task's resources that is lent to it.
    pub fn borrowed(&self, task: GrantKey) -> Resources {
        self.kinds.resources(&self.grants[task].amounts.lent())
    }

    /// The hold, or else the newest offer, that what an agent lends no longer covers.
    fn overlent(&self, key: AgentKey) -> Option<GrantKey> {
        let agent = &self.agents[key];
        let totals = [(Stage::Hold, agent.books.held()), (Stage::Offer, agent.books.occupied())];
        totals.into_iter().find_map(|(stage, taken)| {
            let over = taken.saturating_sub(&agent.capacity);
            let (lent, _) = LENT
                .into_iter()
                .find(|&(lent, _)| over[lent] > 0 && agent.books.at(stage)[lent] > 0)?;
            let grants = agent.grants.iter().map(|&key| (key, &self.grants[key]));
            grants
                .filter(|(_, grant)| grant.stage == stage && grant.amounts[lent] > 0)
                .max_by_key(|&(key, grant)| (grant.since, key))
                .map(|(key, _)| key)
        })
    }

    /// Finds or makes a role's borrower. The caller must give it a member.
    pub(crate) fn borrower_of(&mut self, key: RoleKey) -> RoleKey {
        if let Some(borrower) = self.roles[key].borrower {
            return borrower;
        }
        let role = &self.roles[key];
        let (name, weighting) = (role.name.clone(), role.weighting.borrowing());
        let rank: Rank = self.scale.rank(&Amounts::ZERO, weighting);
        let borrower = self.roles.insert(Role::borrower(name, key, weighting, rank));
        self.order.ranking.insert((rank, borrower));
        self.roles[key].borrower = Some(borrower);
        self.borrowing.roles += 1;
        borrower
    }
}
