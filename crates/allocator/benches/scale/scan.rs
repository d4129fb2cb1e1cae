//! The baseline: DRF by a plain scan of all roles, and then best fit by a plain scan of all agents.

use std::hint::black_box;
use std::time::Instant;

const PLACEMENTS: usize = 2000;

/// Cpus and memory.
pub(crate) type Amounts = [f64; 2];

/// Placements a second. Role `n` has the shape `n % shapes.len()`.
pub(crate) fn rate(mut free: Vec<Amounts>, roles: usize, shapes: &[Amounts]) -> f64 {
    let total = [0, 1].map(|kind| free.iter().map(|agent| agent[kind]).sum::<f64>());
    let share = |amounts: &Amounts| (amounts[0] / total[0]).max(amounts[1] / total[1]);
    let (mut held, started) = (vec![[0.0; 2]; roles], Instant::now());
    for _ in 0..PLACEMENTS {
        let role = lowest(held.iter().map(share).enumerate());
        let shape = shapes[role % shapes.len()];
        let fitting = free
            .iter()
            .enumerate()
            .filter(|(_, agent)| agent[0] >= shape[0] && agent[1] >= shape[1]);
        let agent = lowest(fitting.map(|(index, agent)| (index, agent[0])));
        for kind in 0..2 {
            held[role][kind] += shape[kind];
            free[agent][kind] -= shape[kind];
        }
    }
    black_box(free);
    PLACEMENTS as f64 / started.elapsed().as_secs_f64()
}

fn lowest(scores: impl Iterator<Item = (usize, f64)>) -> usize {
    scores.min_by(|a, b| a.1.total_cmp(&b.1)).expect("there is room").0
}
