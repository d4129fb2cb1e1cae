//! Works every sum and index out again from the grants, for tests and simulations.

use offerd_resources::UNIT;
use slotmap::SecondaryMap;

use crate::Allocator;
use crate::amounts::{Amounts, KindSet};
use crate::books::{Books, Stage};
use crate::drf::Place;
use crate::gpus::Device;
use crate::round::Pass;

macro_rules! ensure {
    ($holds:expr, $($message:tt)*) => {
        if !$holds {
            return Err(format!($($message)*));
        }
    };
}

impl Allocator {
    /// Checks the allocator against itself, right after [`Allocator::allocate`]. It reads everything.
    pub fn audit(&self) -> Result<(), String> {
        self.audit_books()?;
        self.audit_order()?;
        self.audit_policy()?;
        self.audit_demands()
    }

    fn audit_books(&self) -> Result<(), String> {
        let mut total = Books::default();
        let mut agents = vec![Books::default(); self.agents.len()];
        let (mut members, mut roles) =
            (SecondaryMap::<_, Books>::new(), SecondaryMap::<_, Books>::new());
        for grant in self.grants.values() {
            let member = members.entry(grant.member).ok_or("a grant has no member")?.or_default();
            let role = roles
                .entry(self.members[grant.member].role)
                .ok_or("a member has no role")?
                .or_default();
            for books in [&mut total, &mut agents[grant.agent.index()], member, role] {
                books.post(grant.stage, KindSet::ALL, &grant.amounts, true);
            }
        }
        ensure!(self.audit_lineups(), "a lineup is off");
        ensure!(self.audit_labels(), "the labels are miscounted");
        ensure!(total == self.books, "the cluster's books are not the sum of its grants");
        for (key, agent) in self.agents.iter() {
            ensure!(agent.books == agents[key.index()], "the books of {key:?} are off");
            ensure!(
                agent.grants.iter().all(|&grant| self.grants[grant].agent == key),
                "{key:?} lists a stray grant"
            );
            let borrowers = agent
                .grants
                .iter()
                .map(|&grant| &self.grants[grant])
                .filter(|grant| grant.is_borrowed() && grant.stage != Stage::Leaving);
            ensure!(
                agent.borrowers == borrowers.fold(Amounts::ZERO, |sum, grant| sum + &grant.amounts),
                "the borrowers of {key:?} are off"
            );
            // Only adopted tasks and borrowers can pass the capacity, and then nothing more of that kind is given.
            let (occupied, held) = (agent.books.occupied(), self.held_on(key));
            // A gathering hold waits for such tasks to end, as for any others.
            let made_room = agent.books.at(Stage::Hold) - &self.gathering_on(key);
            let over = |given: &Amounts, taken: &Amounts| {
                given.kinds().iter().any(|kind| taken[kind] > agent.capacity[kind])
            };
            ensure!(
                !over(&agent.books.at(Stage::Offer), &occupied),
                "{key:?} is on offer past its capacity"
            );
            ensure!(
                !over(&made_room, &held) && agent.capacity.contains(&self.gathering_on(key)),
                "{key:?} has a hold that can never fill"
            );
            let mut devices = agent.gpus.clone();
            agent
                .grants
                .iter()
                .map(|&grant| &self.grants[grant])
                .for_each(|grant| devices.post(grant.stage, &grant.gpus, false));
            ensure!(
                devices.devices().iter().all(|&device| device == Device::default()),
                "the devices of {key:?} are off"
            );
            let overbooked = |device: &Device| {
                device.at(Stage::Offer) > 0
                    && device.at(Stage::Offer)
                        + device.at(Stage::Running)
                        + device.at(Stage::Leaving)
                        > UNIT
            };
            ensure!(
                !agent.gpus.devices().iter().any(overbooked),
                "a device of {key:?} is on offer past its capacity"
            );
        }
        for (key, member) in &self.members {
            ensure!(
                member.books == members.remove(key).unwrap_or_default(),
                "the books of {key:?} are off"
            );
            ensure!(member.grants > 0 || !member.demands.is_empty(), "{key:?} is idle");
        }
        for (key, role) in &self.roles {
            ensure!(
                role.books == roles.remove(key).unwrap_or_default(),
                "the books of {} are off",
                role.name
            );
        }
        Ok(())
    }

