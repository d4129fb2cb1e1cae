//! GPU devices. A task has whole ones or part of one, so the sum of what is free is not enough to go by.

use offerd_resources::UNIT;

use super::Stage;

/// Thousandths of one device.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Portion {
    pub(crate) device: usize,
    pub(crate) amount: u64,
}

/// How much of one device is granted, by stage.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Device([u64; 4]);

impl Device {
    pub(crate) fn at(&self, stage: Stage) -> u64 {
        self.0[stage as usize]
    }

    /// What counts as taken when room is being made.
    pub(crate) fn held(&self) -> u64 {
        self.at(Stage::Hold) + self.at(Stage::Offer) + self.at(Stage::Running)
    }

    pub(crate) fn vacant(&self) -> u64 {
        UNIT.saturating_sub(
            self.at(Stage::Offer) + self.at(Stage::Running) + self.at(Stage::Stopping),
        )
    }

    pub(crate) fn free(&self) -> u64 {
        self.vacant().saturating_sub(self.at(Stage::Hold))
    }
}

/// An agent's devices. An adopted task can be on one that the agent no longer has.
#[derive(Debug, Clone, Default)]
pub(crate) struct Gpus {
    devices: Vec<Device>,
    present: usize,
}

impl Gpus {
    pub(crate) fn set_capacity(&mut self, gpus: u64) {
        self.present = (gpus / UNIT) as usize;
        self.devices.resize(self.devices.len().max(self.present), Device::default());
    }

    pub(crate) fn devices(&self) -> &[Device] {
        &self.devices[..self.present]
    }

    pub(crate) fn free(&self) -> impl Iterator<Item = u64> + Clone {
        self.devices().iter().map(Device::free)
    }

    pub(crate) fn post(&mut self, stage: Stage, portions: &[Portion], add: bool) {
        for &Portion { device, amount } in portions {
            self.devices.resize(self.devices.len().max(device + 1), Device::default());
            let sum = &mut self.devices[device].0[stage as usize];
            *sum = if add { *sum + amount } else { *sum - amount };
        }
    }
}

/// How many devices a task with `gpus` takes, and how much of each.
pub(crate) fn split(gpus: u64) -> (usize, u64) {
    (gpus.div_ceil(UNIT) as usize, gpus.min(UNIT))
}

/// How many tasks with `gpus` fit in what each device has room for.
pub(crate) fn slots(room: impl Iterator<Item = u64>, gpus: u64) -> u64 {
    match split(gpus) {
        (0, _) => u64::MAX,
        (count, each) => room.map(|room| room / each).sum::<u64>() / count as u64,
    }
}

/// The devices for one task. Part of a gpu goes on the fullest that has room, which keeps others whole.
pub(crate) fn choose(room: impl Iterator<Item = u64>, gpus: u64) -> Option<Vec<Portion>> {
    choose_by(room, gpus, |_, room| room)
}

/// Of the devices that have room, those that come first in `order`.
pub(crate) fn choose_by<K: Ord>(
    room: impl Iterator<Item = u64>,
    gpus: u64,
    order: impl Fn(usize, u64) -> K,
) -> Option<Vec<Portion>> {
    let (count, amount) = split(gpus);
    let mut roomy: Vec<_> =
        room.enumerate().take_while(|_| count > 0).filter(|&(_, room)| room >= amount).collect();
    roomy.sort_by_key(|&(device, room)| order(device, room));
    Some(roomy.get(..count)?.iter().map(|&(device, _)| Portion { device, amount }).collect())
}

/// Takes the devices for one task out of `room`.
pub(crate) fn take(room: &mut [u64], gpus: u64) -> Option<Vec<Portion>> {
    let portions = choose(room.iter().copied(), gpus)?;
    for portion in &portions {
        room[portion.device] -= portion.amount;
    }
    Some(portions)
}

pub(crate) fn amount_on(portions: &[Portion], device: usize) -> u64 {
    portions.iter().filter(|portion| portion.device == device).map(|portion| portion.amount).sum()
}
