//! Checks a framework's answer to offers, and works out the tasks to book for it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use offerd_resources::Resources;

use crate::books::Books;
use crate::primitives::{Amounts, DemandKey, GPUS, GrantKey, Loan, Stage, gpus};
use crate::quota::guarantees;
use crate::state::{Answer, Grant, Run, TaskTerms};

/// A task to book on accepted offers.
#[derive(Debug, Clone, Copy)]
pub struct NewTask<'a> {
    /// The demand that it counts toward. It has the framework and role of the offers.
    pub demand: DemandKey,
    /// What it takes.
    pub resources: &'a Resources,
    /// How it gives way.
    pub terms: TaskTerms,
}

/// Why tasks cannot be booked on offers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BadAnswer {
    /// They need more than the offers hold.
    ExceedsOffers,
    /// One takes only guaranteed resources, and no guarantee has room for it.
    NotGuaranteed,
    /// The offers hold enough gpus, but not on the devices that they need.
    SplitGpus,
    /// One has constraints, and its demand has no offer among them, or none with a slot for it.
    NotItsOffer,
    /// A borrowed offer is not alone, or a task's demand does not take the class of the offers.
    WrongClass,
}

/// The offers are distinct, and of one framework, role and agent.
pub(crate) fn check<'a>(
    books: &Books,
    offers: &'a [GrantKey],
    tasks: &[NewTask<'_>],
    filter: Duration,
) -> Result<Answer<'a>, BadAnswer> {
    let offered = Offered { books, keys: offers };
    offered.check_classes(tasks)?;
    offered.check_constraints(tasks)?;

    let agent = offered.first().agent;
    let gives_way_at = offered.iter().filter_map(|offer| offer.run().gives_way_at).min();
    let min_run = offered.iter().map(|offer| offer.min_run).max().unwrap_or_default();
    let mut left = offered.iter().fold(Amounts::ZERO, |sum, offer| sum + &offer.amounts);
    let mut grants = Vec::with_capacity(tasks.len());
    for task in tasks {
        let task = &NewTask { demand: offered.variant_of(task)?, ..*task };
        let amounts = amounts_to_book(books, task)
            .filter(|amounts| left.contains(amounts))
            .ok_or(BadAnswer::ExceedsOffers)?;
        left -= &amounts;
        let demand = books.demand(task.demand);
        let mut grant =
            Grant::of((task.demand, demand), Stage::Running, agent, amounts, books.now());
        (grant.priority, grant.min_run) = (task.terms.priority, min_run);
        grant.set_run(Run { gives_way_at, ..Run::of(task.terms) });
        grant.takes_guarantee = demand.takes_guarantee();
        grants.push(grant);
    }
    if !grants.is_empty() {
        offered.assign_devices(&mut grants)?;
        offered.assign_guarantees(&mut grants)?;
    }

    Ok(Answer { offers, tasks: grants, left, filter })
}

/// The offers that one answer is to.
struct Offered<'a> {
    books: &'a Books,
    keys: &'a [GrantKey],
}

