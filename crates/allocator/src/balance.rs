//! `balance`: a task goes where it takes the least from what other tasks could use.
//!
//! Free room is *stranded* for a shape if that shape could not use it. Each agent's room is valued
//! by how much of it the shapes in demand could use, and a task goes where that value falls least.
//! For one shape the value has two parts: what a run of such tasks would fill, and, if even one
//! fits, all the room that is open to it. The first keeps cpus and memory in proportion. The second
//! keeps room for large tasks, and is the measure of Weng et al., "Beware of Fragmentation" (2023).
//!
//! Half the weight goes to the shapes that are waiting now, and half to those of `mix.rs`. Floating
//! point only ranks the agents: whether a task fits is never decided here.

use offerd_resources::UNIT;

use crate::agent_set::AgentSet;
use crate::agents::Agent;
use crate::amounts::{Amounts, GPUS, KindSet};
use crate::fluid::Vector;
use crate::{AgentKey, Allocator, ShapeKey, gpus, mix};

/// The waiting shapes that are taken into account.
pub(crate) const WAITING: usize = 16;

/// Losses that differ by less than this fraction of the task are ties.
const TIE: f64 = 1.0 / 4096.0;

/// A task that fits exactly must not be rounded out.
const ONE: f64 = 1.0 - 1e-12;

/// The agents that are valued together, so that the processor can take several at once.
const WIDTH: usize = 16;

/// A figure for each of those agents, and then again for each with the task on it.
type Lanes = [f64; 2 * WIDTH];

/// A shape, made ready for valuing room.
#[derive(Debug, Clone)]
pub(crate) struct Pattern {
    /// Those that it asks for, but gpus.
    kinds: KindSet,
    /// For each of those: its column in a [`Panel`], and the tasks that one of it is enough for.
    needs: Vec<(usize, f64)>,
    gpus: u64,
    /// Of one task.
    worth: f64,
}

/// What is free of an agent's gpus.
#[derive(Debug, Clone, Default)]
struct Devices {
    /// Those that are wholly free, and what is free of each of the others.
    whole: u32,
    parts: Vec<u32>,
}

/// What is free on a few agents. It is kept for its memory, while the cluster has the same kinds.
#[derive(Debug, Clone, Default)]
pub(crate) struct Panel {
    /// By kind.
    columns: Vec<Lanes>,
    devices: [Devices; 2 * WIDTH],
    /// The worth of what is free of some kinds. Most patterns ask for the same as the last.
    open: Option<(KindSet, Lanes)>,
}

impl Devices {
    fn set(&mut self, agent: &Agent) {
        self.whole = agent.gpus.free().filter(|&free| free == UNIT).count() as u32;
        self.parts.clear();
        self.parts.extend(
            agent.gpus.free().filter(|free| (1..UNIT).contains(free)).map(|free| free as u32),
        );
    }

