//! Work for the tasks of benchmarks. It takes CPU time, and no memory.

use std::hint::black_box;
use std::time::{Duration, Instant};

pub(super) fn compute(steps: u64) {
    (0..steps)
        .fold(1_u64, |state, step| black_box(state.wrapping_mul(6_364_136_223_846_793_005) ^ step));
}

/// How many steps take this long on this machine.
pub(super) fn steps_in(wanted: Duration) -> u64 {
    const TRIAL: u64 = 1_000_000;
    let time = |_| {
        let started = Instant::now();
        compute(TRIAL);
        started.elapsed()
    };
    let mut times: Vec<_> = (0..51).map(time).collect();
    times.sort();
    (TRIAL as f64 * wanted.div_duration_f64(times[times.len() / 2])) as u64
}