    fn audit_policy(&self) -> Result<(), String> {
        for (key, role) in &self.roles {
            let family = self.family(key);
            let sum = |stage| {
                family
                    .iter()
                    .fold(Amounts::ZERO, |sum, &role| sum + &self.roles[role].books.at(stage))
            };
            let stages = [Stage::Hold, Stage::Offer, Stage::Running, Stage::Leaving];
            ensure!(
                stages.into_iter().all(|stage| sum(stage) == role.family.at(stage)),
                "the family of {} is off",
                role.name
            );
            // Only guaranteed tasks can stay beyond a limit that was lowered.
            let guaranteed =
                family.iter().fold(Amounts::ZERO, |sum, &role| sum + &self.roles[role].guaranteed);
            let (held, most) =
                (role.family.held(), role.limit.as_ref().map_or(Amounts::MAX, |limit| limit.most));
            let over = held.saturating_sub(&most).kinds();
            ensure!(
                over.iter().all(|kind| held[kind] == guaranteed[kind]),
                "{} is over its limit",
                role.name
            );
        }
        for (key, guarantee) in &self.guarantees.all {
            let charged = self.grants.values().filter(|grant| grant.guarantee == Some(key));
            let name = &self.roles[guarantee.role].name;
            ensure!(
                charged.fold(Amounts::ZERO, |sum, grant| sum + &grant.amounts) == guarantee.used,
                "the guarantee of {name} is off"
            );
        }
        Ok(())
    }

    fn audit_order(&self) -> Result<(), String> {
        ensure!(self.order.ranking.len() == self.roles.len(), "the ranking has a stray role");
        for (key, role) in &self.roles {
            let rank = self.scale.rank(&role.books.held(), role.weighting);
            ensure!(
                self.order.ranking.contains(&(rank, key)),
                "{} is filed under an old rank",
                role.name
            );
        }
        for (key, shape) in self.shapes.iter() {
            let queued = self
                .demands
                .iter()
                .filter(|(_, demand)| demand.shape == key && demand.place == Place::Queued);
            let first = queued.map(|(demand, _)| self.standing(demand)).min();
            ensure!(self.head(key) == first, "the wrong demand is first for {}", shape.resources);
            ensure!(
                !shape.dormant || shape.unfinished == 0,
                "{} is wanted and dormant",
                shape.resources
            );
            for (agent_key, agent) in self.agents.iter().filter(|_| !shape.dormant) {
                let allowed = shape.fits_in(&agent.most())
                    && shape.terms.unmeetable(agent_key, &self.domains).is_none()
                    && shape.terms.failed(agent_key, &self.domains, &self.labels).is_none();
                let right = agent.room == agent.free()
                    && shape.allowed.contains(agent_key) == allowed
                    && shape.fits.contains(agent_key) == (allowed && shape.fits_on(agent))
                    && shape.fits_soon.contains(agent_key)
                        == (allowed && shape.fits_in(&agent.free_soon()));
                ensure!(right, "{} is wrong about the room on {agent_key:?}", shape.resources);
            }
        }
        Ok(())
    }

    fn audit_demands(&self) -> Result<(), String> {
        ensure!(self.audit_siblings(), "siblings have shared out their count wrongly");
        for (key, demand) in &self.demands {
            let slots: u64 = demand.offers.iter().map(|&(_, offer)| self.grants[offer].slots).sum();
            ensure!(slots == demand.offered, "{key:?} has miscounted its offers");
            let promised = slots + demand.holds.len() as u64;
            ensure!(
                demand.wanted.is_none_or(|wanted| promised <= wanted),
                "{key:?} has more than it asked for"
            );
            let is_whole = |count| demand.gang.is_none_or(|size| count == 0 || count == size);
            ensure!(
                is_whole(slots) && is_whole(demand.holds.len() as u64),
                "{key:?} has part of a gang"
            );
            if self.is_servable(key)
                && self.limit_in_the_way(key).is_none()
                && self.next_round.is_none()
            {
                if let Some(size) = demand.gang {
                    let mut places = self
                        .usable_guarantees(key)
                        .map(|guarantee| self.guarantees[guarantee].agent)
                        .chain(demand.takes_revocable().then_some(None));
                    let fits = places
                        .any(|only| self.free_seats(key, size, only, Pass::Leftovers).is_some());
                    ensure!(!fits || !demand.holds.is_empty(), "{key:?} waits while its gang fits");
                    continue;
                }
                let guaranteed = |agent| {
                    self.usable_guarantees(key)
                        .any(|guarantee| self.guarantees[guarantee].holds_on(agent))
                };
                let mut free = self.shapes[demand.shape]
                    .fits
                    .iter()
                    .filter(|&agent| !self.refuses(key, agent));
                let usable = free.find(|&agent| demand.takes_revocable() || guaranteed(agent));
                ensure!(usable.is_none(), "{key:?} waits while it could use {usable:?}");
            }
        }
        Ok(())
    }
}