    /// Those that [`gpus::choose`] picks.
    fn take(&mut self, gpus: u64) {
        let (count, each) = gpus::split(gpus);
        match self.parts.iter_mut().filter(|part| u64::from(**part) >= each).min() {
            Some(part) => *part -= each as u32,
            None => {
                self.whole -= count as u32;
                self.parts.extend((1..UNIT).contains(&each).then(|| (UNIT - each) as u32));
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
    pub(crate) fn new(shape: &Amounts, worth: &Vector) -> Self {
        let kinds: KindSet = shape.kinds().iter().filter(|&kind| kind != GPUS).collect();
        let needs = kinds.iter().map(|kind| (kind, (shape[kind] as f64).recip())).collect();
        Self { kinds, needs, gpus: shape[GPUS], worth: worth_of(shape, worth) }
    }

    /// Adds the value of each room for this shape, times `weight`.
    fn add_values(&self, weight: f64, panel: &mut Panel, worth: &Vector, sums: &mut Lanes) {
        let Panel { columns, devices, open, .. } = panel;
        open.take_if(|(kinds, _)| *kinds != self.kinds);
        let (_, open) = open.get_or_insert_with(|| {
            let mut open = Lanes::default();
            for kind in self.kinds.iter() {
                open.iter_mut()
                    .zip(&columns[kind])
                    .for_each(|(open, free)| *open += free * worth[kind]);
            }
            (self.kinds, open)
        });
        let value = |tasks: f64, open: f64| {
            if tasks >= ONE { (tasks * self.worth + open) * weight } else { 0.0 }
        };

        if let (&[(a, of_a), (b, of_b)], 0) = (&*self.needs, self.gpus) {
            let (a, b) = (&columns[a], &columns[b]);
            return (0..2 * WIDTH).for_each(|lane| {
                sums[lane] += value(lesser(a[lane] * of_a, b[lane] * of_b), open[lane])
            });
        }
        let (mut tasks, mut open) = ([f64::MAX; 2 * WIDTH], *open);
        for &(kind, of_one) in &self.needs {
            tasks
                .iter_mut()
                .zip(&columns[kind])
                .for_each(|(tasks, free)| *tasks = lesser(*tasks, free * of_one));
        }
        for lane in (0..2 * WIDTH).filter(|_| self.gpus > 0) {
            if tasks[lane] >= ONE {
                let (most, free) = devices[lane].room_for(self.gpus);
                (tasks[lane], open[lane]) =
                    (lesser(tasks[lane], most), open[lane] + free * worth[GPUS]);
            }
        }
        (0..2 * WIDTH).for_each(|lane| sums[lane] += value(tasks[lane], open[lane]));
    }
}

/// One instruction, which `f64::min` is not.
fn lesser(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}

pub(crate) fn worth_of(amounts: &Amounts, worth: &Vector) -> f64 {
    amounts.kinds().iter().map(|kind| amounts[kind] as f64 * worth[kind]).sum()
}

/// The shapes that are waiting now.
struct Waiting<'a> {
    /// Of each.
    weight: f64,
    /// A bit for each shape of the mix that is among them.
    in_mix: u128,
    others: Vec<(&'a AgentSet, Pattern)>,
}

const _: () = assert!(mix::SHAPES <= u128::BITS as usize);

impl Allocator {
    /// Ties go to the emptiest agent, or for a shape with gpus to the fullest.
    pub(crate) fn least_stranding(
        &mut self,
        key: ShapeKey,
        candidates: &[AgentKey],
    ) -> Option<AgentKey> {
        if candidates.len() < 2 {
            return candidates.first().copied();
        }
        self.refresh_mix();
        self.mix.test(candidates, &self.domains);
        let mut panel = self.panel.take().unwrap_or_default();
        let (task, waiting) = (&*self.shapes[key].amounts, self.waiting_beside(key));
        let ties_in_one = (worth_of(task, &self.scale.worth) * TIE).recip();
        let mut best = None;
        for agents in candidates.chunks(WIDTH) {
            self.fill_panel(&mut panel, agents, task);
            for (&agent, loss) in agents.iter().zip(self.losses(&mut panel, agents, &waiting)) {
                let taken = if task[GPUS] > 0 {
                    self.agents[agent].room[GPUS]
                } else {
                    self.rooms.load(agent).into()
                };
                let order = (((loss * ties_in_one + 0.5) as i64).max(0), taken);
                if best.is_none_or(|(least, _)| order < least) {
                    best = Some((order, agent));
                }
            }
        }
        self.panel = Some(panel);
        best.map(|(_, agent)| agent)
    }

    fn waiting_beside(&self, key: ShapeKey) -> Waiting<'_> {
        let shapes = self.shapes.following().filter(|&(other, shape)| {
            other != key && shape.is_awaited() && !shape.kinds.is_empty() && !shape.borrows()
        });
        let (mut count, mut in_mix, mut others) = (0, 0, Vec::new());
        for (_, shape) in shapes.take(WAITING) {
            count += 1;
            match shape.in_mix.map(|place| 1 << place).filter(|bit| in_mix & bit == 0) {
                Some(bit) => in_mix |= bit,
                None => {
                    others.push((&shape.allowed, Pattern::new(&shape.amounts, &self.scale.worth)))
                }
            }
        }
        Waiting { weight: f64::from(count.max(1)).recip(), in_mix, others }
    }

    fn fill_panel(&self, panel: &mut Panel, agents: &[AgentKey], task: &Amounts) {
        panel.columns.resize(self.kinds.len(), Lanes::default());
        panel.open = None;
        let kinds = self.scale.total.kinds();
        for (kind, column) in
            panel.columns.iter_mut().enumerate().filter(|(kind, _)| kinds.contains(*kind))
        {
            let taken = task[kind] as f64;
            for (lane, &agent) in agents.iter().enumerate() {
                let free = self.rooms.free(agent, kind);
                (column[lane], column[WIDTH + lane]) = (free, free - taken);
            }
        }
        for (lane, &agent) in agents.iter().enumerate().take_while(|_| kinds.contains(GPUS)) {
            panel.devices[lane].set(&self.agents[agent]);
            panel.devices[WIDTH + lane].set(&self.agents[agent]);
            panel.devices[WIDTH + lane].take(task[GPUS]);
        }
    }

    /// For each agent, the value that the task would take from it.
    fn losses(
        &self,
        panel: &mut Panel,
        agents: &[AgentKey],
        waiting: &Waiting<'_>,
    ) -> [f64; WIDTH] {
        let (mut losses, worth) = ([0.0; WIDTH], &self.scale.worth);
        let mut add = |values: Lanes, allowed: Option<&AgentSet>| {
            for (lane, &agent) in agents.iter().enumerate() {
                if allowed.is_none_or(|allowed| allowed.contains(agent)) {
                    losses[lane] += values[lane] - values[WIDTH + lane];
                }
            }
        };
        for (allowed, patterns) in self.mix.groups() {
            let mut values = Lanes::default();
            for (place, (weight, pattern)) in patterns.iter().enumerate() {
                let waits = allowed.is_none() && waiting.in_mix >> place & 1 == 1;
                pattern.add_values(
                    weight + f64::from(waits) * waiting.weight,
                    panel,
                    worth,
                    &mut values,
                );
            }
            add(values, allowed);
        }
        for (allowed, pattern) in &waiting.others {
            let mut values = Lanes::default();
            pattern.add_values(waiting.weight, panel, worth, &mut values);
            add(values, Some(allowed));
        }
        losses
    }
}
