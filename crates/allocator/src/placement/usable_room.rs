//! How much of an agent's free room a shape could use. `balance.rs` chooses agents by it.
//!
//! The value has two parts: what a run of such tasks would fill, and, if even one fits, all the room that is
//! open to the shape. The first keeps cpus and memory in proportion. The second keeps room for large tasks,
//! and is the measure of Weng et al., "Beware of Fragmentation" (2023).
//!
//! This is the hottest code of a placement, so several agents are valued at once, in arrays that the compiler
//! can turn into vector instructions.

use offerd_resources::UNIT;

use crate::books::Books;
use crate::primitives::gpus::{self, Gpus};
use crate::primitives::{AgentKey, Amounts, GPUS, KindSet, Vector};

/// Just under one task, so that rounding cannot rule out a task that fits exactly.
const ONE: f64 = 1.0 - 1e-12;

/// The number of agents that are valued together.
pub(super) const WIDTH: usize = 16;

/// A figure for each of those agents, and then again for each with the task on it.
pub(super) type Lanes = [f64; 2 * WIDTH];

/// A shape, made ready for valuing room.
#[derive(Debug, Clone)]
pub(super) struct Pattern {
    /// The kinds that it asks for, other than gpus.
    kinds: KindSet,
    /// Each of those kinds, with one divided by the amount that a task needs.
    needs: Vec<(usize, f64)>,
    gpus: u64,
    /// The worth of one task.
    worth: f64,
}

/// What is free of an agent's gpus.
#[derive(Debug, Clone, Default)]
struct Devices {
    /// The number of devices that are wholly free, and what is free of each of the others.
    whole: u32,
    parts: Vec<u32>,
}

/// What is free on a few agents. One batch is loaded again and again, to save allocating it.
#[derive(Debug, Clone, Default)]
pub(super) struct Batch {
    /// By kind.
    columns: Vec<Lanes>,
    devices: [Devices; 2 * WIDTH],
    /// The worth of what is free of these kinds. It is cached, as most patterns ask for the same kinds.
    open: Option<(KindSet, Lanes)>,
}

impl Devices {
    fn set(&mut self, devices: &Gpus) {
        self.whole = devices.free().filter(|&free| free == UNIT).count() as u32;
        self.parts.clear();
        self.parts
            .extend(devices.free().filter(|free| (1..UNIT).contains(free)).map(|free| free as u32));
    }

    /// Takes the devices that [`gpus::choose`] would pick for a task.
    fn take(&mut self, gpus: u64) {
        let (count, each) = gpus::split(gpus);
        match self.parts.iter_mut().filter(|part| u64::from(**part) >= each).min() {
            Some(part) => *part -= each as u32,
            None => {
                self.whole -= count as u32;
                if (1..UNIT).contains(&each) {
                    self.parts.push((UNIT - each) as u32);
                }
            }
        }
    }

    /// How many tasks with `gpus` fit, and the thousandths that are open to them.
    fn room_for(&self, gpus: u64) -> (f64, f64) {
        let each = gpus.min(UNIT) as u32;
        let parts = self.parts.iter().copied().filter(|&part| part >= each);
        let portions =
            self.whole * (UNIT as u32 / each) + parts.clone().map(|part| part / each).sum::<u32>();
        (
            (portions / gpus.div_ceil(UNIT) as u32).into(),
            (self.whole * UNIT as u32 + parts.sum::<u32>()).into(),
        )
    }
}

impl Pattern {
    pub(super) fn new(shape: &Amounts, worth: &Vector) -> Self {
        let kinds: KindSet = shape.kinds().iter().filter(|&kind| kind != GPUS).collect();
        let needs = kinds.iter().map(|kind| (kind, (shape[kind] as f64).recip())).collect();
        Self { kinds, needs, gpus: shape[GPUS], worth: worth_of(shape, worth) }
    }

    pub(super) fn has_gpus(&self) -> bool {
        self.gpus > 0
    }

    /// Adds the value of each room for this shape, times `weight`.
    pub(super) fn add_values(
        &self,
        weight: f64,
        batch: &mut Batch,
        worth: &Vector,
        sums: &mut Lanes,
    ) {
        let Batch { columns, devices, open, .. } = batch;
        open.take_if(|(kinds, _)| *kinds != self.kinds);
        let (_, open) = open.get_or_insert_with(|| {
            let mut open = Lanes::default();
            for kind in self.kinds.iter() {
                for (open, free) in open.iter_mut().zip(&columns[kind]) {
                    *open += free * worth[kind];
                }
            }
            (self.kinds, open)
        });
        // The value is zero unless a task fits. An `if` would keep the loops below from being vectorised.
        let of_task = self.worth;
        let value = |tasks: f64, open: f64| {
            let mask = u64::from(tasks >= ONE).wrapping_neg();
            f64::from_bits(((tasks * of_task + open) * weight).to_bits() & mask)
        };

        // Nearly every shape asks for just cpus and memory.
        if let (&[(a, of_a), (b, of_b)], 0) = (&*self.needs, self.gpus) {
            let (a, b) = (&columns[a], &columns[b]);
            for lane in 0..2 * WIDTH {
                sums[lane] += value(lesser(a[lane] * of_a, b[lane] * of_b), open[lane]);
            }
            return;
        }
        let (mut tasks, mut open) = ([f64::MAX; 2 * WIDTH], *open);
        for &(kind, of_one) in &self.needs {
            for (tasks, free) in tasks.iter_mut().zip(&columns[kind]) {
                *tasks = lesser(*tasks, free * of_one);
            }
        }
        for lane in (0..2 * WIDTH).filter(|_| self.gpus > 0) {
            if tasks[lane] >= ONE {
                let (most, free) = devices[lane].room_for(self.gpus);
                (tasks[lane], open[lane]) =
                    (lesser(tasks[lane], most), open[lane] + free * worth[GPUS]);
            }
        }
        for lane in 0..2 * WIDTH {
            sums[lane] += value(tasks[lane], open[lane]);
        }
    }
}

/// Compiles to one instruction. `f64::min` does not, because it must handle NaN.
fn lesser(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}

pub(super) fn worth_of(amounts: &Amounts, worth: &Vector) -> f64 {
    amounts.kinds().iter().map(|kind| amounts[kind] as f64 * worth[kind]).sum()
}

impl Batch {
    /// Loads the room of up to [`WIDTH`] agents, each as it is and as it would be with `task` on it.
    /// The devices are dear to read, so they are loaded only `with_gpus`.
    pub(super) fn load(
        &mut self,
        books: &Books,
        agents: &[AgentKey],
        task: &Amounts,
        with_gpus: bool,
    ) {
        self.columns.resize(books.kinds().len(), Lanes::default());
        self.open = None;
        let kinds = books.scale().total.kinds();
        for kind in kinds.iter() {
            let (column, taken) = (&mut self.columns[kind], task[kind] as f64);
            for (lane, &agent) in agents.iter().enumerate() {
                let free = books.rooms().free_as_float(agent, kind);
                (column[lane], column[WIDTH + lane]) = (free, free - taken);
            }
        }
        if with_gpus && kinds.contains(GPUS) {
            for (lane, &agent) in agents.iter().enumerate() {
                self.devices[lane].set(&books.agent(agent).gpus);
                let (before, after) = self.devices.split_at_mut(WIDTH);
                after[lane].whole = before[lane].whole;
                after[lane].parts.clone_from(&before[lane].parts);
                after[lane].take(task[GPUS]);
            }
        }
    }
}
