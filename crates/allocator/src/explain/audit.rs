//! What must hold after every allocation, for tests and simulations. It reads everything.

use offerd_resources::UNIT;

use crate::books::Books;
use crate::offers::{OfferPass, Offers, fit_in_free_room};
use crate::primitives::gpus::Device;
use crate::primitives::{AgentKey, Amounts, DemandKey, RoleKey, Stage, ensure};
use crate::quota::{borrowing, guarantees, limits};

pub(crate) fn audit(books: &Books, offers: &Offers) -> Result<(), String> {
    books.audit()?;
    for (key, _) in books.agents().iter() {
        is_within_capacity(books, key)?;
    }
    for (key, _) in books.roles().iter() {
        is_within_limit(books, key)?;
    }
    for (key, _) in books.demands().iter() {
        has_no_surplus(books, key)?;
        if offers.next_round().is_none() {
            is_not_neglected(books, offers, key)?;
        }
    }
    Ok(())
}

/// Only adopted tasks and borrowers can pass an agent's capacity, and then nothing more of that kind is given.
fn is_within_capacity(books: &Books, key: AgentKey) -> Result<(), String> {
    let agent = books.agent(key);
    let overbooks = |given: &Amounts, taken: &Amounts| {
        given.kinds().iter().any(|kind| taken[kind] > agent.capacity[kind])
    };
    ensure!(
        !overbooks(&agent.account.at(Stage::Offer), &agent.account.occupied()),
        "{key:?} is on offer past its capacity"
    );
    let kept = agent.kept.as_ref().map_or(Amounts::ZERO, |kept| kept.amounts);
    ensure!(
        !overbooks(&agent.account.at(Stage::Hold), &agent.account.held())
            && agent.capacity.contains(&kept),
        "{key:?} has a hold that can never fill"
    );
    let is_overbooked = |device: &Device| {
        let offered = device.at(Stage::Offer);
        offered > 0 && offered + device.at(Stage::Running) + device.at(Stage::Stopping) > UNIT
    };
    ensure!(
        !agent.gpus.devices().iter().any(is_overbooked),
        "a device of {key:?} is on offer past its capacity"
    );
    Ok(())
}

/// Only guaranteed tasks can stay beyond a limit that was lowered.
fn is_within_limit(books: &Books, key: RoleKey) -> Result<(), String> {
    let role = books.role(key);
    let Some(most) = &role.limit else { return Ok(()) };
    let subtree = books.roles().subtree(key).into_iter();
    let guaranteed = subtree.fold(Amounts::ZERO, |sum, role| sum + &books.role(role).guaranteed);
    let held = role.subtree.held();
    let over = held.saturating_sub(most).kinds();
    ensure!(
        over.iter().all(|kind| held[kind] == guaranteed[kind]),
        "{} is over its limit",
        role.name
    );
    Ok(())
}

fn has_no_surplus(books: &Books, key: DemandKey) -> Result<(), String> {
    let demand = books.demand(key);
    ensure!(
        demand.wanted == borrowing::part_of_count(books, key, books.demands().wanted(key)),
        "{key:?} has the wrong part of the count that its variants share"
    );
    ensure!(
        demand.wanted.is_none_or(|wanted| demand.promised() <= wanted),
        "{key:?} has more than it asked for"
    );
    let is_whole = |count| demand.gang.is_none_or(|size| count == 0 || count == size);
    ensure!(
        is_whole(demand.offered) && is_whole(demand.holds.len() as u64),
        "{key:?} has part of a gang"
    );
    Ok(())
}

/// No demand waits while there is free room that it could be offered.
fn is_not_neglected(books: &Books, offers: &Offers, key: DemandKey) -> Result<(), String> {
    if !offers.is_servable(books, key) || limits::in_the_way(books, key).is_some() {
        return Ok(());
    }
    let (demand, declines) = (books.demand(key), offers.declines());
    let usable = || guarantees::usable(books, key).map(|key| books.guarantee(key));
    if let Some(size) = demand.gang {
        let anywhere = demand.takes_revocable().then_some(None);
        let mut places = usable().map(|guarantee| guarantee.coverage.agent).chain(anywhere);
        let fits = |only| fit_in_free_room(books, declines, key, size, only, OfferPass::Leftovers);
        ensure!(
            !demand.holds.is_empty()
                || books.gathering_of(key).is_some()
                || places.all(|only| fits(only).is_none()),
            "{key:?} waits while its gang fits"
        );
        return Ok(());
    }
    let agent = books.fit(demand.shape).now.iter().find(|&agent| {
        !declines.refuses(books, key, agent)
            && (demand.takes_revocable() || usable().any(|guarantee| guarantee.holds_on(agent)))
    });
    ensure!(agent.is_none(), "{key:?} is {:?} while it could use {agent:?}", demand.status);
    Ok(())
}
