//! The commands that bring their own cluster, or need none.

mod benchmarks;
mod demo;
mod simulator;
