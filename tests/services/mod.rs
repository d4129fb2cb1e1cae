//! Services with the real programs that people put in them and in front of them. `run` runs these tests.

mod autoscaler;
mod files;
mod postgres;
mod prometheus;
mod traefik;

/// A path that `run` has put in the environment.
fn tool(variable: &str) -> String {
    std::env::var(variable).expect("run these tests with tests/services/run")
}
