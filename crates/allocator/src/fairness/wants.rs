//! What a role holds and wants, in a form that a revocation does not change.
//!
//! A revoked task is wanted again, so the sum of a demand's tasks and its count stays the same. Fair shares rest on
//! such sums, and so stand still while tasks move from one role to another.

use rustc_hash::FxHashMap;

use super::what_if::Supposed;
use crate::books::Books;
use crate::placement::gang_fit;
use crate::primitives::{Amounts, CPUS, DemandKey, GuaranteeKey, Loan, RoleKey, ShapeKey};
use crate::quota::limits;

/// Reading a demand takes about as long as this many looks at an agent.
const WORK_PER_DEMAND: usize = 10;

/// The wants of one role's own frameworks.
#[derive(Debug, Default)]
pub(super) struct Wants {
    /// What is charged to guarantees, or will be once the demands that wait for it are served.
    pub(super) guaranteed: Amounts,
    /// The tasks that no demand accounts for: they have outlived it, were adopted, or have another size.
    pub(super) others: Amounts,
    /// All other tasks, by shape.
    pub(super) counts: Vec<Count>,
    /// What it took to read them, in looks at an agent.
    pub(super) work: usize,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Count {
    pub(super) shape: ShapeKey,
    pub(super) held: u64,
    /// It includes `held`.
    pub(super) all: u64,
}

/// Reads the wants of one role after another, and shares the unused guarantees out among them.
pub(super) struct Survey<'a> {
    books: &'a Books,
    is_content: &'a mut dyn FnMut(DemandKey) -> bool,
    supposed: &'a Supposed,
    unused: FxHashMap<GuaranteeKey, Amounts>,
}

impl<'a> Survey<'a> {
    /// A demand that `is_content` turns room down, and so counts as wanting no more than it has.
    pub(super) fn new(
        books: &'a Books,
        is_content: &'a mut dyn FnMut(DemandKey) -> bool,
        supposed: &'a Supposed,
    ) -> Self {
        Self { books, is_content, supposed, unused: FxHashMap::default() }
    }

    /// Fills in `wants`, whose memory is used again. Stopping tasks count, as they will be wanted again. Paused
    /// tasks count whole, and their resumptions not at all.
    pub(super) fn read(&mut self, key: RoleKey, wants: &mut Wants) {
        let (books, role) = (self.books, self.books.role(key));
        let has_guaranteed = role.guaranteed != Amounts::ZERO;
        let (mut others, mut counted) = (role.account.allocated(), role.guaranteed);
        others[CPUS] += role.paused_cpus;
        wants.guaranteed = role.guaranteed;
        wants.counts.clear();
        wants.work = 0;
        let active =
            books.active_demands_in(key).filter(|&key| books.demand(key).resumes.is_none());
        let active = active.map(|key| {
            (key, books.demand(key).tasks, books.demand(key).wanted.unwrap_or(u64::MAX), true)
        });
        let people = books.members_of(key).filter(|&member| books.member(member).is_person());
        let quiet = people.flat_map(|member| books.backlogs().quiet(member));
        let quiet = quiet.map(|jobs| (jobs.example(), jobs.tasks(), jobs.wanted(), false));
        for (key, held, wanted, is_active) in active.chain(quiet) {
            let (demand, task) = (books.demand(key), &books.shape_of(key).amounts);
            let wants_more = wanted > 0
                && demand.loan != Loan::CpusAndMem
                && !would_be_hopeless(books, key, self.supposed)
                && !(is_active && (self.is_content)(key));
            // It takes a pass over the agents to find that a gang can never fit.
            let is_given_up = demand.gang.is_some() && wanted > 0 && !wants_more;
            wants.work += WORK_PER_DEMAND + if is_given_up { books.agents().len() } else { 0 };
            let mut more = if wants_more { wanted } else { 0 };
            let promised = demand.holds.iter().chain(demand.offers.iter());
            for grant in promised.take_while(|_| has_guaranteed).map(|(_, key)| books.grant(key)) {
                if grant.guarantee.is_some() {
                    others += &grant.amounts;
                    more = more.saturating_sub(grant.slots);
                }
            }
            more -= self.draw_on_guarantees(key, more, &mut wants.guaranteed);
            let more = if self.supposed.takes_revocable(books, key) { more } else { 0 };
            counted += &task.times(held);
            if held > 0 || more > 0 {
                let all = held.saturating_add(more);
                wants.counts.push(Count { shape: demand.loosest(), held, all });
            }
        }
        wants.others = others.saturating_sub(&counted);
        wants.counts.sort_unstable_by_key(|count| count.shape);
        wants.counts.dedup_by(|next, kept| {
            if next.shape == kept.shape {
                (kept.held, kept.all) = (kept.held + next.held, kept.all.saturating_add(next.all));
            }
            next.shape == kept.shape
        });
    }

    /// Adds to `guaranteed` as many of `tasks` as unused guarantees would cover, and returns that number.
    fn draw_on_guarantees(&mut self, key: DemandKey, tasks: u64, guaranteed: &mut Amounts) -> u64 {
        let (books, demand) = (self.books, self.books.demand(key));
        if tasks == 0 || !demand.takes_guarantee() || books.guarantees().is_empty() {
            return 0;
        }
        let (shape, capable) = (books.shape_of(key), &books.fit(demand.loosest()).capable);
        let mut drawn = 0;
        for key in books.roles().guarantees_of(demand.role) {
            let guarantee = books.guarantee(key);
            let unused = self.unused.entry(key).or_insert_with(|| guarantee.unused());
            let is_usable = |agent| capable.contains(agent) && books.agent(agent).online;
            if guarantee.covers(unused, &shape.amounts)
                && guarantee.coverage.agent.is_none_or(is_usable)
            {
                let count =
                    shape.count_in(unused).min(tasks - drawn) / demand.size() * demand.size();
                *unused -= &shape.amounts.times(count);
                drawn += count;
            }
        }
        *guaranteed += &shape.amounts.times(drawn);
        drawn
    }
}

/// Whether no amount of waiting can help a demand, but only a change of agents or of policy. Such a demand
/// adds nothing to what its role is owed.
pub(crate) fn is_hopeless(books: &Books, key: DemandKey) -> bool {
    would_be_hopeless(books, key, &Supposed::default())
}

fn would_be_hopeless(books: &Books, key: DemandKey, supposed: &Supposed) -> bool {
    let (demand, serving) = (books.demand(key), books.serving(key));
    let is_covered = |key| {
        let guarantee = books.guarantee(key);
        guarantee.covers(&guarantee.coverage.size, &serving)
    };
    !gang_fit::could_ever_fit(books, demand.loosest())
        || limits::over(books, demand.role)
            .any(|(role, most, _)| !supposed.limit_of(role).unwrap_or(most).contains(&serving))
        || !(supposed.takes_revocable(books, key)
            || books.roles().guarantees_of(demand.role).any(is_covered))
}