impl Offered<'_> {
    fn iter(&self) -> impl Iterator<Item = &Grant> {
        self.keys.iter().map(|&key| self.books.grant(key))
    }

    fn first(&self) -> &Grant {
        self.books.grant(self.keys[0])
    }

    /// The variant of a task's demand that has the same loan as these offers.
    fn variant_of(&self, task: &NewTask<'_>) -> Result<DemandKey, BadAnswer> {
        let loan = self.books.demand(self.first().demand).loan;
        self.books.demands().variant_with(task.demand, loan).ok_or(BadAnswer::WrongClass)
    }

    fn check_classes(&self, tasks: &[NewTask<'_>]) -> Result<(), BadAnswer> {
        if self.keys.len() > 1 && self.iter().any(Grant::is_borrowed) {
            return Err(BadAnswer::WrongClass);
        }
        tasks.iter().try_for_each(|task| self.variant_of(task).map(drop))
    }

    /// Constraints are tested when an offer is made, so only a demand's own offers are known to meet them.
    /// Under a cap, that is known only for as many tasks as the offers have slots.
    fn check_constraints(&self, tasks: &[NewTask<'_>]) -> Result<(), BadAnswer> {
        let musts = |key| &self.books.shape(self.books.demand(key).loosest()).constraints;
        let mut launches = BTreeMap::<_, u64>::new();
        for task in tasks.iter().filter(|task| !musts(task.demand).rules.is_empty()) {
            *launches.entry(self.variant_of(task)?).or_default() += 1;
        }
        for (key, launches) in launches {
            let own = self.iter().filter(|offer| offer.demand == key);
            let needed = if musts(key).is_capped() { launches } else { 1 };
            if own.map(|offer| offer.slots).sum::<u64>() < needed {
                return Err(BadAnswer::NotItsOffer);
            }
        }
        Ok(())
    }

    /// Gives the tasks the devices that are on offer, the largest task first.
    fn assign_devices(&self, tasks: &mut [Grant]) -> Result<(), BadAnswer> {
        let mut tasks: Vec<_> = tasks.iter_mut().filter(|task| task.amounts[GPUS] > 0).collect();
        if tasks.is_empty() {
            return Ok(());
        }
        let mut room = vec![0; self.books.agent(self.first().agent).gpus.devices().len()];
        for portion in self.iter().flat_map(|offer| &offer.gpus) {
            room[portion.device] += portion.amount;
        }
        tasks.sort_by_key(|task| Reverse(task.amounts[GPUS]));
        for task in tasks {
            task.gpus = gpus::take(&mut room, task.amounts[GPUS]).ok_or(BadAnswer::SplitGpus)?;
        }
        Ok(())
    }

    /// Charges each task that fits to a guarantee: first the tasks that take nothing else, and then the others
    /// in the order of their launches. They may always use the part of a guarantee that the offers had.
    fn assign_guarantees(&self, tasks: &mut [Grant]) -> Result<(), BadAnswer> {
        let books = self.books;
        let room_in = |key| {
            let is_spoken_for = guarantees::is_spoken_for(books, key);
            let unused = if is_spoken_for { Amounts::ZERO } else { books.guarantee(key).unused() };
            let charged = self.iter().filter(|offer| offer.guarantee == Some(key));
            (key, charged.fold(unused, |room, offer| room + &offer.amounts))
        };
        let mut rooms: Vec<_> = books
            .roles()
            .guarantees_of(books.role_of(self.first()))
            .filter(|&key| books.guarantee(key).holds_on(self.first().agent))
            .map(room_in)
            .collect();
        for takes_revocable in [false, true] {
            for task in tasks.iter_mut().filter(|task| {
                task.takes_guarantee
                    && books.demand(task.demand).takes_revocable() == takes_revocable
            }) {
                let covers =
                    |(key, room): &&mut _| books.guarantee(*key).covers(room, &task.amounts);
                match rooms.iter_mut().find(covers) {
                    Some((key, room)) => {
                        (task.guarantee, *room) = (Some(*key), *room - &task.amounts)
                    }
                    None if takes_revocable => {}
                    None => return Err(BadAnswer::NotGuaranteed),
                }
            }
        }
        Ok(())
    }
}

/// `None` if no offer could hold the task.
fn amounts_to_book(books: &Books, task: &NewTask<'_>) -> Option<Arc<Amounts>> {
    let shape = books.shape_of(task.demand);
    if !shape.kinds.is_empty() && shape.resources == *task.resources {
        return Some(shape.amounts.clone());
    }
    let amounts = shape.constraints.loan.book(books.kinds().amounts(task.resources)?);
    // A task with no cpus would have borrowed nothing, so it cannot be launched on a borrowed offer.
    (shape.borrows() == (Loan::in_books(&amounts) != Loan::None)).then(|| Arc::new(amounts))
}
