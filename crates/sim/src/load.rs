//! What model tasks use, and how they get in each other's way.
//!
//! A disk that is asked for more than it can do slows every task that uses it by the same factor,
//! as one with no priorities does. A task that is slowed uses less cpu and runs longer. Borrowers
//! get only the cpus that owners leave.

use std::time::Duration;

use offerd_model::{Class, HostLoadParts, PressureParts, TaskRecord, Usage};
use offerd_resources::{Kind, Resources, UNIT};

use crate::meter::running_cpus;

/// A model machine has this many times the memory that it offers, because a real one keeps some back.
const MEM_INSTALLED: f64 = 1.25;

/// What a task uses when nothing is in its way.
#[derive(Debug, Clone, PartialEq)]
pub struct Uses {
    /// The fraction of its cpus that it uses at each age, in order of age. Between two ages it is interpolated.
    pub cpus: Vec<(Duration, f64)>,
    /// Each second, its use of cpus varies at random by up to this fraction either way.
    pub noise: f64,
    /// The fraction of its memory that it uses.
    pub mem: f64,
    /// Bytes per second of its agent's disk.
    pub disk_rate: u64,
}

/// All of its cpus and memory, and no disk.
impl Default for Uses {
    fn default() -> Self {
        Self { cpus: Vec::new(), noise: 0.0, mem: 1.0, disk_rate: 0 }
    }
}

impl Uses {
    fn cpus_at(&self, age: Duration) -> f64 {
        let next = self.cpus.partition_point(|&(at, _)| at <= age);
        match (next.checked_sub(1).map(|last| self.cpus[last]), self.cpus.get(next)) {
            (Some((from, old)), Some(&(to, new))) => {
                old + (new - old) * (age - from).div_duration_f64(to - from)
            }
            (Some((_, only)), None) | (None, Some(&(_, only))) => only,
            (None, None) => 1.0,
        }
    }
}

/// What one task used and got done during one sample.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Effort {
    pub(crate) used: Usage,
    /// The fraction of its work that it got done.
    pub(crate) pace: f64,
}

/// Shares an agent's cpus and disk between its tasks for one sample. Each task comes with its age. `disk_speed`
/// is in bytes per second, and `None` is no limit.
pub(crate) fn contend(
    capacity: &Resources,
    disk_speed: Option<u64>,
    tasks: &[(&TaskRecord, &Uses, Duration)],
    random: &mut fastrand::Rng,
) -> (offerd_lending::Host, Vec<Effort>) {
    let asked: f64 = tasks.iter().map(|(_, uses, _)| uses.disk_rate as f64).sum();
    let disk_pace = disk_speed.map_or(1.0, |speed| (speed as f64 / asked).min(1.0));
    // `wanted` has the cpus that owners want, and then those that borrowers want.
    let (mut wanted, mut blocked) = ([0.0; 2], 0.0);
    let mut wish = |&(task, uses, age): &(&TaskRecord, &Uses, Duration)| {
        let (cpus, pace) =
            (running_cpus(task) as f64, if uses.disk_rate > 0 { disk_pace } else { 1.0 });
        let noise = 1.0 + uses.noise * (2.0 * random.f64() - 1.0);
        let wish = cpus * (uses.cpus_at(age) * noise).min(1.0) * pace;
        wanted[usize::from(task.class == Class::Borrowed)] += wish;
        blocked += cpus * (1.0 - pace);
        (wish, pace)
    };
    let wishes: Vec<_> = tasks.iter().map(&mut wish).collect();

    let cpus = capacity.get(&Kind::CPUS);
    let borrowers_pace = ((cpus as f64 - wanted[0]).max(0.0) / wanted[1]).min(1.0);
    let mut host = offerd_lending::Host::default();
    let effort = |(&(task, uses, _), (wish, pace)): (&(&TaskRecord, &Uses, _), (f64, f64))| {
        let borrows = task.class == Class::Borrowed;
        let (mut used, part) = (Usage::default(), if borrows { borrowers_pace } else { 1.0 });
        (used.cpus, used.mem) =
            ((wish * part) as u64, (task.allocated.get(&Kind::MEM) as f64 * uses.mem) as u64);
        host.used.replace_part(Usage::default(), used);
        host.borrowers_cpus += if borrows { used.cpus } else { 0 };
        Effort { used, pace: pace * part }
    };
    let efforts = tasks.iter().zip(wishes).map(effort).collect();

    let unused = cpus.saturating_sub(host.used.cpus);
    let iowait = unused.min(blocked as u64);
    let mem_available =
        ((capacity.get(&Kind::MEM) as f64 * MEM_INSTALLED) as u64).saturating_sub(host.used.mem);
    let pressure =
        Some(PressureParts { cpu: 0, mem: 0, io: ((1.0 - disk_pace) * UNIT as f64) as u64 }.into());
    host.load =
        HostLoadParts { idle: unused - iowait, iowait, steal: 0, mem_available, pressure }.into();
    (host, efforts)
}
